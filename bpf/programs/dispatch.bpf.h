#ifndef NVTAP_BPF_PROGRAMS_DISPATCH_BPF_H_
#define NVTAP_BPF_PROGRAMS_DISPATCH_BPF_H_

// What happens at a syscall's entry and exit, however it was hooked.

#include "bpf/programs/calls.bpf.h"
#include "bpf/programs/modules.bpf.h"
#include "bpf/programs/toolkit/hook_changes.bpf.h"

static __always_inline struct Call CurrentCall(const struct pt_regs* regs) {
  struct task_struct* task = bpf_get_current_task_btf();
  return (struct Call){task, regs, IdentifySyscall(task, SyscallNumber(regs))};
}

// libcuda has nvidia-uvm loaded and uses it at once, before the loader can have read its major.
// The loader's next look puts a wrong guess right.
__noinline int NoticeUvm(__u32 fd) {
  enum { kFirstDynamicMajor = 234 };
  const __u64 address = PlainFileOfDescriptor(bpf_get_current_task_btf(), fd);
  const struct inode* inode = BPF_CORE_READ((struct file*)address, f_inode);
  const __u32 major = BPF_CORE_READ(inode, i_rdev) >> 20;
  if (major >= kFirstDynamicMajor &&
      (BPF_CORE_READ(inode, i_mode) & kFileTypeMask) == kCharacterDevice &&
      NamePart(address, false) == 0x6e76696469612d75) {  // "nvidia-u"
    driver.uvm_major = major;
  }
  return 0;
}

static __always_inline void EnterSyscall(const struct Call* call) {
  const __u8 kind = call->syscall.kind;
  if (kind == 0) return;
  if (kind == kEventIoctl) {
    StartIoctl(call, kWriterEntry, 0);
  } else if (kind == kEventClose) {
    EnterClose(call);
  } else if (kind == kEventOpen) {
    EnterOpen(call);
  } else if (kind >= kFirstExtensionEvent) {
    if (kind == kEventHookMount) EnterMount(call);
  } else {
    EnterMap(call);
    NoteMappedLibrary(call);
  }
}

static __always_inline void ExitSyscall(const struct Call* call, __s64 ret) {
  const __u8 kind = call->syscall.kind;
  if (kind == 0) return;
  if (kind == kEventOpen) {
    if (UNLIKELY(driver.uvm_major == 0) && ret >= 0) NoticeUvm(ret);
    ExitOpen(call, ret, ret < 0 ? RefusedDevice() : (struct EventDevice){});
    if (probes_enabled && ret >= 0) NoteOpenedCode(ret, PathArgument(call));
    NoteHookOpen(call, ret);
    ForgetResolved();
  } else if (kind >= kFirstExtensionEvent) {
    AnnounceIfHook(call->task);
    kind == kEventHookChange ? ExitChange(call, ret) : ExitMountOrMknod(call, ret);
    ForgetResolved();
  } else {
    if (kind == kEventMmap) NoteHookMap(call, ret);
    ExitCall(call, ret);
  }
}

#endif  // NVTAP_BPF_PROGRAMS_DISPATCH_BPF_H_
