#include "detect/policy/inactive_rules.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "decoder/print/queue_lines.h"
#include "trace/driver_error.h"

namespace nvtap::detect {
namespace {

constexpr std::pair<Input, std::string_view> kLacks[] = {
    {kNeedsPayloads, "readable ioctls"},
    {kNeedsAttribution, "process and container facts"},
    {kNeedsClock, "times"},
    {kNeedsModules, "module loads"},
    {kNeedsCallSites, "call sites"},
    {kNeedsHooks, "hook and mknod records"},
    {kNeedsXids, "Xid records"},
    {kNeedsQueues, "command queues (see --queues)"},
    {kNeedsCudaCalls, "CUDA calls (see --api)"},
};

// 0 for one that is worked out from the calls.
uint32_t InputOfOperation(std::string_view name) {
  if (IsQueueOperation(name)) return kNeedsQueues;
  if (IsDriverReport(name)) return kNeedsXids;
  if (name == "cuda.call") return kNeedsCudaCalls;
  if (name.starts_with("module.")) return kNeedsModules;
  return name.starts_with("hook.") || name == "device.mknod" ? uint32_t{kNeedsHooks} : 0;
}

bool Needs(const CustomRule& rule, Input input) {
  if (input == kNeedsClock) return rule.count > 1;
  return rule.filter.NeedsOperation(
      [&](std::string_view name) { return InputOfOperation(name) == input; });
}

bool AnyProfile(const Policy& policy, absl::FunctionRef<bool(const Profile&)> holds) {
  return holds(policy.defaults) || std::ranges::any_of(policy.profiles, holds);
}

}  // namespace

std::vector<std::string> ExplainInactiveRules(const Policy& policy, uint32_t inputs) {
  std::vector<std::string> lines;
  std::array<bool, kRuleCount> told{};
  const auto tell = [&](std::string_view reason, absl::FunctionRef<bool(Rule)> applies,
                        std::string names = "") {
    for (size_t i = 0; i < kRuleCount; ++i) {
      if (told[i] || !applies(static_cast<Rule>(i))) continue;
      told[i] = true;
      names += Cat(names.empty() ? "" : ", ", Rules()[i].name);
    }
    if (!names.empty()) lines.push_back(Cat(reason, ": ", names));
  };

  tell("turned off by the policy's defaults",
       [&](Rule rule) { return !policy.defaults[rule].enabled; });
  const bool has_baseline =
      AnyProfile(policy, [](const Profile& profile) { return profile.modules.has_value(); });
  tell("inactive for lack of a baseline (see nvtap learn)",
       [&](Rule rule) { return rule == Rule::kUnknownModule && !has_baseline; });
  for (const auto& [input, what] : kLacks) {
    if ((inputs & input) != 0) continue;
    std::string custom;
    for (const CustomRule& rule : policy.custom_rules) {
      if (Needs(rule, input)) custom += Cat(custom.empty() ? "" : ", ", rule.name);
    }
    tell(
        Cat("inactive for lack of ", what),
        [needed = input](Rule rule) { return (InfoOf(rule).inputs & needed) != 0; }, custom);
  }
  const bool denies = !policy.denied_digests.empty() || !policy.denied_kernels.empty();
  tell("only informational until a profile sets them", [&](Rule rule) {
    const Thresholds& defaults = InfoOf(rule).defaults;
    const bool needs_tuning = defaults.window_ns || defaults.after_ns;
    return (needs_tuning || (rule == Rule::kUnverifiedModule && !has_baseline && !denies)) &&
           !AnyProfile(policy, [&](const Profile& profile) {
             return profile[rule].tuned || profile[rule].severity;
           });
  });
  return lines;
}

}  // namespace nvtap::detect
