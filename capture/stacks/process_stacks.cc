#include "capture/stacks/process_stacks.h"

#include <algorithm>

#include "host/driver/cuda_libraries.h"
#include "host/proc/proc_folder.h"
#include "host/proc/processes.h"
#include "host/proc/root_folder.h"

namespace nvtap {
namespace {

// A process that allocates in a loop would otherwise have its mappings listed each time.
constexpr std::chrono::milliseconds kRangesLast(50);

bool HoldsInterpreter(const CodeRange& range) {
  return range.library.starts_with("python") || range.library.starts_with("libpython");
}

// 0 if nothing is mapped there.
uint64_t EndOfMappingAt(uint32_t pid, uint64_t address) {
  const std::string mappings = ReadMaps(pid);
  for (std::string_view line : Split(mappings, '\n')) {
    const uint64_t start = ParseNumber(Cat("0x", TakeUntil(line, '-'))).value_or(0);
    const uint64_t end = ParseNumber(Cat("0x", TakeUntil(line, ' '))).value_or(0);
    if (start <= address && address < end) return end;
  }
  return 0;
}

}  // namespace

void ProcessStacks::ReadRanges() {
  read_at_ = std::chrono::steady_clock::now();
  const std::vector<MappedCode> mapped = ParseMappedCode(ReadMaps(pid_));
  // A process that ends meanwhile gives none of its list, or only the start.
  if (mapped.empty() || (mapped.size() < ranges_.size() && ReadMaps(pid_).empty())) return;
  std::map<FileName, uint64_t> loaded;
  for (size_t i = 0; i < ranges_.size(); ++i) loaded[files_[i]] = ranges_[i].file;
  ranges_.clear();
  files_.clear();
  for (const MappedCode& code : mapped) {
    const FileName& file = files_.emplace_back(code.inode, code.path);
    ranges_.push_back({code.start, code.end, code.offset, loaded[file],
                       code.path.substr(code.path.rfind('/') + 1)});
  }
}

void ProcessStacks::RefreshRanges() {
  if (std::chrono::steady_clock::now() >= read_at_ + kRangesLast) ReadRanges();
}

UniqueFd ProcessStacks::Open(size_t index) const {
  const auto& [inode, path] = files_[index];
  return OpenFileOf(pid_, {path, ranges_[index].start, ranges_[index].end, 0, inode});
}

void ProcessStacks::LoadRange(size_t index, Unwinder& unwinder) {
  // Its frames are left out, and reading its lines would delay the first Python frames.
  ranges_[index].file = unwinder.Load(Open(index), !HoldsInterpreter(ranges_[index]));
}

std::optional<PythonLayout> ProcessStacks::Prepare(Unwinder& unwinder) {
  ReadRanges();
  for (size_t i = 0; i < ranges_.size() && !python_; ++i) {
    const std::string& library = ranges_[i].library;
    // The first is the program, which may have the interpreter within it.
    if (i != 0 && !HoldsInterpreter(ranges_[i])) continue;
    LoadRange(i, unwinder);
    const std::vector<uint64_t> addresses =
        unwinder.FindSymbols(ranges_[i], PythonInterpreter::Symbols());
    const std::lock_guard lock(python_mutex_);
    python_ = PythonInterpreter::Find(pid_, addresses, library);
  }
  return python_ ? std::optional(python_->layout()) : std::nullopt;
}

bool ProcessStacks::RunsCompiler(const ThreadState& thread) {
  const uint64_t address = ProgramCounterOf(thread);
  if (RangeAt(ranges_, address) == nullptr) RefreshRanges();
  const CodeRange* range = RangeAt(ranges_, address);
  return range != nullptr && range->library.starts_with("libnvidia-ptxjitcompiler.so");
}

// libcuda's frames hold the number of the push that it waits for, so any progress changes them.
uint64_t ProcessStacks::SpunFor(const ThreadState& thread, uint64_t time_ns) {
  constexpr uint64_t kLoopsOwnCalls = 128;  // They overwrite the top between two yields.
  constexpr uint64_t kCompared = 8 << 10;
  const uint64_t top = StackPointerOf(thread);
  // Once a spin is known, a look between two yields will do.
  const Spin* known = spins_.Peek(thread.tid);
  const bool goes_on =
      known != nullptr && known->has_lasted && top < known->stack_pointer + kLoopsOwnCalls;
  if (!IsYielding(thread) && !goes_on) return 0;
  Spin& spin = spins_[thread.tid];
  if (IsYielding(thread) && spin.stack_pointer != top)
    spin = {top, std::min(top + kCompared, EndOfMappingAt(pid_, top))};
  const uint64_t start = spin.stack_pointer + kLoopsOwnCalls;
  const std::string bytes = ReadProcessMemory(pid_, start, std::max(start, spin.end) - start);
  const size_t hash = absl::HashOf(bytes);
  spin.has_lasted = std::exchange(spin.hash, hash) == hash && !bytes.empty();
  if (!spin.has_lasted) spin.since_ns = time_ns;
  return time_ns - spin.since_ns;
}

StackSample ProcessStacks::Sample(const ThreadState& thread) const {
  StackSample sample{thread};
  sample.start = StackPointerOf(thread) / kStackPageSize * kStackPageSize;
  // Never beyond the stack's own mapping: the next may be a GPU's.
  const uint64_t end = std::max(sample.start, EndOfMappingAt(pid_, sample.start));
  sample.bytes = ReadProcessMemory(
      pid_, sample.start, std::min<uint64_t>(end - sample.start, sizeof(StackEvent::bytes)));
  if (python_) sample.python = python_->Walk(thread.thread_pointer);
  return sample;
}

std::vector<Frame> ProcessStacks::NamePython(const std::vector<PythonFrame>& frames) {
  const std::lock_guard lock(python_mutex_);
  return python_ ? python_->Describe(frames) : std::vector<Frame>(frames.size());
}

Stack ProcessStacks::Describe(const StackSample& sample, const std::vector<Frame>& python,
                              Unwinder& unwinder) {
  RefreshRanges();
  const Stack native =
      unwinder.Unwind(sample, ranges_, [&](size_t index) { LoadRange(index, unwinder); });
  return python_ ? python_->Merge(native, sample.python, python) : native;
}

}  // namespace nvtap
