#include "detect/rules/rule_input.h"

#include <algorithm>

#include "absl/time/time.h"
#include "decoder/print/operation_printer.h"

namespace nvtap::detect {
namespace {

// Without these, a profile or an exception that is meant for the container cannot match it.
bool LacksNames(const ContainerFacts& container) {
  if (!container.pod_uid.empty() && container.pod.empty()) return true;
  const bool has_no_images =
      container.engine == "runc" || container.engine == "crun" || container.engine == "slurm";
  return container.engine.empty() ||
         (!has_no_images && container.image.empty() && container.pod.empty());
}

// Empty if nothing speaks against it.
std::string_view WhyNotAct(const RuleInput& c, const Finding& finding) {
  const ProcessFacts& process = *c.process.identity;
  const Record& record = *c.event.record;
  if (c.accused != nullptr) return "the process is known only from the driver's log";
  if (!process.attributed) return "the trace does not say whose process it is";
  if (process.home() == nullptr) return "it is a process of the host";
  if (c.profile.is_built_in) return "a built-in profile applies to it";
  if (finding.is_sign) return "this is a sign, not proof";
  if (LacksNames(*process.home())) return "nvtap could not tell which container it is";
  const uint64_t cgroup_id = record.header().cgroup_id;
  const bool has_moved =
      record.pid() == process.pid && cgroup_id != 0 && cgroup_id != process.cgroup_id;
  if (has_moved || record.Has(kInferred) || record.type() == RecordType::kClose) {
    return "it is in doubt who made the call";
  }
  return "";
}

}  // namespace

void RuleInput::Raise(Rule rule, Finding finding) const {
  const RuleSettings& settings = profile[rule];
  if (!settings.enabled) return;
  // What a rule itself finds harmless, such as a call that the driver refused.
  finding.is_sign |= finding.severity == Severity::kInformational;
  finding.technique = TechniqueOf(rule);
  finding.remedy = settings.remedy;
  finding.severity = settings.severity.value_or(finding.severity);
  Raise(InfoOf(rule).name, std::move(finding));
}

void RuleInput::Raise(std::string_view rule, Finding finding) const {
  const ProcessFacts& identity = accused != nullptr ? *accused : *process.identity;
  // A toolkit hook is judged as the host's, but its alerts name the container that it makes.
  const ContainerFacts* place =
      accused != nullptr || identity.is_hook ? identity.container.get() : container();
  const bool names_gpu = !gpu().uuid.empty() || !gpu().pci.empty();
  const Gpu& named = names_gpu || finding.gpu == nullptr ? gpu() : *finding.gpu;
  Alert alert{.rule = std::string(rule),
              .severity = finding.severity,
              .sentence = std::move(finding.sentence),
              .time_ns = event.time_ns,
              .node = event.trace->node,
              .process = identity,
              .container = place != nullptr ? ContainerFields(*place) : ContainerFields(),
              .gpu_uuid = named.uuid,
              .gpu_pci = named.pci,
              .profile = profile.name,
              .stand_in = event.stand_in,
              .evidence = std::move(finding.evidence),
              .ancestors = accused == nullptr ? process.ancestors : std::vector<std::string>(),
              .technique = std::string(finding.technique),
              .trace_id = event.trace->id,
              .sequence = event.sequence};
  if (std::ranges::any_of(profile.exceptions,
                          [&](const Exception& exception) { return exception.Covers(alert); })) {
    return;
  }
  const ProcessNames& who = alert.process;
  std::string subject = Cat(alert.container.id, "\n", who.exe.empty() ? who.comm : who.exe, "\n",
                            who.script, "\n", Describe(gpu()), "\n", finding.subject);
  if (finding.remedy.kind != Remedy::Kind::kNone) {
    Action& action = alert.action.emplace(Action{finding.remedy});
    action.reason = WhyNotAct(*this, finding);
    action.is_ruled_out = !action.reason.empty();
    if (action.is_ruled_out) action.outcome = Action::Outcome::kWithheld;
    // Each offender must be dealt with, so none is another's repeat.
    if (!action.is_ruled_out) subject += Cat("\n", who.pid);
  }
  outlet.Send(event, group(), std::move(alert), std::move(subject));
}

void AddEvidence(std::vector<Evidence>& evidence, std::string name, std::string value) {
  if (!value.empty()) evidence.push_back({std::move(name), std::move(value)});
}

void CopyEvidence(std::vector<Evidence>& evidence, const Fact& fact,
                  std::initializer_list<std::string_view> fields) {
  for (const std::string_view name : fields) {
    const FactField field = fact.Find(name).value_or(FactField());
    if (field.type == FactType::kNumber || field.type == FactType::kSigned) {
      evidence.push_back({std::string(name), field.number});
    } else if (field.type == FactType::kWide) {
      evidence.push_back({std::string(name), Hex(field.number)});
    } else if (field.type == FactType::kTexts && !field.text.empty()) {
      evidence.push_back({std::string(name), BoundedTexts(fact, name)});
    } else {
      AddEvidence(evidence, std::string(name), BoundedText(fact, name));
    }
  }
}

std::string DurationText(uint64_t ns) {
  const absl::Duration unit = ns >= kMinuteNs ? absl::Seconds(1) : absl::Milliseconds(1);
  const absl::Duration exact = absl::Nanoseconds(std::min<uint64_t>(ns, INT64_MAX));
  return absl::FormatDuration(exact < unit ? exact : absl::Trunc(exact, unit));
}

std::string SizeText(uint64_t bytes) {
  std::string text;
  AppendSize(text, bytes);
  return text;
}

}  // namespace nvtap::detect
