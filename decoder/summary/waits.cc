#include "decoder/summary/waits.h"

#include <algorithm>
#include <cerrno>

#include "trace/fact.h"

namespace nvtap {
namespace {

constexpr uint64_t kPollPeriodNs = 1'000'000'000;
// Polls that are further apart belong to different waits.
constexpr uint64_t kLongestPollGapNs = 1'500'000'000;
// One look in a hundred finds the compiler in libc.
constexpr uint64_t kLongestCompileGapNs = kLongestPollGapNs + kPollPeriodNs;
// After a minute, NVIDIA's libraries retry only every ten seconds.
constexpr uint64_t kLongestRetryGapNs = 11 * kPollPeriodNs;
constexpr size_t kMaxFunctionSize = 64;

uint64_t Since(uint64_t then_ns, uint64_t now_ns) { return now_ns - std::min(now_ns, then_ns); }

bool WasInterrupted(const Record& record) {
  constexpr int64_t kRestartSyscall = -512;
  const int64_t ret = record.body<CallBody>().ret;
  return record.Has(kExitLost) || ret == -EINTR || ret == kRestartSyscall;
}

}  // namespace

void TraceClocks::Advance(const Record& record) {
  const RecordHeader& header = record.header();
  if (record.Has(kNoTime)) return;
  if (current_ == nullptr || current_->first != header.trace_id) {
    current_ = &*ends_ns_.try_emplace(header.trace_id).first;
  }
  const uint64_t duration_ns = record.is_call() ? record.body<CallBody>().duration_ns : 0;
  current_->second = std::max({current_->second, header.time_ns, header.time_ns + duration_ns});
}

void TraceClocks::Merge(const TraceClocks& other) {
  for (const auto& [trace, end_ns] : other.ends_ns_) ends_ns_[trace] = std::max(Of(trace), end_ns);
}

uint64_t TraceClocks::Of(uint64_t trace_id) const {
  const auto found = ends_ns_.find(trace_id);
  return found != ends_ns_.end() ? found->second : 0;
}

std::string_view Wait::name() const {
  if (place != Place::kDriver) return place == Place::kGpu ? "waiting for the GPU" : "a CUDA call";
  if (!call.command.name.empty()) return call.command.name;
  return call.command.request.empty() ? "unknown" : call.command.request;
}

CallNote Wait::AsNote() const {
  CallNote note = call;
  note.header.flags |= kInFlight;
  if (since_ns) {
    note.header.time_ns = *since_ns;
    note.header.flags &= ~kNoDuration;
  }
  note.body.duration_ns = ns;
  return note;
}

bool Waits::Follow(const Record& record, const Call* call, bool selected) {
  const RecordHeader& header = record.header();
  if (record.type() == RecordType::kExit || record.type() == RecordType::kExec) {
    threads_.erase(threads_.lower_bound({header.trace_id, header.pid, 0}),
                   threads_.upper_bound({header.trace_id, header.pid, UINT32_MAX}));
    return false;
  }
  // A close, or an munmap by MAP_FIXED, is reported apart from the syscall that caused it.
  const bool is_own = record.is_call()
                          ? !record.Has(kInferred | kReplaced | kFound)
                          : record.type() == RecordType::kOperation && record.text() == "cuda.call";
  const bool is_sleep = record.type() == RecordType::kFact && record.text() == "sleep";
  const bool is_compile = record.type() == RecordType::kFact && record.text() == "compiling";
  if (!is_own && !is_sleep && !is_compile) return false;

  const ThreadKey key(header.trace_id, header.pid, header.tid);
  const auto known = threads_.find(key);
  Thread unknown;
  Thread& thread = known != threads_.end() ? known->second : unknown;
  bool was_taken = false;
  if (record.is_call() && !record.Has(kInFlight)) FollowRetry(thread, record, call, selected);
  thread.sleep.reset();
  if (Since(thread.last_compile_ns, header.time_ns) > kLongestCompileGapNs)
    thread.first_compile.reset();
  if (record.is_call()) {
    was_taken = FollowCall(thread, record, call, selected);
  } else if (is_sleep) {
    FollowSleep(thread, record, selected);
  } else if (is_compile) {
    FollowCompile(thread, header, selected);
  } else {
    FollowCudaCall(thread, record, selected);
  }
  const bool waits = thread.in_flight || thread.interrupted || thread.first_poll ||
                     thread.first_try || thread.cuda_call || thread.sleep || thread.first_compile;
  if (known != threads_.end()) {
    if (!waits) threads_.erase(known);
  } else if (waits && threads_.size() < max_threads_) {
    threads_.emplace(key, std::move(unknown));
  }
  return was_taken;
}

bool Waits::FollowCall(Thread& thread, const Record& record, const Call* call, bool selected) {
  const RecordHeader& header = record.header();
  // A thread makes one call at a time, so any call of its ends the earlier one.
  const std::optional<CallNote> earlier = std::exchange(thread.in_flight, std::nullopt);
  const bool was_taken = earlier && record.Has(kInFlight | kWasInFlight) &&
                         earlier->header.type == header.type &&
                         earlier->header.time_ns == header.time_ns;
  thread.interrupted.reset();
  if (record.Has(kInFlight)) {
    if (selected) thread.in_flight = NoteOf(record, call);
  } else if (was_taken && WasInterrupted(record)) {
    thread.interrupted = NoteOf(record, call);
  }

  if (!IsPoll(call) || record.Has(kNoTime)) {
    thread.first_poll.reset();
  } else if (selected && !record.Has(kInFlight)) {
    if (!thread.first_poll || Since(thread.last_poll_ns, header.time_ns) > kLongestPollGapNs) {
      thread.first_poll = NoteOf(record, call);
      thread.polls = 0;
    }
    ++thread.polls;
    thread.last_poll_ns = header.time_ns + call->body.call.duration_ns;
  }
  return was_taken;
}

void Waits::FollowRetry(Thread& thread, const Record& record, const Call* call, bool selected) {
  const uint64_t time_ns = record.header().time_ns;
  if (!IsToBeRetried(call) || !selected || record.Has(kNoTime)) return thread.first_try.reset();
  if (!thread.first_try || thread.first_try->command != CommandOf(*call) ||
      Since(thread.last_try_ns, time_ns) > kLongestRetryGapNs) {
    thread.first_try = NoteOf(record, call);
    thread.tries = 0;
    const bool paused = thread.sleep && Since(thread.sleep->time_ns, time_ns) <= kLongestPollGapNs;
    thread.tries_since_ns = paused ? Since(thread.slept_ns, thread.sleep->time_ns) : time_ns;
  }
  ++thread.tries;
  thread.last_try_ns = time_ns;
}

void Waits::FollowSleep(Thread& thread, const Record& record, bool selected) {
  const std::optional<Fact> fact = Fact::Of(record);
  if (!fact || !selected) return;
  thread.sleep = record.header();
  thread.slept_ns = fact->Number("duration_ns").value_or(0);
  thread.spins = fact->Number("spins") == 1;
  if (!thread.cuda_call) thread.function = fact->Text("function").substr(0, kMaxFunctionSize);
}

void Waits::FollowCompile(Thread& thread, const RecordHeader& header, bool selected) {
  if (!selected) return;
  if (!thread.first_compile) thread.first_compile = header;
  thread.last_compile_ns = header.time_ns;
}

void Waits::FollowCudaCall(Thread& thread, const Record& record, bool selected) {
  const std::optional<Fact> fact = Fact::Of(record);
  const bool is_open = fact && fact->Number("returned") == 0;
  // Of calls within each other, the outermost is the one that the program made.
  const bool is_inner = thread.cuda_call && thread.cuda_call->time_ns < record.header().time_ns;
  if (!is_open) thread.first_poll = thread.first_try = std::nullopt;
  if (is_inner) return;
  thread.cuda_call.reset();
  if (!is_open || !selected) return;
  thread.cuda_call = record.header();
  thread.function = fact->Text("function").substr(0, kMaxFunctionSize);
}

std::optional<Wait> Waits::WaitOf(const Thread& thread, uint64_t now_ns, bool at_death) {
  const std::optional<CallNote>& ended = thread.interrupted;
  const bool died_in_call =
      at_death && ended &&
      ((ended->header.flags & kExitLost) != 0 ||
       Since(ended->header.time_ns + ended->body.duration_ns, now_ns) < kPollPeriodNs);
  const bool sleeps = thread.sleep && Since(thread.sleep->time_ns, now_ns) <= kLongestPollGapNs;
  const bool compiles =
      thread.first_compile && Since(thread.last_compile_ns, now_ns) <= kLongestCompileGapNs;
  const bool retries = thread.first_try &&
                       Since(thread.last_try_ns, now_ns) <= kLongestRetryGapNs &&
                       ((sleeps && !thread.in_flight) ||
                        Since(thread.tries_since_ns, thread.last_try_ns) >= kPollPeriodNs);
  Wait wait;
  if (retries) {
    wait = {.place = Wait::Place::kDriver, .call = *thread.first_try, .tries = thread.tries};
    wait.since_ns = thread.tries_since_ns;
  } else if (thread.in_flight || died_in_call) {
    wait = {Wait::Place::kDriver, died_in_call ? *ended : *thread.in_flight};
    wait.ns = wait.call.body.duration_ns;
    if ((wait.call.header.flags & kNoTime) == 0) wait.since_ns = wait.call.header.time_ns;
  } else if (thread.first_poll && Since(thread.last_poll_ns, now_ns) <= kLongestPollGapNs) {
    wait = {.place = Wait::Place::kGpu, .call = *thread.first_poll, .polls = thread.polls};
    wait.since_ns = Since(kPollPeriodNs, wait.call.header.time_ns);
    if (thread.cuda_call) wait.since_ns = thread.cuda_call->time_ns;
  } else if (thread.cuda_call) {
    wait = {Wait::Place::kCuda, {*thread.cuda_call}};
    wait.since_ns = thread.cuda_call->time_ns;
    wait.compiles = compiles && !sleeps && thread.last_compile_ns >= *wait.since_ns;
  } else if (sleeps) {
    wait = {Wait::Place::kCuda, {*thread.sleep}, thread.function};
    wait.since_ns = Since(thread.slept_ns, thread.sleep->time_ns);
  } else if (compiles && !at_death && thread.last_compile_ns > thread.first_compile->time_ns) {
    // It may have finished since, so only the time up to the last look counts.
    wait = {.place = Wait::Place::kCuda, .call = {*thread.first_compile}, .compiles = true};
    wait.since_ns = thread.first_compile->time_ns;
    now_ns = thread.last_compile_ns;
  } else {
    return std::nullopt;
  }
  wait.sleeps = sleeps;
  wait.spins = sleeps && thread.spins;
  if (thread.cuda_call) wait.function = thread.function;
  if (wait.since_ns) wait.ns = std::max(wait.ns, Since(*wait.since_ns, now_ns));
  return wait;
}

template <typename Clock>
std::vector<Wait> Waits::List(const Clock& now_of_trace, bool at_death) const {
  std::vector<Wait> waits;
  for (const auto& [key, thread] : threads_) {
    std::optional<Wait> wait = WaitOf(thread, now_of_trace(std::get<0>(key)), at_death);
    if (wait) waits.push_back(*std::move(wait));
  }
  std::ranges::stable_sort(waits, {}, [](const Wait& wait) {
    return std::pair(wait.since_ns, wait.call.header.sequence);
  });
  return waits;
}

std::vector<Wait> Waits::At(uint64_t now_ns) const {
  return List([now_ns](uint64_t /*trace*/) { return now_ns; }, false);
}

std::vector<Wait> Waits::At(const TraceClocks& ends) const {
  return List([&ends](uint64_t trace) { return ends.Of(trace); }, false);
}

std::vector<Wait> Waits::AtDeath(uint64_t now_ns) const {
  return List([now_ns](uint64_t /*trace*/) { return now_ns; }, true);
}

}  // namespace nvtap
