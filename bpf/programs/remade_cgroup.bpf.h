#ifndef NVTAP_BPF_PROGRAMS_REMADE_CGROUP_BPF_H_
#define NVTAP_BPF_PROGRAMS_REMADE_CGROUP_BPF_H_

// The restart of a service or a container removes its cgroup, and makes another at the same path.
// The kernel runs both hooks under one lock.

#include "bpf/programs/tasks.bpf.h"

enum { kCgroupPathWords = 1024 / sizeof(__u64) };  // The tracepoints' own limit.

__u32 cgroup_is_removed = 0;
__u64 removed_path[kCgroupPathWords] = {};
__u64 made_path[kCgroupPathWords] = {};

// Returns the cgroup's id, or 0 if it is of another hierarchy, whose ids and paths may be the same.
static __always_inline __u64 ReadCgroupEvent(const __u64* arguments, __u64* path) {
  __u64 numbers[2] = {};
  bpf_probe_read_kernel(numbers, sizeof numbers, arguments);  // Makes them plain numbers.
  struct cgroup* cgroup = (void*)numbers[0];
  struct cgroup* own = SelectingCgroup(bpf_get_current_task_btf());
  if (BPF_CORE_READ(cgroup, root) != BPF_CORE_READ(own, root)) return 0;
  bpf_probe_read_kernel(path, sizeof made_path, NULL);  // A read that fails leaves zeros.
  bpf_probe_read_kernel_str(path, sizeof made_path, (void*)numbers[1]);
  return BPF_CORE_READ(cgroup, kn, id);
}

SEC("?tp_btf/cgroup_rmdir")
int nvtap_cgroup_gone(__u64* arguments) {
  if (!cgroup_is_removed && ReadCgroupEvent(arguments, removed_path) == selected_cgroup_id) {
    cgroup_is_removed = 1;
  }
  return 0;
}

SEC("?tp_btf/cgroup_mkdir")
int nvtap_cgroup_made(__u64* arguments) {
  const __u64 id = cgroup_is_removed ? ReadCgroupEvent(arguments, made_path) : 0;
  if (id == 0) return 0;
  for (int i = 0; i < kCgroupPathWords; ++i) {
    if (made_path[i] != removed_path[i]) return 0;
  }
  selected_cgroup_id = id;
  cgroup_is_removed = 0;
  return 0;
}

#endif  // NVTAP_BPF_PROGRAMS_REMADE_CGROUP_BPF_H_
