// From the dispatcher on, graph included, an ordinary call takes no mutex and allocates nothing.

#include <pthread.h>

#include <atomic>
#include <mutex>

#include "base/recycling.h"
#include "tests/decoder/allocations.h"
#include "tests/decoder/typed_calls.h"
#include "tests/detect/scene.h"

namespace {
std::atomic<size_t> locks = 0;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
extern "C" int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  locks.fetch_add(1, std::memory_order_relaxed);
  return __real_pthread_mutex_lock(mutex);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace nvtap::detect {
namespace {

constexpr uint64_t kAddress = 0x200000000;
constexpr uint64_t kSize = 1 << 20;

class OrdinaryPathTest : public testing::TestWithParam<size_t>, protected Scene {
 protected:
  struct Cost {
    size_t allocations = 0;
    size_t locks = 0;
  };

  void Work(int rounds) {
    for (int i = 0; i < rounds; ++i) {
      const uint32_t memory = NewHandle();
      Control(script::kSubdevice, "NV2080_CTRL_CMD_GPU_GET_ID");
      AllocVideo(memory, kSize);
      MapExternal(memory, kAddress, kSize);
      Ioctl("UVM_MIGRATE", {{"base", kAddress}, {"length", kSize}});
      Ioctl("UVM_FREE", {{"base", kAddress}});
      Free(memory);
      Wait(1);
    }
  }

  // Of the records since the last time.
  Cost Judge() {
    const std::vector<Record> all = records();
    const auto allocations = [] { return AllocationsOfThisThread() + AllocationsOfOtherThreads(); };
    const Cost before{allocations(), locks};
    for (; judged_ < all.size(); ++judged_) judging_.pipeline.Write(all[judged_]);
    judging_.pipeline.Sync();
    return {allocations() - before.allocations, locks - before.locks};
  }

 private:
  size_t judged_ = 0;
  Judging judging_{
      "custom_rules:\n"
      "- {name: a, filter: failed and container.pod == train-0}\n"
      "- {name: b, filter: op == memory.alloc, count: 1000, window: 1s}",
      {.shards = GetParam()}};
};

INSTANTIATE_TEST_SUITE_P(Shards, OrdinaryPathTest, testing::Values(1, 2, 3));

TEST_P(OrdinaryPathTest, TakesNoMutexAndAllocatesNothing) {
  Context();
  // Each batch that is used in turn grows to its size once.
  for (int round = 0; round < 3; ++round) {
    Work(50);
    Judge();
  }
  Take();
  Work(50);
  Cost ordinary = Judge();
  // Two shards on two CPUs change threads by chance, and a thread's first turn stocks its shelves.
  for (int turn = 0; turn < 3 && GetParam() == 2 && ordinary.allocations + ordinary.locks != 0;
       ++turn) {
    Work(50);
    ordinary = Judge();
  }
  EXPECT_GE(Take().size(), 5 * 50U);
  // Under ASan no block is recycled.
  if (recycling::kLargest != 0) {
    EXPECT_EQ(ordinary.allocations, 0U);
  }
  EXPECT_EQ(ordinary.locks, 0U);

  // The counters do count.
  Context();
  Load('a');
  EXPECT_GT(Judge().allocations, 0U);
  const size_t locks_before = locks;
  std::mutex mutex;
  const std::scoped_lock lock(mutex);
  EXPECT_EQ(locks, locks_before + 1);
}

}  // namespace
}  // namespace nvtap::detect
