#include "capture/stacks/stack_workers.h"

namespace nvtap {

const StackWorkers::Process& StackWorkers::ProcessOf(const EventTask& task) {
  Process& process = processes_.FindOrAdd(task.pid, task.cgroup_id).first;
  if (process.stacks == nullptr)
    process = {std::make_shared<ProcessStacks>(task.pid), task.cgroup_id};
  return process;
}

template <typename Work>
auto StackWorkers::Submit(const EventTask& task, uint64_t now_ns, Work work) {
  const Process& process = ProcessOf(task);
  CgroupSandbox& sandbox = sandboxes_[process.cgroup_id];
  if (sandbox.unwinder == nullptr) sandbox.unwinder = std::make_shared<Unwinder>();
  sandbox.used_ns = now_ns;
  return pool_.Submit(process.cgroup_id,
                      [work = std::move(work), stacks = process.stacks,
                       unwinder = sandbox.unwinder] { return work(*stacks, *unwinder); });
}

void StackWorkers::Prepare(const EventTask& task, uint64_t now_ns) {
  Submit(task, now_ns,
         [pid = task.pid, pythons = pythons_](ProcessStacks& stacks, Unwinder& unwinder) {
           pythons->Set(pid, stacks.Prepare(unwinder));
         });
}

void StackWorkers::Forget(uint32_t pid) {
  if (processes_.Erase(pid)) pythons_->Set(pid, std::nullopt);
}

// Each job that is not done shares the unwinder.
bool StackWorkers::IsBehind(const EventTask& task) {
  constexpr int64_t kMaxWaitingForSuccess = kMaxWaitingPerCgroup - 64;
  const CgroupSandbox* sandbox = sandboxes_.Peek(ProcessOf(task).cgroup_id);
  return sandbox != nullptr && sandbox->unwinder.use_count() > kMaxWaitingForSuccess;
}

std::shared_future<Stack> StackWorkers::Describe(const EventTask& task, uint64_t now_ns,
                                                 StackSample sample) {
  const std::shared_future<std::vector<Frame>> python =
      naming_.Submit(task.cgroup_id, [stacks = ProcessOf(task).stacks, frames = sample.python] {
        return stacks->NamePython(frames);
      });
  if (!python.valid()) return {};
  return Submit(task, now_ns,
                [sample = std::move(sample), python](ProcessStacks& stacks, Unwinder& unwinder) {
                  return stacks.Describe(sample, python.get(), unwinder);
                });
}

std::shared_future<Stack> StackWorkers::Sample(const EventTask& task, uint64_t now_ns,
                                               const ThreadState& state) {
  return Submit(task, now_ns, [state](ProcessStacks& stacks, Unwinder& unwinder) {
    const StackSample taken = stacks.Sample(state);
    return stacks.Describe(taken, stacks.NamePython(taken.python), unwinder);
  });
}

std::future<std::vector<StackWorkers::BusyThread>> StackWorkers::FindBusy(
    std::vector<FoundThread> threads, uint64_t time_ns) {
  const Process* process = processes_.Peek(threads.front().task.pid);
  if (process == nullptr) return {};
  const auto find = [stacks = process->stacks, threads = std::move(threads), time_ns] {
    std::vector<BusyThread> busy;
    for (const FoundThread& found : threads) {
      const uint64_t spun_ns = stacks->SpunFor(found.state, time_ns);
      if (spun_ns != 0 || stacks->RunsCompiler(found.state)) busy.push_back({found, spun_ns});
    }
    return busy;
  };
  return pool_.Submit(process->cgroup_id, find);
}

// A framework's symbols take a moment to read, so its sandbox is kept for a while.
void StackWorkers::EndIdleSandboxes(uint64_t now_ns) {
  constexpr uint64_t kKeepNs = 30'000'000'000;
  sandboxes_.EraseIf(
      [&](uint64_t, const CgroupSandbox& sandbox) { return sandbox.used_ns + kKeepNs < now_ns; });
}

}  // namespace nvtap
