#ifndef NVTAP_CAPTURE_STACKS_UNWINDER_H_
#define NVTAP_CAPTURE_STACKS_UNWINDER_H_

#include <functional>
#include <string>
#include <vector>

#include "bpf/events/stack_events.h"
#include "decoder/stack/stack.h"
#include "host/sandbox/sandbox.h"

namespace nvtap {

// One executable mapping of a file.
struct CodeRange {
  static constexpr uint64_t kNotOpened = 0;
  static constexpr uint64_t kUnreadable = 1;

  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t offset = 0;
  uint64_t file = kNotOpened;  // Or what Unwinder::Load gave.
  std::string library;
};

// Null if there is none. `ranges` are in order.
const CodeRange* RangeAt(const std::vector<CodeRange>& ranges, uint64_t address);

// A thread at one moment.
struct StackSample {
  ThreadState thread{};
  uint64_t start = 0;  // The address of `bytes`.
  std::string bytes;
  std::vector<PythonFrame> python;
};

uint64_t StackPointerOf(const ThreadState& thread);
uint64_t ProgramCounterOf(const ThreadState& thread);
// Whether it last entered the kernel to give up the CPU.
bool IsYielding(const ThreadState& thread);

// Unwinds the native stacks of one tenant in a sandbox, which keeps the tables of the files that it
// has met. For one thread.
class Unwinder {
 public:
  // Opens the file of the range with that index, and sets its `file` from Load.
  using LoadRange = std::function<void(size_t index)>;

  Unwinder();

  // `file` may be invalid.
  uint64_t Load(const UniqueFd& file, bool reads_lines);
  // Where the process has each symbol of the loaded range; 0 for one that is absent.
  std::vector<uint64_t> FindSymbols(const CodeRange& range, const std::vector<std::string>& names);
  // As far as it goes. `ranges` are in order.
  Stack Unwind(const StackSample& sample, std::vector<CodeRange>& ranges, const LoadRange& load);

 private:
  Sandbox sandbox_;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_STACKS_UNWINDER_H_
