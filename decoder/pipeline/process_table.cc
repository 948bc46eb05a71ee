#include "decoder/pipeline/process_table.h"

#include "trace/snapshot.h"

namespace nvtap {
namespace {

constexpr uint64_t kHostPidKey = uint64_t{1} << 32;
constexpr uint64_t kNodeCgroup = UINT64_MAX;
constexpr size_t kMaxStoredFacts = 64;  // Of one process.

// The other records of a process may be written after its exit.
bool ShowsLiveProcess(const Record& record) {
  return record.is_call() && record.type() != RecordType::kClose &&
         !record.Has(kInferred | kInFlight | kWasInFlight | kExitLost);
}

bool RunTheSame(const ProcessFacts& first, const ProcessFacts& second) {
  return first.attributed == second.attributed && first.start_ns == second.start_ns &&
         first.exe == second.exe && first.script == second.script;
}

}  // namespace

[[gnu::noinline]] ProcessEntry* ProcessTable::Search(ProcessEntry::Key key) const {
  by_pid_.prefetch(key);
  const auto found = by_pid_.find(key);
  if (found == by_pid_.end()) return nullptr;
  const ProcessEntry& process = *found->second;
  Prefetch<2 * kCacheLine>(&process);
  if (runner_.size() == 1) Shard::Expect(*process.state, *process.graph);
  return last_found_ = found->second;
}

ProcessEntry* ProcessTable::FindByPid(uint32_t pid) const {
  ProcessEntry* process = Find({trace_->number, pid});
  return process != nullptr ? process : Find({trace_->number, pid | kHostPidKey});
}

const GroupEntry* ProcessTable::FindContainer(const TraceEntry& trace, std::string_view id) const {
  const auto found = groups_.find(GroupEntry::Key(trace.number, id, 0));
  return id.empty() || found == groups_.end() ? nullptr : &found->second;
}

// A sliced trace may lack the container's fact; its id is then all that is known.
std::shared_ptr<const ContainerFacts> ProcessTable::ContainerWithId(std::string id) const {
  if (id.empty()) return nullptr;
  const GroupEntry* group = FindContainer(*trace_, id);
  return group != nullptr ? group->container : MakeContainerFacts(std::move(id));
}

GroupEntry::Key ProcessTable::GroupKeyOf(const ProcessFacts& identity) const {
  const ContainerFacts* home = identity.home();
  if (home != nullptr) return {trace_->number, home->id, 0};
  return {trace_->number, "", identity.cgroup_id};
}

ProcessEntry* ProcessTable::MakerUnlessRunning(ProcessEntry* ended) {
  const uint64_t cgroup_id = record_->header().cgroup_id;
  if (ended != nullptr && !ShowsLiveProcess(*record_) &&
      (cgroup_id == 0 || cgroup_id == ended->identity->cgroup_id)) {
    return ended;
  }
  return Replace(ended, ReadProcessFacts(*record_, nullptr));
}

ProcessEntry* ProcessTable::LearnProcess(const Fact& fact) {
  ProcessFacts identity = ReadProcessFacts(*record_, &fact);
  identity.container = ContainerWithId(ReadContainerId(fact));
  ProcessEntry* process = Find(*trace_, *record_);
  const auto is_same = [&](const ProcessFacts& known) {
    // On the host a process may move between cgroups, and takes its objects along.
    const bool stays = process->group->key == GroupKeyOf(identity) ||
                       (known.home() == nullptr && identity.home() == nullptr);
    if (!stays) return false;
    if (process->ended) {
      return RunTheSame(known, identity) && (known.start_ns || IsRestated(*record_));
    }
    return !known.start_ns || !identity.start_ns || known.start_ns == identity.start_ns;
  };
  if (process == nullptr || !is_same(*process->identity)) {
    process = Replace(process, std::move(identity));
  } else if (const ProcessFacts& known = *process->identity;
             known.json != identity.json || known.cgroup_id != identity.cgroup_id ||
             known.is_hook != identity.is_hook || known.container != identity.container) {
    if (!RunTheSame(known, identity)) process->stored_facts.clear();
    Rename(*process, std::move(identity));
    NoteHook(*process);
  }
  return process;
}

ProcessEntry* ProcessTable::Restore(const Fact& fact) {
  ProcessEntry* known = Find(*trace_, *record_);
  const bool exited = fact.Number("exited") == 1;
  ProcessEntry* process = known;
  if (known != nullptr && !known->ended && known->restored && !exited) return nullptr;
  if (known != nullptr && exited &&
      (known->restored || known->identity->start_ns != fact.Number("start_ns"))) {
    process = Add(ReadProcessFacts(*record_, nullptr));  // Its pid has gone to a later process.
  } else if (known == nullptr || known->ended) {
    process = Replace(known, ReadProcessFacts(*record_, nullptr));
  }
  if (process != nullptr) process->restored = true;
  return process;
}

void ProcessTable::LearnContainer(const Fact& fact) {
  std::shared_ptr<const ContainerFacts> container = MakeContainerFacts(fact);
  if (container->id.empty()) return;
  const GroupEntry::Key key(trace_->number, container->id, 0);
  GroupEntry& group = groups_[key];
  group.key = key;
  if (stores_facts_) group.stored_fact = AsText(record_->bytes());
  if (group.container != nullptr && group.container->json == container->json &&
      IsRestated(*record_)) {
    return;
  }
  group.container = container;
  if (group.processes.empty()) MarkIdle(group);

  const auto renew = [&](ProcessEntry& process) {
    // After a restart, the earlier processes keep what was true of theirs.
    const std::optional<uint64_t> start_ns = process.identity->container->start_ns;
    if (start_ns && start_ns != container->start_ns) return;
    ProcessFacts identity = *process.identity;
    identity.container = container;
    Rename(process, std::move(identity));
  };
  const auto [first_hook, last_hook] = hooks_.equal_range(key);
  for (auto hook = first_hook; hook != last_hook; ++hook) renew(*hook->second);
  if (group.processes.empty()) return;
  for (const auto& [serial, process] : group.processes) renew(*process);
  const ProcessEntry& newest = *group.processes.rbegin()->second;
  const auto bearer = std::make_shared<ProcessFacts>(*newest.identity);
  bearer->container = container;
  runner_.KeepAlive(bearer);
  Send(newest, *bearer, Change::kNewContainer);
}

void ProcessTable::NoteHook(ProcessEntry& process) {
  if (process.hook_place) hooks_.erase(*std::exchange(process.hook_place, std::nullopt));
  const ProcessFacts& identity = *process.identity;
  if (!identity.is_hook || identity.container == nullptr) return;
  process.hook_place =
      hooks_.emplace(GroupEntry::Key(process.key.first, identity.container->id, 0), &process);
}

void ProcessTable::Rename(ProcessEntry& process, ProcessFacts identity) {
  identity.serial = process.identity->serial;
  runner_.KeepAlive(
      std::exchange(process.identity, std::make_shared<const ProcessFacts>(std::move(identity))));
  Send(process, Change::kNewIdentity);
}

// The pid of `old`, which may be null, goes to a new process.
ProcessEntry* ProcessTable::Replace(ProcessEntry* old, ProcessFacts identity) {
  if (old != nullptr) {
    by_pid_.erase(old->key);
    last_found_ = nullptr;
    End(*old);
  }
  ProcessEntry* process = Add(std::move(identity));
  if (process != nullptr) by_pid_[process->key] = process;
  return process;
}

ProcessEntry* ProcessTable::Add(ProcessFacts identity) {
  const auto count = [this] { return processes_.size() - stand_ins_; };
  while (count() >= limits_.processes && RetireOldest()) ++forgotten_;
  const GroupEntry::Key key = GroupKeyOf(identity);
  if (count() >= limits_.processes) {
    const auto found = groups_.find(key);
    const size_t members = found != groups_.end() ? found->second.processes.size() : 0;
    if (count() >= 2 * limits_.processes || members >= limits_.processes_promised) {
      if (members != 0) Send(*found->second.processes.begin()->second, Change::kGroupMisses);
      Send(*trace_->node, Change::kNoRoom);
      return nullptr;
    }
  }
  GroupEntry& group = groups_[key];
  group.key = key;
  if (identity.home() != nullptr) group.container = identity.container;
  return &Admit(group, std::move(identity));
}

ProcessEntry& ProcessTable::AddNode() {
  const GroupEntry::Key key(trace_->number, "", kNodeCgroup);
  GroupEntry& group = groups_[key];
  group.key = key;
  ++stand_ins_;
  return Admit(group, ProcessFacts());
}

ProcessEntry& ProcessTable::Crowd() {
  if (trace_->crowd == nullptr) {
    ++stand_ins_;
    trace_->crowd = &Admit(*trace_->node->group, ProcessFacts(), true);
  }
  return *trace_->crowd;
}

ProcessEntry& ProcessTable::Admit(GroupEntry& group, ProcessFacts identity, bool is_crowd) {
  identity.serial = ++serials_;
  if (group.idle_place) idle_.erase(*std::exchange(group.idle_place, std::nullopt));
  if (group.processes.empty()) {
    const auto emptiest = std::ranges::min_element(clusters_by_shard_);
    ++*emptiest;
    group.cluster = std::make_shared<Cluster>(
        Cluster{MakeRecycled<ObjectGraph>(limits_),
                static_cast<size_t>(emptiest - clusters_by_shard_.begin()),
                {&group}});
    group.state = MakeRecycled<graph::Group>();
    group.state->graph = group.cluster->graph.get();
    group.state->serial = identity.serial;
    group.state->trace = trace_->number;
    group.state->cgroup_id = identity.cgroup_id;
    group.state->container = group.container;
  }
  ++group.cluster->weight;

  ProcessEntry& process = *(processes_[identity.serial] = std::make_unique<ProcessEntry>());
  group.processes[identity.serial] = &process;
  const bool host_pid = record_->Has(kHostPid) && identity.pid != 0;
  process.key = {trace_->number, identity.pid | (record_->Has(kHostPid) ? kHostPidKey : 0)};
  process.identity = std::make_shared<const ProcessFacts>(std::move(identity));
  process.graph = group.cluster->graph.get();
  process.shard = group.cluster->shard;
  process.group = &group;
  process.trace = trace_;
  NoteHook(process);

  auto state = std::make_unique<graph::Process>();
  state->group = group.state;
  state->identity = process.identity;
  if (process.identity->pid != 0) state->pid = process.identity->pid;
  if (process.identity->cgroup_id != 0) state->cgroup_id = process.identity->cgroup_id;
  state->host_pid = host_pid;
  state->is_crowd = state->partial = state->over_limit = is_crowd;
  process.state = state.release();
  Send(process, Change::kProcessBegins);
  return process;
}

void ProcessTable::StoreFact(ProcessEntry& process) const {
  if (!stores_facts_) return;
  std::vector<std::string>& facts = process.stored_facts;
  if (facts.empty()) facts.emplace_back();
  if (record_->text() == "process") {
    facts.front() = AsText(record_->bytes());
  } else if (facts.size() < kMaxStoredFacts) {
    facts.emplace_back(AsText(record_->bytes()));
  }
}

void ProcessTable::End(ProcessEntry& process) {
  if (process.ended) return;
  Send(process, Change::kProcessEnds);
  Hold(process);
  on_end_(process);
  process.ended = true;
  Release(process);
}

void ProcessTable::Release(ProcessEntry& process) {
  if (--process.holds != 0 || !process.ended) return;
  process.ended_ns = process.trace->clock_ns;
  if (std::exchange(process.is_queued, true)) return;
  process.trace->ended.push_back(&process);
  traces_with_ended_.emplace(process.key.first, process.trace);
}

void ProcessTable::RetireEnded() {
  const std::deque<ProcessEntry*>& ended = trace_->ended;
  while (!keeps_ended_ && !ended.empty() && trace_->clock_ns - ended[0]->ended_ns >= kLingerNs) {
    RetireFirstOf(*trace_);
  }
}

bool ProcessTable::RetireOldest() {
  while (!traces_with_ended_.empty()) {
    if (RetireFirstOf(*traces_with_ended_.begin()->second)) return true;
  }
  return false;
}

// False if something has taken hold of it again, which queues it anew when it lets go.
bool ProcessTable::RetireFirstOf(TraceEntry& trace) {
  ProcessEntry& process = *trace.ended.front();
  trace.ended.pop_front();
  if (trace.ended.empty()) traces_with_ended_.erase(trace.number);
  process.is_queued = false;
  if (process.holds != 0) return false;
  on_end_(process);

  GroupEntry& group = *process.group;
  const uint64_t serial = process.identity->serial;
  group.processes.erase(serial);
  Send(process, *process.identity, Change::kProcessRetires, group.processes.empty());
  runner_.KeepAlive(process.identity);
  if (process.hook_place) hooks_.erase(*process.hook_place);
  if (Find(process.key) == &process) by_pid_.erase(process.key);
  last_found_ = nullptr;
  processes_.erase(serial);
  if (!group.processes.empty()) return true;

  if (keeps_ended_ && ended_groups_.size() < limits_.processes)
    ended_groups_.push_back(group.state);
  runner_.KeepAlive(std::move(group.state));
  const std::shared_ptr<Cluster> cluster = std::move(group.cluster);
  cluster->groups.erase(&group);
  if (cluster->groups.empty()) {
    --clusters_by_shard_[cluster->shard];
    runner_.KeepAlive(cluster->graph);
  }
  MarkIdle(group);
  return true;
}

// A container's fact comes only once, and its next GPU process may be days away.
void ProcessTable::MarkIdle(GroupEntry& group) {
  if (group.container == nullptr) {
    groups_.erase(groups_.find(group.key));
    return;
  }
  if (group.idle_place) idle_.erase(*group.idle_place);
  group.idle_place = idle_.insert(idle_.end(), &group);
  if (idle_.size() > std::max<size_t>(limits_.idle_containers, 1)) {
    groups_.erase(groups_.find(idle_.front()->key));
    idle_.pop_front();
  }
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the groups let go of the lighter one.
void ProcessTable::Merge(std::shared_ptr<Cluster> first, std::shared_ptr<Cluster> second) {
  if (first->weight < second->weight) first.swap(second);
  runner_.Sync();
  first->graph->ledger().CatchUp(trace_->gaps);
  second->graph->ledger().CatchUp(trace_->gaps);
  first->graph->Absorb(*second->graph);
  first->weight += second->weight;
  --clusters_by_shard_[second->shard];
  for (GroupEntry* group : second->groups) {
    first->groups.insert(group);
    group->cluster = first;
    for (const auto& [serial, process] : group->processes) {
      process->graph = first->graph.get();
      process->shard = first->shard;
    }
  }
}

std::vector<ObjectGraph*> ProcessTable::Graphs(const TraceEntry* only) const {
  absl::flat_hash_set<ObjectGraph*> graphs;
  for (const auto& [key, group] : groups_) {
    if (group.processes.empty()) continue;
    const TraceEntry* trace = group.processes.begin()->second->trace;
    group.cluster->graph->ledger().CatchUp(trace->gaps);
    if (only == nullptr || trace == only) graphs.insert(group.cluster->graph.get());
  }
  return {graphs.begin(), graphs.end()};
}

std::vector<const graph::Group*> ProcessTable::Groups() const {
  std::vector<const graph::Group*> groups;
  groups.reserve(ended_groups_.size() + groups_.size());
  for (const auto& group : ended_groups_) groups.push_back(group.get());
  for (const auto& [key, group] : groups_) {
    if (group.processes.empty()) continue;
    group.cluster->graph->ledger().CatchUp(group.processes.begin()->second->trace->gaps);
    groups.push_back(group.state.get());
  }
  return groups;
}

}  // namespace nvtap
