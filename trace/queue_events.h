#ifndef NVTAP_TRACE_QUEUE_EVENTS_H_
#define NVTAP_TRACE_QUEUE_EVENTS_H_

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "trace/record.h"

namespace nvtap {

// Launches come by the million, so one record holds a batch of what one process has put in its
// command queues. It has no body. docs/file-format.md is the specification. All the values here
// are stored in traces.

// After each kind comes what it holds besides its time and its channel.
enum class QueueEventKind : uint8_t {
  kLaunch = 1,  // kernel, code, grid, block. amount: shared bytes.
  kCopy = 2,    // amount: bytes. detail: a CopyDirection.
  kWait = 3,    // address, other_channel. detail: a WaitTarget.
  // The channel has work and has finished none for duration_ns. amount: the pushes that are left.
  // The kernel is the last before the point where it stands, and the rest is as for kWait.
  kStall = 4,
  kResume = 5,  // duration_ns: of the whole stall.
  kLoss = 6,    // amount: pushes. detail: a QueueLoss.
  kPushes = 7,  // amount: pushes that were only counted, in duration_ns.
};

enum class CopyDirection : uint8_t {
  kUnknown,
  kHostToHost,
  kHostToDevice,
  kDeviceToHost,
  kDeviceToDevice
};
enum class WaitTarget : uint8_t { kKernel, kChannel, kMemory, kHost };
enum class QueueLoss : uint8_t { kOverwritten, kUnreadable, kUnknownGraph };

inline constexpr uint16_t kNoKernel = 0xffff;
inline constexpr size_t kMaxQueueBatch = 2048;

// The allow-list: nothing else of a push reaches a trace.
struct QueueEvent {
  int64_t time_offset_ns = 0;  // From the record's time to when nvtap read it.
  uint64_t amount = 0;
  uint64_t code = 0;  // Where the kernel lies on the GPU.
  uint64_t address = 0;
  uint64_t duration_ns = 0;
  std::array<uint32_t, 3> grid{};
  std::array<uint16_t, 3> block{};
  uint16_t kernel = kNoKernel;  // Among the record's texts.
  uint8_t channel = 0;          // From 1, within the process.
  uint8_t other_channel = 0;    // 0: unknown.
  QueueEventKind kind{};
  uint8_t detail = 0;
};

static_assert(sizeof(QueueEvent) == 64);

// A view of a kQueues record.
class QueueBatch {
 public:
  explicit QueueBatch(const Record& record)
      : events_(DataOf(record, Role::kQueueEvents)), gpu_(AsText(DataOf(record, Role::kQueueGpu))) {
    for (std::string_view rest = AsText(DataOf(record, Role::kQueueKernels)); !rest.empty();) {
      kernels_.push_back(TakeUntil(rest, '\0'));
    }
  }

  size_t size() const { return events_.size() / sizeof(QueueEvent); }
  QueueEvent operator[](size_t index) const {
    return Load<QueueEvent>(&events_[index * sizeof(QueueEvent)]);
  }
  // Both are empty if unknown.
  std::string_view KernelsOf(const QueueEvent& event) const {
    return event.kernel < kernels_.size() ? kernels_[event.kernel] : std::string_view();
  }
  std::string_view gpu_uuid() const { return gpu_; }

 private:
  static Bytes DataOf(const Record& record, Role role) {
    const std::optional<Buffer> buffer = record.FindBuffer(role, false);
    return buffer ? buffer->data : Bytes();
  }

  Bytes events_;
  std::string_view gpu_;
  std::vector<std::string_view> kernels_;
};

}  // namespace nvtap

#endif  // NVTAP_TRACE_QUEUE_EVENTS_H_
