#ifndef NVTAP_BPF_PROGRAMS_AREAS_BPF_H_
#define NVTAP_BPF_PROGRAMS_AREAS_BPF_H_

// WITH_AREA calls `read(task, area, context)` on the current process's mapping at an address, if
// there is one. It gives kAreasBusy if the mappings are being changed. `read` may only probe.

#include "bpf/programs/kernel.bpf.h"

enum { kAreasBusy = -16 };

#ifndef NVTAP_FOR_LINUX_5_15

#define WITH_AREA(address, read, context) \
  bpf_find_vma(bpf_get_current_task_btf(), address, read, context, 0)

#else

static __always_inline struct mm_struct* CurrentMemory(void) {
  return BPF_CORE_READ((struct task_struct*)bpf_get_current_task(), mm);
}

static __always_inline bool AreasAreChanging(void) {
  enum { kWriterLocked = 1 };
  struct mm_struct* memory = CurrentMemory();
  return BPF_CORE_READ(memory, mmap_lock.count.counter) & kWriterLocked;
}

__noinline __u64 AreaAround(__u64 address) {
  enum { kMaxDepth = 48 };
  struct mm_struct* memory = CurrentMemory();
  if (!bpf_core_field_exists(memory->mm_rb)) return 0;
  struct rb_node* node = BPF_CORE_READ(memory, mm_rb.rb_node);
  for (int depth = 0; depth < kMaxDepth && node; ++depth) {
    struct vm_area_struct* area = (void*)node - bpf_core_field_offset(struct vm_area_struct, vm_rb);
    if (address >= BPF_CORE_READ(area, vm_end)) {
      node = BPF_CORE_READ(node, rb_right);
    } else if (address < BPF_CORE_READ(area, vm_start)) {
      node = BPF_CORE_READ(node, rb_left);
    } else {
      return (__u64)area;
    }
  }
  return 0;
}

// Before bpf_find_vma, a program cannot take the lock. So it looks again, and trusts only an answer
// that has not changed.
#define WITH_AREA(address, read, context)                                \
  ({                                                                     \
    const __u64 found = AreaAround(address);                             \
    if (found != 0) read(NULL, (struct vm_area_struct*)found, context);  \
    AreasAreChanging() || AreaAround(address) != found ? kAreasBusy : 0; \
  })

#endif

#endif  // NVTAP_BPF_PROGRAMS_AREAS_BPF_H_
