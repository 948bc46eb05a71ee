#ifndef NVTAP_BPF_PROGRAMS_TOOLKIT_HOOKS_BPF_H_
#define NVTAP_BPF_PROGRAMS_TOOLKIT_HOOKS_BPF_H_

// Follows the container toolkit's programs and their descendants, anyone's mknod of an NVIDIA
// device, and anyone's open of one whose calls are not traced.

#include "bpf/programs/calls.bpf.h"
#include "bpf/programs/toolkit/hook_files.bpf.h"
#include "bpf/programs/toolkit/resolved_paths.bpf.h"

// Besides the front end's and UVM's. Set by the loader.
__u32 nvidia_majors[kMaxNvidiaMajors] = {};
__u64 last_hook_run = 0;

// One for the exec program and one for the syscalls', since one may interrupt the other.
struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __uint(max_entries, 2);
  __type(key, __u32);
  __type(value, struct HookEvent);
} hook_events SEC(".maps");

static __always_inline struct HookThread* AddHook(struct task_struct* task) {
  struct HookThread* hook =
      bpf_task_storage_get(&hook_threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (!hook) __sync_fetch_and_add(&untracked, 1);
  return hook;
}

static __always_inline struct HookEvent* StartHookEvent(__u8 kind, __s64 ret) {
  const __u32 index = kind == kEventHookExec;
  struct HookEvent* event = bpf_map_lookup_elem(&hook_events, &index);
  if (!event) return NULL;
  __builtin_memset(event, 0, __builtin_offsetof(struct HookEvent, names));
  event->names.used = 0;
  event->head.kind = kind;
  event->head.ret = ret;
  return event;
}

__noinline int SendHookEvent(struct HookEvent* event) {
  if (!event) return 0;
  struct task_struct* task = bpf_get_current_task_btf();
  const struct HookThread* hook = FindHook(task);
  if (hook) event->run = hook->run;
  DescribeHookFile(&event->names, &event->root, 0,
                   (__u64)BPF_CORE_READ((ProbedTask)bpf_get_current_task(), fs, root.dentry));
  DescribeTask(task, ProcessId(task), &event->task);
  event->head.tid = ThreadId(task);
  event->head.phase = kPhaseWhole;
  event->head.time_ns = bpf_ktime_get_ns();
  __u64 size = __builtin_offsetof(struct HookEvent, names.texts) + event->names.used;
  asm volatile("" : "+r"(size));
  if (size <= sizeof *event) Emit(kWriterOther, &event->head, size);
  return 0;
}

// A container's first process has its own mounts and cgroups, and for a while its parent's root.
__noinline int IsMakingContainer(__u64 task_address) {
  ProbedTask task = (ProbedTask)task_address;
  ProbedTask parent = BPF_CORE_READ(task, real_parent);
  return BPF_CORE_READ(task, nsproxy, mnt_ns) != BPF_CORE_READ(parent, nsproxy, mnt_ns) &&
         BPF_CORE_READ(task, cgroups) != BPF_CORE_READ(parent, cgroups) &&
         BPF_CORE_READ(task, fs, root.dentry) == BPF_CORE_READ(parent, fs, root.dentry);
}

// Returns kToolCount for any other name. What follows a dot is ignored: ".real", ".cdi".
__noinline __u32 ToolNamed(__u64 address) {
  enum { kWords = kToolNameSize / sizeof(__u64) };
  __u64 name[kWords] = {};
  bpf_probe_read_kernel_str(name, sizeof name, (void*)address);
  if (name[0] != *(const __u64*)kToolNames[0]) return kToolCount;  // All start alike.
  for (__u32 tool = 0; tool < kToolCount; ++tool) {
    for (__u32 i = sizeof name[0]; i < kToolNameSize; ++i) {
      const char letter = ((const char*)name)[i];
      if (kToolNames[tool][i] == 0 && (letter == 0 || letter == '.')) return tool;
      if (kToolNames[tool][i] != letter) break;
    }
  }
  return kToolCount;
}

struct NameSearch {
  const char* path;
  const char* name;
};

LOOP_STEP(PassFolder, struct NameSearch* search) {
  char letter = 0;
  bpf_probe_read_kernel(&letter, 1, search->path + (__u32)index);
  if (letter == '/') search->name = search->path + (__u32)index + 1;
  return letter == 0;
}

// By the file that runs, whichever link led to it, or else by the name of the script.
static __always_inline __u32 ToolOfExec(ProbedTask task, __u64 binprm) {
  const __u32 tool =
      ToolNamed((__u64)BPF_CORE_READ(task, mm, exe_file, f_path.dentry, d_name.name));
  if (tool != kToolCount ||
      *(__u64*)bpf_get_current_task_btf()->comm != *(const __u64*)kToolNames[0]) {
    return tool;
  }
  const char* path = BPF_CORE_READ((struct linux_binprm*)binprm, filename);
  struct NameSearch search = {path, path};
  LOOP(kPageSize, PassFolder, &search);
  return ToolNamed((__u64)search.name);
}

// runc starts a createContainer hook in the rootfs. Other hooks start in the bundle.
__noinline int ReportHookStart(void) {
  ProbedTask task = (ProbedTask)bpf_get_current_task();
  struct HookEvent* event = StartHookEvent(kEventHookExec, 0);
  if (!event) return 0;
  ProbedTask parent = BPF_CORE_READ(task, real_parent);
  struct fs_struct* folders = BPF_CORE_READ(task, fs);
  __u64 comm = 0;
  bpf_core_read(&comm, sizeof comm, &parent->comm);
  event->flags = kHookBegins;
  // "runc:[2:INIT]". runc itself may have mounts and cgroups of its own too, as a service does.
  if (comm == __builtin_bswap64(0x72756e633a5b323a) && IsMakingContainer((__u64)parent)) {
    event->flags |= kHookStartsInRootfs;
  }
  DescribeHookFile(&event->names, &event->folder,
                   (__u64)MountAround(BPF_CORE_READ(folders, pwd.mnt)),
                   (__u64)BPF_CORE_READ(folders, pwd.dentry));
  return SendHookEvent(event);
}

__noinline int ReportHookExec(void) {
  ProbedTask task = (ProbedTask)bpf_get_current_task();
  struct HookEvent* event = StartHookEvent(kEventHookExec, 0);
  if (!event) return 0;
  DescribeOpenFile(event, (__u64)BPF_CORE_READ(task, mm, exe_file));
  event->parent_pid = ProbedProcessId((__u64)BPF_CORE_READ(task, real_parent));
  event->arguments.start = event->names.used;
  AddArguments(&event->names, task);
  event->arguments.end = event->names.used;
  event->variables = AddLoaderVariables(&event->names, task);
  return SendHookEvent(event);
}

enum { kExecOfNoHook, kExecOfHook, kExecOfRealRuntime };

__noinline int FollowExec(__u64 binprm) {
  struct task_struct* task = bpf_get_current_task_btf();
  const __u32 tool = ToolOfExec((ProbedTask)bpf_get_current_task(), binprm);
  struct HookThread* hook = FindHook(task);
  if (!hook && tool == kToolCount) return kExecOfNoHook;
  if (hook && hook->run.tool != kToolRuntime) return kExecOfHook;
  const __u32 pid = ProcessId(task);
  if (hook && tool == kToolCount) return hook->run.pid == pid ? kExecOfRealRuntime : kExecOfHook;
  // Below the runtime a program begins a run of its own: the GPU Operator's wrapper script forks
  // nvidia-container-runtime.real, and it is that child which becomes runc.
  hook = IsSelected(task, pid) ? AddHook(task) : NULL;
  if (!hook) return kExecOfNoHook;
  hook->run = (struct HookRun){__sync_fetch_and_add(&last_hook_run, 1) + 1, pid, tool};
  ReportHookStart();
  return kExecOfHook;
}

// AnnounceProcess is called from inlined code alone, since it needs nearly all of Linux 6.1's
// stack.
static __always_inline void NoteHookExec(__u64 binprm) {
  const int kind = FollowExec(binprm);
  if (kind == kExecOfNoHook) return;
  AnnounceProcess();
  ReportHookExec();
  // The real runtime's descendants include the workload.
  if (kind == kExecOfRealRuntime)
    bpf_task_storage_delete(&hook_threads, bpf_get_current_task_btf());
}

// For a child that was forked and has run no program of its own.
static __always_inline bool AnnounceIfHook(struct task_struct* task) {
  if (!FindHook(task)) return false;
  AnnounceProcess();
  return true;
}

static __always_inline void NoteHookFork(struct task_struct* parent, struct task_struct* child) {
  const struct HookThread* hook = FindHook(parent);
  struct HookThread* heir = hook ? AddHook(child) : NULL;
  if (heir) heir->run = hook->run;
}

// `fd` is an error for a refused open.
__noinline int ReportHookFile(__u32 kind, __s64 fd, __u64 path, __u64 flags) {
  struct HookEvent* event = StartHookEvent(kind, fd);
  if (!event) return 0;
  event->call_flags = flags;
  const struct ResolvedPaths* note = fd < 0 ? TakeResolved(event) : NULL;
  if (note) event->file = note->file;
  if (fd >= 0) DescribeOpenFile(event, PlainFileOfDescriptor(bpf_get_current_task_btf(), fd));
  if (event->file.file_system == 0) event->asked_path = AddUserText(&event->names, path);
  return SendHookEvent(event);
}

__noinline int IsNvidiaMajor(__u32 major) {
  if (major == 0) return false;
  for (__u32 i = 0; i < kMaxNvidiaMajors; ++i) {
    if (nvidia_majors[i] == major) return true;
  }
  return major == kFrontendMajorNumber || major == driver.uvm_major;
}

// One whose calls are not traced: modeset, a MIG capability, an IMEX channel or an NVSwitch. Of a
// refused open only the path tells, and the loader passes over the names of the traced devices.
__noinline int OpensOtherDevice(__s64 fd, __u64 path) {
  struct task_struct* task = bpf_get_current_task_btf();
  if (fd < 0) {
    __u64 start = 0;
    bpf_probe_read_user(&start, sizeof start, (void*)path);
    if (start != __builtin_bswap64(0x2f6465762f6e7669)) return false;  // "/dev/nvi"
  } else {
    struct GpuFile file = {};
    // It clears the flags only for a character device.
    if (ClassifyFile(PlainFileOfDescriptor(task, fd), &file) || file.flags != 0) return false;
    const struct inode* inode = (void*)file.inode;
    if (!IsNvidiaMajor(BPF_CORE_READ(inode, i_rdev) >> 20)) return false;
  }
  return IsSelected(task, ProcessId(task));
}

static __always_inline void NoteHookOpen(const struct Call* call, __s64 ret) {
  if (FindHook(call->task) || OpensOtherDevice(ret, PathArgument(call))) {
    AnnounceProcess();
    ReportHookFile(kEventHookOpen, ret, PathArgument(call), OpenFlags(call));
  }
}

static __always_inline void NoteHookMap(const struct Call* call, __s64 ret) {
  enum { kProtectionExec = 4 };
  if ((ARGUMENT(call, 2) & kProtectionExec) && !(ARGUMENT(call, 3) & kMapAnonymous) && ret >= 0 &&
      AnnounceIfHook(call->task)) {
    ReportHookFile(kEventHookMap, (__u32)ARGUMENT(call, 4), 0, 0);
  }
}

static __always_inline void EnterMount(const struct Call* call) {
  struct HookThread* hook = FindHook(call->task);
  if (hook) hook->newest_mount = NewestMount();
}

__noinline int ReportMount(__u64 source, __u64 target, __u64 flags, __s64 ret, __u32 attaches) {
  enum { kRemount = 0x20, kBind = 0x1000 };
  const struct HookThread* hook = FindHook(bpf_get_current_task_btf());
  struct HookEvent* event = hook ? StartHookEvent(kEventHookMount, ret) : NULL;
  if (!event) return 0;
  event->call_flags = flags;
  if (attaches || (flags & (kBind | kRemount)) == kBind) event->flags = kHookBinds;
  const struct ResolvedPaths* note = TakeResolved(event);
  const bool is_noted = note && ret == 0 && note->source.file_system != 0;
  const __u64 mount = ret == 0 && !is_noted ? MountAfter(hook->newest_mount) : 0;
  if (mount != 0) {
    DescribeMount(&event->names, &event->file, &event->folder, mount);
  } else if (is_noted) {
    event->file = note->source;
    event->folder = note->mounted_on;
  } else if (note) {
    event->folder = note->file;
  }
  if (mount == 0 && event->folder.file_system != 0) event->flags |= kHookMountIsExact;
  event->asked_source = AddUserText(&event->names, source);
  event->asked_path = AddUserText(&event->names, target);
  return SendHookEvent(event);
}

static __always_inline bool IsNvidiaNode(__u32 mode, __u32 number) {
  return (mode & kFileTypeMask) == kCharacterDevice && IsNvidiaMajor(number >> 8 & 0xfff);
}

enum { kMknodUnwanted = -1 };

// Returns the flags of its event.
__noinline int JudgeMknod(__u32 mode, __u32 number) {
  struct task_struct* task = bpf_get_current_task_btf();
  const bool is_nvidia = IsNvidiaNode(mode, number);
  if (FindHook(task)) return is_nvidia ? kHookNvidiaDevice : 0;
  if (!is_nvidia || !IsSelected(task, ProcessId(task))) return kMknodUnwanted;
  return kHookNvidiaDevice | (IsMakingContainer(bpf_get_current_task()) ? kHookByRuntime : 0);
}

__noinline int ReportMknod(__u64 path, __u32 flags, __u32 number, __s64 ret) {
  struct HookEvent* event = StartHookEvent(kEventMknod, ret);
  if (!event) return 0;
  event->flags = flags;
  event->device_number = number;
  const struct ResolvedPaths* note = TakeResolved(event);
  if (note) event->file = note->file;
  event->asked_path = AddUserText(&event->names, path);
  return SendHookEvent(event);
}

static __always_inline void ExitMountOrMknod(const struct Call* call, __s64 ret) {
  const bool is_at = call->syscall.form == kFormAt;
  const __u64 first = ARGUMENT(call, 0);
  const __u64 second = ARGUMENT(call, 1);
  const __u64 third = ARGUMENT(call, 2);
  const __u64 fourth = ARGUMENT(call, 3);
  if (call->syscall.kind == kEventMknod) {
    const __u32 number = is_at ? fourth : third;
    const int flags = JudgeMknod(is_at ? third : second, number);
    if (flags == kMknodUnwanted) return;
    if (!(flags & kHookByRuntime)) AnnounceProcess();
    ReportMknod(is_at ? second : first, flags, number, ret);
  } else if (is_at) {
    ReportMount(second, fourth, ARGUMENT(call, 4), ret, true);
  } else {
    ReportMount(first, second, fourth, ret, false);
  }
}

#endif  // NVTAP_BPF_PROGRAMS_TOOLKIT_HOOKS_BPF_H_
