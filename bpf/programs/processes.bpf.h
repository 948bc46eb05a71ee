#ifndef NVTAP_BPF_PROGRAMS_PROCESSES_BPF_H_
#define NVTAP_BPF_PROGRAMS_PROCESSES_BPF_H_

// Describes a process while it still runs: by the time the ring is read, /proc may have lost it.

#include "bpf/events/process_event.h"
#include "bpf/programs/loops.bpf.h"
#include "bpf/programs/tasks.bpf.h"
#include "bpf/programs/toolkit/hook_threads.bpf.h"

typedef struct task_struct* ProbedTask;

enum { kMaxCgroupNames = 16, kMaxPidLevels = 4, kMaxExeSteps = 128 };

// What was last said of a process, kept with its first thread.
struct Announcement {
  __u64 exec_id;
  __u64 cgroups;
  bool found;
};

struct {
  __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, int);
  __type(value, struct Announcement);
} announcements SEC(".maps");

// One for the hooks, and one for the iterators, which a hook may interrupt.
struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __uint(max_entries, 2);
  __type(key, __u32);
  __type(value, struct ProcessEvent);
} process_events SEC(".maps");

// nvtap's own ProcessEvent. Its type would have to be known wherever the skeleton is.
__u64 own_process[sizeof(struct ProcessEvent) / sizeof(__u64)] = {};

struct NameWalk {
  struct ProcessEvent* event;
  __u32 limit;
  void* at;  // A dentry or a cgroup.
  struct mount* mount;
  struct dentry* root;
  struct mount* root_mount;
};

static __always_inline bool AddName(struct NameWalk* walk, const void* name) {
  struct ProcessEvent* event = walk->event;
  __u64 used = event->used;
  asm volatile("" : "+r"(used));  // Keeps the check on the register that is then used.
  if (used > kAllProcessTextsSize || used >= walk->limit) return false;
  const long size = bpf_probe_read_kernel_str(&event->texts[used], kMaxNameSize, name);
  if (size > 0) event->used = used + size;
  return size > 0;
}

LOOP_STEP(AddPathName, struct NameWalk* walk) {
  struct dentry* dentry = walk->at;
  struct mount* mount = walk->mount;
  struct dentry* parent = BPF_CORE_READ(dentry, d_parent);
  struct mount* outer = BPF_CORE_READ(mount, mnt_parent);
  bool ended = dentry == walk->root && mount == walk->root_mount;
  if (!ended && dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
    walk->at = BPF_CORE_READ(mount, mnt_mountpoint);
    walk->mount = outer;
    ended = outer == mount;
  } else if (!ended) {
    if (!AddName(walk, BPF_CORE_READ(dentry, d_name.name))) return 1;
    walk->at = parent;
    ended = parent == dentry;
  }
  if (ended) walk->event->exe_flags |= kExeWholePath;
  return ended;
}

static __always_inline __u64 ChangeTime(struct inode* inode) {
  enum { kSecond = 1000000000, kNanosecondBits = (1U << 30) - 1 };
  if (bpf_core_field_exists(inode->i_ctime_sec)) {
    return BPF_CORE_READ(inode, i_ctime_sec) * kSecond +
           (BPF_CORE_READ(inode, i_ctime_nsec) & kNanosecondBits);
  }
  if (bpf_core_field_exists(inode->__i_ctime)) {
    return BPF_CORE_READ(inode, __i_ctime.tv_sec) * kSecond +
           BPF_CORE_READ(inode, __i_ctime.tv_nsec);
  }
  return BPF_CORE_READ(inode, i_ctime.tv_sec) * kSecond + BPF_CORE_READ(inode, i_ctime.tv_nsec);
}

__noinline int DescribeExecutable(struct ProcessEvent* event, __u64 task_address) {
  enum { kOverlayMagic = 0x794c7630, kMountReadOnly = 0x40, kMountInternal = 0x4000 };
  ProbedTask task = (ProbedTask)task_address;
  struct file* file = BPF_CORE_READ(task, mm, exe_file);
  if (!event || !file) return 0;
  struct vfsmount* mount = BPF_CORE_READ(file, f_path.mnt);
  struct inode* inode = BPF_CORE_READ(file, f_inode);
  struct NameWalk walk = {event,
                          kProcessTextSize,
                          BPF_CORE_READ(file, f_path.dentry),
                          MountAround(mount),
                          BPF_CORE_READ(task, fs, root.dentry),
                          MountAround(BPF_CORE_READ(task, fs, root.mnt))};
  const int mount_flags = BPF_CORE_READ(mount, mnt_flags);
  if (walk.mount == walk.root_mount) event->exe_flags |= kExeOnRootMount;
  if (mount_flags & kMountInternal) event->exe_flags |= kExeInMemory;
  if ((mount_flags & kMountReadOnly) | (BPF_CORE_READ(mount, mnt_sb, s_flags) & 1)) {
    event->exe_flags |= kExeReadOnly;
  }
  if (BPF_CORE_READ(inode, i_nlink) == 0) event->exe_flags |= kExeDeleted;
  if (BPF_CORE_READ(mount, mnt_sb, s_magic) == kOverlayMagic) {
    // In ovl_inode, __upperdentry follows the inode. A module's types cannot be relied on to load.
    __u64 upper = 0;
    bpf_probe_read_kernel(&upper, sizeof upper, (void*)inode + bpf_core_type_size(struct inode));
    event->exe_flags |= upper != 0 ? kExeOnOverlay | kExeInUpperLayer : kExeOnOverlay;
  }
  event->exe_change_ns = ChangeTime(inode);
  LOOP(kMaxExeSteps, AddPathName, &walk);
  return 0;
}

LOOP_STEP(ClimbCgroup, struct NameWalk* walk) {
  struct cgroup* cgroup = walk->at;
  walk->at = BPF_CORE_READ(cgroup, self.parent, cgroup);
  return 0;
}

// From the root down, so that no depth of nesting pushes a container's own name out.
__noinline int AddCgroupName(struct ProcessEvent* event, __u64 cgroup, __u32 level, __u32 limit) {
  const __u32 depth = BPF_CORE_READ((struct cgroup*)cgroup, level);
  if (!event || level > depth) return 0;
  struct NameWalk walk = {event, limit, (void*)cgroup};
  if (LOOP(depth - level, ClimbCgroup, &walk) < 0) return 0;
  struct cgroup* ancestor = walk.at;
  return AddName(&walk, BPF_CORE_READ(ancestor, kn, name));
}

__noinline int AddCgroupPath(struct ProcessEvent* event, __u64 cgroup) {
  if (!event) return 0;
  const __u32 limit = event->used + kProcessTextSize;
  for (__u32 level = 1; level <= kMaxCgroupNames; ++level) {
    if (!AddCgroupName(event, cgroup, level, limit)) break;
  }
  return 0;
}

static __always_inline void AddCgroups(struct ProcessEvent* event, ProbedTask task,
                                       int first_text) {
  struct css_set* cgroups = BPF_CORE_READ(task, cgroups);
  AddCgroupPath(event, (__u64)BPF_CORE_READ(cgroups, dfl_cgrp));
  event->text_ends[first_text] = event->used;
  AddCgroupPath(event, (__u64)FreezerCgroup(cgroups));
  event->text_ends[first_text + 1] = event->used;
}

// As ProcessId, for a task that can only be probed.
__noinline __u32 ProbedProcessId(__u64 task_address) {
  ProbedTask task = (ProbedTask)task_address;
  struct pid* pid = BPF_CORE_READ(task, group_leader, thread_pid);
  const struct upid number = ReadUpid(pid, pid_level);
  const bool is_inside =
      BPF_CORE_READ(pid, level) >= pid_level && (__u64)number.ns == pid_namespace;
  return is_inside ? number.nr : BPF_CORE_READ(task, tgid) | NVTAP_HOST_ID;
}

static __always_inline ProbedTask FindContainerInit(struct pid* pid, __u32 first_level) {
  const __u32 depth = BPF_CORE_READ(pid, level);
  for (__u32 i = 0; i < kMaxPidLevels && first_level + i <= depth; ++i) {
    struct pid_namespace* space = ReadUpid(pid, first_level + i).ns;
    ProbedTask init = BPF_CORE_READ(space, child_reaper);
    ProbedTask parent = BPF_CORE_READ(init, real_parent);
    if (BPF_CORE_READ(init, cgroups) != BPF_CORE_READ(parent, cgroups) &&
        BPF_CORE_READ(init, nsproxy, mnt_ns) != BPF_CORE_READ(parent, nsproxy, mnt_ns)) {
      return init;
    }
  }
  return NULL;
}

// Inlined, because Linux 6.1 has no stack left for one more call.
static __always_inline int DescribeContainerInit(struct ProcessEvent* event, __u64 task_address) {
  if (!event) return 0;
  ProbedTask init = FindContainerInit(BPF_CORE_READ((ProbedTask)task_address, thread_pid),
                                      event->task.pid & NVTAP_HOST_ID ? 1 : pid_level + 1);
  if (!init) return 0;
  event->init_pid = ProbedProcessId((__u64)init);
  event->init_host_pid = BPF_CORE_READ(init, tgid);
  event->init_start_ns = BPF_CORE_READ(init, group_leader, start_boottime);
  AddCgroups(event, init, kTextInitCgroupV2);
  return 0;
}

// `event` is zero up to its texts. The first thread may have ended, so only its identity is taken
// from it.
__noinline int DescribeProcess(struct ProcessEvent* event, __u64 task_address) {
  if (!event) return 0;
  ProbedTask task = (ProbedTask)task_address;
  ProbedTask leader = BPF_CORE_READ(task, group_leader);
  ProbedTask parent = BPF_CORE_READ(task, real_parent, group_leader);
  struct pid* pid = BPF_CORE_READ(leader, thread_pid);
  const struct upid own = ReadUpid(pid, BPF_CORE_READ(pid, level));
  event->task.pid = ProbedProcessId(task_address);
  event->task.cgroup_id = BPF_CORE_READ(task, cgroups, dfl_cgrp, kn, id);
  bpf_core_read(event->task.comm, sizeof event->task.comm, &leader->comm);
  event->exec_id = BPF_CORE_READ(task, self_exec_id);
  event->start_ns = BPF_CORE_READ(leader, start_boottime);
  event->host_pid = BPF_CORE_READ(task, tgid);
  event->own_pid = own.nr;
  event->parent_pid = ProbedProcessId((__u64)parent);
  bpf_core_read(event->parent_comm, sizeof event->parent_comm, &parent->comm);
  event->uid = BPF_CORE_READ(task, real_cred, uid.val);
  event->gid = BPF_CORE_READ(task, real_cred, gid.val);
  event->euid = BPF_CORE_READ(task, real_cred, euid.val);
  struct pid_namespace* space = own.ns;
  event->pid_namespace = BPF_CORE_READ(space, ns.inum);
  event->mount_namespace = BPF_CORE_READ(task, nsproxy, mnt_ns, ns.inum);
  DescribeExecutable(event, task_address);
  event->text_ends[kTextExe] = event->used;
  AddCgroups(event, task, kTextCgroupV2);
  event->text_ends[kTextInitCgroupV2] = event->text_ends[kTextInitCgroupV1] = event->used;
  DescribeContainerInit(event, task_address);
  return 0;
}

static __always_inline void AddArguments(struct ProcessEvent* event, ProbedTask current) {
  const __u64 start = BPF_CORE_READ(current, mm, arg_start);
  __u64 size = BPF_CORE_READ(current, mm, arg_end) - start;
  __u64 used = event->used;
  if (size > kProcessTextSize) size = kProcessTextSize;
  asm volatile("" : "+r"(used), "+r"(size));
  if (used <= kAllProcessTextsSize && size <= kProcessTextSize &&
      bpf_probe_read_user(&event->texts[used], size, (void*)start) == 0) {
    event->used = used + size;
  }
}

// Returns whether it was sent. While the ring is full nothing is tried, and so nothing is lost.
__noinline int SendProcess(__u64 task_address, __u32 flags) {
  const __u32 cpu = bpf_get_smp_processor_id();
  const __u32 writer_index = cpu * kWritersPerCpu + kWriterOther;
  const __u32 ring_index = cpu / settings.cpus_per_ring;
  struct WriterCounts* counts = bpf_map_lookup_elem(&writers, &writer_index);
  void* ring = bpf_map_lookup_elem(&rings, &ring_index);
  if (!counts || !ring ||
      bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) + sizeof(struct ProcessEvent) >
          bpf_ringbuf_query(ring, BPF_RB_RING_SIZE)) {
    return 0;
  }
  const __u32 slot = (flags / kEventFound) & 1;
  struct ProcessEvent* event = bpf_map_lookup_elem(&process_events, &slot);
  if (!event) return 0;
  __builtin_memset(event, 0, __builtin_offsetof(struct ProcessEvent, texts));
  DescribeProcess(event, task_address);
  if (!(flags & kEventFound)) {
    AddArguments(event, (ProbedTask)task_address);
    event->hook_run = CurrentHookRun();
    AddProcessFlags(event->task.pid, kProcessAnnounced);
  }
  event->text_ends[kTextArguments] = event->used;
  event->head = (struct EventHead){.time_ns = bpf_ktime_get_ns(),
                                   .tid = event->task.pid,
                                   .flags = flags,
                                   .kind = kEventProcess,
                                   .phase = kPhaseWhole};
  // Wakes the reader, since an engine removes a container's files soon after it ends.
  counts->bytes_since_wake = settings.wake_bytes;
  __u64 size = __builtin_offsetof(struct ProcessEvent, texts) + event->used;
  asm volatile("" : "+r"(size));
  return size <= sizeof *event && Emit(kWriterOther, &event->head, size);
}

// Threads that race each send one, so that neither's call can come first.
static __always_inline bool Announce(struct task_struct* task, bool found) {
  __u64 address = 0;
  bpf_probe_read_kernel(&address, sizeof address, &task);  // Makes it a plain number.
  const __u64 exec_id = BPF_CORE_READ((ProbedTask)address, self_exec_id);
  const __u64 cgroups = (__u64)BPF_CORE_READ((ProbedTask)address, cgroups);
  // An iterator may not follow the pointer, but its task is nearly always the first thread.
  struct task_struct* keeper = found ? task : task->group_leader;
  struct Announcement* last =
      bpf_task_storage_get(&announcements, keeper, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (last && last->exec_id == exec_id && last->cgroups == cgroups && (found || !last->found)) {
    return true;
  }
  if (!SendProcess(address, found ? kEventFound : 0)) return false;
  if (last) *last = (struct Announcement){exec_id, cgroups, found};
  return true;
}

// For the current process, before an event of its. It sends nothing if nothing has changed, and
// returns 0 if it should be called again.
__noinline int AnnounceProcess(void) { return Announce(bpf_get_current_task_btf(), false); }

static __always_inline void NoteGpuUse(struct Thread* thread) {
  if (LIKELY(thread->used_gpu)) return;
  AddProcessFlags(thread->pid, kProcessUsedGpu);
  thread->used_gpu = AnnounceProcess();
}

#endif  // NVTAP_BPF_PROGRAMS_PROCESSES_BPF_H_
