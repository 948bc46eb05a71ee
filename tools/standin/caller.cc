#include "tools/standin/caller.h"

#include <sys/syscall.h>
#include <sys/uio.h>

#include <filesystem>

#include "base/file.h"

namespace nvtap::standin {
namespace {

std::optional<uint64_t> FindNumber(std::string_view lines, std::string_view key) {
  for (std::string_view line : Split(lines, '\n')) {
    if (TakeUntil(line, '\t') == key) return ParseNumber(line);
  }
  return std::nullopt;
}

// A process can outlive its first thread, and is then reached through any other.
bool Transfer(decltype(process_vm_readv) copy, pid_t tid, uint64_t address, Bytes bytes) {
  const iovec local{const_cast<uint8_t*>(bytes.data()), bytes.size()};
  const iovec remote{reinterpret_cast<void*>(address), bytes.size()};
  const auto through = [&](pid_t id) {
    return copy(id, &local, 1, &remote, 1, 0) == std::ssize(bytes);
  };
  if (through(tid)) return true;
  if (errno != ESRCH) return false;
  std::error_code error;
  std::filesystem::directory_iterator thread(Cat("/proc/", tid, "/task"), error), end;
  for (; !error && thread != end; thread.increment(error)) {
    if (through(std::stoi(thread->path().filename()))) return true;
  }
  return false;
}

}  // namespace

bool Caller::Read(uint64_t address, MutableBytes bytes) const {
  return Transfer(process_vm_readv, tid_, address, bytes);
}

bool Caller::Write(uint64_t address, Bytes bytes) const {
  return Transfer(process_vm_writev, tid_, address, bytes);
}

Caller Caller::Process() const {
  return Caller(FindNumber(ReadProc("status"), "Tgid:").value_or(tid_));
}

std::optional<uint64_t> Caller::InodeOf(int fd) const {
  return FindNumber(ReadProc(Cat("fdinfo/", fd)), "ino:");
}

bool Caller::IsInOpen() const {
  // The thread sends its request before it goes to sleep, and shows no syscall until then.
  constexpr int kTries = 20'000;
  constexpr useconds_t kPauseUs = 100;
  for (int tries = 0; tries < kTries; ++tries, usleep(kPauseUs)) {
    const std::string line = ReadProc("syscall");
    if (line.starts_with("running")) continue;
    std::string_view words = line;
    const uint64_t number = ParseNumber(TakeUntil(words, ' ')).value_or(UINT64_MAX);
#ifdef SYS_open
    if (number == SYS_open) return true;
#endif
    return number == SYS_openat || number == SYS_openat2;
  }
  return true;
}

std::string Caller::ReadProc(std::string_view file) const {
  return ReadFile(Cat("/proc/", tid_, "/", file)).value_or("");
}

}  // namespace nvtap::standin
