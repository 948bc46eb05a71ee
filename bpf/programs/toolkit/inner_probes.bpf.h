#ifndef NVTAP_BPF_PROGRAMS_TOOLKIT_INNER_PROBES_BPF_H_
#define NVTAP_BPF_PROGRAMS_TOOLKIT_INNER_PROBES_BPF_H_

// The programs that write the notes of bpf/programs/toolkit/resolved_paths.bpf.h. The loader checks
// each function's number of arguments, and leaves out a program whose function the kernel has
// changed or inlined.

#include "bpf/programs/function_probes.bpf.h"

// The functions also serve exec, io_uring and the kernel itself.
static __always_inline __u8 KindOfCurrentCall(void) {
  return takes_exits ? CurrentCall(UserRegisters()).syscall.kind : 0;
}

static __always_inline bool InHook(void) { return FindHook(bpf_get_current_task_btf()); }

static __always_inline struct ResolvedPaths* AddResolved(void) {
  return bpf_task_storage_get(&resolved_paths, bpf_get_current_task_btf(), 0,
                              BPF_LOCAL_STORAGE_GET_F_CREATE);
}

// To the verifier an argument is a pointer, which no global function takes.
static __always_inline __u64 PlainArgument(const __u64* argument) {
  __u64 value = 0;
  bpf_probe_read_kernel(&value, sizeof value, argument);
  return value;
}

// `child` may be 0. The last note of a call counts.
static __always_inline int NoteFile(__u64 path_address, __u64 child) {
  const struct path* path = (void*)path_address;
  struct ResolvedPaths* note = AddResolved();
  if (!note) return 0;
  note->names.used = 0;
  return DescribeHookFile(&note->names, &note->file, (__u64)MountAround(BPF_CORE_READ(path, mnt)),
                          child != 0 ? child : (__u64)BPF_CORE_READ(path, dentry));
}

static __always_inline void NoteRefusedOpen(__u64 path) {
  if (KindOfCurrentCall() != kEventOpen) return;
  if (InHook()) NoteFile(path, 0);
  const struct dentry* dentry = (void*)BPF_CORE_READ((struct path*)path, dentry);
  const struct inode* inode = BPF_CORE_READ(dentry, d_inode);
  struct EventDevice device = {};
  if ((BPF_CORE_READ(inode, i_mode) & kFileTypeMask) != kCharacterDevice ||
      !NameDevice(BPF_CORE_READ(inode, i_rdev), driver.uvm_major, &device)) {
    return;
  }
  struct ResolvedPaths* note = AddResolved();
  if (note) note->device = device;
}

// File modes, the device cgroup and some security modules refuse here.
SEC("?fexit/may_open")
int nvtap_may_open(__u64* arguments) {
  if ((int)arguments[4] < 0) NoteRefusedOpen(PlainArgument(&arguments[1]));
  return 0;
}

// The driver and the other security modules refuse here.
SEC("?fexit/vfs_open")
int nvtap_vfs_open(__u64* arguments) {
  if ((int)arguments[2] < 0) NoteRefusedOpen(PlainArgument(&arguments[0]));
  return 0;
}

// An open that makes its file comes here too.
SEC("?fentry/security_path_mknod")
int nvtap_make_node(__u64* arguments) {
  const __u8 kind = KindOfCurrentCall();
  const bool is_nvidia = kind == kEventMknod && IsNvidiaNode(arguments[2], arguments[3]);
  if (is_nvidia || ((kind == kEventMknod || kind == kEventOpen) && InHook())) {
    NoteFile(PlainArgument(&arguments[0]), PlainArgument(&arguments[1]));
  }
  return 0;
}

static __always_inline int NoteMountTarget(const __u64* arguments) {
  if (KindOfCurrentCall() == kEventHookMount && InHook()) NoteFile(PlainArgument(&arguments[1]), 0);
  return 0;
}

SEC("?fentry/security_sb_mount")
int nvtap_mount(__u64* arguments) { return NoteMountTarget(arguments); }

SEC("?fentry/security_move_mount")
int nvtap_move_mount(__u64* arguments) { return NoteMountTarget(arguments); }

// `child` and `source` may be 0. A link's or a rename's two ends are on one mount.
static __always_inline int NoteChange(__u64 path_address, __u64 child, __u64 source) {
  if (!InHook() || KindOfCurrentCall() != kEventHookChange) return 0;
  NoteFile(path_address, child);
  struct ResolvedPaths* note = FindResolved();
  const struct path* path = (void*)path_address;
  if (note)
    DescribeHookFile(&note->names, &note->source, (__u64)MountAround(BPF_CORE_READ(path, mnt)),
                     source);
  return 0;
}

SEC("?fentry/security_path_chmod")
int nvtap_chmod(__u64* arguments) { return NoteChange(PlainArgument(&arguments[0]), 0, 0); }

SEC("?fentry/security_path_chown")
int nvtap_chown(__u64* arguments) { return NoteChange(PlainArgument(&arguments[0]), 0, 0); }

SEC("?fentry/security_path_link")
int nvtap_link(__u64* arguments) {
  return NoteChange(PlainArgument(&arguments[1]), PlainArgument(&arguments[2]),
                    PlainArgument(&arguments[0]));
}

SEC("?fentry/security_path_symlink")
int nvtap_symlink(__u64* arguments) {
  return NoteChange(PlainArgument(&arguments[0]), PlainArgument(&arguments[1]), 0);
}

SEC("?fentry/security_path_rename")
int nvtap_rename(__u64* arguments) {
  return NoteChange(PlainArgument(&arguments[2]), PlainArgument(&arguments[3]),
                    PlainArgument(&arguments[1]));
}

SEC("?fentry/security_path_unlink")
int nvtap_unlink(__u64* arguments) {
  return NoteChange(PlainArgument(&arguments[0]), PlainArgument(&arguments[1]), 0);
}

// The caller still holds the lock on all mounts.
SEC("?fexit/attach_recursive_mnt")
int nvtap_mounted(__u64* arguments) {
  struct ResolvedPaths* note =
      KindOfCurrentCall() == kEventHookMount && InHook() ? AddResolved() : NULL;
  if (note) {
    DescribeMount(&note->names, &note->source, &note->mounted_on, PlainArgument(&arguments[0]));
  }
  return 0;
}

#endif  // NVTAP_BPF_PROGRAMS_TOOLKIT_INNER_PROBES_BPF_H_
