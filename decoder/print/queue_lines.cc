#include "decoder/print/queue_lines.h"

#include <algorithm>

#include "decoder/print/demangle.h"

namespace nvtap {
namespace {

template <size_t kCount>
std::string_view Pick(const std::string_view (&names)[kCount], auto value) {
  const auto index = static_cast<size_t>(value);
  return index < kCount ? names[index] : "";
}

std::optional<uint64_t> UnlessZero(uint64_t value) {
  return value != 0 ? std::optional(value) : std::nullopt;
}

}  // namespace

bool IsQueueOperation(std::string_view name) {
  for (auto kind = QueueEventKind::kLaunch; kind <= QueueEventKind::kPushes;
       kind = static_cast<QueueEventKind>(static_cast<uint8_t>(kind) + 1)) {
    if (NameOf(kind) == name) return true;
  }
  return false;
}

std::string_view NameOf(QueueEventKind kind) {
  return Pick({"", "kernel.launch", "memory.copy", "channel.wait", "channel.stall",
               "channel.resume", "channel.loss", "channel.pushes"},
              kind);
}

std::string_view NameOf(CopyDirection direction) {
  return Pick({"", "host-to-host", "host-to-device", "device-to-host", "device-to-device"},
              direction);
}

std::string_view NameOf(WaitTarget target) {
  return Pick({"kernel", "channel", "memory", "host"}, target);
}

std::string_view NameOf(QueueLoss cause) {
  return Pick({"overwritten", "unreadable", "unknown-graph"}, cause);
}

std::string KernelLabel(const QueueBatch& batch, const QueueEvent& event) {
  std::string_view others = batch.KernelsOf(event);
  if (others.empty()) return "unnamed at " + Hex(event.code);
  const std::string_view first = TakeUntil(others, ' ');
  return others.empty() ? std::string(first) : Cat(first, " (or another with the same code)");
}

std::string KernelText(std::string_view label) {
  const std::string_view symbol = label.substr(0, label.find(' '));
  return Printable(Cat(Demangle(symbol), label.substr(symbol.size())));
}

void QueueLines::Expand(const Record& record, Visitor visitor) {
  const QueueBatch batch(record);
  RecordHeader header = record.header();
  header.type = RecordType::kOperation;
  for (size_t i = 0; i < batch.size(); ++i) {
    const QueueEvent event = batch[i];
    if (NameOf(event.kind).empty()) continue;
    fact_.Restart(NameOf(event.kind));
    Describe(batch, event);
    fact_.Number("channel", event.channel).Text("gpu_uuid", batch.gpu_uuid());
    header.time_ns = record.header().time_ns + event.time_offset_ns;
    line_.Start(header, {});
    fact_.AddTo(line_);
    visitor(event, line_.Finish());
  }
}

void QueueLines::AddKernel(const QueueBatch& batch, const QueueEvent& event) {
  const std::string_view names = batch.KernelsOf(event);
  const bool is_ambiguous = names.find(' ') != std::string_view::npos;
  fact_.Text("kernel", is_ambiguous ? "" : names);
  if (is_ambiguous) {
    const std::vector<std::string_view> candidates = Split(names);
    fact_.Texts("candidates", std::vector<std::string>(candidates.begin(), candidates.end()));
  }
  fact_.Wide("code_address", UnlessZero(event.code));
}

void QueueLines::AddWait(const QueueEvent& event) {
  fact_.Text("on", NameOf(WaitTarget{event.detail}))
      .Number("other_channel", UnlessZero(event.other_channel))
      .Wide("address", UnlessZero(event.address));
}

void QueueLines::Describe(const QueueBatch& batch, const QueueEvent& event) {
  using enum QueueEventKind;
  switch (event.kind) {
    case kLaunch:
      AddKernel(batch, event);
      for (const uint32_t size : event.grid) fact_.Number("grid", size);
      for (const uint16_t size : event.block) fact_.Number("block", size);
      fact_.Number("shared_bytes", event.amount);
      break;
    case kCopy:
      fact_.Text("direction", NameOf(CopyDirection{event.detail})).Number("bytes", event.amount);
      break;
    case kStall:
      AddKernel(batch, event);
      fact_.Number("pushes", event.amount).Number("duration_ns", event.duration_ns);
      [[fallthrough]];
    case kWait:
      AddWait(event);
      break;
    case kLoss:
      fact_.Number("pushes", event.amount).Text("cause", NameOf(QueueLoss{event.detail}));
      break;
    case kPushes:
      fact_.Number("pushes", event.amount);
      [[fallthrough]];
    case kResume:
      fact_.Number("duration_ns", event.duration_ns);
  }
}

}  // namespace nvtap
