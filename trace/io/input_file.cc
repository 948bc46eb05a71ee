#include "trace/io/input_file.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include "base/huge_pages.h"

namespace nvtap {

class InputFile::Pieces : public PieceSource {
 public:
  Pieces(InputFile file, uint64_t offset) : file_(std::move(file)), next_(offset) {}
  size_t max_piece_size() const override { return kHugePage - ReadAhead::kHeadroom; }
  std::unique_ptr<Lane> MakeLane() override { return std::make_unique<FileLane>(*this); }

 private:
  struct FileLane : Lane {
    explicit FileLane(Pieces& pieces) : source(pieces) {}

    void Claim() override {
      offset = source.next_;
      source.next_ =
          std::max(offset, std::min(offset + source.max_piece_size(), source.file_.size()));
      size = source.next_ - offset;
      source.file_.ReportProgress(source.next_);
    }

    Piece Read(MutableBytes space) override {
      const size_t filled = source.file_.Read(offset, space.first(size)).value_or(0);
      if (filled == space.size()) return {filled};
      // The reader of the rest meets the end or the error again, and reports it.
      return {filled, [file = source.file_, end = offset + filled](uint64_t) {
                return file.ReaderAt(end);
              }};
    }

    Pieces& source;
    uint64_t offset = 0;
    size_t size = 0;
  };

  InputFile file_;
  uint64_t next_;
};

absl::StatusOr<InputFile> InputFile::Open(const std::string& path, std::function<void()> on_pause,
                                          std::function<void(uint64_t)> on_progress) {
  const std::string name = path == "-" ? "standard input" : path;
  UniqueFd fd(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                          : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY));
  struct stat info;
  if (!fd.valid() || fstat(fd.get(), &info) != 0) {
    const char* remedy = errno == EACCES
                             ? "; a trace is private to whoever recorded it, so use sudo or chown"
                             : "; check the name, or make a trace with nvtap record -w FILE";
    return Error(Message(SystemError("cannot open ", name)), remedy);
  }
  if (S_ISDIR(info.st_mode)) return Error(name, " is a directory; name a trace or log inside it");
  // Standard input shares its position with other programs.
  const uint64_t size = path != "-" && S_ISREG(info.st_mode) ? info.st_size : 0;
  InputFile file;
  file.shared_ = std::make_shared<Shared>(
      Shared{name, std::move(fd), size, std::move(on_pause), std::move(on_progress)});
  return file;
}

ByteReader InputFile::ReaderAt(uint64_t offset) const {
  return [file = *this, offset](MutableBytes space) mutable {
    absl::StatusOr<size_t> filled = file.Read(offset, space);
    file.ReportProgress(offset += filled.value_or(0));
    return filled;
  };
}

std::unique_ptr<PieceSource> InputFile::PiecesFrom(uint64_t offset) const {
  return std::make_unique<Pieces>(*this, offset);
}

absl::StatusOr<size_t> InputFile::Read(uint64_t offset, MutableBytes space) const {
  const int fd = shared_->fd.get();
  while (true) {
    pollfd readable{.fd = fd, .events = POLLIN};
    if (size() == 0 && poll(&readable, 1, 0) == 0) {
      shared_->on_pause();
      poll(&readable, 1, -1);  // Standard input may have been left non-blocking.
    }
    const ssize_t filled = size() == 0 ? read(fd, space.data(), space.size())
                                       : pread(fd, space.data(), space.size(), offset);
    if (filled >= 0) return filled;
    if (errno != EINTR && errno != EAGAIN) return SystemError("cannot read ", name());
  }
}

void InputFile::ReportProgress(uint64_t offset) const {
  if (offset <= shared_->progress) return;
  shared_->progress = offset;
  if (shared_->on_progress) shared_->on_progress(offset);
}

}  // namespace nvtap
