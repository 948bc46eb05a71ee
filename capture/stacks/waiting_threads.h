#ifndef NVTAP_CAPTURE_STACKS_WAITING_THREADS_H_
#define NVTAP_CAPTURE_STACKS_WAITING_THREADS_H_

#include <list>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "capture/extension.h"
#include "capture/stacks/stack_workers.h"

namespace nvtap {

// Writes the stacks of threads that wait, compile or run a host function, since a call that does
// not return has no hook that could take one.
class WaitingThreads {
 public:
  WaitingThreads(const ExtensionContext& context, StackWorkers& workers)
      : context_(context), workers_(workers) {}

  void NoteLongSyscall(const EventTask& task, uint32_t tid) { due_.push_back({task, tid}); }
  void NoteCudaEntry(const EventTask& task, uint32_t tid, uint64_t time_ns);
  void NoteCudaReturn(uint32_t tid) { cuda_calls_.erase(tid); }

  void Tick(uint64_t now_ns);
  bool is_done() const {
    return !search_.valid() && busy_.empty() && sampling_.empty() && due_.empty();
  }

 private:
  struct Thread {
    EventTask task;
    uint32_t tid = 0;
    uint64_t time_ns = 0;
    uint64_t slept_ns = 0;
    bool compiles = false;
    bool spins = false;      // In place of sleeping.
    bool is_glance = false;  // Only a host function is worth writing.
  };
  // What a thread's stacks have shown.
  struct Role {
    uint32_t glances_left = 2;  // The stack of a thread that runs can be torn.
    uint64_t glanced_at = 0;    // Its stack pointer.
    bool is_libcudas = false;
    bool is_in_host_function = false;
    uint64_t spin_began_ns = 0;
    std::shared_future<Stack> spin_stack;
  };
  struct Rest {
    uint64_t ran_ns = 0;
    uint64_t since_ns = 0;
    std::shared_future<Stack> stack;
    Role role;
  };

  void Search(uint64_t now_ns);
  void TakeThreads(const std::vector<FoundThread>& threads, uint64_t now_ns);
  bool TakesGlanceAt(const FoundThread& found, Role& role);
  void SampleBusy(uint64_t now_ns);
  void NoteRole(const Stack& stack, uint32_t tid);
  void Write(const Stack& stack, const Thread& thread);

  const ExtensionContext& context_;
  StackWorkers& workers_;
  absl::flat_hash_map<uint32_t, Thread> cuda_calls_;  // Those that have just begun, by tid.
  std::vector<Thread> due_;
  absl::flat_hash_set<uint32_t> searched_for_;
  uint64_t searched_ns_ = 0;
  std::future<std::vector<FoundThread>> search_;
  absl::flat_hash_map<uint32_t, Rest> rests_;  // By tid.
  std::list<std::pair<uint64_t, std::future<std::vector<StackWorkers::BusyThread>>>>
      busy_;  // And when.
  std::list<std::pair<Thread, std::shared_future<Stack>>> sampling_;
  WorkerPool searching_{1, 1};
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_STACKS_WAITING_THREADS_H_
