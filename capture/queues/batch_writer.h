#ifndef NVTAP_CAPTURE_QUEUES_BATCH_WRITER_H_
#define NVTAP_CAPTURE_QUEUES_BATCH_WRITER_H_

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "capture/event_records.h"
#include "capture/queues/follower.h"
#include "capture/queues/kernel_names.h"

namespace nvtap {

// Turns what was seen in one process's queues into records: it names the kernels, and gives the
// copies their direction.
class BatchWriter {
 public:
  BatchWriter(EventRecords& records, std::shared_ptr<ProcessKernels> kernels)
      : records_(records), kernels_(std::move(kernels)) {}

  // From `time_ns` on, and until other memory is mapped there. `gpu` may be empty.
  void Map(uint64_t time_ns, queue::Span span, std::optional<bool> is_video, std::string_view gpu);
  void Add(QueueFollower::News& news);
  // Writes what was seen up to `until_ns`. If it may, it stops at a kernel whose module is still
  // being read. Returns whether nothing is left.
  bool Write(uint64_t until_ns, bool may_wait, const EventTask& task, uint32_t flags);

 private:
  struct Memory {
    queue::Span span;
    std::optional<bool> is_video;
    uint8_t gpu = 0;
    uint64_t switched_ns = 0;  // When its addresses were last taken from memory on the other side.
  };
  struct Name {
    std::string text;
    uint64_t batch = 0;  // The last that had it, and where.
    uint16_t index = 0;
  };
  // Code whose name may lie in a module that has yet to be read.
  struct Unsettled {
    std::vector<uint64_t> prints;
    uint64_t missed_in_batch = 0;  // The last that was written without the name, or 0.
  };

  bool Settle(uint32_t code, Name& name, bool can_wait);
  void ApplyMappings(uint64_t until_ns);
  const Memory* MemoryAt(uint64_t address) const;
  std::vector<QueueFollower::FoundMemory>::const_iterator FoundAfter(uint64_t address) const;
  Memory SideAt(uint64_t address) const;
  CopyDirection DirectionOf(const queue::Sighting& copy) const;
  void Flush(const EventTask& task, uint32_t flags);

  EventRecords& records_;
  const std::shared_ptr<ProcessKernels> kernels_;
  std::vector<queue::Sighting> waiting_;
  std::deque<std::pair<uint64_t, Memory>> mappings_;  // That no sighting has reached yet.
  std::map<uint64_t, Memory> memory_;                 // By end.
  std::vector<QueueFollower::FoundMemory> found_;     // Where memory_ has nothing.
  std::vector<std::string> gpus_ = {""};
  std::vector<uint64_t> channels_;
  BoundedMap<uint32_t, Name> names_{1 << 16};
  BoundedMap<uint32_t, Unsettled> unsettled_{1 << 22};  // Each weighs as much as its prints.

  uint64_t batches_ = 1;
  std::vector<QueueEvent> events_;
  std::string texts_;
  uint16_t text_count_ = 0;
  uint8_t gpu_ = 0;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_QUEUES_BATCH_WRITER_H_
