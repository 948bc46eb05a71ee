#ifndef NVTAP_TRACE_UVM_EVENTS_H_
#define NVTAP_TRACE_UVM_EVENTS_H_

// UVM's events come by the million, so one record holds a batch of them from one UVM file, in a
// form that is the same for every driver version. docs/file-format.md is the specification.

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "trace/record.h"

namespace nvtap {

// The values are stored in traces.
enum class UvmEventKind : uint8_t {
  kCpuFault = 1,
  kMigration = 2,
  kGpuFault = 3,
  kReplay = 4,
  kFatalFault = 6,
  kThrashing = 10,
  kThrottleStart = 11,
  kThrottleEnd = 12,
  kRemoteMap = 13,
};

// Processors are numbered within a record: the CPU, and then the GPUs of its kUvmGpus buffer.
inline constexpr uint8_t kUvmCpu = 0;
inline constexpr uint8_t kUnknownProcessor = 255;
inline constexpr uint16_t kNoUvmRange = 0xffff;
inline constexpr size_t kMaxUvmBatch = 2048;

struct UvmBody {
  uint64_t file_id = 0;
};

struct UvmEvent {
  int64_t time_offset_ns = 0;  // From the record's time.
  uint64_t address = 0;
  uint64_t size = 0;
  // A CPU fault's program counter, a migration's duration, or a bit for each thrashing processor.
  uint64_t detail = 0;
  uint32_t id = 0;  // A CPU fault's thread, or the batch of a GPU fault or replay.
  uint16_t range = kNoUvmRange;
  UvmEventKind kind{};
  uint8_t processor = kUnknownProcessor;  // The one that acted, or a migration's source.
  uint8_t target = kUnknownProcessor;     // Where memory went, or where remote memory lies.
  // These three have the driver's own values.
  uint8_t cause = 0;
  uint8_t access = 0;
  uint8_t fault = 0;
  uint32_t reserved = 0;
};

struct UvmRange {
  uint64_t address = 0;
  uint64_t size = 0;

  bool operator==(const UvmRange&) const = default;
};

using UvmGpuUuid = std::array<uint8_t, 16>;

static_assert(sizeof(UvmEvent) == 48 && sizeof(UvmRange) == 16);

// A view of a kUvmEvents record.
class UvmBatch {
 public:
  explicit UvmBatch(const Record& record)
      : events_(DataOf(record, Role::kUvmEvents)),
        ranges_(DataOf(record, Role::kUvmRanges)),
        gpus_(DataOf(record, Role::kUvmGpus)) {}

  size_t size() const { return events_.size() / sizeof(UvmEvent); }
  UvmEvent operator[](size_t index) const {
    return Load<UvmEvent>(&events_[index * sizeof(UvmEvent)]);
  }
  // Nothing outside managed memory.
  std::optional<UvmRange> RangeOf(const UvmEvent& event) const {
    const Bytes range = Slice(ranges_, event.range * sizeof(UvmRange), sizeof(UvmRange));
    if (range.size() != sizeof(UvmRange)) return std::nullopt;
    return Load<UvmRange>(range.data());
  }
  size_t gpu_count() const { return gpus_.size() / sizeof(UvmGpuUuid); }
  // Empty for the CPU; empty or all zeros for a GPU that the driver did not name.
  Bytes UuidOf(uint8_t processor) const {
    if (processor == kUvmCpu) return {};
    return Slice(gpus_, (processor - 1) * sizeof(UvmGpuUuid), sizeof(UvmGpuUuid));
  }

 private:
  static Bytes DataOf(const Record& record, Role role) {
    const std::optional<Buffer> buffer = record.FindBuffer(role, false);
    return buffer ? buffer->data : Bytes();
  }

  Bytes events_;
  Bytes ranges_;
  Bytes gpus_;
};

}  // namespace nvtap

#endif  // NVTAP_TRACE_UVM_EVENTS_H_
