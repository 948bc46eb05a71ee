#ifndef NVTAP_DETECT_RULES_WORKLOADS_H_
#define NVTAP_DETECT_RULES_WORKLOADS_H_

// What the rules keep with each process and group.

#include <array>
#include <bitset>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "detect/policy/policy.h"
#include "detect/rules/event.h"
#include "detect/rules/window.h"

namespace nvtap::detect {

struct Group;

struct DirectSite {
  uint64_t number = 0;
  std::string place;  // For a sentence.
  std::vector<Evidence> evidence;
};

// An unbroken run of launches.
struct Repetition {
  uint64_t first_ns = 0;
  uint64_t last_ns = 0;
  uint64_t launches = 0;
  uint64_t copied_bytes = 0;
  std::vector<uint64_t> kernels;  // By address.
};

struct Process {
  static constexpr AttachmentPlace kPlace = AttachmentPlace::kRules;

  Group* group = nullptr;
  const Profile* own_profile = nullptr;
  std::bitset<kNoGpu + 1> gpus_used;
  // The newest video memory that it mapped to the CPU, and has not freed.
  std::array<uint64_t, 8> mapped{};
  uint32_t mappings = 0;

  bool ended = false;
  bool blind = false;    // The trace lacks some of what it did.
  bool carried = false;  // It was in a snapshot.
  bool held_gpu = false;
  bool made_context = false;
  bool loaded_code = false;
  bool probed = false;  // None of its module loads can have gone unseen.
  uint32_t live_contexts = 0;
  uint64_t gaps = 0;  // When it first appeared.
  std::shared_ptr<const ProcessFacts> identity;
  std::vector<std::string> ancestors;
  // As its operations name them.
  absl::InlinedVector<std::pair<graph::UuidName, graph::PciName>, 1> gpu_names;
  std::vector<Gpu> gpus;  // The same, completed from the node's list.
  // Its newest subscription to a MIG GPU instance.
  uint64_t mig_handle = 0;
  uint64_t mig_instance = 0;

  // As kMigUse has them, while its container's instances are unknown.
  std::vector<std::pair<uint64_t, uint64_t>> unjudged_mig_uses;
  Window sweeps;
  // Its bytes copied to the host, as the probes and as the queues show them.
  uint64_t probed_readback = 0;
  uint64_t queued_readback = 0;
  Repetition repetition;
  std::vector<std::pair<uint64_t, uint8_t>> context_sites;  // With the GPU.
  std::vector<DirectSite> direct_sites;
  std::map<uint64_t, Window> custom_counts;

  bool uses_gpu() const { return !ended && (held_gpu || live_contexts != 0); }
  const ProcessNames& names() const { return *identity; }
  // What a context's lateness is measured from.
  std::optional<uint64_t> settling_start_ns() const;
  // Nameless if unknown.
  const Gpu& gpu(uint8_t number) const;
  // Nameless unless it has used exactly one.
  const Gpu& only_gpu() const;
};

struct Context {
  uint64_t number = 0;
  Process* owner = nullptr;
  uint8_t gpu = kNoGpu;
  uint64_t gaps = 0;
};

struct Group {
  static constexpr AttachmentPlace kPlace = AttachmentPlace::kRules;

  // A profile that is matched by executable speaks for that process's whole container.
  const Profile* adopted_profile = nullptr;
  std::shared_ptr<const ContainerFacts> container;  // Null for the host.
  Window readback;

  uint64_t id = 0;
  uint64_t policy_version = 0;             // That its profiles are from.
  std::map<uint64_t, Process*> processes;  // By serial, so oldest first.
  std::vector<Context> contexts;           // Those that are certainly alive.

  std::string first_executable;         // For the learner.
  bool is_known_unmatched = false;      // Under this policy.
  std::set<std::string> presumed_gpus;  // Taken for the devices that it was given by other names.
  Window context_rate;
  Window odd_calls;
  std::map<std::string, Window> memory_errors;  // By GPU.
  std::map<uint64_t, Window> custom_counts;
};

// `context` is the newest, and `process` made it.
void AddContext(Process& process, const Context& context);
void DropContext(Group& group, uint64_t number);
void DropContexts(Process& process);
// A process that uses a GPU lends its profile to its container.
void Adopt(const Process& process);
void MatchProfiles(const Policy& policy, Group& group);

inline const Profile& ProfileOf(const Policy& policy, const Process& process) {
  if (process.own_profile != nullptr) return *process.own_profile;
  const Profile* adopted = process.group->adopted_profile;
  return adopted != nullptr ? *adopted : policy.defaults;
}

// The live contexts of a group on the same GPU as its newest, that one included.
struct ContextCensus {
  uint64_t in_process = 0;
  uint64_t in_group = 0;
  std::vector<const Process*> others;  // Distinct, and only the first few.
};
ContextCensus CountContexts(const Process& process, uint8_t gpu);

}  // namespace nvtap::detect

#endif  // NVTAP_DETECT_RULES_WORKLOADS_H_
