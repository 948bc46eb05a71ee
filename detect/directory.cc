#include "detect/directory.h"

#include <algorithm>

namespace nvtap::detect {
namespace {

constexpr uint64_t kLingerNs = kMinuteNs;
constexpr size_t kMaxGpus = 128;
constexpr uint64_t kHostPidKey = uint64_t{1} << 32;
constexpr uint64_t kNodeKey = UINT64_MAX;

uint64_t KeyOf(const Record& record) {
  return record.header().pid | (record.Has(kHostPid) ? kHostPidKey : 0);
}

// Any other record may be written after its process has ended.
bool ShowsLiveProcess(const Record& record) {
  return (record.type() == RecordType::kOpen || record.type() == RecordType::kIoctl) &&
         !record.Has(kInFlight | kWasInFlight | kExitLost);
}

std::string ContainerKey(std::string_view id) { return Cat("container ", id); }

}  // namespace

// Filters read a container as it is now, and it may have changed since the last call.
const ProcessFacts* Directory::Process::Facts() {
  if (!identity->attributed) return nullptr;
  if (facts == nullptr) facts = std::make_unique<ProcessFacts>(ProcessFacts{identity->names});
  const std::shared_ptr<const ContainerIdentity>& container =
      group->container != nullptr ? group->container : identity->hook_of;
  if (container != nullptr && facts->container.get() != &container->names) {
    facts->container = {container, &container->names};
  }
  return facts.get();
}

void Directory::Post(const Process& process, EventKind kind, Detail* detail) const {
  Event event = now_;
  event.kind = kind;
  event.detail = detail;
  Post(process, event);
}

Directory::Group& Directory::GroupOf(const std::string& key) {
  const auto [place, is_new] = groups_.try_emplace(key);
  if (is_new) place->second = {.id = numbering_.groups++, .key = key};
  return place->second;
}

// A sliced trace may lack the container's fact; its id is then all that is known.
std::shared_ptr<const ContainerIdentity> Directory::ContainerWithId(const std::string& id) const {
  const auto found = groups_.find(ContainerKey(id));
  if (found != groups_.end() && found->second.container != nullptr) return found->second.container;
  return std::make_shared<const ContainerIdentity>(ContainerIdentity{{{.id = id}}});
}

// A container's fact comes only once, and its next GPU process may be days away.
void Directory::MarkIdle(Group& group) {
  if (group.container == nullptr) {
    groups_.erase(groups_.find(group.key));
    return;
  }
  if (!group.idle_place) group.idle_place = idle_.insert(idle_.end(), &group);
  if (idle_.size() > limits_.idle_containers) {
    groups_.erase(groups_.find(idle_.front()->key));
    idle_.pop_front();
  }
}

void Directory::LearnContainer(const Fact& fact) {
  auto container = std::make_shared<const ContainerIdentity>(ReadContainer(fact));
  if (container->names.id.empty()) return;
  Group& group = GroupOf(ContainerKey(container->names.id));
  group.container = container;
  if (group.processes == 0) return MarkIdle(group);
  Event event = now_;
  event.kind = EventKind::kContainer;
  event.object = group.id;
  event.detail = new Detail{.identity = {.container = std::move(container)}};
  sink_.Post(group.id, event);
}

void Directory::LearnProcess(const Record& record, const Fact& fact) {
  ProcessIdentity identity = ReadProcess(record, &fact);
  if (fact.Number("is_hook") == 1 && !identity.container_id.empty()) {
    identity.hook_of = ContainerWithId(std::exchange(identity.container_id, ""));
  }
  if (const Process* known = FindByKey(KeyOf(record)); known != nullptr && !known->ended) {
    const ProcessIdentity& old = *known->identity;
    if (old.attributed && old.names.start_ns == identity.names.start_ns &&
        old.names.exe == identity.names.exe && old.names.script == identity.names.script &&
        old.container_id == identity.container_id) {
      return;
    }
  }
  Add(KeyOf(record), std::move(identity));
}

void Directory::LearnGpu(const Fact& fact) {
  Gpu gpu{BoundedText(fact, "uuid"), BoundedText(fact, "pci_address")};
  std::erase_if(gpus_, [&](const Gpu& known) { return known.pci == gpu.pci; });
  if (gpus_.size() < kMaxGpus && !gpu.uuid.empty() && !gpu.pci.empty()) {
    gpus_.push_back(std::move(gpu));
  }
}

Gpu Directory::Complete(const Gpu& gpu) const {
  const auto known = gpu.pci.empty() ? std::ranges::find(gpus_, gpu.uuid, &Gpu::uuid)
                                     : std::ranges::find(gpus_, gpu.pci, &Gpu::pci);
  return known != gpus_.end() ? *known : gpu;
}

uint8_t Directory::NumberGpu(Process& process, const GpuName& name) {
  if (name.uuid.empty() && name.pci.empty()) return kNoGpu;
  for (size_t i = 0; i < process.gpus.size(); ++i) {
    if (process.gpus[i].pci == name.pci && process.gpus[i].uuid == name.uuid) return i;
  }
  if (process.gpus.size() == kMaxGpus) return kNoGpu;
  process.gpus.push_back({std::string(name.uuid), std::string(name.pci)});
  Post(process, EventKind::kGpu, new Detail{.gpu = Complete(process.gpus.back())});
  return process.gpus.size() - 1;
}

Directory::Process* Directory::FindByKey(uint64_t key) {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : found->second;
}

Directory::Process* Directory::Find(uint32_t pid) {
  Process* process = FindByKey(pid);
  return process != nullptr ? process : FindByKey(pid | kHostPidKey);
}

Directory::Process* Directory::ProcessOf(const Record& record) {
  Process* process = FindByKey(KeyOf(record));
  if (process != nullptr && !(process->ended && ShowsLiveProcess(record))) return process;
  return Add(KeyOf(record), ReadProcess(record, nullptr));
}

Directory::Process& Directory::Node() {
  if (node_ == nullptr) node_ = &Admit(kNodeKey, GroupOf("node"), {});
  return *node_;
}

Directory::Process* Directory::Add(uint64_t key, ProcessIdentity identity) {
  if (Process* old = FindByKey(key)) End(*old);
  if (processes_.size() >= limits_.processes && !ended_.empty()) RetireOldest();

  const std::string& id = identity.container_id;
  const std::string group_key =
      id.empty() ? Cat("cgroup ", identity.names.cgroup_id) : ContainerKey(id);
  if (processes_.size() >= limits_.processes) {
    const auto found = groups_.find(group_key);
    if (processes_.size() >= 2 * limits_.processes ||
        (found != groups_.end() && found->second.processes >= limits_.processes_promised)) {
      by_key_.erase(key);
      return nullptr;
    }
  }
  Group& group = GroupOf(group_key);
  if (!id.empty()) group.container = ContainerWithId(id);
  return &Admit(key, group, std::move(identity));
}

Directory::Process& Directory::Admit(uint64_t key, Group& group, ProcessIdentity identity) {
  if (group.idle_place) idle_.erase(*std::exchange(group.idle_place, std::nullopt));
  ++group.processes;
  std::vector<uint32_t>& free = numbering_.free_processes;
  if (free.empty()) free.push_back(numbering_.processes++);
  Process& process = processes_[free.back()];
  process = {.number = free.back(),
             .group = &group,
             .key = key,
             .identity = std::make_shared<const ProcessIdentity>(std::move(identity))};
  free.pop_back();
  by_key_[key] = &process;

  Event event = now_;
  event.kind = EventKind::kProcess;
  event.object = group.id;
  event.amount = trace_id_;
  event.detail = new Detail{.identity = process.Identify(), .name = node_name_};
  Post(process, event);
  return process;
}

void Directory::NoteExit(const Record& record) {
  if (Process* process = FindByKey(KeyOf(record))) End(*process);
}

void Directory::End(Process& process) {
  if (std::exchange(process.ended, true)) return;
  ended_.emplace_back(now_.clock_ns, &process);
  Post(process, EventKind::kExit);
}

void Directory::RetireEnded() {
  while (!ended_.empty() && now_.clock_ns - ended_.front().first >= kLingerNs) RetireOldest();
}

void Directory::RetireOldest() {
  Process& process = *ended_.front().second;
  ended_.pop_front();
  Post(process, EventKind::kRetire);
  if (FindByKey(process.key) == &process) by_key_.erase(process.key);
  if (--process.group->processes == 0) MarkIdle(*process.group);
  numbering_.free_processes.push_back(process.number);
  processes_.erase(numbering_.free_processes.back());
}

}  // namespace nvtap::detect
