#ifndef NVTAP_BASE_RING_H_
#define NVTAP_BASE_RING_H_

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/prefetch.h"

namespace nvtap {

// Lets one thread sleep until others make a condition true. Ringing costs a system call only while
// that thread sleeps.
class alignas(kCacheLine) Doorbell {
 public:
  // `ready` must read, and a ringer must have written, with sequential consistency. Then either
  // the sleeper sees the change or the ringer sees the sleeper.
  template <typename Condition>
  void SleepUntil(const Condition& ready) {
    while (!ready()) {
      sleeping_.store(1);
      if (!ready()) Sleep();
      sleeping_.store(0);
    }
  }
  void Ring() {
    if (sleeping_.load() != 0 && sleeping_.exchange(0) != 0) Wake();
  }

 private:
  void Sleep();
  void Wake();

  std::atomic<uint32_t> sleeping_ = 0;
};

// A bounded, wait-free queue from one thread to one other. Items become visible in batches, so the
// two threads share a cache line only once for each batch.
template <typename T>
class SpscRing {
 public:
  explicit SpscRing(size_t capacity) : slots_(std::bit_ceil(capacity)), mask_(slots_.size() - 1) {}

  size_t capacity() const { return mask_ + 1; }

  // For the producer.
  bool HasRoom() {
    if (written_ - known_read_ <= mask_) return true;
    known_read_ = read_.load();
    return written_ - known_read_ <= mask_;
  }
  // There must be room.
  void Push(T item) { slots_[written_++ & mask_] = std::move(item); }
  void Publish() { published_.store(written_); }

  // For the consumer. What it sees stays in place until it is released.
  std::span<T> Peek() {
    const size_t read = read_.load(std::memory_order_relaxed);
    const size_t start = read & mask_;
    return {slots_.data() + start, std::min(published_.load() - read, capacity() - start)};
  }
  void Release(size_t count) { read_.store(read_.load(std::memory_order_relaxed) + count); }

 private:
  std::vector<T> slots_;
  const size_t mask_;
  alignas(kCacheLine) size_t written_ = 0;  // These two are the producer's own.
  size_t known_read_ = 0;
  alignas(kCacheLine) std::atomic<size_t> published_ = 0;
  alignas(kCacheLine) std::atomic<size_t> read_ = 0;
};

}  // namespace nvtap

#endif  // NVTAP_BASE_RING_H_
