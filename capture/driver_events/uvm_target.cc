#include "capture/driver_events/uvm_target.h"

#include <fcntl.h>
#include <linux/kcmp.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>
#include <filesystem>

#include "base/queue.h"
#include "base/thread.h"
#include "host/driver/uvm_tracker.h"
#include "host/proc/proc_folder.h"

namespace nvtap {
namespace {

// Nothing announces that another process has closed a descriptor, so this is how long nvtap may
// hold its file after that.
constexpr int kPollMs = 2;
constexpr std::chrono::milliseconds kRefresh(100);
constexpr std::chrono::milliseconds kLongestRetry(2000);
// Beyond this the queue is left to fill, and the driver counts what it drops.
constexpr size_t kMaxUnwritten = 1 << 19;
constexpr int kPidfdOfThread = O_EXCL;  // PIDFD_THREAD

int64_t ClockNs(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

bool IsSameFile(int own_fd, uint32_t pid, int their_fd) {
  const long order = syscall(SYS_kcmp, getpid(), pid, KCMP_FILE, own_fd, their_fd);
  if (order >= 0 || (errno != ENOSYS && errno != EPERM)) return order == 0;
  // Without kcmp, another open of the same device under the same number goes unnoticed.
  struct stat own {};
  struct stat theirs {};
  return fstat(own_fd, &own) == 0 &&
         stat(Cat("/proc/", pid, "/fd/", their_fd).c_str(), &theirs) == 0 &&
         own.st_dev == theirs.st_dev && own.st_ino == theirs.st_ino;
}

// Moves `their_fd` on to a duplicate if it has been closed.
bool StillHolds(int own_fd, uint32_t pid, int& their_fd) {
  if (IsSameFile(own_fd, pid, their_fd)) return true;
  pid = LivingThread(pid);
  if (IsSameFile(own_fd, pid, their_fd)) return true;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(Cat("/proc/", pid, "/fd"), error), end;
       !error && entry != end; entry.increment(error)) {
    const std::optional<uint64_t> fd = ParseNumber(entry->path().filename().native());
    if (!fd || syscall(SYS_kcmp, getpid(), pid, KCMP_FILE, own_fd, *fd) != 0) continue;
    their_fd = static_cast<int>(*fd);
    return true;
  }
  return false;
}

}  // namespace

class UvmTarget::Worker {
 public:
  Worker(const UvmToolsAbi& tools, const Options& options) : tools_(tools), options_(options) {}

  void Run() {
    const absl::Status status = Follow();
    news.Push({.error = Message(status), .is_last = true});
    news.Close();
  }

  Queue<bool> nudges{1};  // Closed to stop.
  Queue<UvmNews> news;
  std::atomic<size_t> unwritten = 0;  // The events in `news`.

 private:
  uint64_t NowNs() const { return ClockNs(CLOCK_MONOTONIC) + options_.clock_offset_ns; }

  absl::Status Follow() {
    process_.Reset(static_cast<int>(syscall(SYS_pidfd_open, options_.pid, 0)));
    if (!process_.valid()) return errno == ESRCH ? absl::OkStatus() : SystemError("pidfd_open");
    ASSIGN_OR_RETURN(const std::unique_ptr<UvmTracker> tracker, AttachWhenReady());
    if (tracker == nullptr) return absl::OkStatus();
    news.Push({.attached_ns = NowNs()});
    const std::string_view cause = Stream(*tracker);
    tracker->LetGo();
    const uint64_t detached_ns = NowNs();
    HandOver(*tracker);
    news.Push({.detached_ns = detached_ns, .detach_cause = cause});
    return absl::OkStatus();
  }

  // Null if the file or the capture ends first. Between tries nothing of the driver's is held.
  absl::StatusOr<std::unique_ptr<UvmTracker>> AttachWhenReady() {
    for (std::chrono::milliseconds pause(1);; pause = std::min(pause * 2, kLongestRetry)) {
      const uint32_t tid = LivingThread(options_.pid);
      UniqueFd thread;
      if (tid != options_.pid) {
        thread.Reset(static_cast<int>(syscall(SYS_pidfd_open, tid, kPidfdOfThread)));
        if (!thread.valid() && errno == ESRCH) continue;
        if (!thread.valid())
          return SystemError("cannot reach it without its first thread, which takes Linux 6.9");
      }
      const int owner = thread.valid() ? thread.get() : process_.get();
      UniqueFd file(static_cast<int>(syscall(SYS_pidfd_getfd, owner, options_.fd, 0)));
      if (!file.valid() && (errno == EBADF || errno == ESRCH)) return nullptr;
      if (!file.valid())
        return SystemError("cannot borrow its UVM file, which takes CAP_SYS_PTRACE");
      ASSIGN_OR_RETURN(std::unique_ptr<UvmTracker> tracker,
                       UvmTracker::Attach(tools_, std::move(file), options_.queue_entries));
      if (tracker != nullptr) return tracker;
      nudges.PopUntil(std::chrono::steady_clock::now() + pause);
      if (nudges.closed()) return nullptr;
    }
  }

  // Returns why it ended. A process that exits closes its files before its pidfd says so.
  std::string_view Stream(UvmTracker& tracker) {
    std::chrono::steady_clock::time_point next_refresh;
    for (pollfd ended{process_.get(), POLLIN};; poll(&ended, 1, kPollMs)) {
      if (ended.revents != 0 || !StillHolds(tracker.uvm_file(), options_.pid, options_.fd)) {
        return "released";
      }
      const bool stops = nudges.closed();
      if (const auto now = std::chrono::steady_clock::now(); stops || now >= next_refresh) {
        tracker.Refresh();
        next_refresh = now + kRefresh;
      }
      if (stops) return "stopped";
      if (unwritten < kMaxUnwritten) HandOver(tracker);
    }
  }

  // NTP steers the trace's clock but not the driver's, so they are compared anew each time. A time
  // namespace shifts both alike.
  static int64_t RawToMonotonicNs() {
    constexpr int64_t kUninterruptedNs = 5000;
    constexpr int kTries = 5;
    for (int tries = 1;; ++tries) {
      const int64_t before = ClockNs(CLOCK_MONOTONIC);
      const int64_t raw = ClockNs(CLOCK_MONOTONIC_RAW);
      const int64_t spent = ClockNs(CLOCK_MONOTONIC) - before;
      if (spent < kUninterruptedNs || tries == kTries) return before + spent / 2 - raw;
    }
  }

  void HandOver(UvmTracker& tracker) {
    UvmNews more;
    tracker.Drain(RawToMonotonicNs(), more.events);
    const uint64_t dropped = tracker.dropped();
    more.dropped = dropped - std::exchange(dropped_, dropped);
    if (more.events.empty() && more.dropped == 0) return;
    more.gpus = tracker.gpus();
    unwritten += more.events.size();
    news.Push(std::move(more));
  }

  const UvmToolsAbi tools_;
  Options options_;
  UniqueFd process_;
  uint64_t dropped_ = 0;
};

UvmTarget::UvmTarget(const UvmToolsAbi& tools, const Options& options)
    : worker_(std::make_shared<Worker>(tools, options)) {
  StartWithoutSignals("nvtap-uvm", [worker = worker_] { worker->Run(); }).detach();
}

UvmTarget::~UvmTarget() { Stop(); }

void UvmTarget::Nudge() { worker_->nudges.TryPush(true); }

void UvmTarget::Stop() { worker_->nudges.Close(); }

void UvmTarget::WaitForLastNews(std::chrono::steady_clock::time_point deadline) {
  while (std::optional<UvmNews> more = worker_->news.PopUntil(deadline)) Merge(*std::move(more));
}

UvmNews UvmTarget::TakeNews() {
  for (UvmNews& more : worker_->news.PopAll()) Merge(std::move(more));
  return std::exchange(news_, {});
}

void UvmTarget::Merge(UvmNews more) {
  worker_->unwritten -= more.events.size();
  news_.events.insert(news_.events.end(), more.events.begin(), more.events.end());
  news_.dropped += more.dropped;
  if (more.attached_ns) news_.attached_ns = more.attached_ns;
  if (!more.gpus.empty()) news_.gpus = std::move(more.gpus);
  if (more.detached_ns) {
    news_.detached_ns = more.detached_ns;
    news_.detach_cause = more.detach_cause;
  }
  news_.error = std::move(more.error);
  news_.is_last = more.is_last;
}

}  // namespace nvtap
