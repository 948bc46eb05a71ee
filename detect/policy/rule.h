#ifndef NVTAP_DETECT_POLICY_RULE_H_
#define NVTAP_DETECT_POLICY_RULE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "detect/alert.h"

namespace nvtap::detect {

inline constexpr uint64_t kSecondNs = 1'000'000'000;
inline constexpr uint64_t kMinuteNs = 60 * kSecondNs;

enum class Rule : uint8_t {
  kMultipleContexts,
  kUnexpectedProcess,
  kUnmatchedContainer,
  kLateContext,
  kContextBurst,
  kUnknownModule,
  kUnverifiedModule,
  kDeniedModule,
  kDirectDriverClient,
  kCrossProcessAccess,
  kPrivilegedControl,
  kMigViolation,
  kUnassignedGpu,
  kDeviceMknod,
  kHookUntrustedCode,
  kHookEscape,
  kDriverProbing,
  kMemorySweep,
  kBulkReadback,
  kMiningPattern,
  kGpuMemoryErrors,
  kGpuFault,
  kEventsLost,
  kBlindSpot,
};
inline constexpr size_t kRuleCount = static_cast<size_t>(Rule::kBlindSpot) + 1;

// A rule takes those that have a value in its defaults.
struct Thresholds {
  std::optional<uint64_t> per_process;
  std::optional<uint64_t> per_container;
  std::optional<uint64_t> count;
  std::optional<uint64_t> bytes;
  std::optional<uint64_t> min_size;
  std::optional<uint64_t> window_ns;
  std::optional<uint64_t> after_ns;
};

struct RuleSettings {
  bool enabled = true;
  bool tuned = false;  // A policy has set a threshold.
  std::optional<Severity> severity;
  Remedy remedy;
  Thresholds thresholds;
};

// What a trace must hold for a rule to judge it.
enum Input : uint32_t {
  kNeedsPayloads = 1 << 0,
  kNeedsClock = 1 << 1,
  kNeedsAttribution = 1 << 2,
  kNeedsModules = 1 << 3,
  kNeedsCallSites = 1 << 4,
  kNeedsHooks = 1 << 5,
  kNeedsXids = 1 << 6,
  kNeedsQueues = 1 << 7,
  kNeedsCudaCalls = 1 << 8,
};

struct RuleInfo {
  std::string_view name;
  uint32_t inputs = 0;
  Thresholds defaults;
};

// In the order of Rule.
std::span<const RuleInfo, kRuleCount> Rules();
// Its id in MITRE ATT&CK; empty if it stands for no attack.
std::string_view TechniqueOf(Rule rule);
// Why no action may follow from it; empty if one may.
std::string_view WhyNeverActs(Rule rule);

inline const RuleInfo& InfoOf(Rule rule) { return Rules()[static_cast<size_t>(rule)]; }

}  // namespace nvtap::detect

#endif  // NVTAP_DETECT_POLICY_RULE_H_
