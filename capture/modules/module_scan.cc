#include "capture/modules/module_scan.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "base/thread.h"
#include "capture/confined_parser.h"
#include "capture/modules/file_walk.h"

namespace nvtap {
namespace {

constexpr int kMaxDefaultJobs = 16;
// For the images being read at one time. A larger image is read alone.
constexpr uint64_t kMemoryBudget = 256 << 20;
// One sandbox serves a thread for the whole scan, which may take any time.
constexpr uint32_t kNoCpuLimit = 0;
// Results that may wait for an earlier one.
constexpr size_t kMaxWaitingScans = 256;

unsigned DefaultJobs() { return std::min<size_t>(CountCpus(), kMaxDefaultJobs); }

class Scan {
 public:
  Scan(const ScanOptions& options, ScanObserver& observer)
      : options_(options), observer_(observer) {}

  size_t Run() {
    files_ =
        WalkFiles(options_.paths, [&](const absl::Status& error) { observer_.OnError(error); });
    searches_.resize(files_.size());
    for (const WalkedFile& file : files_) total_bytes_ += file.size;
    OnAllThreads(&Scan::SearchFiles);

    done_bytes_ = total_bytes_ = 0;
    for (size_t index = 0; index < files_.size(); ++index) {
      const WalkedFile& file = files_[index];
      const auto& [status, found] = searches_[index];
      if (!status.ok()) observer_.OnError(Error(Printable(file.path), ": ", status.message()));
      if (status.ok() && found.empty() && file.named) observer_.OnNothingIn(file.path);
      for (const FoundImage& image : found) {
        tasks_.push_back({&file, &image});
        total_bytes_ += image.extent.size;
      }
    }
    OnAllThreads(&Scan::ReadImages);
    if (failure_) std::rethrow_exception(failure_);
    return files_.size();
  }

 private:
  struct FileSearch {
    absl::Status status;
    std::vector<FoundImage> found;
  };
  struct Task {
    const WalkedFile* file;
    const FoundImage* found;
  };

  void OnAllThreads(void (Scan::*work)()) {
    std::vector<std::jthread> threads(options_.jobs != 0 ? options_.jobs : DefaultJobs());
    for (std::jthread& thread : threads) {
      thread = std::jthread([this, work] {
        try {
          (this->*work)();
        } catch (...) {  // Out of memory.
          const std::lock_guard lock(mutex_);
          failure_ = std::current_exception();
          stopped_ = true;
          room_.notify_all();
        }
      });
    }
  }

  void SearchFiles() {
    ConfinedParser parser(kNoCpuLimit);
    for (size_t index; !stopped_ && (index = next_file_++) < files_.size();) {
      searches_[index].status = SearchFile(parser, files_[index], searches_[index].found);
    }
  }

  absl::Status SearchFile(ConfinedParser& parser, const WalkedFile& file,
                          std::vector<FoundImage>& found) {
    ASSIGN_OR_RETURN(const UniqueFd fd, file.Open());
    const auto advance = [this](uint64_t bytes) {
      const std::lock_guard lock(mutex_);
      observer_.OnProgress("searching", done_bytes_ += bytes, total_bytes_);
    };
    return parser.Find(fd.get(), file.size, advance, found);
  }

  uint64_t MemoryFor(size_t task) const {
    const ImageExtent& extent = tasks_[task].found->extent;
    return extent.size + (options_.hash ? extent.largest_expansion : 0);
  }

  void ReadImages() {
    ConfinedParser parser(kNoCpuLimit);
    std::unique_lock lock(mutex_);
    const auto over = [this] { return stopped_ || next_task_ == tasks_.size(); };
    while (true) {
      room_.wait(lock, [&] {
        return over() || (waiting_.size() < kMaxWaitingScans &&
                          (memory_ == 0 || memory_ + MemoryFor(next_task_) <= kMemoryBudget));
      });
      if (over()) return;
      const size_t index = next_task_++;
      memory_ += MemoryFor(index);
      lock.unlock();
      GpuImage image = Read(parser, tasks_[index]);
      lock.lock();
      memory_ -= MemoryFor(index);
      waiting_.emplace(index, std::move(image));
      done_bytes_ += tasks_[index].found->extent.size;
      Deliver();
      observer_.OnProgress(options_.hash ? "hashing" : "listing", done_bytes_, total_bytes_);
      room_.notify_all();
    }
  }

  GpuImage Read(ConfinedParser& parser, const Task& task) const {
    absl::StatusOr<GpuImage> described = Describe(parser, task);
    if (described.ok() && described->format != ImageFormat::kUnknown) return *std::move(described);
    GpuImage image;
    image.format = task.found->format;
    image.error = described.ok() ? described->error : Message(described.status());
    return image;
  }

  absl::StatusOr<GpuImage> Describe(ConfinedParser& parser, const Task& task) const {
    if (!task.found->error.empty()) return Error(task.found->error);
    ASSIGN_OR_RETURN(const UniqueFd fd, task.file->Open());
    absl::StatusOr<GpuImage> image = parser.DescribeFound(fd.get(), *task.found, options_.hash);
    RETURN_IF_ERROR(task.file->CheckUnchanged(fd.get()));
    return image;
  }

  void Deliver() {
    while (!stopped_ && waiting_.contains(delivered_)) {
      const auto& [file, found] = tasks_[delivered_];
      stopped_ = !observer_.OnImage({file->path, found->offset, found->section,
                                     std::move(waiting_.extract(delivered_++).mapped()),
                                     found->is_packed()});
    }
  }

  const ScanOptions& options_;
  std::vector<WalkedFile> files_;
  std::vector<FileSearch> searches_;
  std::vector<Task> tasks_;
  std::atomic<size_t> next_file_ = 0;
  std::atomic<bool> stopped_ = false;

  std::mutex mutex_;  // Guards all that follows.
  ScanObserver& observer_;
  std::condition_variable room_;
  size_t next_task_ = 0;
  size_t delivered_ = 0;
  std::map<size_t, GpuImage> waiting_;
  uint64_t memory_ = 0;
  uint64_t done_bytes_ = 0;
  uint64_t total_bytes_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

size_t ScanForImages(const ScanOptions& options, ScanObserver& observer) {
  if (const absl::Status status = ConfinedParser::Start(); !status.ok()) {
    observer.OnError(status);
    return 0;
  }
  return Scan(options, observer).Run();
}

}  // namespace nvtap
