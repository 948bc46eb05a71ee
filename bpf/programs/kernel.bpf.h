#ifndef NVTAP_BPF_PROGRAMS_KERNEL_BPF_H_
#define NVTAP_BPF_PROGRAMS_KERNEL_BPF_H_

// What every program needs of the kernel and of libbpf.

// libbpf's headers need the kernel's first.
// clang-format off
#include <linux/bpf.h>
#include <linux/types.h>
#include <stdbool.h>
// clang-format on

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "bpf/programs/kernel_types.bpf.h"

#ifdef NVTAP_FOR_LINUX_5_15
// It refuses a call to a function that it lacks, even one that is never reached.
#define CAN_CAST false
#define CAST(type, address) ((type*)(address))
#else
// From Linux 6.2. A plain load through its result is several times as fast as a probe read.
extern void* bpf_rdonly_cast(void* object, __u32 type_id) __ksym __weak;
#define CAN_CAST settings.can_cast
#define CAST(type, address) \
  ((type*)bpf_rdonly_cast((void*)(address), bpf_core_type_id_kernel(type)))
#endif

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

// The least that a page can be, which is all that a copy needs to know. On arm64 it may be 64 KiB.
enum { kPageSize = 4096, kMaxPageSize = 65536 };
const volatile __u32 page_size = kPageSize;

static __always_inline struct mount* MountAround(const struct vfsmount* inner) {
  return (void*)inner - bpf_core_field_offset(struct mount, mnt);
}

// Returns the size with the NUL, or an error. For an empty text the helper gives 0 on Linux 6.12.
static __always_inline long ReadUserText(void* to, __u32 room, __u64 from) {
  const long size = bpf_probe_read_user_str(to, room, (void*)from);
  return size == 0 ? 1 : size;
}

#endif  // NVTAP_BPF_PROGRAMS_KERNEL_BPF_H_
