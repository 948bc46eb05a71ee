#include "capture/sequencer.h"

#include <sys/mman.h>

#include <algorithm>

namespace nvtap {
namespace {

constexpr uint64_t kForgetIdleThreadNs = 2'000'000'000;

bool BeganUnseen(const Event& event) { return (event.head.flags & kNoEntry) != 0; }

}  // namespace

void Sequencer::AddBlockedCall(const Event& event, Bytes buffers) {
  Begin(event, buffers);
  ++blocked_calls_;
}

void Sequencer::Take(Bytes event) {
  records_.Release();
  const auto head = Load<EventHead>(event.data());
  if (head.lost > reported_.lost) ReportFullRing(head.lost, head.time_ns);
  delivered_ += head.began_ns == 0 ? 1 : 0;
  if (head.kind > kEventIoctl) {
    for (const std::unique_ptr<Extension>& extension : extensions_) extension->Take(head, event);
    if (head.kind >= kFirstExtensionEvent) return;
  }
  if (head.phase == kPhaseEntry) {
    Begin(Load<Event>(event.data()), event.subspan(sizeof(Event)));
  } else if (head.phase == kPhaseWhole) {
    TakeWhole(Load<Event>(event.data()), event.subspan(sizeof(Event)));
  } else if (Pending* call = FindPending(head.tid);
             call != nullptr && call->entry.head.time_ns == head.began_ns) {
    End(*call, {0, head.time_ns - head.began_ns, head.ret, event.subspan(sizeof head)});
  }
}

Sequencer::Pending* Sequencer::FindPending(uint32_t tid) {
  const auto found = threads_.find(tid);
  return found != threads_.end() && found->second.active ? &found->second : nullptr;
}

void Sequencer::Begin(const Event& event, Bytes buffers) {
  Pending& call = threads_[event.head.tid];
  if (call.active) EndUnseen(call);
  if (event.head.kind == kEventIoctl && event.ioctl.flooded_calls != 0) {
    ReportFlood(event.task, event.ioctl.flooded_calls, event.head.time_ns);
  }
  call.active = true;
  call.announced = false;
  call.entry = event;
  call.buffers.assign(buffers.begin(), buffers.end());
  call.unmapped.clear();
  // Cut now, since another thread may map the freed range before this call's exit is stamped.
  if (event.head.kind == kEventMunmap ||
      (event.head.kind == kEventMmap && (event.map.flags & MAP_FIXED) != 0)) {
    mappings_.Cut(event.task.pid, event.map.address, RangeEnd(event.map.address, event.map.length),
                  call.unmapped);
  }
}

void Sequencer::TakeWhole(const Event& event, Bytes buffers) {
  const EventHead& head = event.head;
  const bool is_syscall =
      (head.kind == kEventIoctl || head.kind == kEventOpen) && (head.flags & kFound) == 0;
  if (Pending* call = is_syscall ? FindPending(head.tid) : nullptr) {
    const uint64_t began_ns = call->entry.head.time_ns;
    const bool was_found_in_it = call->entry.head.kind == kEventOpen && BeganUnseen(call->entry) &&
                                 head.began_ns == 0 && head.time_ns >= began_ns;
    if (head.kind == kEventOpen && (head.began_ns == began_ns || was_found_in_it)) {
      if ((head.flags & kPathOnly) == 0) {
        call->entry = event;
        call->entry.head.flags |= was_found_in_it ? kEventNoEntry : 0;
        call->entry.head.time_ns = began_ns;
      }
      End(*call, {0, head.time_ns - began_ns, head.ret});
      return;
    }
    // An exit from before the thread was looked at belongs to an earlier call.
    if (BeganUnseen(event) && BeganUnseen(call->entry) && head.time_ns >= began_ns) {
      End(*call, {0, head.time_ns - began_ns, head.ret, buffers});
      return;
    }
    if (!BeganUnseen(call->entry)) EndUnseen(*call);
  }

  const CallEnd end{.flags = kNoDuration, .ret = head.ret};
  if (head.kind == kEventOpen) {
    WriteOpen(event, buffers, end);
  } else if (head.kind == kEventMmap) {
    // The search for mappings also meets those made since the capture began.
    if (!mappings_.Covers(event.task.pid, head.ret)) WriteMap(event, {}, end);
  } else if (head.kind == kEventExit || head.kind == kEventExec) {
    for (auto& [tid, call] : threads_) {
      if (call.active && call.entry.task.pid == event.task.pid) EndUnseen(call);
    }
    if (event.ioctl.flooded_calls != 0) {
      ReportFlood(event.task, event.ioctl.flooded_calls, head.time_ns);
      flooded_[event.task.pid].ended = head.kind == kEventExit;
    }
    mappings_.Forget(event.task.pid);
    records_.Write(event, {}, {.ret = head.ret});
  } else {
    records_.Write(event, buffers, end);
  }
}

void Sequencer::Deactivate(Pending& call) {
  call.active = false;
  if (BeganUnseen(call.entry)) --blocked_calls_;
}

void Sequencer::End(Pending& call, CallEnd end) {
  if (call.announced) end.flags |= kWasInFlight;
  Write(call, end);
  Deactivate(call);
}

// The thread has moved on. A blocked call that was never announced has been recorded by the hooks
// after all, or its exit event would have come first.
void Sequencer::EndUnseen(Pending& call) {
  if (BeganUnseen(call.entry) && !call.announced) {
    Deactivate(call);
  } else {
    End(call, {.flags = kExitLost | kNoDuration});
  }
}

void Sequencer::Write(const Pending& call, const CallEnd& end) {
  switch (call.entry.head.kind) {
    case kEventOpen:
      return WriteOpen(call.entry, call.buffers, end);
    case kEventMmap:
    case kEventMunmap:
      return WriteMap(call.entry, call.unmapped, end);
    default:
      return records_.Write(call.entry, call.buffers, end);
  }
}

void Sequencer::WriteOpen(Event event, Bytes buffers, const CallEnd& end) {
  if ((event.head.flags & kPathOnly) != 0) {
    Bytes rest = buffers;
    const std::optional<Buffer> path = TakeBuffer(rest);
    const std::optional<Device> device = path ? ParseDevice(AsText(path->data)) : std::nullopt;
    // If it opened, the file was no GPU device, whatever its name.
    const bool opened = end.ret >= 0 && (end.flags & (kInFlight | kWasInFlight | kExitLost)) == 0;
    if (!device || opened) return;
    event.device = {static_cast<uint16_t>(device->node), device->minor};
  }
  records_.Write(event, buffers, end);
}

void Sequencer::WriteMap(Event event, const std::vector<Mapping>& unmapped, const CallEnd& end) {
  const uint32_t pid = event.task.pid;
  const bool is_mmap = event.head.kind == kEventMmap;
  const bool replaces = is_mmap || (event.head.flags & kReplaced) != 0;
  const bool failed = end.ret < 0;
  for (const Mapping& piece : unmapped) {
    if (failed) mappings_.Add(pid, piece);
    if (replaces && (failed || (end.flags & kInFlight) != 0)) continue;
    Event unmap{.head = event.head, .task = event.task, .file_id = piece.file_id, .fd = -1};
    unmap.head.kind = kEventMunmap;
    unmap.head.flags = piece.flags | (replaces ? kEventReplaced : 0);
    unmap.device = {static_cast<uint16_t>(piece.device.node), piece.device.minor};
    unmap.map = {piece.start, piece.end - piece.start, piece.offset};
    records_.Write(
        unmap, {},
        {replaces ? end.flags & ~kWasInFlight : end.flags, end.duration_ns, failed ? end.ret : 0});
  }
  if (!is_mmap) return;
  if (!failed && (end.flags & (kInFlight | kExitLost)) == 0) {
    event.map.address = end.ret;
    mappings_.Add(
        pid, {event.map.address, RangeEnd(event.map.address, event.map.length), event.map.offset,
              event.file_id, Device{Node{event.device.node}, event.device.minor},
              event.head.flags & uint32_t{kStandIn}});
  }
  records_.Write(event, {}, end);
}

void Sequencer::ReportLoss(LossCause cause, uint64_t total, uint64_t& reported, uint64_t time_ns) {
  if (total <= reported) return;
  records_.WriteNote(RecordType::kLoss, time_ns, BytesOf(LossBody{total - reported, cause}));
  reported = total;
}

// A call whose exit was the first thing not to fit belongs before the gap.
void Sequencer::ReportFullRing(uint64_t total, uint64_t time_ns) {
  for (auto& [tid, call] : threads_) {
    if (call.active && exit_was_lost_(tid, call.entry.head.time_ns)) EndUnseen(call);
  }
  ReportLoss(LossCause::kRingFull, total, reported_.lost, time_ns);
}

void Sequencer::ReportFlood(const EventTask& task, uint64_t total, uint64_t time_ns) {
  uint64_t& reported = flooded_[task.pid].reported;
  if (total <= reported) return;
  records_.WriteOwned(RecordType::kLoss, time_ns, task, 0,
                      BytesOf(LossBody{total - reported, LossCause::kFlood}));
  reported = total;
}

void Sequencer::ReportWaits(uint64_t now_ns, uint64_t least_wait_ns, const KernelCounts& counts) {
  std::vector<Pending*> waiting;
  for (auto next = threads_.begin(); next != threads_.end();) {
    const auto thread = next++;
    Pending& call = thread->second;
    const uint64_t began_ns = call.entry.head.time_ns;
    if (call.active && (began_ns + least_wait_ns <= now_ns || BeganUnseen(call.entry))) {
      waiting.push_back(&call);
    } else if (!call.active && began_ns + kForgetIdleThreadNs <= now_ns) {
      threads_.erase(thread);
    }
  }
  std::ranges::sort(waiting, {}, [](const Pending* call) { return call->entry.head.time_ns; });
  const bool exits_lost = counts.lost_exits > reported_.lost_exits;
  for (Pending* call : waiting) {
    const EventHead& head = call->entry.head;
    if ((exits_lost || !call->announced) && exit_was_lost_(head.tid, head.time_ns)) {
      EndUnseen(*call);
    } else if (!std::exchange(call->announced, true)) {
      for (const auto& extension : extensions_) extension->TakeWait(call->entry);
      Write(*call, {kInFlight, now_ns - std::min<uint64_t>(now_ns, head.time_ns)});
    }
  }
  if (counts.lost > reported_.lost) ReportFullRing(counts.lost, now_ns);
  ReportLoss(LossCause::kExitLost, counts.lost_exits, reported_.lost_exits, now_ns);
  ReportLoss(LossCause::kHookMissed, counts.missed, reported_.missed, now_ns);
  ReportLoss(LossCause::kShed, counts.shed, reported_.shed, now_ns);
  for (const Flood& flood : counts.floods) ReportFlood(flood.task, flood.calls, now_ns);
  // Not before now, since `counts` may be from before a process's end.
  absl::erase_if(flooded_, [](const auto& entry) { return entry.second.ended; });
}

void Sequencer::Tick(uint64_t now_ns, const KernelCounts& counts) {
  records_.Release();
  ReportWaits(now_ns, kInFlightAfterNs, counts);
}

void Sequencer::Finish(uint64_t now_ns, const KernelCounts& counts) {
  records_.ReleaseAll();
  ReportWaits(now_ns, 0, counts);
}

}  // namespace nvtap
