#ifndef NVTAP_BPF_PROGRAMS_STACKS_STACKS_BPF_H_
#define NVTAP_BPF_PROGRAMS_STACKS_STACKS_BPF_H_

// Copies a thread's registers, stack and Python frames, which are gone once it runs on. No function
// here is global, so without --stacks the verifier sees none of it.

#include "bpf/events/python_walk.h"
#include "bpf/programs/areas.bpf.h"
#include "bpf/programs/loops.bpf.h"
#include "bpf/programs/payload.bpf.h"
#include "bpf/programs/processes.bpf.h"

const volatile __u32 takes_stacks = 0;

// The loader gives both their sizes.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 1);
  __type(key, __u64);
  __type(value, struct StackTrigger);
} stack_triggers SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct PythonLayout);
} pythons SEC(".maps");

static inline __u64 ReadPythonWord(const struct PythonWalk* walk, __u64 address) {
  __u64 word = 0;
  bpf_probe_read_user(&word, sizeof word, (void*)address);
  return word;
}

static __always_inline void ReadThreadState(struct task_struct* task, const void* registers,
                                            struct ThreadState* out) {
#ifdef __TARGET_ARCH_arm64
  bpf_probe_read_kernel(out->registers, sizeof out->registers, registers);
  out->thread_pointer = BPF_CORE_READ(task, thread.uw.tp_value);
#else
  enum { kX86RegisterWords = 21 };
  bpf_probe_read_kernel(out->registers, kX86RegisterWords * sizeof(__u64), registers);
  out->thread_pointer = BPF_CORE_READ(task, thread.fsbase);
#endif
  __builtin_memset(out->returns, 0, sizeof out->returns);
  if (!bpf_core_field_exists(task->utask)) return;
  struct return_instance* probed = BPF_CORE_READ(task, utask, return_instances);
#pragma unroll
  for (int i = 0; i < kMaxProbedReturns; ++i) {
    out->returns[i].stack_pointer = BPF_CORE_READ(probed, stack);
    out->returns[i].address = BPF_CORE_READ(probed, orig_ret_vaddr);
    probed = BPF_CORE_READ(probed, next);
  }
}

struct StackCopy {
  struct StackEvent* event;
  __u64 end;
  struct PythonWalk python;
};

static long ReadStackEnd(struct task_struct* task, struct vm_area_struct* area,
                         struct StackCopy* copy) {
  copy->end = BPF_CORE_READ(area, vm_end);
  return 0;
}

LOOP_STEP(FindStackEnd, struct StackCopy* copy) {
  return WITH_AREA(copy->event->start, ReadStackEnd, copy) != kAreasBusy;
}

// Never beyond the stack's own mapping: the next may be a GPU's registers. A page that a large
// frame has not touched cannot be read, and is left as zeros.
LOOP_STEP(CopyStackPage, struct StackCopy* copy) {
  struct StackEvent* event = copy->event;
  const __u64 offset = AtMost((__u32)index, kStackPages - 1) * kStackPageSize;
  if (event->start + offset >= copy->end) return 1;
  bpf_probe_read_user(&event->bytes[offset], kStackPageSize, (void*)event->start + offset);
  event->pages = index + 1;
  return 0;
}

LOOP_STEP(FindPythonThread, struct StackCopy* copy) {
  return VisitPythonThread(&copy->python) != 0;
}

LOOP_STEP(CopyPythonFrame, struct StackCopy* copy) {
  if (copy->python.frame == 0) return 1;
  TakePythonFrame(&copy->python, &copy->event->python[AtMost((__u32)index, kMaxPythonFrames - 1)]);
  copy->event->python_frames = index + 1;
  return 0;
}

// A stack is not counted among the events, and never takes a crowded ring's room from them.
static __noinline void TakeStack(const struct Thread* thread, const struct pt_regs* regs,
                                 __u64 time_ns, __u32 reason) {
  enum { kHalfFull = 8, kThreeEighthsFull = 6, kAttempts = 1024 };
  const __u32 ring_index = RingIndex();
  void* ring = bpf_map_lookup_elem(&rings, &ring_index);
  if (!ring || LevelOf(ring) >= (reason == kStackOfFailure ? kHalfFull : kThreeEighthsFull)) return;
  struct StackEvent* event = bpf_ringbuf_reserve(ring, sizeof *event, 0);
  if (!event) return;

  struct EventHead* head = &event->head;
  __builtin_memset(head, 0, sizeof *head);
  head->time_ns = head->began_ns = time_ns;
  head->tid = thread->tid;
  head->kind = kEventStack;
  head->ret = reason;
  head->phase = kPhaseWhole;
  DescribeTask(bpf_get_current_task_btf(), thread->pid, &event->task);
  ReadThreadState((void*)bpf_get_current_task(), regs, &event->thread);
  event->start = BPF_CORE_READ(regs, sp) & ~(kStackPageSize - 1ULL);
  event->pages = event->python_frames = 0;

  struct StackCopy copy = {event};
  LOOP(kAttempts, FindStackEnd, &copy);
  LOOP(kStackPages, CopyStackPage, &copy);
  copy.python.pid = thread->pid;
  const struct PythonLayout* python = bpf_map_lookup_elem(&pythons, &copy.python.pid);
  if (python) {
    copy.python.layout = *python;
    copy.python.thread_pointer = event->thread.thread_pointer;
    StartPythonWalk(&copy.python);
    LOOP(kMaxPythonThreads, FindPythonThread, &copy);
    LOOP(kMaxPythonFrames, CopyPythonFrame, &copy);
  }
  // The reader races the process to its names.
  bpf_ringbuf_submit(event, BPF_RB_FORCE_WAKEUP);
}

// For an ioctl whose syscall has succeeded.
static __noinline __u32 StackReasonOfIoctl(const struct Thread* thread, __u32 request,
                                           __u64 argument) {
  __u64 key = TriggerOfRequest(thread->device.node == kNodeUvm, request);
  const struct StackTrigger* trigger = bpf_map_lookup_elem(&stack_triggers, &key);
  if (!trigger) return kNoStack;
  __u32 word = 0;
  if (trigger->status_offset >= 0) {
    bpf_probe_read_user(&word, sizeof word, (void*)argument + trigger->status_offset);
  }
  if (word != 0) return kStackOfFailure;
  if (trigger->always) return kStackOfSuccess;
  if (trigger->id_offset < 0) return kNoStack;
  bpf_probe_read_user(&word, sizeof word, (void*)argument + trigger->id_offset);
  key = TriggerOfId(trigger->link, word);
  return bpf_map_lookup_elem(&stack_triggers, &key) ? kStackOfSuccess : kNoStack;
}

// It has begun to end, and is no zombie yet.
static __always_inline bool IsExiting(const struct task_struct* task) {
  enum { kTaskExiting = 4 };  // PF_EXITING
  return (task->flags & kTaskExiting) && task->exit_state == 0;
}

// The freezer of cgroup v1 has had a state of its own since Linux 6.1.
static __always_inline __u64 WhatStops(const struct task_struct* task) {
  enum { kTaskStopped = 4, kTaskTraced = 8, kTaskFrozen = 0x8000, kTrapFreeze = 1 << 23 };
  const unsigned state = task->__state;
  if (IsExiting(task)) return kStoppedInExit;
  if ((state & kTaskFrozen) || (task->jobctl & kTrapFreeze)) return kStoppedByFreezer;
  if (state & kTaskTraced) return kStoppedByDebugger;
  return state & kTaskStopped ? kStoppedBySignal : kNotStopped;
}

// One search runs at a time. As words, so that the skeleton needs no header.
__u64 sampled_thread[sizeof(struct FoundThread) / sizeof(__u64)] = {};

// Writes the state of each thread of the GPU processes to the loader. It is exact for one that
// sleeps.
SEC("?iter/task")
int nvtap_threads(struct bpf_iter__task* at) {
  struct task_struct* task = at->task;
  if (!task) return 0;
  // One that hangs as it lets go of its GPU has no files left by which it could have been found.
  const __u32 wanted = IsExiting(task) ? kAllProcessFlags : kProcessUsedGpu | kProcessAnnounced;
  if (!(ProcessFlags(ProcessId(task)) & wanted)) return 0;
  struct FoundThread* found = (struct FoundThread*)sampled_thread;
  DescribeTask(task, ProcessId(task), &found->task);
  found->ran_ns = task->se.sum_exec_runtime;
  found->stopped = WhatStops(task);
  found->state.tid = ThreadId(task);
  ReadThreadState((void*)task, (void*)bpf_task_pt_regs(task), &found->state);
  bpf_seq_write(at->meta->seq, found, sizeof *found);
  return 0;
}

#endif  // NVTAP_BPF_PROGRAMS_STACKS_STACKS_BPF_H_
