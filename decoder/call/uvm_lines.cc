#include "decoder/call/uvm_lines.h"

#include "absl/strings/ascii.h"
#include "decoder/graph/gpus.h"

namespace nvtap {
namespace {

using enum UvmEventKind;

std::string_view NameOf(UvmEventKind kind) {
  switch (kind) {
    case kCpuFault:
      return "uvm.cpu_fault";
    case kMigration:
      return "uvm.migration";
    case kGpuFault:
      return "uvm.gpu_fault";
    case kReplay:
      return "uvm.replay";
    case kFatalFault:
      return "uvm.fatal_fault";
    case kThrashing:
      return "uvm.thrashing";
    case kThrottleStart:
      return "uvm.throttle_start";
    case kThrottleEnd:
      return "uvm.throttle_end";
    case kRemoteMap:
      return "uvm.remote_map";
  }
  return "uvm.unknown";
}

// UvmEventMigrationCauseAccessCounters becomes "access_counters". A value without a name stays a
// number.
std::array<std::string, 256> WordsOf(const Abi* abi, std::string_view set_name,
                                     std::string_view prefix) {
  const ValueSet* set = abi != nullptr ? abi->FindValueSet(set_name) : nullptr;
  std::array<std::string, 256> words;
  for (size_t value = 0; value < words.size(); ++value) {
    const std::string_view name = set != nullptr ? set->NameOf(value) : "";
    std::string& word = words[value];
    if (!name.starts_with(prefix)) {
      word = Cat(value);
      continue;
    }
    for (const char letter : name.substr(prefix.size())) {
      if (absl::ascii_isupper(letter) && !word.empty()) word += '_';
      word += absl::ascii_tolower(letter);
    }
  }
  return words;
}

std::string_view SideOf(uint8_t processor) {
  return processor == kUvmCpu ? "cpu" : processor == kUnknownProcessor ? "" : "gpu";
}

std::string_view DirectionOf(const UvmEvent& event) {
  if (event.processor == kUnknownProcessor || event.target == kUnknownProcessor) return "";
  if (event.processor == kUvmCpu) return event.target == kUvmCpu ? "cpu_to_cpu" : "cpu_to_gpu";
  return event.target == kUvmCpu ? "gpu_to_cpu" : "gpu_to_gpu";
}

}  // namespace

void UvmLines::LoadWords(std::string_view driver) {
  if (driver_ == driver) return;
  driver_ = driver;
  const Abi* abi = catalog_.Resolve(driver).value_or(Resolution()).abi;
  const auto words = [abi](std::string_view name) { return WordsOf(abi, name, name); };
  accesses_ = words("UvmEventMemoryAccessType");
  faults_ = WordsOf(abi, "UvmEventFaultType", "UvmFaultType");
  migration_causes_ = words("UvmEventMigrationCause");
  remote_causes_ = words("UvmEventMapRemoteCause");
  fatal_causes_ = words("UvmEventFatalReason");
}

void UvmLines::Expand(const Record& record, Visitor visitor) {
  LoadWords(record.driver());
  const UvmBatch batch(record);
  uuids_.resize(std::min<size_t>(batch.gpu_count(), kUnknownProcessor - 1));
  for (size_t i = 0; i < uuids_.size(); ++i)
    uuids_[i] = graph::NameOfUuid(batch.UuidOf(i + 1)).view();

  RecordHeader header = record.header();
  header.type = RecordType::kOperation;
  for (size_t i = 0; i < batch.size(); ++i) {
    const UvmEvent event = batch[i];
    fact_.Restart(NameOf(event.kind));
    if (event.kind != kReplay) {
      const std::optional<UvmRange> range = batch.RangeOf(event);
      fact_.Wide("address", event.address)
          .Wide("range", range ? std::optional(range->address) : std::nullopt)
          .Number("range_size", range ? std::optional(range->size) : std::nullopt);
    }
    Describe(event);
    header.time_ns = record.time_ns() + event.time_offset_ns;
    line_.Start(header, {});
    fact_.AddTo(line_);
    visitor(event, line_.Finish());
  }
}

std::string_view UvmLines::UuidOf(uint8_t processor) const {
  return processor != kUvmCpu && processor <= uuids_.size() ? uuids_[processor - 1]
                                                            : std::string_view();
}

void UvmLines::AddProcessor(uint8_t processor) {
  fact_.Text("by", SideOf(processor)).Text("gpu_uuid", UuidOf(processor));
}

void UvmLines::AddPair(uint8_t main, uint8_t other) {
  if (main == kUvmCpu) std::swap(main, other);
  fact_.Text("gpu_uuid", UuidOf(main)).Text("peer_uuid", UuidOf(other));
}

void UvmLines::Describe(const UvmEvent& event) {
  switch (event.kind) {
    case kCpuFault:
      fact_.Text("access", accesses_[event.access])
          .Number("thread", event.id)
          .Wide("pc", event.detail);
      break;
    case kGpuFault:
      fact_.Text("access", accesses_[event.access]).Text("fault", faults_[event.fault]);
      [[fallthrough]];
    case kReplay:
      fact_.Number("batch", event.id).Text("gpu_uuid", UuidOf(event.processor));
      break;
    case kFatalFault:
      fact_.Text("access", accesses_[event.access])
          .Text("fault", faults_[event.fault])
          .Text("cause", fatal_causes_[event.cause]);
      [[fallthrough]];
    case kThrottleStart:
    case kThrottleEnd:
      AddProcessor(event.processor);
      break;
    case kMigration:
      fact_.Text("direction", DirectionOf(event))
          .Number("size", event.size)
          .Text("cause", migration_causes_[event.cause])
          .Number("duration_ns", event.detail);
      AddPair(event.target, event.processor);
      break;
    case kRemoteMap:
      fact_.Text("by", SideOf(event.processor))
          .Text("memory_on", SideOf(event.target))
          .Number("size", event.size)
          .Text("cause", remote_causes_[event.cause]);
      AddPair(event.processor, event.target);
      break;
    case kThrashing: {
      uint64_t gpus = event.detail & ~uint64_t{1};
      fact_.Number("size", event.size)
          .Bool("with_cpu", (event.detail & 1) != 0)
          .Number("gpus", std::popcount(gpus));
      for (const std::string_view name : {"gpu_uuid", "peer_uuid"}) {
        fact_.Text(name, gpus != 0 ? UuidOf(std::countr_zero(gpus)) : "");
        gpus &= gpus - 1;
      }
    }
  }
}

}  // namespace nvtap
