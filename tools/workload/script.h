#ifndef NVTAP_TOOLS_WORKLOAD_SCRIPT_H_
#define NVTAP_TOOLS_WORKLOAD_SCRIPT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"

namespace nvtap {

enum class Action : uint8_t {
  kContext,
  kPrimary,
  kUse,
  kDestroy,
  kAlloc,
  kPinned,
  kRegister,
  kManaged,
  kFree,
  kMemInfo,
  kPrefetch,
  kTouch,
  kReadMostly,
  kPrefer,
  kAccessedBy,
  kPeer,
  kUnpeer,
  kModule,
  kLaunch,
  kLoad,
  kLoadMapped,
  kLoadPatched,
  kLoadPath,
  kLoadWrapped,
  kLoadSlowly,
  kLoadRuntime,
  kLoadCupy,
  kLink,
  kUnload,
  kCopy,
  kReadBack,
  kStall,
  kKnown,
  kLoop,
  kBursts,
  kBlock,
  kReadSpeed,
  kWait,
  kExit,
};

// One word of the command line: NAME or NAME:ARGUMENT.
struct Step {
  Action action{};
  std::optional<int64_t> number;  // A size, an index, a GPU or cuda::kCpu.
  std::string path;
};

absl::StatusOr<Step> ParseStep(std::string_view word);
std::string_view ActionName(Action action);
// One line per step.
std::string StepHelp();

}  // namespace nvtap

#endif  // NVTAP_TOOLS_WORKLOAD_SCRIPT_H_
