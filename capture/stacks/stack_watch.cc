#include "capture/stacks/stack_watch.h"

#include "bpf/events/module_events.h"
#include "capture/stacks/waiting_threads.h"

namespace nvtap {
namespace {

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
    workers_.emplace(context.tracer.programs());
    waiting_.emplace(*context_, *workers_);
    return FollowDriver();
  }

  void Take(const EventHead& head, Bytes event) override {
    const auto task = [&] { return Load<EventTask>(&event[sizeof head]); };
    if (head.kind == kEventStack) {
      if (head.ret == kStackOfFailure || !workers_->IsBehind(task()))
        TakeSample(head, task(), SampleIn(event));
    } else if (head.kind == kEventProcess || head.kind == kEventLibrary) {
      workers_->Prepare(task(), head.time_ns);
    } else if (head.kind == kEventExit || head.kind == kEventExec) {
      workers_->Forget(task().pid);
    } else if (head.kind == kEventCudaEntry) {
      waiting_->NoteCudaEntry(task(), head.tid, head.time_ns);
    } else if (head.kind == kEventCudaReturn) {
      waiting_->NoteCudaReturn(head.tid);
    }
  }

  void TakeWait(const Event& entry) override {
    waiting_->NoteLongSyscall(entry.task, entry.head.tid);
  }

  void Tick(uint64_t now_ns) override {
    FollowDriver().IgnoreError();
    waiting_->Tick(now_ns);
    workers_->EndIdleSandboxes(now_ns);
  }

  bool wants_tick() const override { return !waiting_->is_done(); }

  void Finish(uint64_t now_ns) override {
    const auto deadline = std::chrono::steady_clock::now() + StackWorkers::kTimeout / 2;
    context_->records.ReleaseAll();
    while (!waiting_->is_done() && std::chrono::steady_clock::now() < deadline) {
      waiting_->Tick(now_ns);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

 private:
  absl::Status FollowDriver() {
    const std::string& version = context_->driver_version;
    if (std::exchange(version_, version) == version) return absl::OkStatus();
    const Catalog& catalog = context_->catalog;
    ASSIGN_OR_RETURN(const Resolution tables,
                     catalog.Resolve(version.empty() ? catalog.versions().back() : version));
    return SetStackTriggers(context_->tracer.programs(), *tables.abi);
  }

  // The call's own record waits for it.
  void TakeSample(const EventHead& head, const EventTask& task, StackSample sample) {
    const std::shared_future<Stack> stack =
        workers_->Describe(task, head.time_ns, std::move(sample));
    if (!stack.valid()) return;
    const auto write_if_ready = [this, stack, head, task](bool /*is_last*/) {
      if (!IsReady(stack)) return false;
      if (!stack.get().empty())
        context_->records.WriteFact(StackFact(stack.get()), head.time_ns, task, head.tid);
      return true;
    };
    context_->records.InOrder(write_if_ready, StackWorkers::kTimeout);
  }

  std::optional<ExtensionContext> context_;
  std::optional<std::string> version_;
  std::optional<StackWorkers> workers_;
  std::optional<WaitingThreads> waiting_;
};

}  // namespace

std::unique_ptr<Extension> MakeStackWatch() { return std::make_unique<StackWatch>(); }

}  // namespace nvtap
