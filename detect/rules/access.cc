// Reaching beyond what a container was given: other processes, registers and MIG instances.

#include <algorithm>

#include "detect/rules/rule_input.h"

namespace nvtap::detect {
namespace {

using enum Severity;

constexpr size_t kMaxUnjudged = 32;

struct Access {
  std::string_view name;
  std::string_view verb;
  Severity severity;
};

constexpr Access kAccesses[] = {
    {"debugger.attach", "attached a debugger to", kCritical},
    {"uvm.memory", "read or wrote the memory of", kCritical},
    {"uvm.events", "attached to the UVM events of", kWarning},
    {"profiler.attach", "attached a profiler to", kWarning},
    {"memory.map", "mapped the memory of", kWarning},
    {"object.duplicate", "duplicated an object of", kWarning},
    {"object.import", "imported an object of", kWarning},
    {"object.share", "shared an object with", kWarning},
};

bool AreTogether(const ContainerFacts* first, const ContainerFacts* second) {
  if (first == nullptr || second == nullptr) return first == second;
  const ContainerFields& one = *first;
  const ContainerFields& other = *second;
  if (!one.pod_uid.empty() && !other.pod_uid.empty()) return one.pod_uid == other.pod_uid;
  return one.id == other.id ||
         (!one.pod.empty() && one.pod == other.pod && one.pod_namespace == other.pod_namespace);
}

}  // namespace

void JudgeAccess(const RuleInput& c) {
  const ProcessFacts& target = *c.event.other;
  const ContainerFacts* place = target.home();
  if (!c.process.identity->attributed || !target.attributed || AreTogether(c.container(), place)) {
    return;
  }
  const Access& access = *std::ranges::find(kAccesses, c.event.name, &Access::name);
  const Profile* served_by = c.policy.FindProfile(target);
  const bool is_sharing = access.name.starts_with("object.") || access.name == "memory.map";
  if (is_sharing && served_by != nullptr && served_by->serves_others) return;

  // Whoever is on the host is an administrator, or a daemon such as MPS.
  Finding finding{c.container() != nullptr ? access.severity : kNotice,
                  Cat(c.Who(), " ", access.verb, " ", Describe(target), ", which runs ",
                      place != nullptr ? "in " : "on ", DescribePlace(place), "."),
                  {{"access", std::string(access.name)}, {"target_pid", target.pid}},
                  Cat(access.name, " ", DescribePlace(place))};
  AddEvidence(finding.evidence, "target_exe", target.exe);
  if (place != nullptr) {
    const ContainerFields& container = *place;
    AddEvidence(finding.evidence, "target_container", container.id);
    AddEvidence(finding.evidence, "target_image", container.image);
    AddEvidence(finding.evidence, "target_namespace", container.pod_namespace);
    AddEvidence(finding.evidence, "target_pod", container.pod);
  }
  c.Raise(Rule::kCrossProcessAccess, std::move(finding));
}

void JudgeWideShare(const RuleInput& c) {
  const std::string object(c.event.name);
  const std::string_view scope = c.event.note;
  // The MPS server opens its client to its user's processes.
  if (c.profile.serves_others && scope == "OS_SECURITY_TOKEN") return;
  // cuIpcGetMemHandle shares one allocation in just this way. Whoever takes it up is judged then.
  const bool may_be_ipc = scope == "ALL" && c.event.amount == 0 &&
                          (object.empty() || object.find("_MEMORY_") != std::string::npos);
  Finding finding{may_be_ipc ? kInformational : kWarning,
                  Cat(c.Who(), " shared ", object.empty() ? "an object" : Cat("its ", object),
                      " with every process ",
                      scope == "ALL"   ? "on the node."
                      : scope == "GPU" ? "that uses its GPU."
                                       : "of its user id."),
                  {{"access", "share-with-all"}},
                  scope == "ALL" ? object : Cat(object, " ", scope)};
  if (scope != "ALL") finding.evidence.push_back({"scope", std::string(scope)});
  AddEvidence(finding.evidence, "class", object);
  c.Raise(Rule::kCrossProcessAccess, std::move(finding));
}

void JudgePrivilegedCall(const RuleInput& c) {
  if (c.container() == nullptr || !c.profile[Rule::kPrivilegedControl].enabled) return;
  const std::string name(c.event.name);
  const std::string privilege(c.event.note);
  const bool refused = c.event.amount != 0;
  c.Raise(Rule::kPrivilegedControl, {refused ? kInformational : kWarning,
                                     Cat(c.Who(), refused ? " was refused the " : " made the ",
                                         privilege == "admin" ? "admin-only" : privilege, " call ",
                                         name, " in ", DescribePlace(c.container()), "."),
                                     {{"call", name}, {"privilege", privilege}},
                                     name});
}

void JudgeMigChange(const RuleInput& c) {
  const std::string action(c.event.name);
  Finding finding{c.container() != nullptr ? kCritical : kInformational,
                  Cat(c.Who(), " changed the MIG configuration of ", Describe(c.gpu()), "."),
                  {},
                  action};
  AddEvidence(finding.evidence, "action", action);
  c.Raise(Rule::kMigViolation, std::move(finding));
}

// The call does not say which GPU it is on, so the same ids on any of the container's GPUs pass.
void JudgeMigUse(const RuleInput& c) {
  const ContainerFacts* container = c.container();
  if (container == nullptr) return;
  if (!container->mig) {
    auto& uses = c.process.unjudged_mig_uses;
    const std::pair use(c.event.object, c.event.amount);
    if (uses.size() < kMaxUnjudged && std::ranges::count(uses, use) == 0) uses.push_back(use);
    return;
  }
  const bool is_compute = c.event.amount != 0;
  const std::string gpu_instance = Cat("/gi", c.event.object);
  const std::string instance =
      is_compute ? Cat(gpu_instance, "/ci", c.event.amount - 1) : gpu_instance;
  const auto has = [&](const std::string& ids) {
    return std::ranges::any_of(*container->mig, [&](const std::string& given) {
      return Cat("/", given, "/").find(ids + "/") != std::string::npos;
    });
  };
  // One alert is enough for a GPU instance and what is in it.
  if (has(instance) || (is_compute && !has(gpu_instance))) return;
  c.Raise(Rule::kMigViolation,
          {kWarning,
           Cat(c.Who(), " used the MIG instance ", instance.substr(1), ", which ",
               DescribePlace(container), " was not given."),
           {{"action", is_compute ? "use-compute-instance" : "use-gpu-instance"},
            {"instance", instance.substr(1)},
            {"given", *container->mig}},
           instance});
}

}  // namespace nvtap::detect
