#ifndef NVTAP_DECODER_SUMMARY_QUEUE_TOTALS_H_
#define NVTAP_DECODER_SUMMARY_QUEUE_TOTALS_H_

#include <array>
#include <map>
#include <string>
#include <vector>

#include "decoder/graph/process.h"
#include "trace/queue_events.h"

namespace nvtap {

// What one process has put in its command queues.
class QueueTotals {
 public:
  static constexpr AttachmentPlace kPlace = AttachmentPlace::kQueues;

  struct Copies {
    uint64_t count = 0;
    uint64_t bytes = 0;
  };
  // A channel that has work, and finishes none.
  struct Stall {
    QueueEvent event;
    std::string kernel;  // As KernelLabel gives it. Empty if it had launched none.
    std::string gpu_uuid;
    uint64_t since_ns = 0;

    // As in "channel 2 is stuck waiting for channel 1, after kernel K".
    std::string Text() const;
  };

  void Add(const Record& record);
  void Add(const QueueBatch& batch, const QueueEvent& event, uint64_t time_ns);

  // By KernelLabel, the most launched first.
  std::vector<std::pair<std::string_view, uint64_t>> Kernels() const;

  uint64_t launches = 0;
  std::array<Copies, static_cast<size_t>(CopyDirection::kDeviceToDevice) + 1> copies;
  uint64_t waits = 0;
  uint64_t lost_pushes = 0;
  uint64_t counted_pushes = 0;
  std::map<uint8_t, Stall> stalls;  // Those that have not ended, by channel.

 private:
  void CountLaunches(const QueueBatch& batch, const QueueEvent& event, uint64_t count);

  std::map<std::string, uint64_t> kernels_;
  size_t kernel_bytes_ = 0;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_SUMMARY_QUEUE_TOTALS_H_
