#include "capture/stacks/waiting_threads.h"

#include <array>
#include <map>

namespace nvtap {
namespace {

constexpr size_t kMaxCudaCalls = 4096;
constexpr uint64_t kLongCudaCallNs = 900'000'000;
constexpr uint64_t kSearchPeriodNs = 1'000'000'000;
constexpr std::array<std::string_view, 5> kStoppers = {"", "signal", "debugger", "freezer", "exit"};

std::string_view NameOf(const EventTask& task) { return UpToNul(AsText(BytesOf(task.comm))); }

}  // namespace

void WaitingThreads::NoteCudaEntry(const EventTask& task, uint32_t tid, uint64_t time_ns) {
  if (cuda_calls_.size() < kMaxCudaCalls) cuda_calls_[tid] = {task, tid, time_ns};
}

void WaitingThreads::Tick(uint64_t now_ns) {
  absl::erase_if(cuda_calls_, [&](const auto& entry) {
    const bool is_long = entry.second.time_ns + kLongCudaCallNs <= now_ns;
    if (is_long) due_.push_back(entry.second);
    return is_long;
  });
  SampleBusy(now_ns);
  std::erase_if(sampling_, [&](const auto& entry) {
    const auto& [thread, stack] = entry;
    if (!IsReady(stack)) return !stack.valid();
    Write(stack.get(), thread);
    return true;
  });
  if (IsReady(search_)) TakeThreads(search_.get(), now_ns);
  if (!search_.valid() && (!due_.empty() || now_ns >= searched_ns_ + kSearchPeriodNs))
    Search(now_ns);
}

void WaitingThreads::Search(uint64_t now_ns) {
  searched_ns_ = now_ns;
  searched_for_.clear();
  for (const Thread& thread : std::exchange(due_, {})) searched_for_.insert(thread.tid);
  absl::StatusOr<UniqueFd> search = OpenThreadSearch(context_.tracer.programs());
  if (!search.ok()) return;
  search_ = searching_.Submit(0, [search = std::make_shared<UniqueFd>(*std::move(search))] {
    return ReadItems<FoundThread>(*search).value_or(std::vector<FoundThread>());
  });
}

// A thread that sleeps in libcuda, as in a blocking synchronisation, makes no call at all. Nor does
// one that compiles, or spins until there is room to launch.
void WaitingThreads::TakeThreads(const std::vector<FoundThread>& threads, uint64_t now_ns) {
  absl::flat_hash_map<uint32_t, Rest> earlier = std::exchange(rests_, {});
  absl::flat_hash_set<uint32_t> stopped;
  std::map<uint32_t, std::vector<FoundThread>> running;  // By pid.
  for (const FoundThread& found : threads) {
    Thread thread{found.task, static_cast<uint32_t>(found.state.tid), searched_ns_};
    const auto sample = [&] { return workers_.Sample(found.task, now_ns, found.state); };
    if (searched_for_.contains(thread.tid)) sampling_.emplace_back(thread, sample());
    Rest& rest = rests_[thread.tid] = std::move(earlier[thread.tid]);
    if (rest.since_ns == 0 || rest.ran_ns != found.ran_ns) {
      if (rest.since_ns != 0 && TakesGlanceAt(found, rest.role))
        sampling_.emplace_back(thread, sample()).first.is_glance = true;
      rest = {found.ran_ns, searched_ns_, {}, std::move(rest.role)};
      if (found.stopped == kNotStopped) running[found.task.pid].push_back(found);
    }
    thread.slept_ns = searched_ns_ - rest.since_ns;
    if (thread.slept_ns < kSearchPeriodNs) continue;
    if (found.stopped != kNotStopped && stopped.insert(found.task.pid).second) {
      FactBuilder fact(RecordType::kFact, "stopped");
      fact.Text("by", kStoppers.at(found.stopped)).Number("duration_ns", thread.slept_ns);
      context_.records.WriteFact(fact, thread.time_ns, thread.task, thread.tid);
    }
    if (!rest.stack.valid() && !workers_.IsBehind(found.task)) rest.stack = sample();
    sampling_.emplace_back(thread, rest.stack);
  }
  for (auto& [pid, of_process] : running)
    busy_.emplace_back(searched_ns_, workers_.FindBusy(std::move(of_process), searched_ns_));
}

// A host function that is stuck need not sleep: one that waits for Python's lock wakes every 5 ms.
// libcuda's idle threads wake too, but are always found at the same depth.
bool WaitingThreads::TakesGlanceAt(const FoundThread& found, Role& role) {
  const uint64_t depth = StackPointerOf(found.state);
  const bool has_news = role.is_libcudas ? role.is_in_host_function || depth != role.glanced_at
                                         : role.glances_left != 0;
  if (!has_news || found.state.tid == found.task.pid || IsNamedByLibcuda(NameOf(found.task)) ||
      !workers_.Knows(found.task.pid) || workers_.IsBehind(found.task))
    return false;
  if (!role.is_libcudas) --role.glances_left;
  role.glanced_at = depth;
  return true;
}

void WaitingThreads::SampleBusy(uint64_t now_ns) {
  std::erase_if(busy_, [&](auto& entry) {
    auto& [time_ns, threads] = entry;
    if (!IsReady(threads)) return !threads.valid();
    for (const auto& [found, spun_ns] : threads.get()) {
      if (!workers_.Knows(found.task.pid) || workers_.IsBehind(found.task)) break;
      Thread thread{found.task, static_cast<uint32_t>(found.state.tid), time_ns, spun_ns};
      thread.spins = spun_ns != 0;
      thread.compiles = !thread.spins;
      // A spin keeps its stack.
      Role& role = rests_[thread.tid].role;
      if (std::exchange(role.spin_began_ns, time_ns - spun_ns) != time_ns - spun_ns)
        role.spin_stack = workers_.Sample(found.task, now_ns, found.state);
      sampling_.emplace_back(thread, role.spin_stack);
    }
    return true;
  });
}

void WaitingThreads::NoteRole(const Stack& stack, uint32_t tid) {
  const auto rest = rests_.find(tid);
  if (rest == rests_.end() || !WasStartedByLibcuda(stack)) return;
  rest->second.role.is_libcudas = true;
  rest->second.role.is_in_host_function = IsInHostFunction(stack);
}

void WaitingThreads::Write(const Stack& stack, const Thread& thread) {
  const auto write = [&](const FactBuilder& fact) {
    context_.records.WriteFact(fact, thread.time_ns, thread.task, thread.tid);
  };
  const bool is_in_cuda = IsInCudaCall(stack, NameOf(thread.task));
  const bool lives = workers_.Knows(thread.task.pid);
  NoteRole(stack, thread.tid);
  if (lives && !is_in_cuda && IsInHostFunction(stack)) {
    write(StackFact(stack));
    return write(FactBuilder(RecordType::kFact, "host_function"));
  }
  if (stack.empty() || thread.is_glance || (thread.slept_ns != 0 && !(is_in_cuda && lives))) return;
  write(StackFact(stack));
  if (thread.compiles && lives) write(FactBuilder(RecordType::kFact, "compiling"));
  if (thread.slept_ns == 0) return;
  FactBuilder sleep(RecordType::kFact, "sleep");
  if (thread.spins) sleep.Number("spins", 1);
  write(sleep.Text("function", CudaFunctionIn(stack)).Number("duration_ns", thread.slept_ns));
}

}  // namespace nvtap
