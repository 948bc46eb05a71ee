#ifndef NVTAP_BPF_PROGRAMS_TOOLKIT_HOOK_CHANGES_BPF_H_
#define NVTAP_BPF_PROGRAMS_TOOLKIT_HOOK_CHANGES_BPF_H_

// A hook's chmod, chown, link, symlink, rename and unlink, once they have succeeded.

#include "bpf/programs/toolkit/hooks.bpf.h"

enum { kAtWorkingFolder = -100, kAtNoFollow = 0x100, kAtRemoveFolder = 0x200, kAtFollow = 0x400 };
enum { kChangeMask = 7 };

// Where no note names the file, the reader gets the path and the folder that it starts from.
__noinline int ReportChange(__u32 change, __u32 flags, int folder, __u64 path) {
  struct HookEvent* event = StartHookEvent(kEventHookChange, 0);
  if (!event) return 0;
  event->call_flags = change;
  event->flags = flags;
  const struct ResolvedPaths* note = TakeResolved(event);
  if (note) event->file = flags & kHookIsSource ? note->source : note->file;
  if (event->file.file_system == 0) {
    const struct fs_struct* folders = (void*)BPF_CORE_READ((ProbedTask)bpf_get_current_task(), fs);
    const struct file* file = (void*)PlainFileOfDescriptor(bpf_get_current_task_btf(), folder);
    const struct path* start = folder == kAtWorkingFolder ? &folders->pwd : &file->f_path;
    DescribeHookFile(&event->names, &event->folder, (__u64)MountAround(BPF_CORE_READ(start, mnt)),
                     (__u64)BPF_CORE_READ(start, dentry));
    event->asked_path = AddUserText(&event->names, path);
  }
  return SendHookEvent(event);
}

#define CASE_OF_FORM(number, change, form) \
  case number:                             \
    return (change) | (form);

__noinline __u32 FormOfChange(int number) {
  switch (number) {
    CHANGES(CASE_OF_FORM)  // NOLINT(bugprone-branch-clone): some syscalls have the same form.
    default:
      return 0;
  }
}

static __always_inline void ExitChange(const struct Call* call, __s64 ret) {
  if (ret != 0 || !FindHook(call->task)) return;
  const __u32 form = FormOfChange(SyscallNumber(call->regs));
  const __u32 change = form & kChangeMask;
  const bool is_at = form & kOfPathAt;
  const __u64 first = ARGUMENT(call, 0);
  const __u64 second = ARGUMENT(call, 1);
  const __u64 third = ARGUMENT(call, 2);
  const __u64 fourth = ARGUMENT(call, 3);
  const __u64 fifth = ARGUMENT(call, 4);
  const __u32 options = !(form & kWithFlags)      ? 0
                        : change == kChangeUnlink ? third
                        : change == kChangeMode   ? fourth
                                                  : fifth;
  if (options & kAtRemoveFolder) return;
  const int folder = form & (kOfPathAt | kOfFile) ? first : kAtWorkingFolder;
  const __u64 path = form & kOfFile ? 0 : is_at ? second : first;
  if (change == kChangeSymlink) {
    ReportChange(change, 0, is_at ? second : kAtWorkingFolder, is_at ? third : second);
  } else if (change == kChangeLink || change == kChangeRename) {
    ReportChange(change, kHookIsSource | (options & kAtFollow ? kHookFollowsLink : 0), folder,
                 path);
    ReportChange(change, 0, is_at ? third : kAtWorkingFolder, is_at ? fourth : second);
  } else {
    const bool follows = change != kChangeUnlink && !(form & kOfLink) && !(options & kAtNoFollow);
    ReportChange(change, follows ? kHookFollowsLink : 0, folder, path);
  }
}

#endif  // NVTAP_BPF_PROGRAMS_TOOLKIT_HOOK_CHANGES_BPF_H_
