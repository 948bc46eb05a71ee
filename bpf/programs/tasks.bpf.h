#ifndef NVTAP_BPF_PROGRAMS_TASKS_BPF_H_
#define NVTAP_BPF_PROGRAMS_TASKS_BPF_H_

// Who a task is, whether it is traced, and the call that it is in.

#include "bpf/programs/floods.bpf.h"

enum { kMaxCgroupDepth = 32 };

// Both describe nvtap's own PID namespace.
__u64 pid_namespace = 0;
__u32 pid_level = 0;
// Threads and files that their maps had no room for.
__u64 untracked = 0;

enum { kRecentSites = 8, kRecentReadWords = 16 };

// The call sites that a thread has lately used with one syscall instruction.
struct RecentSites {
  __u64 syscall;
  __s32 slot;
  __u32 numbers[kRecentSites];
  __u64 callers[kRecentSites];
};

// The file that a thread used last. It holds until `files` next changes.
struct RecentFile {
  __u64 address;
  __u64 inode;
  __u64 id;
  __u64 files_version;
};

struct Thread {
  __u64 began_ns;   // Of the call that it is in; 0 if none, or if its entry is not in a ring.
  __u64 cgroup_id;  // The one for which `selected` holds.
  __u32 pid;        // 0 until the thread is known.
  __u32 tid;
  __u32 ioctls;                              // Counted only for --api.
  __u32 pointee_sizes[2][kMaxPlanPointers];  // At entry, behind the args and the params.
  __u32 exit_size;                           // Of its last call; the next one pays for it.
  struct EventDevice device;
  bool selected;
  bool used_gpu;
  bool open_lost;        // Already counted, so its exit is not sent.
  bool params_on_stack;  // So one read at exit gets both structs.
  // How many calls its process had lost to floods when all had lost `flooded_total`.
  __u64 flooded_total;
  __u64 flooded_calls;
  struct RecentFile files[2];  // nvidiactl, and any other.
  struct RecentSites sites;
  __u64 recent_reads[kRecentReadWords];  // A bit for each read-only control it has made.
};

struct {
  __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, int);
  __type(value, struct Thread);
} threads SEC(".maps");

// FloodedCalls, for each ioctl: the map is consulted only after someone has lost a call.
static __always_inline __u64 FloodedCallsOfThread(struct Thread* thread) {
  const __u64 total = flooded_events;
  if (UNLIKELY(thread->flooded_total != total)) {
    thread->flooded_total = total;
    thread->flooded_calls = FloodedCalls(thread->pid);
  }
  return thread->flooded_calls;
}

// For following a task's pointers. At each step from a pointer that it trusts, Linux 6.12's
// verifier searches all the kernel's types several times, which would double the time that nvtap
// takes to start.
static __always_inline struct task_struct* Untrusted(struct task_struct* task) {
  return CAN_CAST ? CAST(struct task_struct, task) : task;
}

static __always_inline struct upid ReadUpid(struct pid* pid, __u32 level) {
  struct upid number = {};
  const void* first = (void*)pid + bpf_core_field_offset(struct pid, numbers);
  bpf_probe_read_kernel(&number, sizeof number, first + level * sizeof number);
  return number;
}

static __noinline __u32 IdOfUntrusted(struct task_struct* task) {
  if (pid_level == 0) return task->pid;
  struct pid* pid = BPF_CORE_READ(task, thread_pid);
  if (BPF_CORE_READ(pid, level) >= pid_level) {
    const struct upid number = ReadUpid(pid, pid_level);
    if ((__u64)number.ns == pid_namespace) return number.nr;
  }
  return task->pid | NVTAP_HOST_ID;
}

// A verifier that sees one kind of pointer at all calls of a function can follow it just once.
static __always_inline __u32 ThreadId(struct task_struct* task) {
  return IdOfUntrusted(Untrusted(task));
}

static __always_inline __u32 ProcessId(struct task_struct* task) {
  return ThreadId(Untrusted(task)->group_leader);
}

static __always_inline __u64 CgroupId(struct task_struct* task) {
  return Untrusted(task)->cgroups->dfl_cgrp->kn->id;
}

// The root of its hierarchy, unless that is mounted as v1.
static __always_inline struct cgroup* FreezerCgroup(struct css_set* cgroups) {
  if (!bpf_core_enum_value_exists(enum cgroup_subsys_id, freezer_cgrp_id)) return NULL;
  struct cgroup_subsys_state* state = NULL;
  bpf_probe_read_kernel(
      &state, sizeof state,
      (void*)cgroups + bpf_core_field_offset(struct css_set, subsys) +
          bpf_core_enum_value(enum cgroup_subsys_id, freezer_cgrp_id) * sizeof state);
  return BPF_CORE_READ(state, cgroup);
}

// That of the settings, or the one that has taken its place.
__u64 selected_cgroup_id = 0;

// The task's cgroup in the hierarchy of settings.cgroup_id.
static __always_inline struct cgroup* SelectingCgroup(struct task_struct* task) {
  struct css_set* cgroups = BPF_CORE_READ(task, cgroups);
  return settings.cgroup_is_v1 ? FreezerCgroup(cgroups) : BPF_CORE_READ(cgroups, dfl_cgrp);
}

static __always_inline __u64 SelectingCgroupId(struct task_struct* task) {
  if (!settings.cgroup_is_v1) return CgroupId(task);
  struct cgroup* cgroup = SelectingCgroup(task);
  return BPF_CORE_READ(cgroup, kn, id);
}

static __always_inline void DescribeTask(struct task_struct* task, __u32 pid,
                                         struct EventTask* out) {
  out->cgroup_id = CgroupId(task);
  out->comm[0] = ((__u64*)task->comm)[0];
  out->comm[1] = ((__u64*)task->comm)[1];
  out->pid = pid;
}

static __noinline bool IsSelected(struct task_struct* task, __u32 pid) {
  if (settings.own_pid != 0 && pid == settings.own_pid) return false;
  if (settings.only_listed_processes && !(ProcessFlags(pid) & kProcessSelected)) return false;
  if (settings.cgroup_id == 0) return true;
  struct cgroup* cgroup = SelectingCgroup(task);
  for (int depth = 0; depth < kMaxCgroupDepth; ++depth) {
    const __u64 id = BPF_CORE_READ(cgroup, kn, id);  // 0 above the root.
    if (id == selected_cgroup_id || id == 0) return id != 0;
    cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
  }
  return false;
}

// Null unless the thread has met a GPU. Few have, and the first test spares the rest a call.
static __always_inline struct Thread* KnownThread(struct task_struct* task) {
  if (!task->bpf_storage) return NULL;
  return bpf_task_storage_get(&threads, task, 0, 0);
}

// The current thread's state if it is traced, or null.
static __always_inline struct Thread* SelectedThread(struct task_struct* task) {
  struct Thread* thread = bpf_task_storage_get(&threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (UNLIKELY(!thread)) {
    __sync_fetch_and_add(&untracked, 1);
    return NULL;
  }
  if (UNLIKELY(thread->pid == 0 ||
               (settings.cgroup_id && thread->cgroup_id != SelectingCgroupId(task)))) {
    thread->pid = ProcessId(task);
    thread->tid = ThreadId(task);
    thread->cgroup_id = SelectingCgroupId(task);
    thread->selected = IsSelected(task, thread->pid);
  }
  return thread->selected ? thread : NULL;
}

#endif  // NVTAP_BPF_PROGRAMS_TASKS_BPF_H_
