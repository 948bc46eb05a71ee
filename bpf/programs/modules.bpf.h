#ifndef NVTAP_BPF_PROGRAMS_MODULES_BPF_H_
#define NVTAP_BPF_PROGRAMS_MODULES_BPF_H_

// The probes on CUDA's libraries, and the hooks that tell the loader where to put them.

#include "bpf/programs/calls.bpf.h"
#include "bpf/programs/checkpoints.bpf.h"
#include "bpf/programs/copies.bpf.h"

const volatile __u32 probes_enabled = 0;
// From Linux 6.13 the program decides, at each entry, whether the return is probed.
const volatile __u32 probes_are_sessions = 0;
__u32 probes_stopped = 0;

// Sets of probes that report nothing, because another set is on the same instructions.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 4096);
  __type(key, __u32);
  __type(value, bool);
} muted_sets SEC(".maps");

// A probe may sleep, so it cannot use anything that belongs to a CPU.
struct ProbedThread {
  union {
    struct ImageEvent image;
    struct FileEvent file;
    struct CopyEvent copy;
  };
  __u64 output;
  __u64 given_path;  // Its PrintOfPath.
  __u32 cookie;      // Of the call that `output` belongs to.
  bool awaits_file;
  bool started_compiler;
};

struct {
  __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, int);
  __type(value, struct ProbedThread);
} probed_threads SEC(".maps");

// The addresses are used again, and cgroup ids are not.
struct RootKey {
  __u64 cgroup_id, mount, dentry;
};

struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 4096);
  __type(key, struct RootKey);
  __type(value, bool);
} seen_roots SEC(".maps");

static __always_inline struct ProbedThread* StartProbeEvent(struct task_struct* task, __u32 pid,
                                                            __u32 tid, __u8 kind) {
  struct ProbedThread* state =
      bpf_task_storage_get(&probed_threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (!state) {
    __sync_fetch_and_add(&untracked, 1);
    return NULL;
  }
  state->file.head = (struct EventHead){.tid = tid, .kind = kind, .phase = kPhaseWhole};
  DescribeTask(task, pid, &state->file.task);
  return state;
}

// `urgent` wakes the reader, which races the process to a file.
static __noinline void EmitProbeEvent(struct EventHead* head, __u64 size, bool urgent) {
  const __u32 writer = bpf_get_smp_processor_id() * kWritersPerCpu + kWriterOther;
  struct WriterCounts* counts = bpf_map_lookup_elem(&writers, &writer);
  if (urgent && counts) counts->bytes_since_wake = settings.wake_bytes;
  head->time_ns = bpf_ktime_get_ns();
  Emit(kWriterOther, head, size);
}

// Its length and its last bytes, or 0.
static __always_inline __u64 PrintOfPath(struct ProbedThread* state, __u64 address) {
  char* path = state->image.file.path;
  const long size = bpf_probe_read_user_str(path + sizeof(__u64), kMaxStoredPath, (void*)address);
  if (size <= 0) return 0;
  __builtin_memset(path, 0, sizeof(__u64));
  __u64 end = 0;
  bpf_probe_read_kernel(&end, sizeof end, path + AtMost(size, kMaxStoredPath));
  return end ^ (__u64)size << 56;
}

// `file` may be 0.
__noinline int ReportFile(__u32 kind, __u64 file, __u32 note) {
  struct task_struct* task = bpf_get_current_task_btf();
  const __u32 pid = ProcessId(task);
  struct ProbedThread* state =
      IsSelected(task, pid) ? StartProbeEvent(task, pid, ThreadId(task), kind) : NULL;
  if (!state) return 0;
  state->file.file.path_size = 0;
  if (file != 0) {
    if (!ReadFileState(file, &state->file.file.state)) return 0;
    ReadPath(file, &state->file.file);
  }
  state->awaits_file = false;
  state->file.head.ret = note;
  EmitProbeEvent(&state->file.head, sizeof state->file, true);
  return 0;
}

static __always_inline void NoteMappedLibrary(const struct Call* call) {
  enum { kExecutable = 4 };
  if (!probes_enabled || call->syscall.kind != kEventMmap || !(ARGUMENT(call, 2) & kExecutable) ||
      (ARGUMENT(call, 3) & kMapAnonymous)) {
    return;
  }
  const __u64 file = PlainFileOfDescriptor(call->task, ARGUMENT(call, 4));
  const __u64 name = NamePart(file, false);
  const __u64 kLibcuda = 0x6c6962637564612e;             // "libcuda."
  if (name == kLibcuda || name == 0x6c69626e76727463 ||  // "libnvrtc"
      name == 0x6c69626e764a6974) {                      // "libnvJit"
    ReportFile(kEventLibrary, file, 0);
  }
  // Its calls to CUDA need a container's name, even if it never reaches the driver.
  if (name == kLibcuda && settings.counts_ioctls && IsSelected(call->task, ProcessId(call->task))) {
    AnnounceProcess();
  }
}

// Also for a process that is not traced, which has the breakpoints all the same.
__noinline int NoteCheckpoint(__u32 fd) {
  struct task_struct* task = bpf_get_current_task_btf();
  const __u32 held = ThreadHeldByCriu(PlainFileOfDescriptor(task, fd));
  struct ProbedThread* state =
      held != 0 ? StartProbeEvent(task, ProcessId(task), ThreadId(task), kEventCheckpoint) : NULL;
  if (!state) return 0;
  state->file.head.ret = held;
  state->file.file.path_size = 0;
  EmitProbeEvent(&state->file.head, sizeof state->file, true);
  return 0;
}

// As in "5/1/317b8af036c547", in whichever folder CUDA_CACHE_PATH names. `name_end` is a NamePart.
static __always_inline bool IsNamedAsInJitCache(__u64 file, __u64 name_end) {
  // Of the letters and digits, and unlike a dot, each has one of these bits.
  const __u64 marks = (name_end >> 6 | name_end >> 4) & 0x0101010101010101;
  if (marks != 0x0101010101010101) return false;
  const struct dentry* dentry = BPF_CORE_READ((struct file*)file, f_path.dentry);
  return BPF_CORE_READ(dentry, d_parent, d_name.len) == 1 &&
         BPF_CORE_READ(dentry, d_parent, d_parent, d_name.len) == 1 &&
         BPF_CORE_READ(dentry, d_name.len) <= 14;
}

// A path given to libcuda may name another file by the time nvtap looks, so the file is taken from
// libcuda's own open.
__noinline int NoteOpenedCode(__u32 fd, __u64 path) {
  struct task_struct* task = bpf_get_current_task_btf();
  if (UNLIKELY(IsNamedCriu(task))) return NoteCheckpoint(fd);
  if (!(ProcessFlags(ProcessId(task)) & kProcessUsedGpu)) return 0;
  const __u64 file = PlainFileOfDescriptor(task, fd);
  struct ProbedThread* state = bpf_task_storage_get(&probed_threads, task, 0, 0);
  const __u64 name = NamePart(file, true);
  if (state && state->awaits_file) {
    const __u64 opened = PrintOfPath(state, path);
    const bool is_other = opened != 0 && state->given_path != 0 && opened != state->given_path;
    ReportFile(kEventCodeFile, file, is_other ? kOpenedOtherPath : 0);
  } else if ((__u32)name == 0x2e707478 ||                   // ".ptx"
             name << 16 == 0x2e637562696e0000 ||            // ".cubin"
             name << 8 == 0x2e66617462696e00 ||             // ".fatbin"
             FolderNamePart(file) == 0x6b65726e656c7300) {  // "kernels", as in PyTorch's own cache
    ReportFile(kEventCodeFile, file, 0);
  } else if (IsNamedAsInJitCache(file, name)) {
    ReportFile(kEventJitCacheFile, file, 0);
  }
  if (state && state->started_compiler) {
    state->started_compiler = false;
    if (file != 0) ReportFile(kEventCompiledFile, file, 0);
  }
  return 0;
}

// XLA runs these programs, and reads their output from a file that it deletes at once.
static __always_inline void NoteCompiler(struct task_struct* task) {
  const __u64 name = __builtin_bswap64(((const __u64*)task->comm)[0]);
  if (name >> 16 != 0x707478617300 && name >> 8 != 0x6e766c696e6b00) return;  // "ptxas", "nvlink"
  struct ProbedThread* starter =
      bpf_task_storage_get(&probed_threads, task->real_parent, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (starter) starter->started_compiler = true;
}

SEC("?tp_btf/sched_process_exec")
int nvtap_module_exec(__u64* arguments) {
  struct task_struct* task = bpf_get_current_task_btf();
  NoteCompiler(task);
  if (!IsSelected(task, ProcessId(task))) return 0;
  const struct task_struct* seen = (void*)bpf_get_current_task();
  const struct RootKey key = {CgroupId(task), (__u64)BPF_CORE_READ(seen, fs, root.mnt),
                              (__u64)BPF_CORE_READ(seen, fs, root.dentry)};
  const bool present = true;
  if (bpf_map_update_elem(&seen_roots, &key, &present, BPF_NOEXIST) == 0) {
    ReportFile(kEventNewRoot, 0, 0);
  }
  return 0;
}

// Returns whether the thread is traced.
static __always_inline bool ReportCall(struct pt_regs* regs, __u32 cookie) {
  struct task_struct* task = bpf_get_current_task_btf();
  const struct Thread* thread = SelectedThread(task);
  const bool returns = cookie & kCookieAtReturn;
  const __u8 role = cookie >> kCookieRoleShift;
  struct ProbedThread* state = thread
                                   ? StartProbeEvent(task, thread->pid, thread->tid,
                                                     returns ? kEventCudaReturn : kEventCudaEntry)
                                   : NULL;
  if (!state) return false;
  // Its exit tells whether the call mattered, even if it never reaches the driver.
  if (!returns && !thread->used_gpu && settings.counts_ioctls) {
    AddProcessFlags(thread->pid, kProcessAnnounced);
  }
  if (takes_stacks && returns && (int)ReturnValue(regs) != 0) {
    TakeStack(thread, regs, bpf_ktime_get_ns(), kStackOfFailure);
  }
  struct CudaEvent* call = &state->image.call;
  call->function = (__u16)cookie;
  call->ioctls = thread->ioctls;
  call->stack_pointer = regs->sp;
  const struct task_struct* seen = (void*)bpf_get_current_task();
  call->process_start_ns = BPF_CORE_READ(seen, group_leader, start_time);
  call->head.ret = (int)ReturnValue(regs);
  call->values[0] = returns ? 0 : FunctionArgument(regs, 0);
  call->values[1] = FunctionArgument(regs, 1);
  call->values[2] = FunctionArgument(regs, 2);
  call->values[3] = FunctionArgument(regs, 3);
  call->values[4] = FunctionArgument(regs, 4);
  if ((cookie & kCookieSwapped) && !returns) {
    const __u64 first = call->values[0];
    call->values[0] = call->values[1];
    call->values[1] = first;
  }
  if (settings.counts_ioctls && role >= kProbeCopy) {
    if (!returns) MeasureCopy(&state->copy, role);
    EmitProbeEvent(&call->head, returns ? sizeof *call : sizeof state->copy, false);
    return true;
  }

  __u64 address = 0;
  __u64 size = 0;
  bool has_image = false;
  if (role != kProbeCall && !returns) {
    const bool loads = role == kProbeLoadData || role == kProbeLoadFile;
    state->cookie = cookie;
    state->output = loads || role == kProbeVersion ? call->values[0] : call->values[1];
    state->awaits_file = role == kProbeLoadFile || role == kProbeLinkFile;
    has_image = role == kProbeLoadData || role == kProbeLinkData;
    address = loads ? call->values[1] : call->values[2];
    size = loads ? 0 : call->values[3];
    if (state->awaits_file) state->given_path = PrintOfPath(state, address);
  } else if (role != kProbeCall) {
    state->awaits_file = false;
    if (call->head.ret == 0 && (state->cookie | kCookieAtReturn) == cookie) {
      state->cookie = 0;  // A perf event for one process also fires at the returns of another.
      address = state->output;
      has_image = role == kProbeCompiled;
      if (role == kProbeLinkComplete) {
        has_image = ReadUser(&address, sizeof address, address);
      } else if (role == kProbeLoadData || role == kProbeLoadFile) {
        ReadUser(&call->values[0], sizeof call->values[0], address);
      } else if (role == kProbeVersion) {
        ReadUser(&call->values[0], sizeof(int), address);
      }
    }
  }
  if (has_image) {
    TakeImage(&state->image, address, size);
    EmitProbeEvent(&call->head, sizeof state->image, true);
  } else {
    EmitProbeEvent(&call->head, sizeof *call, false);
  }
  return true;
}

// For the entry and the return of every function; the cookie says which.
SEC("?uprobe")
int nvtap_cuda_call(struct pt_regs* regs) {
  enum { kGoOn = 0, kSkipReturn = 1 };
  const __u64 whole = bpf_get_attach_cookie(regs);
  const __u32 set = whole >> kCookieSetShift;
  __u32 cookie = whole;
  if (probes_are_sessions && bpf_get_func_ip(regs) == ProgramCounter(regs)) {
    cookie &= ~kCookieAtReturn;
  }
  const bool traced =
      !probes_stopped && !bpf_map_lookup_elem(&muted_sets, &set) && ReportCall(regs, cookie);
  if (!probes_are_sessions) return kGoOn;
  if (!traced) return kSkipReturn;
  return whole & kCookieAtReturn ? kGoOn : kSkipReturn;
}

// Run by the loader, on a file of its own.
SEC("?syscall")
int nvtap_identify(struct IdentifyRequest* request) {
  struct AreaSearch search = {request->address};
  if (search.address != 0) {
    FindArea(&search);
  } else {
    search.area.file = PlainFileOfDescriptor(bpf_get_current_task_btf(), request->fd);
  }
  struct FileState state = {};
  if (search.area.file == 0 || !ReadFileState(search.area.file, &state)) return 1;
  request->state = state;
  return 0;
}

#endif  // NVTAP_BPF_PROGRAMS_MODULES_BPF_H_
