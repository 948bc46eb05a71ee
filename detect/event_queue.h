#ifndef NVTAP_DETECT_EVENT_QUEUE_H_
#define NVTAP_DETECT_EVENT_QUEUE_H_

#include <memory>
#include <span>

#include "detect/event.h"

namespace nvtap::detect {

// From the router's thread to one shard's. It is an interface so that the benchmark can put the
// same stage behind a mutex.
class EventQueue {
 public:
  virtual ~EventQueue() = default;
  // Waits while the queue is full. The consumer need not see the event before Flush.
  virtual void Push(const Event& event) = 0;
  virtual void Flush() = 0;
  // Sleeps until there are events. They are valid until the next call.
  virtual std::span<const Event> Take() = 0;
  // From 0 to 1, for any thread.
  virtual double fill() const { return 0; }
};

std::unique_ptr<EventQueue> MakeLockFreeQueue(size_t capacity);

}  // namespace nvtap::detect

#endif  // NVTAP_DETECT_EVENT_QUEUE_H_
