#include "capture/queues/follower.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "base/thread.h"
#include "capture/queues/confined_reader.h"
#include "host/proc/memory_map.h"
#include "host/proc/proc_folder.h"

namespace nvtap {
namespace {

using std::chrono::steady_clock;

constexpr uint64_t kMillisecond = 1'000'000;
constexpr uint64_t kSecond = 1000 * kMillisecond;
// The rest of the safe time is for being scheduled, and for reading.
constexpr uint32_t kPausesInSafeTime = 3;
constexpr std::chrono::microseconds kLeastPause(100);
constexpr std::chrono::microseconds kBusyPause(4'000);
// Work tends to come in a burst after a rest, and a look at semaphores that stand still is cheap.
constexpr std::chrono::microseconds kRestPause(1'500);
// A burst can overwrite a lap in 3 ms, which is worth watching for while processes are few.
constexpr std::chrono::microseconds kIdlePauseForEach(2'000);
constexpr std::chrono::microseconds kIdlePause(10'000);
// A short program makes its context, does its work and is gone a millisecond later.
constexpr std::chrono::microseconds kYoungPause(200);
constexpr uint64_t kYoungNs = kSecond;
constexpr uint64_t kRecentNs = 20 * kMillisecond;
constexpr uint64_t kHeldUpNs = 50 * kMillisecond;
constexpr uint64_t kProbeNs = 500 * kMillisecond;
constexpr uint64_t kFirstSearchNs = 10 * kMillisecond;
constexpr uint64_t kLastSearchNs = 10 * kSecond;
// A graph of any size is launched with a few bytes, so what is found counts too.
constexpr uint64_t kCostOfSighting = 256;
// While so many wait for the capture's thread, pushes are only counted.
constexpr size_t kMaxUntaken = 1 << 19;
constexpr size_t kMaxFoundMemory = 1 << 16;

// The GPU knows host memory by the CPU's addresses, and libcuda keeps the addresses of video memory
// free with inaccessible mappings.
std::vector<QueueFollower::FoundMemory> FindMemory(uint32_t pid) {
  std::vector<QueueFollower::FoundMemory> found;
  const std::string maps = ReadMaps(pid);
  for (const MemoryArea& area : ParseMemoryMap(maps)) {
    const bool is_video = area.permissions.starts_with("---");
    if (found.empty() || found.back().span.end() != area.start ||
        found.back().is_video != is_video) {
      if (found.size() == kMaxFoundMemory) break;
      found.push_back({{area.start, 0}, is_video});
    }
    found.back().span.size += area.end - area.start;
  }
  return found;
}

}  // namespace

struct QueueFollower::State {
  std::mutex mutex;
  std::condition_variable wake;
  std::optional<std::vector<queue::Span>> regions;
  size_t expected_channels = 0;
  bool stops = false;
  News news;
};

class QueueFollower::Loop {
 public:
  Loop(const Options& options, State& state)
      : options_(options), state_(state), reader_(options.pid, options.clock_offset_ns) {}

  void Run() {
    AskForShortTurns();
    ++options_.budget->followers;
    if (options_.joined) {
      std::vector<FoundMemory> found = FindMemory(options_.pid);
      const std::lock_guard lock(state_.mutex);
      state_.news.found_memory = std::move(found);
    }
    absl::Status status = reader_.Start();
    Ending ending = Ending::kAtRest;
    uint64_t peeked_ns = 0;
    for (bool is_last = false; status.ok() && !is_last;) {
      queue::Reader::Poll poll = AwaitTurn();
      const bool has_moved = reader_.Peek();
      // Its number may soon be another process's.
      const bool has_gone = reader_.error() == ESRCH;
      is_last = poll.is_last |= has_gone;
      const uint64_t before_ns = std::exchange(peeked_ns, reader_.NowNs());
      if (has_gone && channels_ != 0) ending = EndingAfter(peeked_ns - before_ns);
      if (has_moved) moved_ns_ = poll.now_ns;
      moves_in_a_row_ = has_moved ? moves_in_a_row_ + 1 : 0;
      poll.only_counts |= IsOverBudget(poll.now_ns);
      if (has_moved || wants_poll_ || poll.probes || poll.searches || is_last) status = Poll(poll);
      if (!has_gone) seen_ns_ = poll.now_ns;
      pause_ = PauseAfter(poll);
    }
    SetBusy(false);
    --options_.budget->followers;
    const std::lock_guard lock(state_.mutex);
    state_.news.failure = Message(status);
    state_.news.is_last = true;
    if (!state_.news.looked_ns) state_.news.looked_ns = seen_ns_;
    state_.news.ending = ending;
  }

 private:
  Ending EndingAfter(uint64_t unwatched_ns) const {
    if (seen_ns_ < moved_ns_ + kRecentNs) return Ending::kBusy;
    return unwatched_ns > kHeldUpNs ? Ending::kUnwatched : Ending::kAtRest;
  }

  std::chrono::microseconds PauseAfter(const queue::Reader::Poll& poll) const {
    const bool is_young = poll.now_ns < young_until_ns_ && !poll.only_counts;
    return is_young ? std::min(UsualPauseAfter(poll), kYoungPause) : UsualPauseAfter(poll);
  }

  std::chrono::microseconds UsualPauseAfter(const queue::Reader::Poll& poll) const {
    if (!is_busy_)
      return std::min(kIdlePause, kIdlePauseForEach * options_.budget->followers.load());
    if (poll.only_counts) return kBusyPause;  // Counting misses nothing.
    if (poll.now_ns >= moved_ns_ + kRecentNs) return kRestPause;
    // The first look at a burst does not show its pace.
    return std::clamp(safe_time_ / kPausesInSafeTime, kLeastPause,
                      moves_in_a_row_ > 1 ? kBusyPause : kRestPause);
  }

  queue::Reader::Poll AwaitTurn() {
    std::unique_lock lock(state_.mutex);
    state_.wake.wait_until(lock, turn_ + pause_, [this] { return state_.stops; });
    turn_ = steady_clock::now();
    queue::Reader::Poll poll{.now_ns = reader_.NowNs(),
                             .looked_ns = seen_ns_,
                             .only_counts = state_.news.sightings.size() >= kMaxUntaken,
                             .is_last = state_.stops,
                             .joined = options_.joined};
    if (auto regions = std::exchange(state_.regions, std::nullopt)) {
      reader_.SetRegions(*std::move(regions));
      wants_poll_ = true;
      search_gap_ns_ = kFirstSearchNs;
    }
    // Without a count, as after joining, it goes on until the gap has grown to its limit.
    const size_t expected = state_.expected_channels;
    const bool lacks_some = state_.news.channels_found < expected ||
                            ((options_.joined || expected == 0) && search_gap_ns_ < kLastSearchNs);
    if (lacks_some && (poll.now_ns >= searched_ns_ + search_gap_ns_ || poll.is_last)) {
      poll.searches = true;
      searched_ns_ = poll.now_ns;
      search_gap_ns_ = std::min(kLastSearchNs, search_gap_ns_ * 2);
    }
    poll.probes = poll.is_last || poll.now_ns >= probed_ns_ + kProbeNs;
    if (poll.probes) probed_ns_ = poll.now_ns;
    return poll;
  }

  void SetBusy(bool is_busy) {
    if (is_busy != std::exchange(is_busy_, is_busy)) options_.budget->busy += is_busy ? 1 : -1;
  }

  // A second's share can be saved up. Once it is spent, reading waits until it is whole again,
  // since finding the place anew costs up to a slice.
  bool IsOverBudget(uint64_t now_ns) {
    SetBusy(now_ns < moved_ns_ + kSecond);
    const double share = static_cast<double>(options_.budget->bytes_per_second) /
                         static_cast<double>(std::max<uint64_t>(1, options_.budget->busy));
    const double seconds =
        static_cast<double>(now_ns - std::exchange(refilled_ns_, now_ns)) / kSecond;
    const uint64_t cost = reader_.bytes_read() + sightings_ * kCostOfSighting;
    const auto spent = static_cast<double>(is_over_ ? 0 : cost - charged_);
    charged_ = cost;
    debt_ = std::max(0.0, debt_ - share * seconds) + spent;
    return is_over_ = is_over_ ? debt_ > 0 : debt_ > share;
  }

  absl::Status Poll(const queue::Reader::Poll& poll) {
    ASSIGN_OR_RETURN(const queue::Reader::News* read, reader_.Poll(poll));
    wants_poll_ = read->wants_poll;
    safe_time_ = std::chrono::microseconds(read->safe_us);
    sightings_ += read->sightings.size();
    const size_t before =
        std::exchange(channels_, read->channels.size() - std::ranges::count(read->channels, 0));
    const std::lock_guard lock(state_.mutex);
    News& news = state_.news;
    news.sightings.insert(news.sightings.end(), read->sightings.begin(), read->sightings.end());
    news.codes.insert(news.codes.end(), read->codes.begin(), read->codes.end());
    news.channels.resize(read->channels.size());
    std::ranges::transform(read->channels, news.channels, news.channels.begin(),
                           [](uint64_t now, uint64_t old) { return now != 0 ? now : old; });
    const size_t added =
        read->channels_found - std::exchange(news.channels_found, read->channels_found);
    // A context that was there before the capture is not young.
    if (added != 0 && state_.expected_channels != 0) young_until_ns_ = poll.now_ns + kYoungNs;
    if (channels_ < before + added && !news.looked_ns) news.looked_ns = seen_ns_;
    // A process that has ended says nothing about why its queues were not found.
    if (reader_.error() != ESRCH) news.read_error = reader_.error();
    return absl::OkStatus();
  }

  const Options& options_;
  State& state_;
  ConfinedReader reader_;
  size_t channels_ = 0;
  bool wants_poll_ = false;
  bool is_busy_ = false;
  bool is_over_ = false;
  std::chrono::microseconds pause_ = kIdlePause;
  std::chrono::microseconds safe_time_{};
  steady_clock::time_point turn_;
  uint64_t seen_ns_ = 0;
  uint64_t moved_ns_ = 0;
  uint64_t moves_in_a_row_ = 0;
  uint64_t young_until_ns_ = 0;
  uint64_t probed_ns_ = 0;
  uint64_t searched_ns_ = 0;
  uint64_t search_gap_ns_ = kFirstSearchNs;
  uint64_t refilled_ns_ = 0;
  uint64_t sightings_ = 0;
  uint64_t charged_ = 0;
  double debt_ = 0;
};

QueueFollower::QueueFollower(Options options) : state_(std::make_shared<State>()) {
  StartWithoutSignals("nvtap-queues", [options = std::move(options), state = state_] {
    Loop(options, *state).Run();
  }).detach();
}

void QueueFollower::Expect(std::vector<queue::Span> regions, size_t channels) {
  const std::lock_guard lock(state_->mutex);
  state_->regions = std::move(regions);
  state_->expected_channels = channels;
}

void QueueFollower::Stop() {
  const std::lock_guard lock(state_->mutex);
  state_->stops = true;
  state_->wake.notify_one();
}

QueueFollower::News QueueFollower::TakeNews() {
  const std::lock_guard lock(state_->mutex);
  News& news = state_->news;
  std::vector<queue::Sighting> next;
  next.reserve(news.sightings.size() + news.sightings.size() / 2);
  return {std::exchange(news.sightings, std::move(next)),
          std::exchange(news.codes, {}),
          news.channels,
          news.channels_found,
          news.read_error,
          news.failure,
          news.is_last,
          news.ending,
          std::exchange(news.looked_ns, std::nullopt),
          std::exchange(news.found_memory, {})};
}

}  // namespace nvtap
