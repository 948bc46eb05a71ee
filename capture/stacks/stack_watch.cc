#include "capture/stacks/stack_watch.h"

#include <list>

#include "absl/container/flat_hash_set.h"
#include "base/bounded_map.h"
#include "base/worker_pool.h"
#include "bpf/events/module_events.h"
#include "bpf/events/process_event.h"
#include "bpf/loader/stack_probes.h"
#include "capture/stacks/process_stacks.h"

namespace nvtap {
namespace {

constexpr size_t kMaxThreads = 8;
constexpr size_t kMaxWaitingPerCgroup = 512;
constexpr int64_t kMaxWaitingForSuccess = kMaxWaitingPerCgroup - 64;
constexpr size_t kMaxProcesses = 4096;
constexpr size_t kMaxSandboxes = 16;
constexpr size_t kMaxCudaCalls = 4096;
// A framework's symbols take a moment to read, so its sandbox is kept for a while.
constexpr uint64_t kKeepIdleSandboxNs = 30'000'000'000;
constexpr uint64_t kLongCudaCallNs = 900'000'000;
constexpr uint64_t kSearchPeriodNs = 1'000'000'000;
constexpr std::chrono::seconds kTimeout(5);

// What the kernel has not filled in holds earlier events, which may be another tenant's.
StackSample SampleIn(Bytes event) {
  StackSample sample;
  const auto part = [&](size_t offset, size_t size) { return Slice(event, offset, size); };
  const auto pages = Load<uint32_t>(&event[offsetof(StackEvent, pages)]);
  const auto frames = Load<uint32_t>(&event[offsetof(StackEvent, python_frames)]);
  sample.thread = Load<ThreadState>(&event[offsetof(StackEvent, thread)]);
  sample.start = Load<uint64_t>(&event[offsetof(StackEvent, start)]);
  sample.bytes = AsText(part(offsetof(StackEvent, bytes), size_t{pages} * kStackPageSize));
  for (size_t i = 0; i < std::min<size_t>(frames, kMaxPythonFrames); ++i) {
    sample.python.push_back(
        Load<PythonFrame>(&event[offsetof(StackEvent, python) + i * sizeof(PythonFrame)]));
  }
  return sample;
}

class StackWatch final : public Extension {
 public:
  void Configure(tracer_bpf& programs) override { EnableStacks(programs); }

  absl::Status Start(const ExtensionContext& context) override {
    context_.emplace(context);
    pythons_ = std::make_shared<const PythonLayouts>(context.tracer.programs());
    return FollowDriver();
  }

  void Take(const EventHead& head, Bytes event) override {
    const auto task = [&] { return Load<EventTask>(&event[sizeof head]); };
    if (head.kind == kEventStack) {
      if (head.ret == kStackOfFailure || !IsBehind(task()))
        TakeSample(head, task(), SampleIn(event));
    } else if (head.kind == kEventProcess || head.kind == kEventLibrary) {
      Prepare(task(), head.time_ns);
    } else if (head.kind == kEventExit || head.kind == kEventExec) {
      if (processes_.Erase(task().pid)) pythons_->Set(task().pid, std::nullopt);
    } else if (head.kind == kEventCudaEntry && cuda_calls_.size() < kMaxCudaCalls) {
      cuda_calls_[head.tid] = {task(), head.tid, head.time_ns};
    } else if (head.kind == kEventCudaReturn) {
      cuda_calls_.erase(head.tid);
    }
  }

  void TakeWait(const Event& entry) override { due_.push_back({entry.task, entry.head.tid}); }

  void Tick(uint64_t now_ns) override {
    FollowDriver().IgnoreError();
    absl::erase_if(cuda_calls_, [&](const auto& entry) {
      const bool is_long = entry.second.time_ns + kLongCudaCallNs <= now_ns;
      if (is_long) due_.push_back(entry.second);
      return is_long;
    });
    SampleWaitingThreads(now_ns);
    sandboxes_.EraseIf([&](uint64_t, const CgroupSandbox& sandbox) {
      return sandbox.used_ns + kKeepIdleSandboxNs < now_ns;
    });
  }

  void Finish(uint64_t now_ns) override {
    const auto deadline = std::chrono::steady_clock::now() + kTimeout / 2;
    context_->records.ReleaseAll();
    while ((search_.valid() || !sampling_.empty() || !due_.empty()) &&
           std::chrono::steady_clock::now() < deadline) {
      SampleWaitingThreads(now_ns);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

 private:
  struct CgroupSandbox {
    std::shared_ptr<Unwinder> unwinder;
    uint64_t used_ns = 0;
  };
  struct Process {
    std::shared_ptr<ProcessStacks> stacks;
    uint64_t cgroup_id = 0;  // Its first, so that all its work stays in one strand.
  };
  struct Thread {
    EventTask task;
    uint32_t tid = 0;
    uint64_t time_ns = 0;
    uint64_t slept_ns = 0;
  };
  struct Rest {
    uint64_t ran_ns = 0;
    uint64_t since_ns = 0;
    std::shared_future<Stack> stack;
  };

  absl::Status FollowDriver() {
    const std::string& version = context_->driver_version;
    if (std::exchange(version_, version) == version) return absl::OkStatus();
    const Catalog& catalog = context_->catalog;
    ASSIGN_OR_RETURN(const Resolution tables,
                     catalog.Resolve(version.empty() ? catalog.versions().back() : version));
    return SetStackTriggers(context_->tracer.programs(), *tables.abi);
  }

  const Process& ProcessOf(const EventTask& task) {
    Process& process = processes_.FindOrAdd(task.pid, task.cgroup_id).first;
    if (process.stacks == nullptr)
      process = {std::make_shared<ProcessStacks>(task.pid), task.cgroup_id};
    return process;
  }

  // `work` takes the process's ProcessStacks and an Unwinder. The result is not valid if it is
  // refused.
  template <typename Work>
  auto Submit(const EventTask& task, uint64_t now_ns, Work work) {
    const Process& process = ProcessOf(task);
    CgroupSandbox& sandbox = sandboxes_[process.cgroup_id];
    if (sandbox.unwinder == nullptr) sandbox.unwinder = std::make_shared<Unwinder>();
    sandbox.used_ns = now_ns;
    return pool_.Submit(process.cgroup_id,
                        [work = std::move(work), stacks = process.stacks,
                         unwinder = sandbox.unwinder] { return work(*stacks, *unwinder); });
  }

  // Each job that is not done shares the unwinder.
  bool IsBehind(const EventTask& task) {
    const CgroupSandbox* sandbox = sandboxes_.Peek(ProcessOf(task).cgroup_id);
    return sandbox != nullptr && sandbox->unwinder.use_count() > kMaxWaitingForSuccess;
  }

  void Prepare(const EventTask& task, uint64_t now_ns) {
    Submit(task, now_ns,
           [pid = task.pid, pythons = pythons_](ProcessStacks& stacks, Unwinder& unwinder) {
             pythons->Set(pid, stacks.Prepare(unwinder));
           });
  }

  // The call's own record waits for it.
  void TakeSample(const EventHead& head, const EventTask& task, StackSample sample) {
    const std::shared_future<std::vector<Frame>> python =
        naming_.Submit(task.cgroup_id, [stacks = ProcessOf(task).stacks, frames = sample.python] {
          return stacks->NamePython(frames);
        });
    if (!python.valid()) return;
    const std::shared_future<Stack> stack =
        Submit(task, head.time_ns,
               [sample = std::move(sample), python](ProcessStacks& stacks, Unwinder& unwinder) {
                 return stacks.Describe(sample, python.get(), unwinder);
               });
    if (!stack.valid()) return;
    context_->records.InOrder([this, stack, thread = Thread{task, head.tid, head.time_ns}](
                                  bool /*is_last*/) { return WriteIfReady(stack, thread); },
                              kTimeout);
  }

  bool WriteIfReady(const std::shared_future<Stack>& stack, const Thread& thread) {
    if (!IsReady(stack)) return false;
    const auto write = [&](const FactBuilder& fact) {
      context_->records.WriteFact(fact, thread.time_ns, thread.task, thread.tid);
    };
    const std::string_view function = CudaFunctionIn(stack.get());
    const bool is_in_cuda = !function.empty() && processes_.contains(thread.task.pid);
    if (stack.get().empty() || (thread.slept_ns != 0 && !is_in_cuda)) return true;
    write(StackFact(stack.get()));
    if (thread.slept_ns == 0) return true;
    FactBuilder sleep(RecordType::kFact, "sleep");
    write(sleep.Text("function", function).Number("duration_ns", thread.slept_ns));
    return true;
  }

  // A call that does not return has no hook that could take its stack.
  void SampleWaitingThreads(uint64_t now_ns) {
    std::erase_if(sampling_, [&](const auto& entry) {
      return !entry.second.valid() || WriteIfReady(entry.second, entry.first);
    });
    if (IsReady(search_)) TakeThreads(search_.get(), now_ns);
    if ((due_.empty() && now_ns < searched_ns_ + kSearchPeriodNs) || search_.valid()) return;
    searched_ns_ = now_ns;
    searched_for_.clear();
    for (const Thread& thread : std::exchange(due_, {})) searched_for_.insert(thread.tid);
    absl::StatusOr<UniqueFd> search = OpenThreadSearch(context_->tracer.programs());
    if (!search.ok()) return;
    search_ = searching_.Submit(0, [search = std::make_shared<UniqueFd>(*std::move(search))] {
      return ReadItems<FoundThread>(*search).value_or(std::vector<FoundThread>());
    });
  }

  // A thread that sleeps in libcuda, as in a blocking synchronisation, makes no call at all.
  void TakeThreads(const std::vector<FoundThread>& threads, uint64_t now_ns) {
    absl::flat_hash_map<uint32_t, Rest> earlier = std::exchange(rests_, {});
    for (const FoundThread& found : threads) {
      Thread thread{found.task, static_cast<uint32_t>(found.state.tid), searched_ns_};
      const auto sample = [&] {
        return Submit(found.task, now_ns,
                      [state = found.state](ProcessStacks& stacks, Unwinder& unwinder) {
                        const StackSample taken = stacks.Sample(state);
                        return stacks.Describe(taken, stacks.NamePython(taken.python), unwinder);
                      });
      };
      if (searched_for_.contains(thread.tid)) sampling_.emplace_back(thread, sample());
      Rest& rest = rests_[thread.tid] = std::move(earlier[thread.tid]);
      if (rest.since_ns == 0 || rest.ran_ns != found.ran_ns) rest = {found.ran_ns, searched_ns_};
      thread.slept_ns = searched_ns_ - rest.since_ns;
      if (thread.slept_ns < kSearchPeriodNs) continue;
      if (!rest.stack.valid() && !IsBehind(found.task)) rest.stack = sample();
      sampling_.emplace_back(thread, rest.stack);
    }
  }

  std::optional<ExtensionContext> context_;
  std::optional<std::string> version_;
  std::shared_ptr<const PythonLayouts> pythons_;
  BoundedMap<uint32_t, Process> processes_{kMaxProcesses};
  BoundedMap<uint64_t, CgroupSandbox> sandboxes_{kMaxSandboxes};

  absl::flat_hash_map<uint32_t, Thread> cuda_calls_;  // Those that have just begun, by tid.
  std::vector<Thread> due_;
  absl::flat_hash_set<uint32_t> searched_for_;
  uint64_t searched_ns_ = 0;
  std::future<std::vector<FoundThread>> search_;
  absl::flat_hash_map<uint32_t, Rest> rests_;  // By tid.
  std::list<std::pair<Thread, std::shared_future<Stack>>> sampling_;

  WorkerPool naming_{kMaxThreads, kMaxWaitingPerCgroup};
  WorkerPool pool_{kMaxThreads, kMaxWaitingPerCgroup};
  WorkerPool searching_{1, 1};
};

}  // namespace

std::unique_ptr<Extension> MakeStackWatch() { return std::make_unique<StackWatch>(); }

}  // namespace nvtap
