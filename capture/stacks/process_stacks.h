#ifndef NVTAP_CAPTURE_STACKS_PROCESS_STACKS_H_
#define NVTAP_CAPTURE_STACKS_PROCESS_STACKS_H_

#include <chrono>
#include <map>
#include <mutex>

#include "base/bounded_map.h"
#include "capture/stacks/python_interpreter.h"
#include "capture/stacks/unwinder.h"

namespace nvtap {

// Turns the samples of one process into stacks. It never stops the process, and reads its memory
// only with process_vm_readv: /proc/PID/mem and ptrace reach code in some drivers that crashes the
// kernel. Everything may block. For one thread at a time.
class ProcessStacks {
 public:
  explicit ProcessStacks(uint32_t pid) : pid_(pid) {}

  // Learns what the process has mapped, since it may be gone by its first sample. Returns the
  // layout of its Python, if it has one.
  std::optional<PythonLayout> Prepare(Unwinder& unwinder);
  // Whether the thread was in libcuda's compiler of PTX when the kernel last interrupted it.
  bool RunsCompiler(const ThreadState& thread);
  // For how long a thread that yields has been found with the same stack, byte for byte.
  uint64_t SpunFor(const ThreadState& thread, uint64_t time_ns);
  // Unless the thread sleeps, the native frames soon go astray.
  StackSample Sample(const ThreadState& thread) const;
  // Any thread may call this one. The names go when the process ends, so they cannot wait for the
  // unwinding of earlier samples.
  std::vector<Frame> NamePython(const std::vector<PythonFrame>& frames);
  // `python` is what NamePython gave.
  Stack Describe(const StackSample& sample, const std::vector<Frame>& python, Unwinder& unwinder);

 private:
  using FileName = std::pair<uint64_t, std::string>;  // Its inode and path.
  struct Spin {
    uint64_t stack_pointer = 0;
    uint64_t end = 0;  // Of what is compared.
    size_t hash = 0;
    uint64_t since_ns = 0;
    bool has_lasted = false;
  };

  void ReadRanges();
  void RefreshRanges();
  void LoadRange(size_t index, Unwinder& unwinder);
  UniqueFd Open(size_t index) const;

  const uint32_t pid_;
  std::vector<CodeRange> ranges_;
  std::vector<FileName> files_;  // One for each range.
  std::chrono::steady_clock::time_point read_at_;
  BoundedMap<uint64_t, Spin> spins_{1024};  // By tid.
  std::mutex python_mutex_;                 // For setting it, and for its Describe.
  std::optional<PythonInterpreter> python_;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_STACKS_PROCESS_STACKS_H_
