#include "base/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstdio>
#include <optional>
#include <tuple>

namespace nvtap {
namespace {

std::optional<rlimit> inherited_limit;

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return SystemError("cannot open ", path);
  std::string contents;
  char chunk[1 << 16];
  while (true) {
    const ssize_t size = read(fd.get(), chunk, sizeof chunk);
    if (size == 0) return contents;
    if (size > 0) {
      contents.append(chunk, size);
    } else if (errno != EINTR) {
      return SystemError("cannot read ", path);
    }
  }
}

absl::Status ReplaceFile(const std::string& path, std::string_view contents) {
  const std::string temporary = Cat(path, ".", getpid(), ".tmp");
  const UniqueFd fd(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (struct stat old{}; fd.valid() && lstat(path.c_str(), &old) == 0 && S_ISREG(old.st_mode)) {
    // Whoever could read the old file can read the new one, and nobody else.
    std::ignore = fchown(fd.get(), old.st_uid, old.st_gid);
    fchmod(fd.get(), old.st_mode & ACCESSPERMS);
  }
  if (fd.valid() && WriteAll(fd.get(), AsBytes(contents)) &&
      std::rename(temporary.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status failure = SystemError("cannot write ", path);
  if (fd.valid()) unlink(temporary.c_str());
  return failure;
}

bool WriteAll(int fd, Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes = bytes.subspan(written);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  if (inherited_limit || getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  inherited_limit = limit;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void RestoreDescriptorLimit() {
  if (inherited_limit) setrlimit(RLIMIT_NOFILE, &*inherited_limit);
}

}  // namespace nvtap
