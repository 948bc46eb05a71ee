#include "capture/modules/module_scan.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "base/thread.h"
#include "base/worker_pool.h"
#include "capture/confined_parser.h"
#include "capture/modules/file_walk.h"

namespace nvtap {
namespace {

constexpr size_t kMaxDefaultJobs = 16;
// These two are for the images that are being read, or wait for an earlier one. A larger image is
// read alone.
constexpr uint64_t kMemoryBudget = 256 << 20;
constexpr size_t kMaxOpenTasks = 256;

// One sandbox serves a thread for the whole scan, so it has no limit on its CPU time.
ConfinedParser& ParserOfThread() {
  thread_local ConfinedParser parser({.cpu_seconds = 0});
  return parser;
}

class Scan {
 public:
  Scan(const ScanOptions& options, ScanObserver& observer, size_t jobs)
      : options_(options), observer_(observer), pool_(jobs, SIZE_MAX, jobs) {}

  // The jobs use its members.
  ~Scan() {
    stopped_ = true;
    for (const FileSearch& search : searches_) {
      if (search.status.valid()) search.status.wait();
    }
    for (const std::future<GpuImage>& reading : readings_) {
      if (reading.valid()) reading.wait();
    }
  }

  size_t Run() {
    files_ =
        WalkFiles(options_.paths, [&](const absl::Status& error) { observer_.OnError(error); });
    ReadImages(SearchFiles());
    return files_.size();
  }

 private:
  struct FileSearch {
    std::future<absl::Status> status;
    std::vector<FoundImage> found;
  };
  struct Task {
    const WalkedFile* file;
    const FoundImage* found;
  };

  std::vector<Task> SearchFiles() {
    for (const WalkedFile& file : files_) file_bytes_ += file.size;
    searches_.resize(files_.size());
    for (size_t i = 0; i < files_.size(); ++i) {
      searches_[i].status =
          pool_.Submit({0, i}, [this, i] { return SearchFile(files_[i], searches_[i].found); });
    }
    for (const FileSearch& search : searches_) search.status.wait();
    std::vector<Task> tasks;
    for (size_t i = 0; i < files_.size(); ++i) {
      const WalkedFile& file = files_[i];
      auto& [result, found] = searches_[i];
      const absl::Status status = result.get();
      if (!status.ok()) observer_.OnError(Error(Printable(file.path), ": ", status.message()));
      if (status.ok() && found.empty() && file.named) observer_.OnNothingIn(file.path);
      for (const FoundImage& image : found) tasks.push_back({&file, &image});
    }
    return tasks;
  }

  absl::Status SearchFile(const WalkedFile& file, std::vector<FoundImage>& found) {
    if (stopped_) return absl::OkStatus();
    ASSIGN_OR_RETURN(const UniqueFd fd, file.Open());
    const auto advance = [this](uint64_t bytes) {
      const std::lock_guard lock(mutex_);
      observer_.OnProgress("searching", searched_bytes_ += bytes, file_bytes_);
    };
    return ParserOfThread().Find(fd.get(), file.size, advance, found);
  }

  uint64_t MemoryFor(const Task& task) const {
    const ImageExtent& extent = task.found->extent;
    return extent.size + (options_.hash ? extent.largest_expansion : 0);
  }

  void ReadImages(const std::vector<Task>& tasks) {
    uint64_t total_bytes = 0;
    for (const Task& task : tasks) total_bytes += task.found->extent.size;
    uint64_t done_bytes = 0;
    uint64_t memory = 0;
    size_t next = 0;
    const auto has_room = [&] {
      return readings_.empty() ||
             (readings_.size() < kMaxOpenTasks && memory + MemoryFor(tasks[next]) <= kMemoryBudget);
    };
    for (const Task& task : tasks) {
      for (; next < tasks.size() && has_room(); ++next) {
        memory += MemoryFor(tasks[next]);
        readings_.push_back(
            pool_.Submit({0, next}, [this, later = tasks[next]] { return Read(later); }));
      }
      const auto& [file, found] = task;
      if (!observer_.OnImage({file->path, found->offset, found->section, readings_.front().get(),
                              found->is_packed()})) {
        return;
      }
      readings_.pop_front();
      memory -= MemoryFor(task);
      done_bytes += found->extent.size;
      observer_.OnProgress(options_.hash ? "hashing" : "listing", done_bytes, total_bytes);
    }
  }

  GpuImage Read(const Task& task) const {
    if (stopped_) return {};
    absl::StatusOr<GpuImage> described = Describe(task);
    if (described.ok() && described->format != ImageFormat::kUnknown) return *std::move(described);
    GpuImage image;
    image.format = task.found->format;
    image.error = described.ok() ? described->error : Message(described.status());
    return image;
  }

  absl::StatusOr<GpuImage> Describe(const Task& task) const {
    if (!task.found->error.empty()) return Error(task.found->error);
    ASSIGN_OR_RETURN(const UniqueFd fd, task.file->Open());
    absl::StatusOr<GpuImage> image =
        ParserOfThread().DescribeFound(fd.get(), *task.found, options_.hash);
    RETURN_IF_ERROR(task.file->CheckUnchanged(fd.get()));
    return image;
  }

  const ScanOptions& options_;
  ScanObserver& observer_;
  std::vector<WalkedFile> files_;
  std::vector<FileSearch> searches_;
  std::deque<std::future<GpuImage>> readings_;  // In the order of their tasks.
  uint64_t file_bytes_ = 0;
  std::mutex mutex_;  // For the progress of the searches.
  uint64_t searched_bytes_ = 0;
  std::atomic<bool> stopped_ = false;
  WorkerPool pool_;
};

}  // namespace

size_t ScanForImages(const ScanOptions& options, ScanObserver& observer) {
  if (const absl::Status status = ConfinedParser::Start(); !status.ok()) {
    observer.OnError(status);
    return 0;
  }
  const size_t jobs = options.jobs != 0 ? options.jobs : std::min(CountCpus(), kMaxDefaultJobs);
  return Scan(options, observer, jobs).Run();
}

}  // namespace nvtap
