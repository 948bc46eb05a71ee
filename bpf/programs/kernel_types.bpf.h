#ifndef NVTAP_BPF_PROGRAMS_KERNEL_TYPES_BPF_H_
#define NVTAP_BPF_PROGRAMS_KERNEL_TYPES_BPF_H_

// The kernel fields that the programs read, of any version. libbpf finds their offsets at load
// time, so the build needs no BTF. Each struct is defined once, since libbpf searches all the
// kernel's types for each definition.

#include <linux/types.h>

// Read whole, and unchanged since Linux 4.15.
struct upid {
  int nr;
  struct pid_namespace* ns;
};

enum cgroup_subsys_id { freezer_cgrp_id };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
  int counter;
} atomic_t;
typedef struct {
  __s64 counter;
} atomic64_t;
typedef struct {
  atomic64_t refcnt;
} file_ref_t;
typedef struct {
  __u32 val;
} kuid_t;

struct timespec64 {
  __s64 tv_sec;
  long tv_nsec;
};
struct list_head {
  struct list_head *next, *prev;
};
struct llist_node {
  struct llist_node* next;
};
struct llist_head {
  struct llist_node* first;
};
struct rb_node {
  struct rb_node *rb_right, *rb_left;
};
struct rb_root {
  struct rb_node* rb_node;
};
struct rw_semaphore {
  atomic64_t count;
};

#ifdef __TARGET_ARCH_arm64
struct pt_regs {
  __u64 regs[31], sp, pc, orig_x0;
  __s32 syscallno;
};
#else
struct pt_regs {
  unsigned long bp, bx, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, sp;
};
#endif

// Files and mounts.

struct file_system_type {
  const char* name;
};
struct super_block {
  __u32 s_dev;
  unsigned long s_flags, s_magic;
  struct file_system_type* s_type;
};
struct inode {
  unsigned short i_mode;
  unsigned long i_ino;
  __u32 i_rdev, i_generation;
  kuid_t i_uid;
  __s64 i_size;
  unsigned int i_nlink;
  atomic_t i_writecount;
  struct super_block* i_sb;
  struct timespec64 i_ctime;    // Before Linux 6.6.
  struct timespec64 __i_ctime;  // Before Linux 6.11.
  __s64 i_ctime_sec;
  __u32 i_ctime_nsec;
};
struct proc_inode {
  struct pid* pid;
  struct inode vfs_inode;
};
struct qstr {
  __u32 len;
  const char* name;
};
struct dentry {
  struct dentry* d_parent;
  struct qstr d_name;
  struct inode* d_inode;
  struct super_block* d_sb;
};
struct vfsmount {
  struct dentry* mnt_root;
  struct super_block* mnt_sb;
  int mnt_flags;
};
struct mount {
  struct mount* mnt_parent;
  struct dentry* mnt_mountpoint;
  struct vfsmount mnt;
  struct mnt_namespace* mnt_ns;
  struct list_head mnt_list;
  struct rb_node mnt_node;
  __u64 mnt_id_unique;
};
struct path {
  struct vfsmount* mnt;
  struct dentry* dentry;
};
struct file {
  struct inode* f_inode;
  struct path f_path;
  unsigned int f_flags;
  atomic64_t f_count;  // Before Linux 6.13.
  file_ref_t f_ref;
};
struct backing_file {
  struct path user_path;  // From Linux 6.7.
};
struct fdtable {
  unsigned int max_fds;
  struct file** fd;
};
struct files_struct {
  struct fdtable* fdt;
};
struct fs_struct {
  struct path root, pwd;
};

// Namespaces and cgroups.

struct ns_common {
  unsigned int inum;
};
struct mnt_namespace {
  struct ns_common ns;
  struct list_head list;  // Before Linux 6.8.
  struct rb_root mounts;
};
struct pid_namespace {
  struct ns_common ns;
  struct task_struct* child_reaper;
};
struct user_namespace {
  int level;
};
struct nsproxy {
  struct mnt_namespace* mnt_ns;
};
struct pid {
  unsigned int level;
  struct upid numbers[1];
};
struct kernfs_node {
  __u64 id;
  const char* name;
};
struct cgroup_subsys_state {
  struct cgroup* cgroup;
  struct cgroup_subsys_state* parent;
};
struct cgroup_root {
  int hierarchy_id;
};
struct cgroup {
  struct cgroup_subsys_state self;
  int level;
  struct kernfs_node* kn;
  struct cgroup_root* root;
};
struct css_set {
  struct cgroup* dfl_cgrp;
  struct cgroup_subsys_state* subsys[1];
};

// Tasks and their memory.

struct vm_area_struct {
  unsigned long vm_start, vm_end, vm_pgoff, vm_flags;
  struct file* vm_file;
  void *vm_ops, *anon_vma;
  struct rb_node vm_rb;  // Before Linux 6.1.
};
struct mm_struct {
  unsigned long arg_start, arg_end, env_start, env_end;
  struct file* exe_file;
  struct rb_root mm_rb;  // Before Linux 6.1.
  struct rw_semaphore mmap_lock;
};
struct cred {
  kuid_t uid, gid, euid;
  struct {
    __u64 bits;
  } cap_effective;
  struct user_namespace* user_ns;
};
struct linux_binprm {
  const char* filename;
};
struct signal_struct {
  atomic_t live;
  int group_exit_code;
};
struct return_instance {
  unsigned long stack, orig_ret_vaddr;
  struct return_instance* next;
};
struct uprobe_task {
  struct return_instance* return_instances;
};
struct thread_info {
  unsigned long flags;
  __u32 status;  // Only on x86.
};
struct thread_struct {
  unsigned long fsbase;  // On x86.
  struct {
    unsigned long tp_value;
  } uw;  // On arm64.
};
struct sched_entity {
  __u64 sum_exec_runtime;
};
struct task_struct {
  struct thread_info thread_info;
  struct sched_entity se;
  struct thread_struct thread;
  int pid, tgid, exit_code, exit_state;
  unsigned __state, flags;
  unsigned long jobctl;
  char comm[16];
  __u64 start_time, start_boottime, self_exec_id;
  struct task_struct *group_leader, *real_parent;
  struct list_head thread_node;
  struct pid* thread_pid;
  struct cred *real_cred, *cred;
  struct nsproxy* nsproxy;
  struct css_set* cgroups;
  struct files_struct* files;
  struct fs_struct* fs;
  struct mm_struct* mm;
  struct signal_struct* signal;
  struct uprobe_task* utask;
  struct llist_head rethooks, kretprobe_instances;
  unsigned long* bpf_storage;
};

// What the iterators get.

struct bpf_iter_meta {
  struct seq_file* seq;
};
struct bpf_iter__task {
  struct bpf_iter_meta* meta;
  struct task_struct* task;
};
struct bpf_iter__task_file {
  struct bpf_iter_meta* meta;
  struct task_struct* task;
  __u32 fd;
  struct file* file;
};
struct bpf_iter__task_vma {
  struct task_struct* task;
  struct vm_area_struct* vma;
};

#pragma clang attribute pop

#endif  // NVTAP_BPF_PROGRAMS_KERNEL_TYPES_BPF_H_
