#ifndef NVTAP_CAPTURE_STACKS_STACK_WORKERS_H_
#define NVTAP_CAPTURE_STACKS_STACK_WORKERS_H_

#include <chrono>
#include <memory>

#include "base/bounded_map.h"
#include "base/worker_pool.h"
#include "bpf/events/process_event.h"
#include "bpf/loader/stack_probes.h"
#include "capture/stacks/process_stacks.h"

namespace nvtap {

// Describes stacks away from the capture's thread, with a sandbox and a strand for each cgroup. A
// result is not valid if the work was refused.
class StackWorkers {
 public:
  static constexpr std::chrono::seconds kTimeout{5};

  struct BusyThread {
    FoundThread found;
    uint64_t spun_ns = 0;  // 0 if it compiles.
  };

  explicit StackWorkers(tracer_bpf& programs)
      : pythons_(std::make_shared<const PythonLayouts>(programs)) {}

  // Reads the process's mappings, and tells the kernel of its Python.
  void Prepare(const EventTask& task, uint64_t now_ns);
  void Forget(uint32_t pid);
  bool Knows(uint32_t pid) const { return processes_.contains(pid); }
  // What room is left is kept for failures.
  bool IsBehind(const EventTask& task);

  std::shared_future<Stack> Describe(const EventTask& task, uint64_t now_ns, StackSample sample);
  // For a thread whose call does not return.
  std::shared_future<Stack> Sample(const EventTask& task, uint64_t now_ns,
                                   const ThreadState& state);
  // Those of one process's threads that compile PTX or spin in one place. It needs no sandbox, and
  // so keeps none alive.
  std::future<std::vector<BusyThread>> FindBusy(std::vector<FoundThread> threads, uint64_t time_ns);

  void EndIdleSandboxes(uint64_t now_ns);

 private:
  static constexpr size_t kMaxThreads = 8;
  static constexpr size_t kMaxWaitingPerCgroup = 512;
  static constexpr size_t kMaxProcesses = 4096;
  static constexpr size_t kMaxSandboxes = 16;

  struct CgroupSandbox {
    std::shared_ptr<Unwinder> unwinder;
    uint64_t used_ns = 0;
  };
  struct Process {
    std::shared_ptr<ProcessStacks> stacks;
    uint64_t cgroup_id = 0;  // Its first, so that all its work stays in one strand.
  };

  const Process& ProcessOf(const EventTask& task);
  // `work` takes the process's ProcessStacks and an Unwinder.
  template <typename Work>
  auto Submit(const EventTask& task, uint64_t now_ns, Work work);

  const std::shared_ptr<const PythonLayouts> pythons_;
  BoundedMap<uint32_t, Process> processes_{kMaxProcesses};
  BoundedMap<uint64_t, CgroupSandbox> sandboxes_{kMaxSandboxes};
  WorkerPool naming_{kMaxThreads, kMaxWaitingPerCgroup};
  WorkerPool pool_{kMaxThreads, kMaxWaitingPerCgroup};
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_STACKS_STACK_WORKERS_H_
