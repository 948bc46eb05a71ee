#ifndef NVTAP_BPF_PROGRAMS_TOOLKIT_HOOK_FILES_BPF_H_
#define NVTAP_BPF_PROGRAMS_TOOLKIT_HOOK_FILES_BPF_H_

// Puts files, mounts and texts into a HookEvent.

#include "bpf/events/hook_event.h"
#include "bpf/programs/processes.bpf.h"

enum { kMaxTreeDepth = 40, kMaxVariables = 1 << 18 };

// Without a mount, it ends at the top of the file system.
static __always_inline struct HookText AddPath(struct ProcessEvent* names, __u64 mount,
                                               __u64 dentry) {
  const __u32 start = names->used;
  struct NameWalk walk = {names, start + kProcessTextSize, (void*)dentry, (void*)mount};
  names->exe_flags = 0;
  LOOP(kMaxExeSteps, AddPathName, &walk);
  return (struct HookText){start, names->used, names->exe_flags == kExeWholePath};
}

__noinline int DescribeHookFile(struct ProcessEvent* names, struct HookFile* file, __u64 mount,
                                __u64 dentry) {
  enum { kMountInternal = 0x4000 };
  if (!names || !file || dentry == 0) return 0;
  struct super_block* system = BPF_CORE_READ((struct dentry*)dentry, d_sb);
  struct inode* inode = BPF_CORE_READ((struct dentry*)dentry, d_inode);
  file->file_system = BPF_CORE_READ(system, s_dev);
  file->mode = BPF_CORE_READ(inode, i_mode);
  file->in_memory = BPF_CORE_READ((struct mount*)mount, mnt.mnt_flags) & kMountInternal;
  file->inner = AddPath(names, 0, dentry);
  if (mount != 0) file->path = AddPath(names, mount, dentry);
  struct NameWalk walk = {names, kAllProcessTextsSize};
  file->type.start = names->used;
  AddName(&walk, BPF_CORE_READ(system, s_type, name));
  file->type.end = names->used;
  return 0;
}

static __always_inline void DescribeOpenFile(struct HookEvent* event, __u64 address) {
  struct file* file = (void*)address;
  DescribeHookFile(&event->names, &event->file, (__u64)MountAround(BPF_CORE_READ(file, f_path.mnt)),
                   (__u64)BPF_CORE_READ(file, f_path.dentry));
}

static __always_inline void DescribeMount(struct ProcessEvent* names, struct HookFile* source,
                                          struct HookFile* mounted_on, __u64 address) {
  struct mount* mount = (void*)address;
  DescribeHookFile(names, source, 0, (__u64)BPF_CORE_READ(mount, mnt.mnt_root));
  DescribeHookFile(names, mounted_on, (__u64)BPF_CORE_READ(mount, mnt_parent),
                   (__u64)BPF_CORE_READ(mount, mnt_mountpoint));
}

// Returns how much it has put behind the used texts, with the NUL.
static __always_inline long PeekText(struct ProcessEvent* names, __u64 address) {
  __u64 used = names->used;
  asm volatile("" : "+r"(used));
  if (used > kAllProcessTextsSize) return 0;
  return ReadUserText(&names->texts[used], kProcessTextSize, address);
}

static __always_inline struct HookText AddUserText(struct ProcessEvent* names, __u64 address) {
  const __u32 start = names->used;
  const long size = PeekText(names, address);
  if (size > 0) names->used = start + size;
  return (struct HookText){start, names->used};
}

struct VariableWalk {
  struct ProcessEvent* names;
  __u64 at;
  __u64 end;
  __u64 within;  // A variable that is longer than one read.
};

LOOP_STEP(AddLoaderVariable, struct VariableWalk* walk) {
  if (walk->at >= walk->end) return 1;
  __u64 start = 0;
  bpf_probe_read_user(&start, sizeof start, (void*)walk->at);
  const long size = PeekText(walk->names, walk->at);
  if (size <= 0) return 1;
  start = walk->within ? 0 : __builtin_bswap64(start);
  if (start == 0x4c445f5052454c4f ||  // "LD_PRELO"
      start == 0x4c445f4155444954 ||  // "LD_AUDIT"
      start == 0x4c445f4c49425241) {  // "LD_LIBRA"
    walk->names->used += size;
  }
  walk->within = size == kProcessTextSize;
  walk->at += size - walk->within;
  return 0;
}

static __always_inline struct HookText AddLoaderVariables(struct ProcessEvent* names,
                                                          ProbedTask task) {
  struct mm_struct* memory = BPF_CORE_READ(task, mm);
  struct VariableWalk walk = {names, BPF_CORE_READ(memory, env_start),
                              BPF_CORE_READ(memory, env_end)};
  const __u32 start = names->used;
  LOOP(kMaxVariables, AddLoaderVariable, &walk);
  return (struct HookText){start, names->used};
}

// The two functions below read the table that mountinfo is printed from. /proc would be too late:
// a hook's namespace may last for a millisecond.

static __always_inline struct mnt_namespace* CurrentMounts(void) {
  return (void*)BPF_CORE_READ((ProbedTask)bpf_get_current_task(), nsproxy, mnt_ns);
}

__noinline __u64 NewestMount(void) {
  struct mnt_namespace* space = CurrentMounts();
  if (bpf_core_field_exists(space->list)) {
    return (__u64)BPF_CORE_READ(space, list.prev) - bpf_core_field_offset(struct mount, mnt_list);
  }
  struct rb_node* node = BPF_CORE_READ(space, mounts.rb_node);
  for (int depth = 0; depth < kMaxTreeDepth; ++depth) {
    struct rb_node* right = BPF_CORE_READ(node, rb_right);
    if (!right) break;
    node = right;
  }
  return (__u64)node - bpf_core_field_offset(struct mount, mnt_node);
}

// The top of what has been mounted since `before` was the newest, or 0.
__noinline __u64 MountAfter(__u64 before) {
  __u64 mount = NewestMount();
  if (mount == before) return 0;
  if (bpf_core_field_exists(struct mnt_namespace, list)) {
    return (__u64)BPF_CORE_READ((struct mount*)before, mnt_list.next) -
           bpf_core_field_offset(struct mount, mnt_list);
  }
  const __u64 last_id = BPF_CORE_READ((struct mount*)before, mnt_id_unique);
  if (BPF_CORE_READ((struct mount*)mount, mnt_id_unique) <= last_id) return 0;
  for (int depth = 0; depth < kMaxTreeDepth; ++depth) {
    const __u64 outer = (__u64)BPF_CORE_READ((struct mount*)mount, mnt_parent);
    if (BPF_CORE_READ((struct mount*)outer, mnt_id_unique) <= last_id) break;
    mount = outer;
  }
  return mount;
}

#endif  // NVTAP_BPF_PROGRAMS_TOOLKIT_HOOK_FILES_BPF_H_
