#include "capture/stacks/unwinder.h"

#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <map>

#include "absl/hash/hash.h"
#include "capture/parser_answers.h"
#include "capture/stacks/code_file.h"

namespace nvtap {
namespace {

constexpr uint32_t kTimeoutSeconds = 10;
constexpr size_t kMaxFrames = 256;
constexpr size_t kMaxLoadsForStack = 64;

#ifdef __aarch64__
constexpr size_t kPcWord = 32;
constexpr size_t kSyscallWord = 8;
constexpr uint64_t kCallPushes = 0;
constexpr size_t WordOf(size_t number) { return number; }
#else
constexpr size_t kPcWord = 16;
constexpr size_t kSyscallWord = 15;
constexpr uint64_t kCallPushes = 8;
// From DWARF's order to that of pt_regs.
constexpr size_t WordOf(size_t number) {
  constexpr size_t kWords[] = {10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, kPcWord};
  return kWords[number];
}
#endif

struct UnwindRequest {
  std::string thread;  // A ThreadState.
  uint64_t start = 0;
  std::string bytes;
  std::vector<CodeRange> ranges;
};

struct Unwound {
  Stack stack;
  uint64_t needs_range = UINT64_MAX;  // It goes on in the file of that one, which is not loaded.
};

struct SymbolRequest {
  CodeRange range;
  std::vector<std::string> names;
};

template <typename Wire>
void Fields(Wire& wire, UnwindRequest& request) {
  wire(request.thread, request.start, request.bytes, request.ranges);
}

template <typename Wire>
void Fields(Wire& wire, Unwound& unwound) {
  wire(unwound.stack, unwound.needs_range);
  wire.Require(unwound.stack.size() <= kMaxFrames);
}

template <typename Wire>
void Fields(Wire& wire, SymbolRequest& request) {
  wire(request.range, request.names);
}

// The rest of this namespace runs in the sandbox.
std::map<uint64_t, CodeFile>& LoadedFiles() {
  static auto* const files = new std::map<uint64_t, CodeFile>;
  return *files;
}

template <typename Request>
Request RequestIn(const Sandbox::Input& input) {
  return DecodeAnswer<Request>(std::string(input.request)).value_or(Request());
}

template <bool kReadsLines>
std::string LoadFile(const Sandbox::Input& input) {
  LoadedFiles().try_emplace(RequestIn<uint64_t>(input), input.file, kReadsLines);
  return "";
}

std::string LookUpSymbols(const Sandbox::Input& input) {
  const auto [range, names] = RequestIn<SymbolRequest>(input);
  std::vector<uint64_t> addresses;
  const auto file = LoadedFiles().find(range.file);
  // Its first page may begin with the end of another segment.
  const uint64_t middle = (range.end - range.start) / 2;
  const std::optional<uint64_t> own =
      file != LoadedFiles().end() ? file->second.AddressOf(range.offset + middle) : std::nullopt;
  for (const std::string& name : names) {
    const std::optional<uint64_t> symbol = own ? file->second.FindSymbol(name) : std::nullopt;
    addresses.push_back(symbol ? *symbol + range.start + middle - *own : 0);
  }
  return EncodeAnswer(addresses);
}

std::string UnwindStack(const Sandbox::Input& input) {
  const auto request = RequestIn<UnwindRequest>(input);
  const auto thread = Load<ThreadState>(AsBytes(request.thread).data());
  FrameState state{.pc = ProgramCounterOf(thread),
                   .stack_start = request.start,
                   .stack = AsBytes(request.bytes)};
  for (size_t i = 0; i < kRegisterCount; ++i) state.registers[i] = thread.registers[WordOf(i)];

  Unwound unwound;
  while (unwound.stack.size() < kMaxFrames) {
    const uint64_t call = state.pc - 1;  // It may be the last instruction of its function.
    const CodeRange* range = RangeAt(request.ranges, call);
    if (range == nullptr) break;
    const auto file = LoadedFiles().find(range->file);
    if (file == LoadedFiles().end() && range->file != CodeRange::kUnreadable) {
      unwound.needs_range = range - request.ranges.data();
      break;
    }
    const std::optional<uint64_t> address =
        file != LoadedFiles().end() ? file->second.AddressOf(call - range->start + range->offset)
                                    : std::nullopt;
    unwound.stack.push_back(address ? file->second.Describe(*address) : Frame());
    unwound.stack.back().library = range->library;
    if (!address || !file->second.Unwind(*address, state)) break;
    for (const ProbedReturn& probed : thread.returns) {
      if (probed.stack_pointer + kCallPushes == state.registers[kStackRegister])
        state.pc = probed.address;
    }
  }
  return EncodeAnswer(std::move(unwound));
}

}  // namespace

template <typename Wire>
void Fields(Wire& wire, CodeRange& range) {
  wire(range.start, range.end, range.offset, range.file, range.library);
}

template <typename Wire>
void Fields(Wire& wire, Frame& frame) {
  wire(frame.function, frame.file, frame.line, frame.library);
}

const CodeRange* RangeAt(const std::vector<CodeRange>& ranges, uint64_t address) {
  const auto range = std::ranges::upper_bound(ranges, address, {}, &CodeRange::end);
  return range != ranges.end() && range->start <= address ? &*range : nullptr;
}

uint64_t StackPointerOf(const ThreadState& thread) {
  return thread.registers[WordOf(kStackRegister)];
}

uint64_t ProgramCounterOf(const ThreadState& thread) { return thread.registers[kPcWord]; }

bool IsYielding(const ThreadState& thread) {
  return thread.registers[kSyscallWord] == SYS_sched_yield;
}

Unwinder::Unwinder() : sandbox_({.timeout_seconds = kTimeoutSeconds}) {}

uint64_t Unwinder::Load(const UniqueFd& file, bool reads_lines) {
  struct stat facts {};
  if (fstat(file.get(), &facts) != 0) return CodeRange::kUnreadable;
  const uint64_t key = absl::Hash<std::tuple<uint64_t, uint64_t, int64_t, int64_t>>()(
      {facts.st_dev, facts.st_ino, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec});
  return sandbox_.Run(reads_lines ? LoadFile<true> : LoadFile<false>, EncodeAnswer(key), file.get())
                 .ok()
             ? key
             : CodeRange::kUnreadable;
}

std::vector<uint64_t> Unwinder::FindSymbols(const CodeRange& range,
                                            const std::vector<std::string>& names) {
  using Addresses = std::vector<uint64_t>;
  Addresses addresses = DecodeAnswer<Addresses>(
                            sandbox_.Run(LookUpSymbols, EncodeAnswer(SymbolRequest{range, names})))
                            .value_or(Addresses());
  addresses.resize(names.size());
  return addresses;
}

Stack Unwinder::Unwind(const StackSample& sample, std::vector<CodeRange>& ranges,
                       const LoadRange& load) {
  Unwound unwound;
  for (size_t loads = 0; loads < kMaxLoadsForStack; ++loads) {
    const std::string request = EncodeAnswer(UnwindRequest{
        std::string(AsText(BytesOf(sample.thread))), sample.start, sample.bytes, ranges});
    unwound = DecodeAnswer<Unwound>(sandbox_.Run(UnwindStack, request)).value_or(Unwound());
    if (unwound.needs_range >= ranges.size()) break;
    load(unwound.needs_range);
  }
  return std::move(unwound.stack);
}

}  // namespace nvtap
