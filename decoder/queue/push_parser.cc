#include "decoder/queue/push_parser.h"

#include <algorithm>
#include <array>
#include <utility>

#include "decoder/queue/formats.h"

namespace nvtap::queue {
namespace {

using Kind = Command::Kind;
using Op = Command::Op;

// These three are libcuda's habits, which no header has.
constexpr uint32_t kComputeSubchannel = 1;
constexpr uint32_t kCopySubchannel = 4;
constexpr uint32_t kMacroThatCopies = 1;
// Only inline data comes in longer runs. The limit keeps stale bytes from passing for methods.
constexpr uint32_t kMaxPlainRun = 1024;

// What a method means here. Those before kRegisters only keep their value.
enum Role : uint8_t {
  kIgnored,
  kHostLower,
  kHostUpper,
  kHostPayload,
  kHostPayloadUpper,
  kSemaphoreLower,
  kSemaphoreUpper,
  kSemaphorePayload,
  kSourceLower,
  kSourceUpper,
  kTargetLower,
  kTargetUpper,
  kLineLength,
  kLineCount,
  kQmdLower,
  kQmdUpper,
  kSignalledQmd,
  kRegisters,
  kHostExecute,
  kReportExecute,
  kLaunchCopy,
  kLaunchInline,
  kInlineData,
  kInlineQmd,
  kSignal,
  kSignal2,
  kCopyMacro,
  kInvalidate,
};

// How libcuda begins each inline write. These are four in five of a launch's methods.
struct WriteOpening {
  uint32_t target_header, target_upper, target_lower;
  uint32_t size_header, line_length, line_count;
  uint32_t launch_header, flags;
  uint32_t data_header;
};
constexpr size_t kOpeningWords = sizeof(WriteOpening) / sizeof(uint32_t);

struct Format {
  [[gnu::noinline]] Format();

  uint32_t HeaderOf(uint32_t kind, std::string_view name, uint32_t words) const {
    return kind << opcode.shift | words << count.shift | kComputeSubchannel << subchannel.shift |
           compute.Number(name) / sizeof(uint32_t) << method.shift;
  }

  const Section host{"host"}, copy{"copy"}, compute{"compute"};

  const Field opcode = host.Bits("DMA_SEC_OP");
  const Field count = host.Bits("DMA_METHOD_COUNT");
  const Field subchannel = host.Bits("DMA_METHOD_SUBCHANNEL");
  const Field method = host.Bits("DMA_METHOD_ADDRESS");
  const uint32_t increments = host.Number("DMA_SEC_OP_INC_METHOD");
  const uint32_t stays = host.Number("DMA_SEC_OP_NON_INC_METHOD");
  const uint32_t increments_once = host.Number("DMA_SEC_OP_ONE_INC");
  const uint32_t immediate = host.Number("DMA_SEC_OP_IMMD_DATA_METHOD");

  const Field host_operation = host.Bits("SEM_EXECUTE_OPERATION");
  const Field host_timestamp = host.Bits("SEM_EXECUTE_RELEASE_TIMESTAMP");
  const Field host_is_wide = host.Bits("SEM_EXECUTE_PAYLOAD_SIZE");
  const Field transfer_type = copy.Bits("LAUNCH_DMA_DATA_TRANSFER_TYPE");
  const Field multi_line = copy.Bits("LAUNCH_DMA_MULTI_LINE_ENABLE");
  const Field remaps = copy.Bits("LAUNCH_DMA_REMAP_ENABLE");
  const Field copy_release = copy.Bits("LAUNCH_DMA_SEMAPHORE_TYPE");
  const Field copy_adds = copy.Bits("LAUNCH_DMA_SEMAPHORE_REDUCTION_ENABLE");
  const uint32_t copy_with_time =
      copy.Number("LAUNCH_DMA_SEMAPHORE_TYPE_RELEASE_FOUR_WORD_SEMAPHORE");
  const Field report_operation = compute.Bits("SET_REPORT_SEMAPHORE_D_OPERATION");
  const uint32_t report_release = compute.Number("SET_REPORT_SEMAPHORE_D_OPERATION_RELEASE");
  const Field report_one_word = compute.Bits("SET_REPORT_SEMAPHORE_D_STRUCTURE_SIZE");
  const Field report_adds = compute.Bits("SET_REPORT_SEMAPHORE_D_REDUCTION_ENABLE");
  const Field qmd_upper = compute.Bits("SET_INLINE_QMD_ADDRESS_A_QMD_ADDRESS_SHIFTED8_UPPER");
  const Field schedules = compute.Bits("SEND_SIGNALING_PCAS_B_SCHEDULE");
  const Field signal_action = compute.Bits("SEND_SIGNALING_PCAS2_B_PCAS_ACTION");
  const uint32_t decrement =
      compute.Number("SEND_SIGNALING_PCAS2_B_PCAS_ACTION_DECREMENT_DEPENDENCE");
  const Field invalidates_code = compute.Bits("INVALIDATE_SHADER_CACHES_NO_WFI_INSTRUCTION");

  const uint32_t target_header = HeaderOf(increments, "OFFSET_OUT_UPPER", 2);
  const uint32_t size_header = HeaderOf(increments, "LINE_LENGTH_IN", 2);
  const uint32_t launch_header = HeaderOf(increments, "LAUNCH_DMA", 1);
  const uint32_t data_header = HeaderOf(stays, "LOAD_INLINE_DATA", 0);

  std::vector<Role> compute_roles, copy_roles;  // By method, with room for a run past the last.
  std::vector<Command> host_commands;           // By operation.
  uint32_t submitting_actions = 0;              // A bit for each.
};

Format::Format() {
  using Names = std::initializer_list<std::pair<std::string_view, Role>>;
  const auto bind = [](const Section& section, Names names, std::vector<Role>& roles) {
    for (const auto& [name, role] : names) roles.at(section.Number(name) / sizeof(uint32_t)) = role;
  };
  compute_roles.resize(method.mask + 1 + count.mask);
  bind(host,
       {{"SEM_ADDR_LO", kHostLower},
        {"SEM_ADDR_HI", kHostUpper},
        {"SEM_PAYLOAD_LO", kHostPayload},
        {"SEM_PAYLOAD_HI", kHostPayloadUpper},
        {"SEM_EXECUTE", kHostExecute}},
       compute_roles);
  copy_roles = compute_roles;
  bind(copy,
       {{"SET_SEMAPHORE_A", kSemaphoreUpper},
        {"SET_SEMAPHORE_B", kSemaphoreLower},
        {"SET_SEMAPHORE_PAYLOAD", kSemaphorePayload},
        {"OFFSET_IN_UPPER", kSourceUpper},
        {"OFFSET_IN_LOWER", kSourceLower},
        {"OFFSET_OUT_UPPER", kTargetUpper},
        {"OFFSET_OUT_LOWER", kTargetLower},
        {"LINE_LENGTH_IN", kLineLength},
        {"LINE_COUNT", kLineCount},
        {"LAUNCH_DMA", kLaunchCopy}},
       copy_roles);
  bind(compute,
       {{"SET_REPORT_SEMAPHORE_A", kSemaphoreUpper},
        {"SET_REPORT_SEMAPHORE_B", kSemaphoreLower},
        {"SET_REPORT_SEMAPHORE_C", kSemaphorePayload},
        {"SET_REPORT_SEMAPHORE_D", kReportExecute},
        {"OFFSET_OUT_UPPER", kTargetUpper},
        {"OFFSET_OUT", kTargetLower},
        {"LINE_LENGTH_IN", kLineLength},
        {"LINE_COUNT", kLineCount},
        {"LAUNCH_DMA", kLaunchInline},
        {"LOAD_INLINE_DATA", kInlineData},
        {"SET_INLINE_QMD_ADDRESS_A", kQmdUpper},
        {"SET_INLINE_QMD_ADDRESS_B", kQmdLower},
        {"LOAD_INLINE_QMD_DATA", kInlineQmd},
        {"SEND_PCAS_A", kSignalledQmd},
        {"SEND_SIGNALING_PCAS_B", kSignal},
        {"SEND_SIGNALING_PCAS2_B", kSignal2},
        {"INVALIDATE_SHADER_CACHES_NO_WFI", kInvalidate}},
       compute_roles);
  compute_roles.at(compute.Number("CALL_MME_MACRO", kMacroThatCopies) / sizeof(uint32_t)) =
      kCopyMacro;

  host_commands.resize(host_operation.mask + 1, {Kind::kRelease, Op::kAdd});
  const auto name = [this](std::string_view operation, Kind kind, Op op) {
    host_commands.at(host.Number(std::string("SEM_EXECUTE_OPERATION_").append(operation))) = {kind,
                                                                                              op};
  };
  name("RELEASE", Kind::kRelease, Op::kSet);
  name("ACQUIRE", Kind::kAcquire, Op::kEqual);
  name("ACQ_STRICT_GEQ", Kind::kAcquire, Op::kAtLeast);
  name("ACQ_CIRC_GEQ", Kind::kAcquire, Op::kAtLeast);
  name("ACQ_AND", Kind::kAcquire, Op::kAnd);
  name("ACQ_NOR", Kind::kAcquire, Op::kNor);
  for (const char* action : {"SCHEDULE", "INVALIDATE_COPY_SCHEDULE", "PREFETCH_SCHEDULE",
                             "INVALIDATE_PREFETCH_COPY_SCHEDULE"}) {
    submitting_actions |=
        1U << compute.Number(std::string("SEND_SIGNALING_PCAS2_B_PCAS_ACTION_") + action);
  }
}

using Registers = std::array<uint32_t, kRegisters>;

class Parser {
 public:
  Parser(const Format& format, uint64_t semaphore, std::vector<Command>& commands,
         Registers& values)
      : format_(format), semaphore_(semaphore), commands_(commands), values_(values) {}

  ParsedPush Parse(Words words) {
    const Format& format = format_;
    for (size_t at = 0; at < words.size();) {
      const uint32_t header = words[at];
      if (header == format.target_header) {
        const size_t taken = TakeWholeWrite(words.subspan(at));
        at += taken;
        if (taken != 0) continue;
      }
      const uint32_t opcode = format.opcode.Of(header);
      const uint32_t count = format.count.Of(header);
      on_copy_engine_ = format.subchannel.Of(header) == kCopySubchannel;
      const Role* role =
          &(on_copy_engine_ ? format.copy_roles : format.compute_roles)[format.method.Of(header)];
      const bool increments = opcode == format.increments;
      if (opcode == format.immediate) {
        if (*role != kInlineData) Take(*role, {&count, 1});
        ++at;
      } else if ((!increments && opcode != format.stays && opcode != format.increments_once) ||
                 (count > kMaxPlainRun && role[0] != kInlineData && role[1] != kInlineData)) {
        return End(ParsedPush::End::kInvalid, at);
      } else if (count >= words.size() - at) {
        return End(ParsedPush::End::kOutOfWords, at);
      } else {
        Words data = words.subspan(at + 1, count);
        at += 1 + count;
        for (bool steps = opcode != format.stays; !data.empty(); steps = increments) {
          data = data.subspan(Take(*role, steps && *role == kInlineData ? data.first(1) : data));
          role += steps ? 1 : 0;
        }
      }
      if (released_) return End(ParsedPush::End::kReleased, at);
    }
    return End(ParsedPush::End::kOutOfWords, words.size());
  }

 private:
  ParsedPush End(ParsedPush::End end, size_t words) const {
    return {words, number_, end, launches_, on_copy_engine_};
  }

  uint64_t Address(Role upper, Role lower) const {
    return uint64_t{values_[upper]} << 32 | values_[lower];
  }

  // A short cut, since each header must be decoded before the next can be found. Returns how many
  // words it took.
  size_t TakeWholeWrite(Words words) {
    if (words.size() < kOpeningWords) return 0;
    const auto& opening = *reinterpret_cast<const WriteOpening*>(words.data());
    const uint32_t count = format_.count.Of(opening.data_header);
    if (opening.size_header != format_.size_header ||
        opening.launch_header != format_.launch_header ||
        opening.data_header != (format_.data_header | count << format_.count.shift) ||
        count > words.size() - kOpeningWords)
      return 0;
    on_copy_engine_ = false;
    values_[kTargetUpper] = opening.target_upper;
    values_[kTargetLower] = opening.target_lower;
    values_[kLineLength] = opening.line_length;
    values_[kLineCount] = opening.line_count;
    LaunchInline();
    Write(words.subspan(kOpeningWords, count));
    return kOpeningWords + count;
  }

  // Returns how many words it took, which is at least one.
  size_t Take(Role role, Words data) {
    if (role >= kRegisters) return Execute(role, data);
    values_[role] = data[0];
    return 1;
  }

  size_t Execute(Role role, Words data) {
    const uint32_t value = data[0];
    const uint64_t signalled = uint64_t{values_[kSignalledQmd]} << kQmdShift;
    switch (role) {
      case kInlineData:
        Write(data);
        return data.size();
      case kInlineQmd:
        // The methods that follow it, to the end of the run, are the rest of the QMD.
        Submit(
            (uint64_t{format_.qmd_upper.Of(values_[kQmdUpper])} << 32 | values_[kQmdLower])
                << kQmdShift,
            data.size() >= kLeastQmdWords ? data.first(std::min(data.size(), kQmdWords)) : Words());
        return data.size();
      case kLaunchInline:
        LaunchInline();
        break;
      case kCopyMacro:
        if (data.size() < 2 || inline_left_ == 0) break;
        commands_.push_back({.kind = Kind::kCopy,
                             .address = Address(kTargetUpper, kTargetLower),
                             .amount = std::exchange(inline_left_, 0),
                             .source = uint64_t{value} << 32 | data[1]});
        break;
      case kSignal:
        if (format_.schedules.Of(value) != 0) Submit(signalled, {});
        break;
      case kSignal2:
        if (const uint32_t action = format_.signal_action.Of(value); action == format_.decrement) {
          launches_ = true;
          commands_.push_back({.kind = Kind::kDecrement, .address = signalled});
        } else if ((format_.submitting_actions >> action & 1) != 0) {
          Submit(signalled, {});
        }
        break;
      case kInvalidate:
        if (format_.invalidates_code.Of(value) != 0) commands_.push_back({Kind::kInvalidateCode});
        break;
      case kLaunchCopy:
        LaunchCopy(value);
        break;
      case kReportExecute:
        if (format_.report_operation.Of(value) != format_.report_release) break;
        Release(format_.report_adds.Of(value) != 0, format_.report_one_word.Of(value) == 0);
        break;
      default: {
        Command command = format_.host_commands[format_.host_operation.Of(value)];
        if (command.op == Op::kSet && format_.host_timestamp.Of(value) != 0)
          command.op = Op::kSetWithTime;
        command.address = Address(kHostUpper, kHostLower);
        command.is_wide = format_.host_is_wide.Of(value) != 0;
        command.amount =
            command.is_wide ? Address(kHostPayloadUpper, kHostPayload) : values_[kHostPayload];
        AddSemaphore(command);
      }
    }
    return 1;
  }

  void LaunchInline() {
    inline_size_ = inline_left_ = uint64_t{values_[kLineLength]} * values_[kLineCount];
  }

  void Write(Words data) {
    const uint64_t size = std::min<uint64_t>(data.size_bytes(), inline_left_);
    if (size == 0) return;
    const uint64_t done = inline_size_ - inline_left_;
    commands_.push_back({.kind = Kind::kWrite,
                         .address = Address(kTargetUpper, kTargetLower) + done,
                         .amount = size,
                         .source = done == 0 ? inline_size_ : 0,
                         .data = data.data()});
    inline_left_ -= size;
  }

  void Submit(uint64_t address, Words qmd) {
    launches_ = true;
    commands_.push_back({.kind = Kind::kSubmit,
                         .address = address,
                         .amount = qmd.size_bytes(),
                         .data = qmd.data()});
  }

  // A transfer that remaps is a fill.
  void LaunchCopy(uint32_t flags) {
    if (format_.transfer_type.Of(flags) != 0 && format_.remaps.Of(flags) == 0) {
      const uint64_t lines = format_.multi_line.Of(flags) != 0 ? values_[kLineCount] : 1;
      commands_.push_back({.kind = Kind::kCopy,
                           .address = Address(kTargetUpper, kTargetLower),
                           .amount = lines * values_[kLineLength],
                           .source = Address(kSourceUpper, kSourceLower)});
    }
    if (const uint32_t type = format_.copy_release.Of(flags); type != 0) {
      Release(format_.copy_adds.Of(flags) != 0, type == format_.copy_with_time);
    }
  }

  void Release(bool adds, bool with_time) {
    AddSemaphore({.kind = Kind::kRelease,
                  .op = adds        ? Op::kAdd
                        : with_time ? Op::kSetWithTime
                                    : Op::kSet,
                  .address = Address(kSemaphoreUpper, kSemaphoreLower),
                  .amount = values_[kSemaphorePayload]});
  }

  void AddSemaphore(const Command& command) {
    commands_.push_back(command);
    if (command.kind != Kind::kRelease || command.address != semaphore_ || semaphore_ == 0) return;
    released_ = true;
    number_ = command.amount;
  }

  const Format& format_;
  const uint64_t semaphore_;
  std::vector<Command>& commands_;
  Registers& values_;
  uint64_t inline_size_ = 0;
  uint64_t inline_left_ = 0;
  bool released_ = false;
  uint32_t number_ = 0;
  bool launches_ = false;
  bool on_copy_engine_ = false;
};

}  // namespace

bool Command::IsMetBy(uint64_t value) const {
  const int unused_bits = is_wide ? 0 : 32;
  if (op == Op::kEqual) return (value ^ amount) << unused_bits == 0;
  if (op == Op::kAnd) return (value & amount) << unused_bits != 0;
  if (op == Op::kNor) return ~(value | amount) << unused_bits != 0;
  return static_cast<int64_t>((value - amount) << unused_bits) >= 0;
}

[[gnu::flatten]] ParsedPush ParsePush(Words words, uint64_t semaphore,
                                      std::vector<Command>& commands) {
  static const Format format;
  // Apart from the parser, whose other members can then stay out of memory.
  Registers values{};
  return Parser(format, semaphore, commands, values).Parse(words);
}

}  // namespace nvtap::queue
