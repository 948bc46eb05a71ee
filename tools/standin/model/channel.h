#ifndef NVTAP_TOOLS_STANDIN_MODEL_CHANNEL_H_
#define NVTAP_TOOLS_STANDIN_MODEL_CHANNEL_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "decoder/queue/process_memory.h"
#include "decoder/queue/scheduler.h"
#include "tools/standin/caller.h"

namespace nvtap::standin {

// What the channels of one client have in common.
class AddressSpace {
 public:
  // libcuda maps whatever the CPU touches at the address that the GPU uses, but gives pinned
  // memory a second, lower address when a channel is to wait on it.
  void AddAlias(uint64_t address, uint64_t size, uint64_t original);

  // A semaphore that the CPU has not mapped is kept here. Nothing if it was never written.
  std::optional<uint32_t> Read(const Caller& process, uint64_t address) const;
  // The process sees only the last value of each word, after Publish. A syscall for each would
  // hold libcuda to a sixth of its speed.
  void Write(uint64_t address, uint32_t value);
  void Publish(const Caller& process);

  queue::Scheduler scheduler;

 private:
  using Word = std::pair<uint64_t, uint32_t>;  // The address and the value.
  struct Alias {
    uint64_t address = 0;
    uint64_t original = 0;
  };

  uint64_t ForCpu(uint64_t address) const;

  std::map<uint64_t, Alias> aliases_;  // By end.
  std::vector<Word> unpublished_;      // In the order of their last writes.
  BoundedMap<uint64_t, uint32_t> unmapped_{1 << 16};
};

// Plays the GPU's part for one channel: it reads the work that is submitted, and performs nothing
// but its semaphores. It stops at an acquire until that is met.
class Channel {
 public:
  struct Queue {
    uint64_t entries_address = 0;  // The GPFIFO.
    uint32_t entry_count = 0;
    uint32_t userd_memory = 0;  // The handle of the memory that holds the queue's pointers.
    uint64_t userd_offset = 0;
  };

  Channel(Caller process, const Queue& queue) : process_(process), queue_(queue) {}

  const Queue& queue() const { return queue_; }
  void Drain(uint64_t userd_memory_address, uint32_t most_pushes, AddressSpace& space);

 private:
  // Takes the next pushes that lie side by side. Returns false if the channel has to wait.
  bool TakeRun(std::span<const queue::Span>& pushes, AddressSpace& space);
  void Parse(queue::Words words);
  void Release(const queue::Command& release, AddressSpace& space) const;
  // Returns false if the channel has to wait.
  bool Perform(AddressSpace& space);

  Caller process_;
  Queue queue_;
  uint32_t next_entry_ = 0;
  std::vector<uint32_t> words_;
  std::vector<queue::Command> commands_;  // Of the push in hand, which lies in those words.
  size_t performed_ = 0;
  bool launches_ = false;
};

}  // namespace nvtap::standin

#endif  // NVTAP_TOOLS_STANDIN_MODEL_CHANNEL_H_
