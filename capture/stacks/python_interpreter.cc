#include "capture/stacks/python_interpreter.h"

#include "absl/strings/internal/utf8.h"
#include "bpf/events/python_walk.h"
#include "host/proc/processes.h"

static inline __u64 ReadPythonWord(const PythonWalk* walk, __u64 address) {
  const std::string bytes = nvtap::ReadProcessMemory(walk->pid, address, sizeof(__u64));
  return bytes.size() == sizeof(__u64) ? nvtap::Load<__u64>(nvtap::AsBytes(bytes).data()) : 0;
}

namespace nvtap {
namespace {

constexpr uint64_t kMaxLetters = 1024;
constexpr uint64_t kMaxLineTableSize = 64 << 10;

uint64_t ReadWord(uint32_t pid, uint64_t address) {
  const PythonWalk walk{.pid = pid};
  return ReadPythonWord(&walk, address);
}

int64_t SignedVarint(Bytes bytes) {
  constexpr size_t kMostBytes = 6;
  int64_t value = 0;
  for (size_t i = 0; i < std::min(bytes.size(), kMostBytes); ++i) {
    value |= int64_t{bytes[i] & 63} << 6 * i;
    if ((bytes[i] & 64) == 0) break;
  }
  return (value & 1) != 0 ? -(value >> 1) : value >> 1;
}

// Of the instructions that one entry of a line table covers.
struct LineRange {
  uint64_t end = 0;   // In bytes of code.
  uint64_t line = 0;  // 0: they have none.
};

// The range that holds `offset`, or else one without a line that ends where the table does.
// Objects/lnotab_notes.txt has the format of 3.10, and InternalDocs/code_objects.md the later one,
// in which only an entry's first byte has the top bit.
LineRange RangeAt(int minor_version, Bytes table, int64_t line, uint64_t offset) {
  constexpr int8_t kNoLine = -128;
  enum { kOneLine = 10, kNoColumns = 13, kLong = 14, kNoLocation = 15 };
  const size_t step = minor_version < 11 ? 2 : 1;
  uint64_t end = 0;
  for (; table.size() >= step; table = table.subspan(step)) {
    bool has_line = true;
    if (minor_version < 11) {
      const auto change = static_cast<int8_t>(table[1]);
      has_line = change != kNoLine;
      if (has_line) line += change;
      end += table[0];
    } else if (table[0] >= 0x80) {
      const int form = table[0] >> 3 & 15;
      has_line = form != kNoLocation;
      if (form >= kOneLine && form < kNoColumns) line += form - kOneLine;
      if (form == kNoColumns || form == kLong) line += SignedVarint(table.subspan(1));
      end += 2 * ((table[0] & 7) + 1);
    }
    if (offset < end) return {end, has_line && line > 0 ? static_cast<uint64_t>(line) : 0};
  }
  return {end};
}

}  // namespace

std::vector<std::string> PythonInterpreter::Symbols() {
  // Py_Version came with 3.11, and Py_NewRef with 3.10.
  return {"_PyRuntime", "Py_Version", "Py_NewRef"};
}

std::optional<PythonInterpreter> PythonInterpreter::Find(uint32_t pid,
                                                         std::span<const uint64_t> addresses,
                                                         std::string library) {
  if (addresses[0] == 0 || addresses[2] == 0) return std::nullopt;
  const int minor_version =
      addresses[1] != 0 ? static_cast<int>(ReadWord(pid, addresses[1]) >> 16 & 0xff) : 10;
  std::optional<Offsets> offsets = OffsetsOf(pid, minor_version, addresses[0]);
  if (!offsets) return std::nullopt;
  offsets->frames.main_interpreter += addresses[0];
  return PythonInterpreter(pid, minor_version, *offsets, std::move(library));
}

// The numbers are what offsetof gives with each version's headers, on a 64-bit machine.
std::optional<PythonInterpreter::Offsets> PythonInterpreter::OffsetsOf(uint32_t pid,
                                                                       int minor_version,
                                                                       uint64_t runtime) {
  if (minor_version == 10) {
    return Offsets{.frames = {40, 8, 8, 176, 24, -1, 24, 32, 96, 0, 112},
                   .file_name = 104,
                   .line_table = 120,
                   .first_line = 40,
                   .instructions = 48,
                   .ascii_data = 48};
  }
  if (minor_version == 11) {
    return Offsets{.frames = {48, 16, 8, 152, 56, 8, 48, 32, 56, 68, 120},
                   .file_name = 112,
                   .line_table = 136,
                   .first_line = 72,
                   .instructions = 184,
                   .ascii_data = 48};
  }
  if (minor_version == 12) {
    return Offsets{.frames = {48, 72, 8, 136, 56, 0, 8, 0, 56, 70, 120},
                   .file_name = 112,
                   .line_table = 136,
                   .first_line = 68,
                   .instructions = 192,
                   .ascii_data = 40};
  }
  if (minor_version != 13 && minor_version != 14) return std::nullopt;

  // From 3.13 the runtime starts with a _Py_DebugOffsets, which also covers free-threaded builds.
  constexpr size_t kTableSize = 760;
  const std::string table = ReadProcessMemory(pid, runtime, kTableSize);
  if (table.size() != kTableSize || !table.starts_with("xdebugpy")) return std::nullopt;
  const auto at = [&](size_t in_13, size_t in_14) {
    return Load<uint16_t>(&AsBytes(table)[minor_version == 13 ? in_13 : in_14]);
  };
  const bool has_wide_interned_flag = minor_version == 14 && at(16, 16) != 0;
  return Offsets{.frames = {.main_interpreter = at(40, 40) + sizeof(uint64_t),
                            .first_thread = at(72, 72),
                            .next_thread = at(168, 192),
                            .thread_id = at(192, 216),
                            .frame = at(184, 208),
                            .frame_in_cframe = -1,
                            .previous_frame = at(232, 256),
                            .code = at(240, 264),
                            .instruction = at(248, 272),
                            .entry_mark = at(264, 288),
                            .code_name = at(288, 328)},
                 .file_name = at(280, 320),
                 .line_table = at(304, 344),
                 .first_line = at(312, 352),
                 .instructions = at(344, 384),
                 .bytes_size = at(520, 600),
                 .bytes_data = at(528, 608),
                 .text_state = at(544, 624),
                 .text_length = at(552, 632),
                 .ascii_data = at(560, 640),
                 .text_kind_bit = static_cast<uint16_t>(has_wide_interned_flag ? 8 : 2)};
}

std::vector<PythonFrame> PythonInterpreter::Walk(uint64_t thread_pointer) const {
  PythonWalk walk{.layout = layout(), .thread_pointer = thread_pointer, .pid = pid_};
  StartPythonWalk(&walk);
  for (int i = 0; i < kMaxPythonThreads && VisitPythonThread(&walk) == 0;) ++i;
  std::vector<PythonFrame> frames;
  while (walk.frame != 0 && frames.size() < kMaxPythonFrames) {
    TakePythonFrame(&walk, &frames.emplace_back());
  }
  return frames;
}

std::string PythonInterpreter::ReadText(uint64_t object) const {
  constexpr uint64_t kCompact = 8;
  constexpr uint64_t kAscii = 16;
  const uint64_t state = ReadWord(pid_, object + offsets_.text_state) >> offsets_.text_kind_bit;
  const uint64_t width = state & 7;
  if ((state & kCompact) == 0 || (width != 1 && width != 2 && width != 4)) return "";
  const uint64_t more_header = (state & kAscii) != 0 ? 0 : minor_version_ < 12 ? 24 : 16;
  const uint64_t length = std::min(ReadWord(pid_, object + offsets_.text_length), kMaxLetters);
  const std::string units =
      ReadProcessMemory(pid_, object + offsets_.ascii_data + more_header, length * width);
  std::string text;
  for (size_t at = 0; at + width <= units.size(); at += width) {
    uint32_t letter = 0;
    std::memcpy(&letter, &units[at], width);
    char encoded[absl::strings_internal::kMaxEncodedUTF8Size];
    text.append(encoded, absl::strings_internal::EncodeUTF8Char(encoded, letter));
  }
  return text;
}

// A code object that was freed still points to its table, whose place may have been taken. So the
// table must cover the instructions exactly.
std::string PythonInterpreter::ReadLineTable(uint64_t code) const {
  const auto size_of = [this](uint64_t object) {
    return ReadWord(pid_, object + offsets_.bytes_size);
  };
  const uint64_t object = ReadWord(pid_, code + offsets_.line_table);
  const uint64_t size = std::min(size_of(object), kMaxLineTableSize);
  const std::string table = ReadProcessMemory(pid_, object + offsets_.bytes_data, size);
  const uint64_t code_size = minor_version_ == 10
                                 ? size_of(ReadWord(pid_, code + offsets_.instructions))
                                 : 2 * size_of(code);
  const uint64_t covered = RangeAt(minor_version_, AsBytes(table), 0, UINT64_MAX).end;
  return covered == code_size || (size == kMaxLineTableSize && covered < code_size) ? table : "";
}

Frame PythonInterpreter::Describe(const PythonFrame& frame) {
  const std::pair key(frame.code, frame.name);
  // The object may have been freed since, and its place taken by another.
  const auto is_same = [&] {
    return frame.name != 0 && ReadWord(pid_, frame.code + layout().code_name) == frame.name;
  };
  if (is_same()) {
    Code code{.name = ReadText(frame.name),
              .file = ReadText(ReadWord(pid_, frame.code + offsets_.file_name)),
              .first_line = static_cast<int32_t>(ReadWord(pid_, frame.code + offsets_.first_line)),
              .line_table = ReadLineTable(frame.code)};
    if (is_same() && (!code.line_table.empty() || !codes_.contains(key)))
      codes_[key] = std::move(code);
  }
  const Code* code = codes_.Find(key);
  if (code == nullptr) return {};
  const uint64_t offset = minor_version_ == 10
                              ? 2 * uint64_t{static_cast<uint32_t>(frame.instruction)}
                              : frame.instruction - frame.code - offsets_.instructions;
  return {code->name, code->file,
          RangeAt(minor_version_, AsBytes(code->line_table), code->first_line, offset).line};
}

std::vector<Frame> PythonInterpreter::Describe(std::span<const PythonFrame> frames) {
  std::vector<Frame> described;
  for (const PythonFrame& frame : frames) described.push_back(Describe(frame));
  return described;
}

Stack PythonInterpreter::Merge(const Stack& native, std::span<const PythonFrame> frames,
                               std::span<const Frame> described) const {
  if (frames.empty()) return native;
  Stack merged;
  // One call of the interpreter's loop runs one frame in 3.10, those up to a marked one in 3.11,
  // and later those up to a frame that only stands for the call.
  const auto add_frames_of_call = [&] {
    constexpr uint64_t kOwnedByLoop = 3;
    for (bool is_last = false; !is_last && !frames.empty(); frames = frames.subspan(1)) {
      const uint64_t mark = frames[0].entry_mark;
      is_last = minor_version_ == 10 || mark >= (minor_version_ == 11 ? 1 : kOwnedByLoop);
      if (minor_version_ < 12 || !is_last)
        merged.push_back(described[described.size() - frames.size()]);
    }
  };
  const bool is_all_python = library_.find("python") != std::string::npos;
  for (const Frame& frame : native) {
    const std::string& function = frame.function;
    if (function == "_PyEval_EvalFrameDefault") add_frames_of_call();
    // A stripped interpreter does not name the cold part of its loop.
    while (function == "Py_RunMain" && !frames.empty()) add_frames_of_call();
    const bool is_own = frame.library == library_ && (is_all_python || function.starts_with("Py") ||
                                                      function.starts_with("_Py"));
    if (!is_own) merged.push_back(frame);
  }
  // The copy of a deep stack ends early.
  while (!frames.empty()) add_frames_of_call();
  return merged;
}

}  // namespace nvtap
