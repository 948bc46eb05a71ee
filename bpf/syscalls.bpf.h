#ifndef NVTAP_BPF_SYSCALLS_BPF_H_
#define NVTAP_BPF_SYSCALLS_BPF_H_

// The syscalls that matter on x86-64, in their 64-bit and 32-bit forms.

#include "bpf/hook_event.h"
#include "bpf/kernel.bpf.h"
#include "bpf/shared.h"

struct Syscall {
  __u8 kind;  // A kEvent; 0 for any other syscall.
  bool is_32_bit;
  __u8 form;  // For opens, mounts and mknods.
};

enum { kFormOpen, kFormOpenAt, kFormOpenAt2, kFormCreat, kFormByHandle };
enum { kFormAt = 1 };  // move_mount and mknodat

static __always_inline struct Syscall Syscall64(long number) {
  switch (number) {
    case 16:
      return (struct Syscall){kEventIoctl};
    case 3:
      return (struct Syscall){kEventClose};
    case 9:
      return (struct Syscall){kEventMmap};
    case 11:
      return (struct Syscall){kEventMunmap};
    case 2:
      return (struct Syscall){kEventOpen, false, kFormOpen};
    case 257:
      return (struct Syscall){kEventOpen, false, kFormOpenAt};
    case 437:
      return (struct Syscall){kEventOpen, false, kFormOpenAt2};
    case 85:
      return (struct Syscall){kEventOpen, false, kFormCreat};
    case 304:
      return (struct Syscall){kEventOpen, false, kFormByHandle};
    case 165:
      return (struct Syscall){kEventHookMount, false};
    case 429:
      return (struct Syscall){kEventHookMount, false, kFormAt};
    case 133:
      return (struct Syscall){kEventMknod, false};
    case 259:
      return (struct Syscall){kEventMknod, false, kFormAt};
    default:
      return (struct Syscall){};
  }
}

static __always_inline struct Syscall Syscall32(long number) {
  switch (number) {
    case 54:
      return (struct Syscall){kEventIoctl, true};
    case 6:
      return (struct Syscall){kEventClose, true};
    case 192:
      return (struct Syscall){kEventMmap, true};
    case 91:
      return (struct Syscall){kEventMunmap, true};
    case 5:
      return (struct Syscall){kEventOpen, true, kFormOpen};
    case 295:
      return (struct Syscall){kEventOpen, true, kFormOpenAt};
    case 437:
      return (struct Syscall){kEventOpen, true, kFormOpenAt2};
    case 8:
      return (struct Syscall){kEventOpen, true, kFormCreat};
    case 342:
      return (struct Syscall){kEventOpen, true, kFormByHandle};
    case 21:
      return (struct Syscall){kEventHookMount, true};
    case 429:
      return (struct Syscall){kEventHookMount, true, kFormAt};
    case 14:
      return (struct Syscall){kEventMknod, true};
    case 297:
      return (struct Syscall){kEventMknod, true, kFormAt};
    default:
      return (struct Syscall){};
  }
}

// The kernel dispatches on the low half of the number, and a 64-bit process can make 32-bit calls.
static __always_inline struct Syscall IdentifySyscall(struct task_struct* task, int number) {
  enum { kStatusCompat = 2 };
  return UNLIKELY(task->thread_info.status & kStatusCompat) ? Syscall32(number) : Syscall64(number);
}

// `index` is a constant. The registers are the same at exit as at entry.
static __always_inline __u64 Argument(const struct pt_regs* regs, struct Syscall call, int index) {
  __u64 wide = index == 0   ? regs->di
               : index == 1 ? regs->si
               : index == 2 ? regs->dx
               : index == 3 ? regs->r10
               : index == 4 ? regs->r8
                            : regs->r9;
  // Or the compiler chooses between the two addresses, which the verifier does not allow.
  asm volatile("" : "+r"(wide));
  if (LIKELY(!call.is_32_bit)) return wide;
  return (__u32)(index == 0   ? regs->bx
                 : index == 1 ? regs->cx
                 : index == 2 ? regs->dx
                 : index == 3 ? regs->si
                 : index == 4 ? regs->di
                              : regs->bp);
}

#endif  // NVTAP_BPF_SYSCALLS_BPF_H_
