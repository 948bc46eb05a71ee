// From the router on, an ordinary operation takes no mutex and allocates nothing.

#include <pthread.h>

#include <atomic>
#include <mutex>

#include "detect/router.h"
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

class OrdinaryPathTest : public testing::Test, protected Scene {
 protected:
  struct Cost {
    size_t in_router = 0;  // Allocations, as is the next.
    size_t in_shards = 0;
    size_t locks = 0;
    size_t operations = 0;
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

  // Of the records since the last time. The object graph, which comes first, does allocate.
  Cost Judge() {
    const std::vector<Record> all = records();
    cost_ = {};
    const size_t allocations_before = AllocationsOfOtherThreads();
    const size_t locks_before = locks;
    for (; judged_ < all.size(); ++judged_) {
      const Record& record = all[judged_];
      std::optional<Call> call;
      if (record.type() == RecordType::kIoctl) call.emplace(decoder_.Decode(record));
      Route(record, call ? &*call : nullptr);
      graph_.Observe(record, call ? &*call : nullptr);
    }
    stage_.Sync();
    cost_.in_shards = AllocationsOfOtherThreads() - allocations_before;
    cost_.locks = locks - locks_before;
    return cost_;
  }

 private:
  template <typename... Item>
  void Route(const Item&... item) {
    const size_t before = AllocationsOfThisThread();
    router_.Take(item...);
    cost_.in_router += AllocationsOfThisThread() - before;
  }

  Cost cost_;
  size_t judged_ = 0;
  KeptAlerts kept_;
  Stage stage_{{.shards = 2, .event_capacity = 64}, {&kept_}};
  CallDecoder decoder_{typed::BuiltInCatalog(), nullptr};
  Router router_{PolicyOf("custom_rules:\n"
                          "- {name: a, filter: failed and container.pod == train-0}\n"
                          "- {name: b, filter: op == memory.alloc, count: 1000, window: 1s}"),
                 stage_,
                 {}};
  ObjectGraph graph_{[this](const Operation& operation, graph::Process&) {
    ++cost_.operations;
    Route(operation);
  }};
};

TEST_F(OrdinaryPathTest, TakesNoMutexAndAllocatesNothing) {
  Context();
  Work(1);
  Judge();
  Work(200);
  const Cost ordinary = Judge();
  EXPECT_GE(ordinary.operations, 5 * 200U);
  EXPECT_EQ(ordinary.in_router, 0U);
  EXPECT_EQ(ordinary.in_shards, 0U);
  EXPECT_EQ(ordinary.locks, 0U);

  // The counters do count.
  Context();
  Load('a');
  const Cost rare = Judge();
  EXPECT_GT(rare.in_router, 0U);
  EXPECT_GT(rare.in_shards, 0U);
  const size_t locks_before = locks;
  std::mutex mutex;
  const std::scoped_lock lock(mutex);
  EXPECT_EQ(locks, locks_before + 1);
}

}  // namespace
}  // namespace nvtap::detect
