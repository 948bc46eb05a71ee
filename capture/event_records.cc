#include "capture/event_records.h"

#include <thread>

namespace nvtap {

uint64_t EventRecords::NextSequence(RecordType type) {
  return header_.sequence += options_.filtered && type != RecordType::kStart ? 2 : 1;
}

void EventRecords::Start(RecordHeader header, RecordType type, uint64_t time_ns, Bytes body) {
  header.type = type;
  header.trace_id = options_.trace_id;
  header.sequence = holds() ? 0 : NextSequence(type);
  header.time_ns = time_ns + options_.epoch_offset_ns;
  builder_.Start(header, body);
}

void EventRecords::Send(const Record& record) {
  if (!holds()) return sink_.Write(record);
  Hold({.record = {record.bytes().begin(), record.bytes().end()}});
}

void EventRecords::Hold(Held held) {
  held_bytes_ += held.size();
  held_.push_back(std::move(held));
}

void EventRecords::ReleaseHeld() {
  releasing_ = true;
  for (; !held_.empty(); held_.pop_front()) {
    Held& next = held_.front();
    if (next.step) {
      const bool is_last = held_bytes_ > kMaxHeldBytes || Clock::now() >= next.deadline;
      if (!next.step(is_last) && !is_last) break;
    } else {
      auto header = Load<RecordHeader>(next.record.data());
      header.sequence = NextSequence(header.type);
      std::memcpy(next.record.data(), &header, sizeof header);
      if (const std::optional<Record> record = Record::Parse(next.record)) sink_.Write(*record);
    }
    held_bytes_ -= next.size();
  }
  releasing_ = false;
}

void EventRecords::ReleaseAll() {
  for (Release(); !held_.empty(); Release()) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

RecordHeader EventRecords::HeaderOf(const EventTask& task, uint32_t tid, uint32_t flags) const {
  RecordHeader header = header_;
  header.flags = flags;
  if ((task.pid & NVTAP_HOST_ID) != 0) header.flags |= kHostPid;
  header.cgroup_id = task.cgroup_id;
  header.pid = task.pid & ~NVTAP_HOST_ID;
  header.tid = tid & ~NVTAP_HOST_ID;
  std::memcpy(header.comm, task.comm, sizeof header.comm);
  return header;
}

void EventRecords::WriteOwned(RecordType type, uint64_t time_ns, const EventTask& task,
                              uint32_t flags, Bytes body, std::span<const Buffer> buffers) {
  Start(HeaderOf(task, 0, flags), type, time_ns, body);
  for (const Buffer& buffer : buffers) builder_.AddBuffer(buffer.header, buffer.data);
  Send(builder_.Finish());
}

void EventRecords::WriteFact(const FactBuilder& fact, uint64_t time_ns, const EventTask& task,
                             uint32_t tid, uint32_t flags) {
  Start(HeaderOf(task, tid, flags), fact.type(), time_ns, {});
  fact.AddTo(builder_);
  Send(builder_.Finish());
}

// A buffer with a gap is the only one of its event.
void EventRecords::AddCopies(Bytes buffers) {
  if (buffers.empty()) return;
  const auto copy = Load<CopyHeader>(buffers.data());
  if ((copy.flags & kCopyZeroFilled) == 0) return builder_.AddEncodedBuffers(buffers);
  const Bytes head = buffers.subspan(sizeof copy, copy.gap_start);
  const Bytes tail = buffers.subspan(sizeof copy + head.size(), copy.captured - head.size());
  filled_.assign(copy.size, 0);
  std::ranges::copy(head, filled_.begin());
  std::ranges::copy_backward(tail, filled_.end());
  builder_.AddBuffer({.role = Role{copy.role}, .flags = copy.flags}, filled_);
}

void EventRecords::Write(const Event& event, Bytes buffers, const CallEnd& end) {
  const RecordHeader header = HeaderOf(event.task, event.head.tid, event.head.flags | end.flags);
  const CallBody call{end.duration_ns, event.file_id, end.ret, event.fd,
                      Device{Node{event.device.node}, event.device.minor}};
  const auto start = [&](RecordType type, const auto& body) {
    Start(header, type, event.head.time_ns, BytesOf(body));
  };
  const auto& map = event.map;
  switch (event.head.kind) {
    case kEventIoctl:
      start(RecordType::kIoctl, IoctlBody{call, event.ioctl.argument, event.ioctl.linked_file_id,
                                          event.ioctl.request, event.ioctl.site});
      ioctls_ += (header.flags & kWasInFlight) == 0 ? 1 : 0;
      break;
    case kEventOpen:
      start(RecordType::kOpen, OpenBody{call, event.open_flags});
      break;
    case kEventClose:
      start(RecordType::kClose, call);
      break;
    case kEventMmap:
    case kEventMunmap:
      start(event.head.kind == kEventMmap ? RecordType::kMmap : RecordType::kMunmap,
            MapBody{call, map.address, map.length, map.offset, map.protection, map.flags});
      break;
    case kEventExit:
      start(RecordType::kExit, ExitBody{end.ret});
      break;
    default:
      Start(header, RecordType::kExec, event.head.time_ns, {});
  }
  AddCopies(buffers);
  AddCopies(end.buffers);
  const Record record = builder_.Finish();
  if (tap_) tap_(record);
  Send(record);
}

void EventRecords::WriteNote(RecordType type, uint64_t time_ns, Bytes body, std::string_view text,
                             uint32_t flags) {
  Start(HeaderOf({}, 0, flags), type, time_ns, body);
  if (!text.empty()) builder_.AddText(text);
  Send(builder_.Finish());
}

}  // namespace nvtap
