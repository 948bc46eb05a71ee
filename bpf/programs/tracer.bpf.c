// The kernel programs. They filter, copy and count; everything else happens in the sequencer.

#include "bpf/programs/dispatch.bpf.h"
#include "bpf/programs/function_probes.bpf.h"
#include "bpf/programs/remade_cgroup.bpf.h"
#include "bpf/programs/toolkit/inner_probes.bpf.h"

char program_license[] SEC("license") = "Dual MIT/GPL";

__u64 clock_sample_ns = 0;

SEC("tp_btf/sys_enter")
int nvtap_enter(__u64* arguments) {
  struct task_struct* task = bpf_get_current_task_btf();
  const struct Call call = {task, (void*)arguments[0], IdentifySyscall(task, arguments[1])};
  EnterSyscall(&call);
  return 0;
}

SEC("tp_btf/sys_exit")
int nvtap_exit(__u64* arguments) {
  const struct Call call = CurrentCall((void*)arguments[0]);
  ExitSyscall(&call, arguments[1]);
  return 0;
}

SEC("tp_btf/sched_process_fork")
int nvtap_fork(__u64* arguments) {
  struct task_struct* parent = (void*)arguments[0];
  struct task_struct* child = (void*)arguments[1];
  NoteHookFork(parent, child);
  if (child->tgid != parent->tgid && (ProcessFlags(ProcessId(parent)) & kProcessSelected)) {
    AddProcessFlags(ThreadId(child), kProcessSelected);
  }
  return 0;
}

static __always_inline void ReportProcess(struct task_struct* task, __u32 pid, __u8 kind,
                                          __s64 status) {
  struct Event event = {.head = {.ret = status, .tid = pid, .kind = kind}};
  DescribeTask(task->group_leader, pid, &event.task);
  event.ioctl.flooded_calls = FloodedCalls(pid);
  EmitFact(&event);
}

SEC("tp_btf/sched_process_exec")
int nvtap_exec(__u64* arguments) {
  struct task_struct* task = bpf_get_current_task_btf();
  // A thread that execs takes over its leader's id.
  bpf_task_storage_delete(&threads, task);
  __u64 binprm = 0;
  bpf_probe_read_kernel(&binprm, sizeof binprm, &arguments[2]);  // Makes it a plain number.
  NoteHookExec(binprm);
  const __u32 pid = ProcessId(task);
  if (!(ProcessFlags(pid) & kProcessUsedGpu)) return 0;
  TakeProcessFlags(pid, kProcessHasMappings);
  ReportProcess(task, pid, kEventExec, 0);
  AnnounceProcess();
  return 0;
}

SEC("tp_btf/sched_process_exit")
int nvtap_task_end(__u64* arguments) {
  struct task_struct* task = (void*)arguments[0];
  if (task->signal->live.counter != 0) return 0;
  const __u32 pid = ProcessId(task);
  // The last two threads may both get here.
  if (!(TakeProcessFlags(pid, kAllProcessFlags) & (kProcessUsedGpu | kProcessAnnounced))) return 0;
  const int group_status = task->signal->group_exit_code;
  const int own_status = task->exit_code;
  ReportProcess(task, pid, kEventExit, group_status != 0 ? group_status : own_status);
  bpf_map_delete_elem(&floods, &pid);
  return 0;
}

// The programs below are run by the loader.

SEC("raw_tp")
int nvtap_set_up(void* unused) {
  struct pid* pid = BPF_CORE_READ((struct task_struct*)bpf_get_current_task(), thread_pid);
  pid_level = BPF_CORE_READ(pid, level);
  pid_namespace = (__u64)ReadUpid(pid, pid_level).ns;
  DescribeProcess((struct ProcessEvent*)own_process, bpf_get_current_task());
  clock_sample_ns = bpf_ktime_get_ns();
  return 0;
}

// Takes a pid, and whether to select it or to forget it.
SEC("raw_tp")
int nvtap_select(__u64* arguments) {
  if (arguments[1]) {
    AddProcessFlags(arguments[0], kProcessSelected);
  } else {
    TakeProcessFlags(arguments[0], kAllProcessFlags);
  }
  return 0;
}

static long SweepFile(void* map, const __u64* address, const struct KnownFile* known,
                      void* unused) {
  if (IsSetAside(*address, known) || References(*address) <= 0 ||
      (__u64)BPF_CORE_READ((struct file*)*address, f_inode) != known->file.inode) {
    InferClose(*address);
  }
  return 0;
}

// Finds the last closes that happen inside exit, exec, dup2, munmap and the like.
SEC("raw_tp")
int nvtap_sweep(void* unused) {
  bpf_for_each_map_elem(&files, SweepFile, NULL, 0);
  return 0;
}

// The kernel's searches pass over a thread that shares the first thread's files. Once that one has
// ended, they visit all the others.
static __always_inline bool RepeatsOlderThread(struct task_struct* task) {
  if (task->pid == task->tgid) return false;
  const struct task_struct* older = (void*)BPF_CORE_READ(task, thread_node.prev) -
                                    bpf_core_field_offset(struct task_struct, thread_node);
  return BPF_CORE_READ(older, files) == BPF_CORE_READ(task, files);
}

// Returns the file's id, or 0 if it is no GPU file of a traced process.
static __always_inline __u64 FindHeldFile(struct task_struct* task, const struct file* held,
                                          struct GpuFile* file, struct EventTask* holder) {
  const __u32 pid = ProcessId(task);
  __u64 address = 0;
  bpf_probe_read_kernel(&address, sizeof address, &held);  // Makes it a plain number.
  if (!ClassifyFile(address, file) || !IsSelected(task, pid) || RepeatsOlderThread(task)) return 0;
  DescribeTask(task, pid, holder);
  Announce(task, true);
  AddProcessFlags(pid, kProcessUsedGpu | kProcessHasMappings);
  const __u64 id = KnownFileId(file, holder);
  return id != 0 ? id : AddFile(file, holder);
}

// It may be stuck in libcuda before its first open, as when MPS does not answer.
static __always_inline void AnnounceIfNamed(struct task_struct* task) {
  const __u32 pid = ProcessId(task);
  if (ProcessFlags(pid) == kProcessSelected && IsSelected(task, pid) && Announce(task, true)) {
    AddProcessFlags(pid, kProcessAnnounced);
  }
}

// Besides the events, it writes each descriptor that it finds to the loader.
SEC("iter/task_file")
int nvtap_find_files(struct bpf_iter__task_file* at) {
  struct task_struct* task = at->task;
  struct file* held = at->file;
  struct GpuFile file = {};
  struct Event event = {};
  const __u64 id = task && held ? FindHeldFile(task, held, &file, &event.task) : 0;
  if (takes_stacks && task) AnnounceIfNamed(task);
  if (id == 0) return 0;
  DescribeFile(&file, id, at->fd, &event);
  // If this does not fit, the kernel comes back to the same descriptor.
  if (bpf_seq_write(at->meta->seq, &event, sizeof event) == 0) {
    ReportFound(&file, id, event.fd, &event.task);
  }
  return 0;
}

// Writes each descriptor of a known file to the loader, whoever has it, and changes nothing.
SEC("iter/task_file")
int nvtap_holders(struct bpf_iter__task_file* at) {
  struct task_struct* task = at->task;
  const struct file* held = at->file;
  __u64 address = 0;
  bpf_probe_read_kernel(&address, sizeof address, &held);  // Makes it a plain number.
  const struct KnownFile* known = bpf_map_lookup_elem(&files, &address);
  if (!task || !known ||
      known->file.inode != (__u64)BPF_CORE_READ((struct file*)address, f_inode)) {
    return 0;
  }
  struct Event event = {.file_id = known->id};
  DescribeTask(task, ProcessId(task), &event.task);
  bpf_seq_write(at->meta->seq, &event, sizeof event);
  return 0;
}

SEC("iter/task_vma")
int nvtap_find_maps(struct bpf_iter__task_vma* at) {
  enum { kVmAccess = 7, kVmMayShare = 0x80, kMapShared = 1, kMapPrivate = 2 };
  struct task_struct* task = at->task;
  struct vm_area_struct* area = at->vma;
  struct GpuFile file = {};
  struct Event event = {};
  const __u64 id = task && area ? FindHeldFile(task, area->vm_file, &file, &event.task) : 0;
  if (id == 0) return 0;
  DescribeFile(&file, id, -1, &event);
  event.head.kind = kEventMmap;
  event.head.flags |= kEventFound;
  event.head.tid = event.task.pid;
  event.head.ret = area->vm_start;
  event.map.length = area->vm_end - area->vm_start;
  event.map.offset = area->vm_pgoff * page_size;
  event.map.protection = area->vm_flags & kVmAccess;
  event.map.flags = area->vm_flags & kVmMayShare ? kMapShared : kMapPrivate;
  EmitFact(&event);
  return 0;
}
