#include "decoder/graph/ledger.h"

#include <algorithm>

namespace nvtap::graph {
namespace {

// A loss is counted a moment after its record is stamped, and a process's start is on another
// clock.
constexpr uint64_t kGapMarginNs = 100'000'000;

}  // namespace

Charge::Charge(Process& owner, Gpu* gpu) : owner_(&owner), gpu_(gpu) {
  if (gpu == nullptr) return;
  auto& gpus = owner.group->gpus;
  auto place = gpus.find(gpu->uuid);
  if (place == gpus.end()) {
    const UuidName uuid = gpus.size() < kMaxGpus ? gpu->uuid : UuidName();
    place = gpus.try_emplace(uuid, Gpu{.uuid = uuid}).first;
  }
  group_gpu_ = &place->second;
  if (group_gpu_->pci.empty() && !group_gpu_->uuid.empty()) group_gpu_->pci = gpu->pci;
}

template <typename Change>
void Charge::Apply(Change change) const {
  change(owner_->usage);
  change(owner_->group->usage);
  if (gpu_ == nullptr) return;
  change(gpu_->usage);
  change(group_gpu_->usage);
}

void Charge::AddContext() const {
  Apply([](Usage& usage) { usage.contexts.Add(1); });
}

void Charge::RemoveContext() const {
  Apply([](Usage& usage) { usage.contexts.Remove(1); });
}

void Charge::AddMemory(MemoryKind kind, std::optional<uint64_t> size) const {
  Apply([&](Usage& usage) { usage.memory[static_cast<size_t>(kind)].Add(size); });
}

void Charge::RemoveMemory(MemoryKind kind, std::optional<uint64_t> size) const {
  Apply([&](Usage& usage) { usage.memory[static_cast<size_t>(kind)].Remove(size); });
}

void Charge::Doubt(MemoryKind kind) const {
  Apply([&](Usage& usage) { usage.memory[static_cast<size_t>(kind)].Doubt(); });
}

void Ledger::Adopt(std::unique_ptr<Process> process) {
  const Process* address = process.get();
  processes_.emplace(address, std::move(process));
}

void Ledger::Enlist(Process& process, const Record& record, uint64_t position) {
  process.first_call = position;
  if (!process.is_crowd) std::ranges::copy(record.header().comm, process.comm_letters.begin());
  if (!StartedAfterGaps(process.identity->start_ns)) process.MarkPartial();
  processes_since_gap_.insert(&process);

  Group& group = *process.group;
  if (group.processes++ != 0) return;
  group.partial |= !StartedAfterGaps(group.container ? group.container->start_ns : std::nullopt);
  groups_since_gap_.insert(&group);
}

void Ledger::Retire(Process& process, bool ends_group) {
  process.is_retired = true;
  if (process.borrowed_entries != 0) Repay(process);
  if (ends_group) groups_since_gap_.erase(process.group.get());
  const auto forget = [this](Process* retired) {
    if (retired->entries != 0) return false;
    processes_since_gap_.erase(retired);
    processes_.erase(retired);
    return true;
  };
  if (!forget(&process)) retired_.push_back(&process);
  if (retired_.size() <= 2 * retired_after_sweep_) return;
  std::erase_if(retired_, forget);
  retired_after_sweep_ = retired_.size();
}

void Ledger::Absorb(Ledger& other) {
  processes_.merge(other.processes_);
  retired_.insert(retired_.end(), other.retired_.begin(), other.retired_.end());
  processes_since_gap_.merge(other.processes_since_gap_);
  groups_since_gap_.merge(other.groups_since_gap_);
}

bool Ledger::StartedAfterGaps(std::optional<uint64_t> start_ns) const {
  return gaps_.count == 0 ||
         (start_ns && *start_ns > gaps_.end_ns && *start_ns - gaps_.end_ns > kGapMarginNs);
}

// The earlier gaps have dealt with the others.
void Ledger::MarkThoseSinceGap() {
  for (Process* process : processes_since_gap_) {
    if (process->holds_anything()) process->MarkPartial();
  }
  // A whole process of any group may have gone unseen.
  for (Group* group : groups_since_gap_) group->partial = true;
  processes_since_gap_.clear();
  groups_since_gap_.clear();
}

bool Ledger::Borrow(Process& process) const {
  if (process.entries < limits_.entries_per_process) {
    size_t& lent = Totals().lent_entries;
    const size_t loan = std::min(limits_.entries_promised, limits_.entries_to_lend - lent);
    lent += loan;
    process.borrowed_entries += loan;
    if (loan != 0) return true;
  }
  process.over_limit = true;
  process.MarkPartial();
  return false;
}

void Ledger::Repay(Process& process) const {
  Totals().lent_entries -= std::exchange(process.borrowed_entries, 0);
}

}  // namespace nvtap::graph
