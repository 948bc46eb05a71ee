#ifndef NVTAP_BPF_EVENTS_STACK_EVENTS_H_
#define NVTAP_BPF_EVENTS_STACK_EVENTS_H_

// What the kernel takes of a thread so that its stack can be unwound. This is C. None of it is
// stored.

#include "bpf/events/shared.h"

enum { kEventStack = 25 };

// In the event's `ret`. Memory often runs out after a burst of allocations, so those leave room.
enum { kNoStack, kStackOfSuccess, kStackOfFailure };

enum {
  kStackPageSize = 4096,
  kStackPages = 24,
  kMaxPythonFrames = 192,
  kMaxPythonThreads = 2048,
  kMaxProbedReturns = 4,
  kRegisterWords = 34,  // The start of a pt_regs, which is ABI. x86 has only 21.
};

// A return probe has put its own address in place of this one.
struct ProbedReturn {
  __u64 stack_pointer;  // At the function's entry.
  __u64 address;
};

struct ThreadState {
  __u64 tid;
  __u64 registers[kRegisterWords];
  __u64 thread_pointer;
  struct ProbedReturn returns[kMaxProbedReturns];
};

enum { kNotStopped, kStoppedBySignal, kStoppedByDebugger, kStoppedByFreezer, kStoppedInExit };

struct FoundThread {
  struct EventTask task;
  __u64 ran_ns;  // Its CPU time.
  __u64 stopped;
  struct ThreadState state;
};

// Where one process's CPython keeps things. All but the first are offsets.
struct PythonLayout {
  __u64 main_interpreter;  // The address of the pointer to it.
  __u16 first_thread;
  __u16 next_thread;
  __u16 thread_id;
  __u16 frame;
  __s16 frame_in_cframe;  // Negative unless `frame` leads to a _PyCFrame.
  __u16 previous_frame;
  __u16 code;
  __u16 instruction;
  __u16 entry_mark;
  __u16 code_name;
};

struct PythonFrame {
  __u64 code;
  __u64 name;  // It shows whether the code object is still the same one when it is read.
  __u64 instruction;
  __u64 entry_mark;
};

struct StackEvent {
  struct EventHead head;
  struct EventTask task;
  struct ThreadState thread;
  __u64 start;  // The address of `bytes`.
  __u32 pages;
  __u32 python_frames;
  struct PythonFrame python[kMaxPythonFrames];
  __u8 bytes[kStackPages * kStackPageSize];
};

// Under a request's key, or with no offsets under that of a control or class whose stack is wanted.
struct StackTrigger {
  __s16 status_offset;  // Both negative if there is none.
  __s16 id_offset;
  __u16 link;
  __u16 always;
};

static inline __u64 TriggerOfRequest(int is_uvm, __u32 request) {
  enum { kSizeAndNumber = 0x3fff00ff };
  return is_uvm ? 1ULL << 40 | request : request & kSizeAndNumber;
}

static inline __u64 TriggerOfId(__u64 link, __u32 id) { return link << 32 | id; }

#endif  // NVTAP_BPF_EVENTS_STACK_EVENTS_H_
