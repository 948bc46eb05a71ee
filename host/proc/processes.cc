#include "host/proc/processes.h"

#include <linux/magic.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include <filesystem>

#include "host/proc/proc_folder.h"

namespace nvtap {

absl::StatusOr<ProcessHandle> ProcessHandle::Open(uint32_t pid) {
  UniqueFd fd(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  if (fd.valid()) return ProcessHandle(pid, std::move(fd));
  if (errno != ESRCH && errno != EINVAL && errno != ENOENT) {
    return SystemError("cannot watch process ", pid);
  }
  if (std::error_code ignored; std::filesystem::exists(Cat("/proc/", pid), ignored)) {
    return Error(pid, " is a thread; --pid takes its process, which is Tgid in /proc/", pid,
                 "/status");
  }
  return Error("there is no process ", pid, "; --pid takes the id of a running process");
}

bool ProcessHandle::HasEnded() const {
  pollfd waited{fd_.get(), POLLIN};
  return poll(&waited, 1, 0) > 0;
}

std::vector<BlockedSyscall> FindBlockedSyscalls(uint32_t pid) {
  std::vector<BlockedSyscall> blocked;
  std::error_code error;
  std::filesystem::directory_iterator thread(Cat("/proc/", pid, "/task"), error);
  for (; !error && thread != std::filesystem::directory_iterator(); thread.increment(error)) {
    const std::string text = ReadFile(thread->path() / "syscall").value_or("");
    const std::vector<std::string_view> words = Split(text);
    const auto number = [](std::string_view word) { return ParseNumber(word).value_or(0); };
    if (words.size() < 4 || (number(words[0]) != SYS_ioctl && number(words[0]) != SYS_openat))
      continue;
    std::string comm = ReadFile(thread->path() / "comm").value_or("");
    if (!comm.empty()) comm.pop_back();
    blocked.push_back({static_cast<uint32_t>(number(thread->path().filename().string())),
                       std::move(comm),
                       number(words[0]),
                       {number(words[1]), number(words[2]), number(words[3])}});
  }
  return blocked;
}

ssize_t MemoryReader::Read(std::span<const iovec> ours, std::span<const iovec> theirs) {
  for (;;) {
    const ssize_t size =
        process_vm_readv(thread_, ours.data(), ours.size(), theirs.data(), theirs.size(), 0);
    if (size >= 0 || errno != ESRCH) return size;
    const uint32_t ended = std::exchange(thread_, LivingThread(pid_));
    errno = ESRCH;
    if (thread_ == ended) return size;
  }
}

std::string ReadProcessMemory(uint32_t pid, uint64_t address, size_t size) {
  std::string bytes(size, '\0');
  const iovec local{bytes.data(), size};
  const iovec remote{reinterpret_cast<void*>(address), size};
  bytes.resize(std::max<ssize_t>(MemoryReader(pid).Read({&local, 1}, {&remote, 1}), 0));
  return bytes;
}

absl::StatusOr<uint64_t> FindCgroupId(const std::string& path) {
  for (const char* mount : {"", "/sys/fs/cgroup/", "/sys/fs/cgroup/unified/"}) {
    const std::string folder = mount + path;
    struct statfs file_system {};
    struct stat facts {};
    if (statfs(folder.c_str(), &file_system) == 0 && file_system.f_type == CGROUP2_SUPER_MAGIC &&
        stat(folder.c_str(), &facts) == 0 && S_ISDIR(facts.st_mode)) {
      return facts.st_ino;
    }
  }
  return Error(Printable(path), " is no folder of the cgroup v2 tree; the line that starts with ",
               "\"0::\" in /proc/PID/cgroup gives a process's");
}

}  // namespace nvtap
