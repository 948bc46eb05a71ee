#ifndef NVTAP_CAPTURE_QUEUES_FOLLOWER_H_
#define NVTAP_CAPTURE_QUEUES_FOLLOWER_H_

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "decoder/queue/reader.h"

namespace nvtap {

// The bytes that may be read in a second. The processes that are busy share them evenly.
struct QueueBudget {
  uint64_t bytes_per_second = 0;
  std::atomic<uint64_t> busy = 0;
  std::atomic<int64_t> followers = 0;
};

// Polls the queues of one process, on a thread of its own, since a read waits for the process's
// locks. A thread that is stuck is left behind.
class QueueFollower {
 public:
  struct Options {
    uint32_t pid = 0;
    bool joined = false;
    uint64_t clock_offset_ns = 0;  // From the steady clock to that of the events.
    std::shared_ptr<QueueBudget> budget;
  };

  enum class Ending {
    kAtRest,
    kBusy,       // The process's memory went just after its semaphores had moved.
    kUnwatched,  // It went while the follower was held up.
  };

  // The addresses of a process that was joined, as they were then.
  struct FoundMemory {
    queue::Span span;
    bool is_video = false;
  };

  // All that has come since the last, and how things stand.
  struct News {
    std::vector<queue::Sighting> sightings;
    std::vector<queue::Code> codes;
    std::vector<uint64_t> channels;  // Where each number's slice is or last was.
    size_t channels_found = 0;       // Those that have ended too.
    int read_error = 0;
    std::string failure;
    bool is_last = false;
    Ending ending = Ending::kAtRest;
    // Only if channels have ended: when they were last looked at.
    std::optional<uint64_t> looked_ns;
    std::vector<FoundMemory> found_memory;  // In order, and only once.
  };

  explicit QueueFollower(Options options);
  QueueFollower(const QueueFollower&) = delete;
  ~QueueFollower() { Stop(); }

  // `channels` is how many the process has ever made. Slices are searched for until as many have
  // been found.
  void Expect(std::vector<queue::Span> regions, size_t channels);
  // It polls once more.
  void Stop();
  News TakeNews();

 private:
  struct State;
  class Loop;

  const std::shared_ptr<State> state_;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_QUEUES_FOLLOWER_H_
