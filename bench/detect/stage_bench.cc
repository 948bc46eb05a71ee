// Operations per second through the queue, one shard and its rules, with the lock-free queue and
// with a mutex queue; and the same with the router in front.

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>

#include "detect/router.h"
#include "detect/stage.h"

namespace nvtap::detect {
namespace {

constexpr uint64_t kOperations = 6'000'000;
constexpr int kRounds = 7;
constexpr double kTargetRatio = 3;
constexpr uint64_t kSize = 8 << 20;

// The consumer takes all that is waiting under one lock, and neither side signals unless the other
// may be waiting.
class MutexQueue final : public EventQueue {
 public:
  explicit MutexQueue(size_t capacity) : capacity_(capacity) {
    waiting_.reserve(capacity);
    taken_.reserve(capacity);
  }

  void Push(const Event& event) override {
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, [this] { return waiting_.size() < capacity_; });
    waiting_.push_back(event);
    const bool was_empty = waiting_.size() == 1;
    lock.unlock();
    if (was_empty) has_events_.notify_one();
  }
  void Flush() override {}
  std::span<const Event> Take() override {
    taken_.clear();
    std::unique_lock lock(mutex_);
    has_events_.wait(lock, [this] { return !waiting_.empty(); });
    taken_.swap(waiting_);
    lock.unlock();
    if (taken_.size() == capacity_) has_room_.notify_one();
    return taken_;
  }

 private:
  const size_t capacity_;
  std::mutex mutex_;
  std::condition_variable has_events_;
  std::condition_variable has_room_;
  std::vector<Event> waiting_;
  std::vector<Event> taken_;
};

// Passes events on until it is told to keep them.
class Tap final : public EventSink {
 public:
  explicit Tap(EventSink& next) : next_(next) {}

  void Post(uint64_t group, const Event& event) override {
    if (keeps) kept.emplace_back(group, event);
    next_.Post(group, event);
  }
  void Broadcast(const Event& event, const std::shared_ptr<const Policy>& policy) override {
    next_.Broadcast(event, policy);
  }

  bool keeps = false;
  std::vector<std::pair<uint64_t, Event>> kept;

 private:
  EventSink& next_;
};

// One process in each container. Each allocates, maps and frees video memory, and pins host memory.
std::vector<Operation> MakeOperations(uint32_t containers) {
  std::vector<Operation> operations;
  for (const auto& [kind, memory] : {std::pair{OperationKind::kMemoryAlloc, "video"},
                                     {OperationKind::kMemoryMap, "video"},
                                     {OperationKind::kMemoryFree, "video"},
                                     {OperationKind::kMemoryAlloc, "pinned"}}) {
    for (uint32_t pid = 1; pid <= containers; ++pid) {
      operations.push_back({.kind = kind,
                            .pid = pid,
                            .memory_kind = memory,
                            .space = "cpu",
                            .size = std::string_view(memory) == "video" ? kSize : 4096,
                            .gpu = {"GPU-30313233-3435-3637-3839-616263646566", "0000:01:00.0"},
                            .client = pid,
                            .handle = 1});
    }
  }
  return operations;
}

void StartProcesses(Router& router, uint32_t containers) {
  static RecordBuilder builder;
  uint64_t sequence = 0;
  for (uint32_t pid = 1; pid <= containers; ++pid) {
    for (const FactBuilder& fact :
         {FactBuilder(RecordType::kFact, "process").Text("container_id", Cat(pid)),
          FactBuilder(RecordType::kOperation, "module.load").Text("sha256", "a"),
          FactBuilder(RecordType::kFact, "clock")}) {
      builder.Start({.type = fact.type(), .sequence = ++sequence, .time_ns = 1, .pid = pid}, {});
      fact.AddTo(builder);
      router.Take(builder.Finish(), nullptr);
    }
  }
}

// Millions a second.
double Measure(const std::shared_ptr<const Policy>& policy, uint32_t containers, bool with_mutex,
               bool with_router) {
  Stage::Options options;
  if (with_mutex) {
    options.make_queue = [](size_t capacity) { return std::make_unique<MutexQueue>(capacity); };
  }
  Stage stage(options, {});
  Tap tap(stage);
  Router router(policy, with_router ? static_cast<EventSink&>(stage) : tap, {});
  StartProcesses(router, containers);
  const std::vector<Operation> operations = MakeOperations(containers);
  // The first pass names the GPUs, and the second gives one event for each operation.
  for (const bool keeps : {false, true}) {
    tap.keeps = keeps;
    for (const Operation& operation : operations) router.Take(operation);
  }
  stage.Sync();

  const auto start = std::chrono::steady_clock::now();
  uint64_t done = 0;
  while (done < kOperations) {
    if (with_router) {
      for (const Operation& operation : operations) router.Take(operation);
    } else {
      for (const auto& [group, event] : tap.kept) stage.Post(group, event);
    }
    done += with_router ? operations.size() : tap.kept.size();
  }
  stage.Sync();
  const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
  return static_cast<double>(done) / time.count();
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

int Main() {
  const Catalog catalog;
  const std::shared_ptr<const Policy> policy = LoadPolicy("", catalog).value();
  std::printf("Millions of operations a second on one shard; medians of %d rounds.\n", kRounds);
  std::printf("%-12s %10s %10s %8s %6s\n", "", "containers", "lock-free", "mutex", "ratio");
  bool met = true;
  for (const bool with_router : {false, true}) {
    for (const uint32_t containers : {1, 100, 1000}) {
      std::vector<double> lock_free;
      std::vector<double> mutex;
      for (int round = 0; round < kRounds; ++round) {
        lock_free.push_back(Measure(policy, containers, false, with_router));
        mutex.push_back(Measure(policy, containers, true, with_router));
      }
      const double ratio = Median(lock_free) / Median(mutex);
      std::printf("%-12s %10u %10.1f %8.1f %6.1f\n", with_router ? "with router" : "stage alone",
                  containers, Median(lock_free), Median(mutex), ratio);
      met &= with_router || ratio >= kTargetRatio;
    }
  }
  std::printf("Target, the stage alone at %.0f times the mutex: %s\n", kTargetRatio,
              met ? "met" : "MISSED");
  return met ? 0 : 1;
}

}  // namespace
}  // namespace nvtap::detect

int main() { return nvtap::detect::Main(); }
