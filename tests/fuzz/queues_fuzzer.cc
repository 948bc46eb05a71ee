#include <algorithm>

#include "decoder/queue/reader.h"
#include "tests/fuzz/fuzz.h"

namespace nvtap::fuzz {
namespace {

// The input is the start of a pool, and any other address holds the semaphore.
class FuzzedMemory final : public queue::ProcessMemory {
 public:
  static constexpr queue::Span kPool{0x2'0040'0000, 4 << 20};

  explicit FuzzedMemory(Bytes pool) : pool_(pool) {}

  queue::Words ReadWindow(queue::Window window) override {
    const auto [span, guard] = window;
    if (span.size > kMaxRead) return {};
    Require(guard.size <= kMaxGuard, "a guard is small");
    // A new one each time, so that a stale pointer is found.
    words_ = std::vector<uint32_t>((span.size + guard.size) / sizeof(uint32_t),
                                   kPool.Holds(span) ? 0 : semaphore);
    if (!kPool.Holds(span)) return words_;
    auto* target = reinterpret_cast<uint8_t*>(words_.data());
    std::ranges::copy(Slice(pool_, span.address - kPool.address, span.size), target);
    std::ranges::copy(Slice(pool_, guard.address - kPool.address, guard.size), target + span.size);
    return words_;
  }

  uint32_t semaphore = 0;

 private:
  Bytes pool_;
  std::vector<uint32_t> words_;
};

}  // namespace

void Queues(Bytes input) {
  FuzzedMemory memory(input);
  queue::Reader reader(memory);
  reader.SetRegions({FuzzedMemory::kPool});
  queue::Reader::Poll poll{.searches = true};
  queue::Window first_window;
  // It stalls twice, is once over its budget, and then runs fast.
  for (const uint32_t completed : {0, 1, 1, 1, 3, 5, 5, 5, 100, 200, 300, 1000}) {
    const bool is_fast = completed > 5 && completed < 1000;
    poll.now_ns += is_fast ? 1'000'000 : 1'000'000'000;
    poll.probes = !is_fast;
    poll.only_counts = completed == 3;
    poll.is_last = completed == 1000;
    memory.semaphore = completed;
    const queue::Words read = memory.ReadWindow(first_window);
    const queue::Reader::News& news = reader.Take(poll, std::vector<uint32_t>(256, completed),
                                                  std::vector(read.begin(), read.end()));
    first_window = news.first_window;
    for (const queue::Sighting& sighting : news.sightings) {
      const QueueEventKind kind = sighting.event.kind;
      Require(kind >= QueueEventKind::kLaunch && kind <= QueueEventKind::kPushes,
              "an event has a kind");
      Require(sighting.event.channel != 0, "an event has a channel");
    }
    poll.searches = false;
  }
}

}  // namespace nvtap::fuzz
