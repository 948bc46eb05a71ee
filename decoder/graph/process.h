#ifndef NVTAP_DECODER_GRAPH_PROCESS_H_
#define NVTAP_DECODER_GRAPH_PROCESS_H_

// What one shard knows of a process and of its group. The process table makes both, and from then
// on only their shard touches them.

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/recycling.h"
#include "decoder/call/call_decoder.h"
#include "decoder/graph/gpus.h"
#include "decoder/graph/usage.h"
#include "decoder/process/attribution.h"

namespace nvtap {

class ObjectGraph;

// What observers keep with a process or a group, one of each type, so that they need no tables of
// their own and their state moves with it to another shard. Each type names its place in `kPlace`.
class Attachments {
 public:
  template <typename State>
  State* Find() const {
    return static_cast<State*>(states_[static_cast<size_t>(State::kPlace)].get());
  }
  // Makes it at the first use.
  template <typename State>
  State& Get() {
    std::shared_ptr<void>& state = states_[static_cast<size_t>(State::kPlace)];
    if (state == nullptr) state = MakeRecycled<State>();
    return *static_cast<State*>(state.get());
  }

 private:
  std::array<std::shared_ptr<void>, 8> states_;
};
enum class AttachmentPlace : uint8_t {
  kRules,
  kActivity,
  kBlindSpots,
  kEvidence,
  kStacks,
  kQueues,
  kExports,
};

namespace graph {

// A container with all its cgroups, or one cgroup outside any.
struct Group {
  ObjectGraph* graph = nullptr;  // Groups that have shared an object have the same one.
  DecoderMemory decoder_memory;
  Attachments attachments;
  uint64_t serial = 0;
  uint32_t trace = 0;      // Numbered from 0, in order of appearance.
  uint64_t cgroup_id = 0;  // Of its first process.
  std::shared_ptr<const ContainerFacts> container;
  uint64_t processes = 0;  // That have made calls.
  bool partial = false;
  Usage usage;
  RecyclingMap<UuidName, Gpu> gpus;  // By UUID; "" holds those with none.

  // Not the node itself, nor the processes of a log that names no cgroups.
  bool is_named() const { return container != nullptr || cgroup_id != 0; }
};

// Each call needs the members up to the attachments, which therefore come first.
struct alignas(64) Process {
  NVTAP_RECYCLED

  std::shared_ptr<Group> group;
  // Where in the input it made its first call, from 1. Until then it is in no summary or tree.
  uint64_t first_call = 0;
  size_t entries = 0;
  size_t borrowed_entries = 0;  // Its room beyond what is promised.
  uint64_t own_gaps = 0;        // Losses of its calls alone.
  std::array<char, sizeof(RecordHeader::comm)> comm_letters{};
  std::optional<uint32_t> pid;
  bool host_pid = false;
  bool stand_in = false;
  bool exited = false;
  bool is_retired = false;  // It stays only because another process holds memory of its.
  bool is_crowd = false;    // It stands for all the processes that found no room.
  bool partial = false;     // `usage` holds what the trace shows, which need not be the truth.
  bool over_limit = false;
  bool selected = false;  // For whoever reports on it: the filter matched something that it did.
  Attachments attachments;

  std::shared_ptr<const ProcessFacts> identity;
  uint8_t escaped_kinds = 0;  // A bit for each MemoryKind of which some may have outlived its free.
  std::optional<uint64_t> cgroup_id;
  std::string_view loads;  // As in Operation.
  Usage usage;
  GpuDirectory gpus;

  std::string_view comm() const { return UpToNul({comm_letters.data(), comm_letters.size()}); }
  const ProcessFacts* who() const { return identity->if_attributed(); }
  bool holds_anything() const { return first_call != 0 && (!exited || entries != 0); }
  void MarkPartial() { partial = group->partial = true; }
};

}  // namespace graph
}  // namespace nvtap

#endif  // NVTAP_DECODER_GRAPH_PROCESS_H_
