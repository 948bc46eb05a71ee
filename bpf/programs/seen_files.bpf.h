#ifndef NVTAP_BPF_PROGRAMS_SEEN_FILES_BPF_H_
#define NVTAP_BPF_PROGRAMS_SEEN_FILES_BPF_H_

// The identity and path of a file, taken while the process still has it.

#include "bpf/events/module_events.h"
#include "bpf/programs/loops.bpf.h"

enum { kOverlayMagic = 0x794c7630, kMaxPathSteps = 64 };

// Not tmpfs, where a write through a mapping can leave the times alone, nor FUSE or a network's.
static __always_inline bool KeepsTimes(__u32 magic) {
  enum : __u32 {
    kExt4 = 0xef53,
    kXfs = 0x58465342,
    kBtrfs = 0x9123683e,
    kF2fs = 0xf2f52010,
    kZfs = 0x2fc12fc1,
    kSquashfs = 0x73717368,
    kErofs = 0xe0f5e1e2,
  };
  return magic == kExt4 || magic == kXfs || magic == kBtrfs || magic == kF2fs || magic == kZfs ||
         magic == kSquashfs || magic == kErofs;
}

// Returns whether it is a regular file.
static __noinline bool ReadFileState(__u64 file, struct FileState* state) {
  const struct inode* inode = BPF_CORE_READ((struct file*)file, f_inode);
  struct FileIdentity* identity = &state->identity;
  identity->inode = BPF_CORE_READ(inode, i_ino);
  identity->size = BPF_CORE_READ(inode, i_size);
  identity->device = BPF_CORE_READ(inode, i_sb, s_dev);
  identity->generation = BPF_CORE_READ(inode, i_generation);
  identity->file_system = BPF_CORE_READ(inode, i_sb, s_magic);
  if (bpf_core_field_exists(inode->i_ctime_sec)) {
    identity->changed_s = BPF_CORE_READ(inode, i_ctime_sec);
    // The top bit says that someone has looked at the time.
    identity->changed_ns = BPF_CORE_READ(inode, i_ctime_nsec) & 0x7fffffff;
  } else if (bpf_core_field_exists(inode->__i_ctime)) {
    identity->changed_s = BPF_CORE_READ(inode, __i_ctime.tv_sec);
    identity->changed_ns = BPF_CORE_READ(inode, __i_ctime.tv_nsec);
  } else {
    identity->changed_s = BPF_CORE_READ(inode, i_ctime.tv_sec);
    identity->changed_ns = BPF_CORE_READ(inode, i_ctime.tv_nsec);
  }
  state->unlinked = BPF_CORE_READ(inode, i_nlink) == 0;
  state->has_writers = BPF_CORE_READ(inode, i_writecount.counter) > 0;
  state->keeps_times = KeepsTimes(identity->file_system);
  return (BPF_CORE_READ(inode, i_mode) & 0170000) == 0100000;
}

struct PathWalk {
  struct SeenFile* out;
  struct vfsmount* mount;
  struct dentry* dentry;
  struct vfsmount* root_mount;
  struct dentry* root;
};

LOOP_STEP(WalkUp, struct PathWalk* walk) {
  struct SeenFile* out = walk->out;
  const struct dentry* dentry = walk->dentry;
  const struct vfsmount* mount = walk->mount;
  if (dentry == walk->root && mount == walk->root_mount) {
    out->path_is_whole = true;
    return 1;
  }
  if (dentry == BPF_CORE_READ(mount, mnt_root)) {
    const struct mount* child = MountAround(mount);
    const struct mount* parent = BPF_CORE_READ(child, mnt_parent);
    walk->dentry = BPF_CORE_READ(child, mnt_mountpoint);
    walk->mount = (void*)parent + bpf_core_field_offset(struct mount, mnt);
    return parent == child;
  }
  const __u64 used = out->path_size;
  if (used >= kMaxStoredPath) return 1;
  const long size = bpf_probe_read_kernel_str(&out->path[AtMost(used, kMaxStoredPath)], 256,
                                              BPF_CORE_READ(dentry, d_name.name));
  if (size <= 0) return 1;
  out->path_size = used + size;
  walk->dentry = BPF_CORE_READ(dentry, d_parent);
  return walk->dentry == dentry;
}

static __noinline void ReadPath(__u64 address, struct SeenFile* out) {
  const struct task_struct* task = (void*)bpf_get_current_task();
  const struct file* file = (void*)address;
  struct PathWalk walk = {out, BPF_CORE_READ(file, f_path.mnt), BPF_CORE_READ(file, f_path.dentry),
                          BPF_CORE_READ(task, fs, root.mnt), BPF_CORE_READ(task, fs, root.dentry)};
  // A mapping through overlayfs has the layer's file, on a mount that is in no namespace.
  const struct backing_file* backing = (void*)address;
  const struct mount* mount = MountAround(walk.mount);
  if (bpf_core_field_exists(backing->user_path) && (long)BPF_CORE_READ(mount, mnt_ns) == -22 &&
      !out->state.unlinked &&
      BPF_CORE_READ(backing, user_path.mnt, mnt_sb, s_magic) == kOverlayMagic) {
    walk.mount = BPF_CORE_READ(backing, user_path.mnt);
    walk.dentry = BPF_CORE_READ(backing, user_path.dentry);
  }
  out->path_is_whole = false;
  out->path_size = 0;
  LOOP(kMaxPathSteps, WalkUp, &walk);
}

// The first eight bytes of the file's name, or its last eight; the name is padded with NULs.
static __always_inline __u64 NamePart(__u64 address, bool last) {
  const struct dentry* dentry = BPF_CORE_READ((struct file*)address, f_path.dentry);
  const char* name = BPF_CORE_READ(dentry, d_name.name);
  const __u64 length = BPF_CORE_READ(dentry, d_name.len);
  const __u64 size = AtMost(length, 8);
  __u64 part = 0;
  bpf_probe_read_kernel(&part, size, last ? name + length - size : name);
  return __builtin_bswap64(part) >> (last ? 8 * (8 - size) : 0);
}

// The first eight bytes of the name of the file's folder.
static __always_inline __u64 FolderNamePart(__u64 address) {
  const char* name = BPF_CORE_READ((struct file*)address, f_path.dentry, d_parent, d_name.name);
  __u64 part = 0;
  bpf_probe_read_kernel(&part, sizeof part, name);
  return __builtin_bswap64(part);
}

#endif  // NVTAP_BPF_PROGRAMS_SEEN_FILES_BPF_H_
