#include "detect/event_queue.h"

#include "detect/ring.h"

namespace nvtap::detect {
namespace {

class LockFreeQueue final : public EventQueue {
 public:
  explicit LockFreeQueue(size_t capacity)
      : batch_(std::max<size_t>(1, capacity / 4)), ring_(capacity) {}

  void Push(const Event& event) override {
    if (!ring_.HasRoom()) {
      Flush();
      has_room_.SleepUntil([this] { return ring_.HasRoom(); });
    }
    ring_.Push(event);
    // Waking a thread costs as much as hundreds of events.
    if (ring_.unpublished() >= batch_) Flush();
  }

  void Flush() override {
    if (ring_.unpublished() == 0) return;
    ring_.Publish();
    has_events_.Ring();
  }

  std::span<const Event> Take() override {
    ring_.Release(taken_.size());
    has_room_.Ring();
    has_events_.SleepUntil([this] { return !(taken_ = ring_.Peek()).empty(); });
    return taken_ = taken_.first(std::min(taken_.size(), batch_));
  }

  double fill() const override { return ring_.fill(); }

 private:
  const size_t batch_;
  Ring<Event> ring_;
  Doorbell has_events_;
  Doorbell has_room_;
  std::span<const Event> taken_;
};

}  // namespace

std::unique_ptr<EventQueue> MakeLockFreeQueue(size_t capacity) {
  return std::make_unique<LockFreeQueue>(capacity);
}

}  // namespace nvtap::detect
