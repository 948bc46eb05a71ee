#ifndef NVTAP_DECODER_PROCESS_ATTRIBUTION_H_
#define NVTAP_DECODER_PROCESS_ATTRIBUTION_H_

// Who made a record, by the `process` and `container` facts before it. An identity never changes
// once it is made, so any thread may read it; a later fact gives the process another.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_writer.h"
#include "decoder/process/attribution_fields.h"
#include "trace/fact.h"

namespace nvtap {

struct ContainerFacts : ContainerFields {
  std::string json;   // The value of a line's "container".
  std::string label;  // Printable: NAMESPACE/POD/NAME, the name, or the short id.
  // What it was given. Both are absent while they are unknown.
  std::optional<std::vector<std::string>> gpus;
  std::optional<std::vector<std::string>> mig;
  std::string gpus_source;
  std::vector<std::string> gpus_requested;
};

struct ProcessNames : ProcessFields {
  uint32_t pid = 0;  // 0: unknown, or it stands for the node.
  std::string comm;
  uint64_t cgroup_id = 0;
  uint64_t serial = 0;  // The same for all identities of one process, and never used again.
};

struct ProcessFacts : ProcessNames, std::enable_shared_from_this<ProcessFacts> {
  // Null outside a container. For a toolkit hook, the container that it makes.
  std::shared_ptr<const ContainerFacts> container;
  std::string json;         // The value of a line's "process".
  bool attributed = false;  // The trace has its `process` fact.
  bool is_hook = false;
  bool exe_predates_container = false;

  // Null if the trace has not said who it is.
  const ProcessFacts* if_attributed() const { return attributed ? this : nullptr; }
  // The container that it runs in.
  const ContainerFacts* home() const { return is_hook ? nullptr : container.get(); }
};

// From a `container` fact, or with nothing but an id.
std::shared_ptr<const ContainerFacts> MakeContainerFacts(const Fact& fact);
std::shared_ptr<const ContainerFacts> MakeContainerFacts(std::string id);
// Without its container and serial. `fact` may be null; the header then gives all that is known.
ProcessFacts ReadProcessFacts(const Record& record, const Fact* fact);

// Adds "process" and "container". `who` may be null.
void AddAttribution(JsonMembers members, const ProcessFacts* who);
// Appends "@" and the container's label, if there is one.
void AppendContainerLabel(std::string& out, const ProcessFacts* who);
// The facts that other records need, whatever a filter selects.
bool IsAttributionFact(const Record& record);

// What a filter can test: "process.exe", "container.name".
struct AttributionField {
  std::string_view name;
  // One of the two is set.
  std::string_view (*text)(const ProcessFacts&) = nullptr;
  std::optional<uint64_t> (*number)(const ProcessFacts&) = nullptr;
};
std::span<const AttributionField> AttributionFields();

}  // namespace nvtap

#endif  // NVTAP_DECODER_PROCESS_ATTRIBUTION_H_
