#ifndef NVTAP_BPF_PROGRAMS_FUNCTION_PROBES_BPF_H_
#define NVTAP_BPF_PROGRAMS_FUNCTION_PROBES_BPF_H_

// Hooks the kernel's functions for the few syscalls that matter, by fentry or by kprobe.

#include "bpf/programs/cpu_guard.bpf.h"
#include "bpf/programs/dispatch.bpf.h"

// An fentry program belongs to one function. So that the large ones are verified only once, the
// loader puts a copy of a small one on each function, which passes on to them.
struct Passage {
  __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, __u32);
};
struct Passage entry_passage SEC(".maps");
struct Passage exit_passage SEC(".maps");

static __always_inline const struct pt_regs* UserRegisters(void) {
  return (void*)bpf_task_pt_regs(bpf_get_current_task_btf());
}

// The program passed to releases the CPU. A tail call returns only if there is none.
static __always_inline int Pass(void* arguments, struct Passage* passage) {
  if (!ClaimCpu()) return 0;
  bpf_tail_call(arguments, passage, 0);
  return ReleaseCpu();
}

SEC("?fentry")
int nvtap_to_enter(void* arguments) { return takes_entries ? Pass(arguments, &entry_passage) : 0; }

SEC("?fexit")
int nvtap_to_exit(void* arguments) { return takes_exits ? Pass(arguments, &exit_passage) : 0; }

SEC("?fentry")
int nvtap_fentry(__u64* arguments) {
  const struct Call call = CurrentCall((void*)arguments[0]);
  EnterSyscall(&call);
  return ReleaseCpu();
}

SEC("?fexit")
int nvtap_fexit(__u64* arguments) {
  const struct Call call = CurrentCall((void*)arguments[0]);
  ExitSyscall(&call, arguments[1]);
  return ReleaseCpu();
}

// A tail call needs both functions to have one type. BTF describes an optional syscall by its
// placeholder, whose type is another, so open_by_handle_at has programs of its own.
static __always_inline int ExitOpenByHandle(const __u64* arguments) {
  if (!takes_exits || !ClaimCpu()) return 0;
  struct Call call = CurrentCall((void*)arguments[0]);
  call.syscall.kind = kEventOpen;
  call.syscall.form = kFormByHandle;
  ExitSyscall(&call, arguments[1]);
  return ReleaseCpu();
}

SEC("?fexit")
int nvtap_handle_64(__u64* arguments) { return ExitOpenByHandle(arguments); }

SEC("?fexit")
int nvtap_handle_32(__u64* arguments) { return ExitOpenByHandle(arguments); }

// A kretprobe has room for only so many calls at once, and passes over the rest in silence. It is
// attached last, and so has had its turn by the time that the entry's program runs.
static __always_inline bool ReturnIsProbed(const struct task_struct* task) {
  if (bpf_core_field_exists(task->rethooks)) return task->rethooks.first;
  return !bpf_core_field_exists(task->kretprobe_instances) || task->kretprobe_instances.first;
}

// Once a return has been passed over, in any process, the loader has sys_exit take them all.
__u32 return_was_unprobed = 0;
__u32 tracepoint_takes_returns = 0;

SEC("?kprobe")
int nvtap_kprobe(struct pt_regs* unused) {
  if (!takes_entries) return 0;
  const struct Call call = CurrentCall(UserRegisters());
  EnterSyscall(&call);
  if (LIKELY(ReturnIsProbed(call.task)) || tracepoint_takes_returns) return 0;
  return_was_unprobed = 1;
  struct Thread* thread = bpf_task_storage_get(&threads, call.task, 0, 0);
  if (thread && thread->began_ns != 0) {
    NoteLostExit(thread->tid, thread->began_ns);
    thread->began_ns = 0;
  } else if (FindHook(call.task)) {
    __sync_fetch_and_add(&untracked, 1);
  }
  return 0;
}

SEC("?kretprobe")
int nvtap_kretprobe(struct pt_regs* returned) {
  if (!takes_exits || tracepoint_takes_returns) return 0;
  const struct Call call = CurrentCall(UserRegisters());
  ExitSyscall(&call, ReturnValue(returned));
  return 0;
}

// A function's hook never sees the return of a call that began before it. This does, and is
// attached only while such calls remain.
SEC("?tp_btf/sys_exit")
int nvtap_late_exit(__u64* arguments) {
  const struct Call call = CurrentCall((void*)arguments[0]);
  const __u8 kind = call.syscall.kind;
  if ((kind != kEventIoctl && kind != kEventOpen) ||
      bpf_task_storage_get(&threads, call.task, 0, 0) || !ClaimCpu()) {
    return 0;
  }
  if (kind == kEventOpen) {
    ExitOpen(&call, arguments[1], (struct EventDevice){});
  } else {
    StartIoctl(&call, kWriterExit, arguments[1]);
  }
  return ReleaseCpu();
}

#endif  // NVTAP_BPF_PROGRAMS_FUNCTION_PROBES_BPF_H_
