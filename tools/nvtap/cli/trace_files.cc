#include "tools/nvtap/cli/trace_files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>

#include "tools/nvtap/cli/console.h"
#include "tools/nvtap/cli/progress_bar.h"
#include "trace/io/borrowing_sink.h"

namespace nvtap {
namespace {

// A smaller file can still be slow, if it is well compressed.
constexpr off_t kLongFileBytes = 16 << 20;
constexpr std::chrono::milliseconds kLongRead(500);

bool StatRegularFile(const std::string& path, int standard_fd, struct stat& facts) {
  return (path == "-" ? fstat(standard_fd, &facts) : stat(path.c_str(), &facts)) == 0 &&
         S_ISREG(facts.st_mode);
}

// Its reader, such as a pager, may be drawing on the terminal too.
bool PrintsToPipe() {
  struct stat facts {};
  return fstat(STDOUT_FILENO, &facts) == 0 && S_ISFIFO(facts.st_mode);
}

// Draws between records, and so never while their lines are being printed.
class ProgressSink : public BorrowingSink {
 public:
  ProgressSink(RecordSink& sink, off_t file_bytes)
      : sink_(sink),
        file_bytes_(file_bytes),
        from_(std::chrono::steady_clock::now() + kLongRead * (file_bytes < kLongFileBytes)) {}

  void SetBytesRead(uint64_t bytes) { bytes_read_.store(bytes, std::memory_order_relaxed); }

  void Write(const Record& record) override {
    const uint64_t bytes = bytes_read_.load(std::memory_order_relaxed);
    if (std::exchange(bytes_seen_, bytes) != bytes && bar_.Due() &&
        std::chrono::steady_clock::now() >= from_) {
      bar_.Draw("reading", bytes, file_bytes_);
    }
    sink_.Write(record);
  }
  void Borrow(Bytes bytes, std::shared_ptr<const void> owner) override {
    if (auto* borrower = dynamic_cast<BorrowingSink*>(&sink_))
      borrower->Borrow(bytes, std::move(owner));
  }
  void Flush() override { sink_.Flush(); }
  bool failed() const override { return sink_.failed(); }

 private:
  RecordSink& sink_;
  const off_t file_bytes_;
  const std::chrono::steady_clock::time_point from_;
  std::atomic<uint64_t> bytes_read_ = 0;
  uint64_t bytes_seen_ = 0;
  ProgressBar bar_;
};

}  // namespace

absl::Status ReadShowingProgress(std::span<const std::string> paths, const Catalog& catalog,
                                 ReadOptions options, RecordSink& sink) {
  options.on_nothing_found = Say;
  ASSIGN_OR_RETURN(const std::vector<TraceFile> files, FindTraces(paths, catalog));
  off_t all_bytes = 0;
  bool has_size = true;
  for (const TraceFile& file : files) {
    struct stat facts {};
    has_size &= StatRegularFile(file.path, STDIN_FILENO, facts);
    all_bytes += facts.st_size;
  }
  if (isatty(STDERR_FILENO) == 0 || PrintsToPipe() || !has_size) {
    return ReadTraces(files, catalog, options, sink);
  }
  ProgressSink progress(sink, all_bytes);
  options.on_progress = [&progress](uint64_t bytes) { progress.SetBytesRead(bytes); };
  return ReadTraces(files, catalog, options, progress);
}

absl::Status ReadShowingProgress(const std::string& path, const Catalog& catalog,
                                 ReadOptions options, RecordSink& sink) {
  return ReadShowingProgress(std::span(&path, 1), catalog, std::move(options), sink);
}

bool IsAmongInputs(std::span<const std::string> inputs, const std::string& output) {
  const std::string name = std::filesystem::path(output).filename();
  return std::ranges::any_of(inputs, [&](const std::string& input) {
    return IsSameFile(input, output) || IsSameFile(Cat(input, "/", name), output);
  });
}

bool IsSameFile(const std::string& input, const std::string& output) {
  struct stat in {};
  struct stat out {};
  return StatRegularFile(input, STDIN_FILENO, in) && StatRegularFile(output, STDOUT_FILENO, out) &&
         in.st_dev == out.st_dev && in.st_ino == out.st_ino;
}

}  // namespace nvtap
