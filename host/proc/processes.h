#ifndef NVTAP_HOST_PROC_PROCESSES_H_
#define NVTAP_HOST_PROC_PROCESSES_H_

#include <sys/uio.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/status.h"

namespace nvtap {

// A process that stays the same one even if its id is used again.
class ProcessHandle {
 public:
  static absl::StatusOr<ProcessHandle> Open(uint32_t pid);

  uint32_t pid() const { return pid_; }
  bool HasEnded() const;

 private:
  ProcessHandle(uint32_t pid, UniqueFd fd) : pid_(pid), fd_(std::move(fd)) {}

  uint32_t pid_;
  UniqueFd fd_;
};

struct BlockedSyscall {
  uint32_t tid = 0;
  std::string comm;
  uint64_t number = 0;
  std::array<uint64_t, 3> arguments{};
};
// The threads that sleep in an ioctl or openat. The kernel does not tell of one that is running.
std::vector<BlockedSyscall> FindBlockedSyscalls(uint32_t pid);

// Reads a process's memory for as long as any of its threads lives.
class MemoryReader {
 public:
  explicit MemoryReader(uint32_t pid) : pid_(pid), thread_(pid) {}

  // As process_vm_readv. It blocks while a hung thread holds the address space.
  ssize_t Read(std::span<const iovec> ours, std::span<const iovec> theirs);

 private:
  const uint32_t pid_;
  uint32_t thread_;
};

// As much as can be read from the start.
std::string ReadProcessMemory(uint32_t pid, uint64_t address, size_t size);

// Takes a folder of the cgroup v2 tree, in full or as /proc/PID/cgroup writes it.
absl::StatusOr<uint64_t> FindCgroupId(const std::string& path);

}  // namespace nvtap

#endif  // NVTAP_HOST_PROC_PROCESSES_H_
