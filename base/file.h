#ifndef NVTAP_BASE_FILE_H_
#define NVTAP_BASE_FILE_H_

#include <unistd.h>

#include <string>
#include <string_view>
#include <utility>

#include "base/bytes.h"
#include "base/status.h"

namespace nvtap {

class UniqueFd {
 public:
  UniqueFd() = default;
  explicit UniqueFd(int fd) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd&& other) noexcept {
    Reset(std::exchange(other.fd_, -1));
    return *this;
  }
  ~UniqueFd() { Reset(); }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }
  void Reset(int fd = -1) {
    if (valid()) close(fd_);
    fd_ = fd;
  }

 private:
  int fd_ = -1;
};

// Reads to the end, so it suits /proc, where sizes are 0.
absl::StatusOr<std::string> ReadFile(const std::string& path);
// Through a temporary file, so that a failure leaves the old contents.
absl::Status ReplaceFile(const std::string& path, std::string_view contents);
// On failure errno says why.
[[nodiscard]] bool WriteAll(int fd, Bytes bytes);

// To the hard limit. Call it before any other thread starts a command.
void RaiseDescriptorLimit();
// For a child that runs the user's command, which may rely on select(2). Safe after a fork.
void RestoreDescriptorLimit();

}  // namespace nvtap

#endif  // NVTAP_BASE_FILE_H_
