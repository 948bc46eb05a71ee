#ifndef NVTAP_DECODER_PIPELINE_PROCESS_TABLE_H_
#define NVTAP_DECODER_PIPELINE_PROCESS_TABLE_H_

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "decoder/pipeline/sequence_numbers.h"
#include "decoder/pipeline/shard_runner.h"

namespace nvtap {

struct GroupEntry;
struct ProcessEntry;

// Groups that have shared an object. They have one graph, and so one shard.
struct Cluster {
  std::shared_ptr<ObjectGraph> graph;
  size_t shard = 0;
  absl::flat_hash_set<GroupEntry*> groups;
  size_t weight = 0;  // All the processes that it has ever had.
};

// A container, or one cgroup outside any.
struct GroupEntry {
  using Key = std::tuple<uint32_t, std::string, uint64_t>;  // Trace; container id, or else cgroup.

  Key key;
  std::shared_ptr<const ContainerFacts> container;
  std::string stored_fact;  // The record of the container's, if the table stores facts.
  // These two are null while it has no process.
  std::shared_ptr<graph::Group> state;
  std::shared_ptr<Cluster> cluster;
  absl::btree_map<uint64_t, ProcessEntry*> processes;  // By serial.
  std::optional<std::list<GroupEntry*>::iterator> idle_place;
};

// One trace, as far as the dispatcher has read it.
struct TraceEntry {
  uint64_t id = 0;  // These two are as in `facts`.
  uint32_t number = 0;
  std::shared_ptr<const RoutedTrace> facts;
  SharedTrace shared;
  uint64_t sequence = 0;  // The highest so far.
  uint64_t previous_sequence = 0;
  SequenceNumbers numbers;
  uint64_t cuts = 0;  // Places where a slice or a filter has left records out.
  graph::Gaps gaps;
  uint64_t gaps_end_ns = 0;  // The latest that is known.
  uint64_t clock_ns = 0;
  uint64_t tick_ns = 0;
  bool has_calls = false;
  bool is_damaged = false;          // Part of its input could not be read.
  bool is_superseded = false;       // It goes on as another entry, from a snapshot.
  ProcessEntry* node = nullptr;     // Stands for what belongs to no process.
  ProcessEntry* crowd = nullptr;    // Stands for the processes that found no room. May be null.
  std::deque<ProcessEntry*> ended;  // Those that nothing keeps, the oldest first.
  std::map<std::string, std::string> stored_facts;  // The start record and those of the GPUs.
};

struct alignas(kCacheLine) ProcessEntry {
  NVTAP_RECYCLED

  using Key = std::pair<uint32_t, uint64_t>;  // The trace, and the pid with kHostPid.

  // Every call needs what lies in these two cache lines.
  graph::Process* state = nullptr;  // Its shard's, which must be idle for anyone else to look.
  std::shared_ptr<const ProcessFacts> identity;
  ObjectGraph* graph = nullptr;  // That of its group's cluster.
  TraceEntry* trace = nullptr;
  Key key;
  uint16_t shard = 0;
  bool ended = false;
  // The latest of its own that it used, for which Links need not search again.
  uint32_t recent_client = 0;
  std::array<uint64_t, 8> recent_files{};

  GroupEntry* group = nullptr;
  bool restored = false;
  bool is_queued = false;  // In its trace's `ended`.
  uint64_t ended_ns = 0;
  size_t holds = 0;  // Such as its open files, which keep it known after its end.
  size_t links = 0;  // Its files and clients.
  std::optional<std::multimap<GroupEntry::Key, ProcessEntry*>::iterator> hook_place;
  // The record of its `process` fact, which may be empty, and those of its call sites.
  std::vector<std::string> stored_facts;
};

// The one table of processes and their groups. It belongs to the dispatcher, and tells the shards
// of each change before any record depends on it.
class ProcessTable {
 public:
  // How long a process stays known after its end, for the facts and closes that follow an exit.
  static constexpr uint64_t kLingerNs = 60'000'000'000;

  ProcessTable(const graph::Limits& limits, ShardRunner& runner)
      : limits_(limits), runner_(runner) {}

  // Ended processes then stay for as long as there is room, and ended groups can be listed.
  void KeepEnded() { keeps_ended_ = true; }
  void StoreFacts() { stores_facts_ = true; }
  bool stores_facts() const { return stores_facts_; }
  // `on_end` hears of each process when it ends, and again when it retires.
  void SetOnEnd(std::function<void(ProcessEntry&)> on_end) { on_end_ = std::move(on_end); }

  // All that follows is about this record, until the next.
  void Begin(const Record& record, TraceEntry& trace) {
    record_ = &record;
    trace_ = &trace;
    ++position_;
  }
  [[gnu::always_inline]] void Send(const ProcessEntry& process, const ProcessFacts& maker,
                                   Change change, bool ends_group = false) const {
    const TraceEntry& trace = *process.trace;
    runner_.Send(
        process.shard, *record_, [&]() __attribute__((always_inline)) {
          return Route{process.state,  process.graph, &maker, trace.facts.get(), trace.gaps,
                       trace.clock_ns, position_,     change, ends_group};
        });
  }
  [[gnu::always_inline]] void Send(const ProcessEntry& process,
                                   Change change = Change::kNone) const {
    Send(process, *process.identity, change);
  }

  // The latest process with the pid of a record. It may have ended. Null if there is none.
  ProcessEntry* Find(const TraceEntry& trace, const Record& record) const {
    return Find({trace.number, uint64_t{record.Has(kHostPid)} << 32 | record.pid()});
  }
  // For the driver's messages, which do not say whose numbering a pid is in.
  ProcessEntry* FindByPid(uint32_t pid) const;
  const GroupEntry* FindContainer(const TraceEntry& trace, std::string_view id) const;
  // Whoever made the record, added if need be. Null if there is no room, as for the next two.
  ProcessEntry* Maker() {
    ProcessEntry* known = Find(*trace_, *record_);
    return known != nullptr && !known->ended ? known : MakerUnlessRunning(known);
  }
  ProcessEntry* LearnProcess(const Fact& fact);
  // The process that a `snapshot.process` fact stands for.
  ProcessEntry* Restore(const Fact& fact);
  void LearnContainer(const Fact& fact);
  // Takes a `process` or `call_site` fact.
  void StoreFact(ProcessEntry& process) const;
  ProcessEntry& AddNode();
  ProcessEntry& Crowd();

  void End(ProcessEntry& process);
  void Hold(ProcessEntry& process) { ++process.holds; }
  void Release(ProcessEntry& process);
  void RetireEnded();

  // From here on the two have one graph and one shard.
  void Join(ProcessEntry& first, ProcessEntry& second) {
    if (first.graph != second.graph) Merge(first.group->cluster, second.group->cluster);
  }

  // Both are for while the shards are idle, and in no order. They bring the graphs up to their
  // traces' gaps.
  std::vector<ObjectGraph*> Graphs(const TraceEntry* only = nullptr) const;
  std::vector<const graph::Group*> Groups() const;
  // Ended processes that gave up their place to others.
  uint64_t forgotten() const { return forgotten_; }
  size_t size() const { return processes_.size() + groups_.size(); }

 private:
  ProcessEntry* Find(ProcessEntry::Key key) const {
    return last_found_ != nullptr && last_found_->key == key ? last_found_ : Search(key);
  }
  ProcessEntry* Search(ProcessEntry::Key key) const;
  ProcessEntry* MakerUnlessRunning(ProcessEntry* ended);
  GroupEntry::Key GroupKeyOf(const ProcessFacts& identity) const;
  std::shared_ptr<const ContainerFacts> ContainerWithId(std::string id) const;
  ProcessEntry* Replace(ProcessEntry* old, ProcessFacts identity);
  ProcessEntry* Add(ProcessFacts identity);
  ProcessEntry& Admit(GroupEntry& group, ProcessFacts identity, bool is_crowd = false);
  void Rename(ProcessEntry& process, ProcessFacts identity);
  void NoteHook(ProcessEntry& process);
  bool RetireOldest();
  bool RetireFirstOf(TraceEntry& trace);
  void MarkIdle(GroupEntry& group);
  void Merge(std::shared_ptr<Cluster> first, std::shared_ptr<Cluster> second);

  const graph::Limits& limits_;
  ShardRunner& runner_;
  std::function<void(ProcessEntry&)> on_end_;
  bool keeps_ended_ = false;
  bool stores_facts_ = false;

  const Record* record_ = nullptr;
  TraceEntry* trace_ = nullptr;
  uint64_t position_ = 0;

  uint64_t serials_ = 0;
  absl::flat_hash_map<uint64_t, std::unique_ptr<ProcessEntry>> processes_;  // By serial.
  size_t stand_ins_ = 0;  // Of those, the nodes and crowds.
  absl::flat_hash_map<ProcessEntry::Key, ProcessEntry*> by_pid_;
  mutable ProcessEntry* last_found_ = nullptr;  // Records come in runs from one process.
  absl::btree_map<uint32_t, TraceEntry*> traces_with_ended_;
  absl::node_hash_map<GroupEntry::Key, GroupEntry> groups_;
  std::multimap<GroupEntry::Key, ProcessEntry*> hooks_;  // By the container that they make.
  std::list<GroupEntry*> idle_;  // Containers without a process, the oldest first.
  std::vector<size_t> clusters_by_shard_ = std::vector<size_t>(runner_.size());
  std::vector<std::shared_ptr<const graph::Group>> ended_groups_;
  uint64_t forgotten_ = 0;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_PIPELINE_PROCESS_TABLE_H_
