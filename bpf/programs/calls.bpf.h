#ifndef NVTAP_BPF_PROGRAMS_CALLS_BPF_H_
#define NVTAP_BPF_PROGRAMS_CALLS_BPF_H_

// What each syscall adds to the rings at its entry and its exit.

#include "bpf/programs/controls.bpf.h"
#include "bpf/programs/overload.bpf.h"
#include "bpf/programs/processes.bpf.h"
#include "bpf/programs/sites.bpf.h"
#include "bpf/programs/stacks/stacks.bpf.h"
#include "bpf/programs/syscalls.bpf.h"

enum { kMapFixed = 0x10, kMapAnonymous = 0x20 };
enum { kMaxPathSize = 256 };

// Without it, the verifier is spared a second copy of all that an entry does.
const volatile __u32 may_join = 1;
// Set while calls that began before the hooks may still return.
__u32 joining = 0;

// One syscall of the current task.
struct Call {
  struct task_struct* task;
  const struct pt_regs* regs;
  struct Syscall syscall;
};

#define ARGUMENT(call, index) Argument((call)->regs, (call)->syscall, index)

static __always_inline struct Scratch* StartCall(const struct Call* call, struct Thread* thread,
                                                 __u32 writer) {
  struct Scratch* scratch = StartEvent(writer);
  if (!scratch) return NULL;
  scratch->event =
      (struct Event){.head = {.tid = thread->tid, .kind = call->syscall.kind}, .fd = -1};
  DescribeTask(call->task, thread->pid, &scratch->event.task);
  return scratch;
}

static __always_inline void SetFile(struct Event* event, struct Thread* thread,
                                    const struct GpuFile* file, __s32 fd) {
  NoteGpuUse(thread);
  thread->device = file->device;
  DescribeFile(file, CachedFileId(thread, file, fd, &event->task), fd, event);
}

static __always_inline __u64 EventSize(const struct Scratch* scratch) {
  return sizeof scratch->event + AtMost(scratch->used, kMaxCopiedBytes);
}

// The clock is read last here and first at exit, so that a duration leaves out the copies.
static __always_inline bool EmitEntry(struct Scratch* scratch, struct Thread* thread) {
  struct EventHead* head = &scratch->event.head;
  thread->began_ns = 0;
  if (IsShed(scratch, thread, EventSize(scratch))) return false;
  head->phase = kPhaseEntry;
  head->time_ns = bpf_ktime_get_ns();
  const bool sent = Emit(kWriterEntry, head, EventSize(scratch));
  if (sent) thread->began_ns = head->time_ns;
  return sent;
}

static __always_inline void EmitWhole(struct Scratch* scratch, struct Thread* thread, __s64 ret) {
  struct EventHead* head = &scratch->event.head;
  head->phase = kPhaseWhole;
  head->time_ns = bpf_ktime_get_ns();
  head->began_ns = thread->began_ns;
  head->ret = ret;
  thread->began_ns = 0;
  thread->exit_size = EventSize(scratch);
  Emit(kWriterExit, head, EventSize(scratch));
}

static __always_inline bool WantsDevice(struct EventDevice device) {
  for (__u32 i = 0; i < kMaxDeviceAliases && i < settings.wanted_device_count; ++i) {
    if (settings.wanted_devices[i].node == device.node &&
        settings.wanted_devices[i].minor == device.minor) {
      return true;
    }
  }
  return settings.wanted_device_count == 0;
}

static __always_inline bool WantsTask(const struct EventTask* task) {
  bool pid = settings.wanted_pid_count == 0;
  bool comm = settings.wanted_comm_count == 0;
  for (__u32 i = 0; i < kMaxWantedProcesses && i < settings.wanted_pid_count && !pid; ++i) {
    pid = settings.wanted_pids[i] == (task->pid & ~NVTAP_HOST_ID);
  }
  for (__u32 i = 0; i < kMaxWantedProcesses && i < settings.wanted_comm_count && !comm; ++i) {
    comm = settings.wanted_comms[i][0] == task->comm[0] &&
           settings.wanted_comms[i][1] == task->comm[1];
  }
  return pid && comm;
}

// The descriptor must be resolved now: it may name another file by the time anyone reads the trace.
__noinline int LinkDescriptor(struct Scratch* scratch) {
  struct GpuFile file = {};
  if (scratch &&
      ClassifyFile(FileOfDescriptor(bpf_get_current_task_btf(), scratch->descriptor), &file)) {
    scratch->event.ioctl.linked_file_id = FileId(&file, scratch->descriptor, &scratch->event.task);
  }
  return 0;
}

// At exit, this is for an ioctl that began before the hooks were in place.
static __always_inline void StartIoctl(const struct Call* call, __u32 writer, __s64 ret) {
  const __u32 fd = ARGUMENT(call, 0);
  struct GpuFile file = {};
  if (!ClassifyFile(FileOfDescriptor(call->task, fd), &file)) return;
  struct Thread* thread = SelectedThread(call->task);
  struct Scratch* scratch = thread ? StartCall(call, thread, writer) : NULL;
  if (!scratch) return;
  if (settings.counts_ioctls) ++thread->ioctls;
  struct Event* event = &scratch->event;
  if (!WantsDevice(file.device) || !WantsTask(&event->task)) return;
  SetFile(event, thread, &file, fd);
  event->ioctl.request = ARGUMENT(call, 1);
  event->ioctl.argument = ARGUMENT(call, 2);
  event->ioctl.flooded_calls = FloodedCallsOfThread(thread);
  const __u64 stack = call->regs->sp;
  if (event->ioctl.argument - stack < kStackWindow) ReadStack(scratch, stack);
  if (!CopyPayload(scratch, thread, event->ioctl.request, event->ioctl.argument)) return;
  thread->params_on_stack = scratch->params_on_stack;
  if (UNLIKELY(scratch->descriptor != kNoDescriptor)) LinkDescriptor(scratch);
  if (writer == kWriterEntry) {
    event->ioctl.site = FindSite(scratch, thread, call->regs);
    EmitEntry(scratch, thread);
  } else {
    event->head.flags |= kEventNoEntry;
    EmitWhole(scratch, thread, ret);
  }
}

// Only a last close reaches the driver. If this is not one, or the entry is lost, the file stays in
// the map, and a sweep finds when it goes.
static __always_inline void EnterClose(const struct Call* call) {
  const __u32 fd = ARGUMENT(call, 0);
  struct GpuFile file = {};
  if (!ClassifyFile(FileOfDescriptor(call->task, fd), &file) || References(file.address) != 1) {
    return;
  }
  struct Thread* thread = SelectedThread(call->task);
  struct Scratch* scratch = thread ? StartCall(call, thread, kWriterEntry) : NULL;
  if (!scratch) return;
  SetFile(&scratch->event, thread, &file, fd);
  if (EmitEntry(scratch, thread)) ForgetFile(&file.address);
}

// The kernel side keeps no ranges. It passes on all that could end a mapping in a process that has
// some, and the sequencer keeps what does.
static __always_inline void EnterMap(const struct Call* call) {
  const bool is_mmap = call->syscall.kind == kEventMmap;
  const __u32 flags = ARGUMENT(call, 3);
  const __u32 fd = ARGUMENT(call, 4);
  struct GpuFile file = {};
  const bool maps_gpu =
      is_mmap && !(flags & kMapAnonymous) && ClassifyFile(FileOfDescriptor(call->task, fd), &file);
  if (!maps_gpu && ((is_mmap && !(flags & kMapFixed)) ||
                    !(ProcessFlags(ProcessId(call->task)) & kProcessHasMappings))) {
    return;
  }
  struct Thread* thread = SelectedThread(call->task);
  struct Scratch* scratch = thread ? StartCall(call, thread, kWriterEntry) : NULL;
  if (!scratch) return;
  struct Event* event = &scratch->event;
  event->map.address = ARGUMENT(call, 0);
  event->map.length = ARGUMENT(call, 1);
  if (maps_gpu) {
    SetFile(event, thread, &file, fd);
    AddProcessFlags(thread->pid, kProcessHasMappings);
    event->map.protection = ARGUMENT(call, 2);
    event->map.flags = flags;
    event->map.offset = ARGUMENT(call, 5) * (call->syscall.is_32_bit ? kPageSize : 1);
  } else if (is_mmap) {
    event->head.kind = kEventMunmap;
    event->head.flags = kEventReplaced;
  }
  EmitEntry(scratch, thread);
}

// Adds the path as a buffer, and returns whether it might end in the name of a GPU device.
__noinline int CopyPath(struct Scratch* scratch, __u64 address) {
  if (!scratch) return false;
  __u8* path = &scratch->data[sizeof(struct CopyHeader)];
  const long size = ReadUserText(path, kMaxPathSize, address);
  if (size <= 0) return false;
  const __u64 length = AtMost(size - 1, kMaxPathSize);
  const __u8 flags = size == kMaxPathSize ? kCopyTruncated : 0;
  *(struct CopyHeader*)scratch->data = (struct CopyHeader){kRoleText, flags, 0, 0, length, length};
  *(__u64*)&path[length] = 0;
  scratch->used = sizeof(struct CopyHeader) + ((length + 7) & ~7U);
  for (__u64 tail = sizeof "dev/nvidia0" - 1; tail < sizeof "dev/nvidia-uvm-tools"; ++tail) {
    if (tail <= length && *(__u64*)&path[AtMost(length - tail, kMaxPathSize)] ==
                              __builtin_bswap64(0x6465762f6e766964)) {  // "dev/nvid"
      return true;
    }
  }
  return false;
}

static __always_inline __u64 PathArgument(const struct Call* call) {
  const __u8 form = call->syscall.form;
  if (form == kFormByHandle) return 0;
  const __u64 first = ARGUMENT(call, 0);
  const __u64 second = ARGUMENT(call, 1);
  return form == kFormOpen || form == kFormCreat ? first : second;
}

static __always_inline __u64 OpenFlags(const struct Call* call) {
  enum { kCreateFlags = 01101 };  // O_WRONLY | O_CREAT | O_TRUNC
  const __u8 form = call->syscall.form;
  const __u64 second = ARGUMENT(call, 1);
  __u64 third = ARGUMENT(call, 2);
  if (form == kFormOpenAt2) bpf_probe_read_user(&third, sizeof third, (void*)third);
  return (__u32)(form == kFormOpen ? second : form == kFormCreat ? kCreateFlags : third);
}

// Returns null unless the thread is traced and the open is of `file` or of a likely path.
static __always_inline struct Scratch* StartOpen(const struct Call* call, __u32 writer,
                                                 bool certain, struct Thread** thread) {
  struct Scratch* scratch = StartEvent(writer);
  if (!scratch || (!CopyPath(scratch, PathArgument(call)) && !certain)) return NULL;
  *thread = SelectedThread(call->task);
  if (!*thread) return NULL;
  if (!(*thread)->used_gpu) AnnounceProcess();  // The open may fail, or hang.
  const __u32 path_size = scratch->used;
  scratch = StartCall(call, *thread, writer);
  if (!scratch) return NULL;
  scratch->used = path_size;
  scratch->event.head.flags = kEventPathOnly;
  scratch->event.open_flags = OpenFlags(call);
  return scratch;
}

// An open that hangs or fails has no file, so the path is all there is to go by.
static __always_inline void EnterOpen(const struct Call* call) {
  struct Thread* thread = NULL;
  struct Scratch* scratch = StartOpen(call, kWriterEntry, false, &thread);
  if (!scratch) return;
  thread->open_lost = !EmitEntry(scratch, thread);
}

// `refused` is the device that a failed open reached, if that is known.
static __always_inline void ExitOpen(const struct Call* call, __s64 ret,
                                     struct EventDevice refused) {
  struct GpuFile file = {};
  const bool is_gpu = ret >= 0 && ClassifyFile(FileOfDescriptor(call->task, ret), &file);
  // Whoever opened it, this file is not the one that had its address before.
  if (is_gpu) InferClose(file.address);
  struct Thread* thread = KnownThread(call->task);
  if (thread && thread->open_lost) {
    thread->open_lost = false;
    return;
  }
  const bool certain = is_gpu || refused.node != 0 || (thread && thread->began_ns != 0);
  // The path of a failed open is read again, since its page may have been missing at entry.
  if (!certain && ret >= 0) return;
  struct Scratch* scratch = StartOpen(call, kWriterExit, certain, &thread);
  if (!scratch) return;
  // With no entry, nothing has paid for it yet. If it is shed, its file is found at its first use.
  if (thread->began_ns == 0 && IsShedAsFlood(&scratch->event.task, EventSize(scratch))) return;
  if (is_gpu) {
    NoteGpuUse(thread);
    DescribeFile(&file, AddFile(&file, &scratch->event.task), ret, &scratch->event);
  } else if (refused.node != 0) {
    scratch->event.head.flags = 0;
    scratch->event.device = refused;
  }
  if (takes_stacks && ret < 0 && thread->began_ns != 0) {
    TakeStack(thread, call->regs, thread->began_ns, kStackOfFailure);
  }
  EmitWhole(scratch, thread, ret);
}

// Failures, allocations, and the polls of a thread that waits for the GPU.
static __always_inline __u32 StackReason(const struct Call* call, const struct Thread* thread,
                                         __s64 ret) {
  if (ret < 0) return kStackOfFailure;
  if (call->syscall.kind == kEventIoctl)
    return StackReasonOfIoctl(thread, ARGUMENT(call, 1), ARGUMENT(call, 2));
  const bool allocates = call->syscall.kind == kEventMmap && thread->device.node == kNodeUvm &&
                         !(ARGUMENT(call, 3) & kMapAnonymous);
  return allocates ? kStackOfSuccess : kNoStack;
}

static __always_inline void ExitCall(const struct Call* call, __s64 ret) {
  const bool is_ioctl = call->syscall.kind == kEventIoctl;
  struct Thread* thread = KnownThread(call->task);
  if (!thread) {
    if (may_join && UNLIKELY(joining) && is_ioctl) StartIoctl(call, kWriterExit, ret);
    return;
  }
  struct Scratch* scratch = thread->began_ns != 0 ? StartEvent(kWriterExit) : NULL;
  if (!scratch) return;
  // Right before the data, so that the two go out in one piece.
  struct EventHead* head = (struct EventHead*)(&scratch->event + 1) - 1;
  *head = (struct EventHead){.time_ns = bpf_ktime_get_ns(),
                             .began_ns = thread->began_ns,
                             .ret = ret,
                             .tid = thread->tid,
                             .phase = kPhaseExit};
  thread->began_ns = 0;
  if (is_ioctl) {
    if (thread->params_on_stack) ReadStack(scratch, call->regs->sp);
    CopyPayload(scratch, thread, ARGUMENT(call, 1), ARGUMENT(call, 2));
  }
  thread->exit_size = sizeof *head + scratch->used;
  const __u32 reason = takes_stacks ? StackReason(call, thread, ret) : kNoStack;
  if (reason != kNoStack) TakeStack(thread, call->regs, head->began_ns, reason);
  Emit(kWriterExit, head, sizeof *head + AtMost(scratch->used, kMaxCopiedBytes));
}

#endif  // NVTAP_BPF_PROGRAMS_CALLS_BPF_H_
