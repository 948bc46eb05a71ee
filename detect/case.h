#ifndef NVTAP_DETECT_CASE_H_
#define NVTAP_DETECT_CASE_H_

#include <string>
#include <vector>

#include "detect/folder.h"
#include "detect/workloads.h"

namespace nvtap::detect {

struct Finding {
  Severity severity{};
  std::string sentence;  // With Printable around whatever came from the trace.
  std::vector<Evidence> evidence;
  std::string subject;  // What, besides the executable and the GPU, makes it no mere repeat.
};

// One event before the rules.
struct Case {
  const Event& event;
  Process& process;
  const Profile& profile;
  const Policy& policy;
  Folder& folder;
  // Whom and what an alert names, if not the event's own process and GPU.
  const Identity* accused = nullptr;
  const Gpu* named_gpu = nullptr;

  Group& group() const { return *process.group; }
  const ContainerIdentity* container() const { return group().container.get(); }
  const Detail& detail() const { return *event.detail; }
  const Gpu& gpu() const { return named_gpu != nullptr ? *named_gpu : process.gpu(event.gpu); }
  std::string Who() const { return Describe(process.names()); }
  const Thresholds& limits(Rule rule) const { return profile[rule].thresholds; }
  // For timing and volume rules, whose defaults are only guesses.
  Severity OnceTuned(Rule rule, Severity severity) const {
    return profile[rule].tuned ? severity : Severity::kInformational;
  }

  // Unless the profile turns the rule off or has an exception.
  void Raise(Rule rule, Finding finding) const;
  void Raise(std::string_view rule, Finding finding) const;
};

// Leaves out what is unknown.
void AddEvidence(std::vector<Evidence>& evidence, std::string name, std::string value);
void CopyEvidence(std::vector<Evidence>& evidence, const Fact& fact,
                  std::initializer_list<std::string_view> fields);
// "90s", "1h30m"
std::string DurationText(uint64_t ns);
std::string SizeText(uint64_t bytes);

// The rules. docs/rules.md says what each sees.

// rules_contexts.cc
void JudgeContext(const Case& c);
void JudgeGpuUse(const Case& c);
void JudgeAssignment(const Case& c, uint8_t gpu);
void JudgeCallSite(const Case& c, const Fact& fact);
// rules_modules.cc
void JudgeModule(const Case& c, const Fact& fact);
// rules_access.cc
void JudgeAccess(const Case& c);
void JudgeShareWithAll(const Case& c);
void JudgePrivilegedCall(const Case& c);
void JudgeMigChange(const Case& c);
void JudgeMigUse(const Case& c);
// rules_hooks.cc
void JudgeMknod(const Case& c, const Fact& fact);
void JudgeHook(const Case& c, const Fact& fact);
// rules_volume.cc
void JudgeOddCall(const Case& c);
void JudgeDisguisedCall(const Case& c);
void JudgeVideoMap(const Case& c);
void JudgeVideoFree(const Case& c);
void JudgeReadback(const Case& c);
void JudgeCustomMatch(const Case& c);
// rules_health.cc
void JudgeXid(const Case& c, const Fact& fact);
void JudgeFatalFault(const Case& c);
void JudgeLoss(const Case& c);
void JudgeHealth(const Case& c, const Fact& fact);

}  // namespace nvtap::detect

#endif  // NVTAP_DETECT_CASE_H_
