#ifndef NVTAP_BPF_PROGRAMS_SITES_BPF_H_
#define NVTAP_BPF_PROGRAMS_SITES_BPF_H_

// Numbers the places that make ioctls. A known one costs at most one read of the stack.
// A new one is described at once, since its process may be about to exit.

#include "bpf/events/site_events.h"
#include "bpf/programs/areas.bpf.h"
#include "bpf/programs/payload.bpf.h"
#include "bpf/programs/registers.bpf.h"
#include "bpf/programs/seen_files.bpf.h"

const volatile __u32 find_sites = 0;
__u32 last_site = 0;

// An address space is named by what neither exec nor the reuse of a pid leaves the same.
struct SiteKey {
  __u64 start_ns;
  __u32 tgid;
  __u32 exec_id;
  __u64 syscall;  // 0: the value counts the process's sites.
  __u64 caller;   // kSlotKey: the value is the slot.
};
#define kSlotKey (~0ULL)

// A site that is pushed out is only described again.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 16384);
  __type(key, struct SiteKey);
  __type(value, __u32);
} sites SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct SiteEvent);
} site_scratch SEC(".maps");

static __always_inline struct SiteEvent* SiteScratch(void) {
  const __u32 first = 0;
  return bpf_map_lookup_elem(&site_scratch, &first);
}

static __always_inline struct SiteKey KeyOfSite(__u64 syscall, __u64 caller) {
  struct task_struct* task = bpf_get_current_task_btf();
  return (struct SiteKey){Untrusted(task)->group_leader->start_time, task->tgid, task->self_exec_id,
                          syscall, caller};
}

struct PlaceSearch {
  struct CodePlace* place;
  bool done;
};

// The file is safe to read only here, under the address space's lock.
static long ReadPlaceArea(struct task_struct* task, struct vm_area_struct* area,
                          struct PlaceSearch* search) {
  enum { kOthersMayWrite = 022 };
  struct CodePlace* place = search->place;
  const __u64 file = (__u64)BPF_CORE_READ(area, vm_file);
  place->area_start = BPF_CORE_READ(area, vm_start);
  place->area_end = BPF_CORE_READ(area, vm_end);
  place->offset = BPF_CORE_READ(area, vm_pgoff) * page_size + place->address - place->area_start;
  const bool is_special = file == 0 && BPF_CORE_READ(area, vm_ops);
  place->memory = is_special ? kMemoryKernel : kMemoryAnonymous;
  if (file == 0 || !ReadFileState(file, &place->file.state)) return 0;
  place->memory = kMemoryFile;
  const struct inode* inode = BPF_CORE_READ((struct file*)file, f_inode);
  place->root_owned =
      BPF_CORE_READ(inode, i_uid.val) == 0 && !(BPF_CORE_READ(inode, i_mode) & kOthersMayWrite);
  const struct dentry* dentry = BPF_CORE_READ((struct file*)file, f_path.dentry);
  place->has_no_folder = place->file.state.unlinked && BPF_CORE_READ(dentry, d_parent) == dentry;
  ReadPath(file, &place->file);
  return 0;
}

LOOP_STEP(TryPlaceArea, struct PlaceSearch* search) {
  search->done = WITH_AREA(search->place->address, ReadPlaceArea, search) != kAreasBusy;
  return search->done;
}

// Fails if another thread keeps the address space locked; the site's next use tries again.
__noinline int ReadPlace(struct CodePlace* place, __u64 address) {
  enum { kAttempts = 1024, kCodeSize = kCodeBefore + kCodeAfter };
  if (!place) return false;
  place->address = address;
  place->memory = kMemoryUnmapped;
  struct PlaceSearch search = {place};
  LOOP(kAttempts, TryPlaceArea, &search);

  // Either page may be missing.
  const __u64 start = address - kCodeBefore;
  const __u64 first = AtMost(kPageSize - start % kPageSize, kCodeSize);
  const __u64 second = AtMost(kCodeSize - first, kCodeSize);
  place->code_start = bpf_probe_read_user(place->code, first, (void*)start) == 0 ? 0 : first;
  place->code_end = bpf_probe_read_user(&place->code[first], second, (void*)start + first) == 0
                        ? kCodeSize
                        : first;
  return search.done;
}

__noinline int SlotAt(struct CodePlace* place, __u32 offset) {
  return place ? SlotOfEpilogue(&place->code[kCodeBefore + AtMost(offset, kCodeAfter)]) : kSlotNone;
}

// A shared libc is known by its name, and a static glibc by its code.
__noinline int MayBeWrapper(struct CodePlace* place) {
  if (!place || place->memory != kMemoryFile || place->has_no_folder) return false;
  const __u64 name = __builtin_bswap64(*(__u64*)place->file.path);
  if (name >> 24 == 0x6c6962632e || name >> 24 == 0x6c6962632d || name == 0x6c642d6d75736c2d) {
    return true;  // "libc.", "libc-" or "ld-musl-"
  }
  for (int offset = 0; offset < 8; ++offset) {
    if (IsErrorTest(&place->code[kCodeBefore + offset])) return true;
  }
  return false;
}

// Points the thread's cache at another syscall instruction.
__noinline int LearnSyscall(struct RecentSites* recent, __u64 syscall) {
  struct SiteEvent* event = SiteScratch();
  if (!recent || !event) return false;
  const struct SiteKey key = KeyOfSite(syscall, kSlotKey);
  const __s32* known = bpf_map_lookup_elem(&sites, &key);
  __s32 slot = known ? *known : kSlotNone;
  if (!known) {
    if (!ReadPlace(&event->syscall, syscall)) return false;
    const bool follows = MayBeWrapper(&event->syscall);
    // A wrapper makes its syscall before any call, so the register is as its caller left it.
    if (kHasLinkRegister && follows) slot = kSlotInLinkRegister;
    for (__u32 offset = 0; offset < kCodeAfter && follows && slot == kSlotNone; ++offset) {
      slot = SlotAt(&event->syscall, offset);
    }
    bpf_map_update_elem(&sites, &key, &slot, BPF_ANY);
  }
  *recent = (struct RecentSites){.syscall = syscall, .slot = slot};
  return true;
}

// Returns the site's number, or 0. A site whose event is lost stays unknown, and so is sent again.
__noinline int LearnSite(struct Thread* thread, __u64 caller) {
  struct SiteEvent* event = SiteScratch();
  if (!thread || !event) return 0;
  struct SiteKey key = KeyOfSite(thread->sites.syscall, caller);
  const __u32* known = bpf_map_lookup_elem(&sites, &key);
  if (known) return *known;
  key.syscall = key.caller = 0;
  known = bpf_map_lookup_elem(&sites, &key);
  const __u32 count = known ? *known + 1 : 1;
  if (count > kMaxSitesPerProcess + 1) {
    key.caller = 1;
    known = bpf_map_lookup_elem(&sites, &key);
    if (known) return *known;
  }

  DescribeTask(bpf_get_current_task_btf(), thread->pid, &event->task);
  if (IsShedAsFlood(&event->task, sizeof *event)) return 0;
  event->overflow = count > kMaxSitesPerProcess;
  event->slot = thread->sites.slot;
  if (!ReadPlace(&event->syscall, thread->sites.syscall)) return 0;
  if (event->slot != kSlotNone && !ReadPlace(&event->caller, caller)) return 0;
  event->site = __sync_fetch_and_add(&last_site, 1) + 1;
  event->head = (struct EventHead){.tid = thread->tid, .kind = kEventSite, .phase = kPhaseWhole};
  event->head.time_ns = bpf_ktime_get_ns();
  if (!Emit(kWriterEntry, &event->head, sizeof *event)) return 0;

  key.caller = 0;
  bpf_map_update_elem(&sites, &key, &count, BPF_ANY);
  key.syscall = event->overflow ? 0 : thread->sites.syscall;
  key.caller = event->overflow ? 1 : caller;
  bpf_map_update_elem(&sites, &key, &event->site, BPF_ANY);
  return event->site;
}

// For the entry hook only, which owns the scratch.
static __always_inline __u32 FindSite(const struct Scratch* scratch, struct Thread* thread,
                                      const struct pt_regs* regs) {
  if (!find_sites) return 0;
  struct RecentSites* recent = &thread->sites;
  const __u64 syscall = ProgramCounter(regs);
  if (UNLIKELY(recent->syscall != syscall) && !LearnSyscall(recent, syscall)) return 0;
  __u64 caller = 0;
  if (kHasLinkRegister) {
    if (recent->slot != kSlotNone) caller = LinkRegister(regs);
  } else if (recent->slot != kSlotNone) {
    __u64 slot = regs->sp + recent->slot;
    asm volatile("" : "+r"(slot));  // As in Argument.
    if (recent->slot == kSlotAboveFrame) slot = FramePointer(regs) + sizeof caller;
    const __u64* copy = FindOnStack(scratch, slot, sizeof caller);
    if (copy) {
      caller = *copy;
    } else {
      bpf_probe_read_user(&caller, sizeof caller, (void*)slot);
    }
    if (UNLIKELY(caller == kSlotKey)) caller = 0;
  }
  const __u64 index = AtMost(caller * 0x9e3779b97f4a7c15 >> 61, kRecentSites - 1);
  if (UNLIKELY(recent->numbers[index] == 0 || recent->callers[index] != caller)) {
    recent->callers[index] = caller;
    recent->numbers[index] = LearnSite(thread, caller);
  }
  return recent->numbers[index];
}

#endif  // NVTAP_BPF_PROGRAMS_SITES_BPF_H_
