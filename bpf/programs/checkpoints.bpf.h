#ifndef NVTAP_BPF_PROGRAMS_CHECKPOINTS_BPF_H_
#define NVTAP_BPF_PROGRAMS_CHECKPOINTS_BPF_H_

// Notices that CRIU has taken hold of a process. Its next step is to open the process's status in
// /proc, which saves a hook on ptrace.

#include "bpf/programs/seen_files.bpf.h"
#include "bpf/programs/tasks.bpf.h"

static __always_inline bool IsNamedCriu(const struct task_struct* task) {
  return ((const __u64*)task->comm)[0] << 24 == __builtin_bswap64(0x0000006372697500);  // "criu"
}

// The thread, in nvtap's PID namespace, whose status `file` is; or 0. A tenant can take CRIU's
// name, but not its capabilities.
__noinline __u32 ThreadHeldByCriu(__u64 file) {
  enum { kProcMagic = 0x9fa0, kSysAdmin = 21, kCheckpointRestore = 40 };
  const struct cred* cred = BPF_CORE_READ((struct task_struct*)bpf_get_current_task(), cred);
  const struct inode* inode = BPF_CORE_READ((struct file*)file, f_inode);
  __u64 capabilities = 0;
  bpf_probe_read_kernel(&capabilities, sizeof capabilities, &cred->cap_effective);
  if (!(capabilities & (1ULL << kSysAdmin | 1ULL << kCheckpointRestore)) ||
      BPF_CORE_READ(cred, user_ns, level) != 0 ||
      BPF_CORE_READ(inode, i_sb, s_magic) != kProcMagic ||
      NamePart(file, false) != 0x7374617475730000) {  // "status"
    return 0;
  }
  const struct proc_inode* entry =
      (void*)inode - bpf_core_field_offset(struct proc_inode, vfs_inode);
  struct pid* pid = BPF_CORE_READ(entry, pid);
  if (BPF_CORE_READ(pid, level) < pid_level) return 0;
  const struct upid number = ReadUpid(pid, pid_level);
  return (__u64)number.ns == pid_namespace ? number.nr : 0;
}

#endif  // NVTAP_BPF_PROGRAMS_CHECKPOINTS_BPF_H_
