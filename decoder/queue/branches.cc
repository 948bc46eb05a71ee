#include "decoder/queue/branches.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"

namespace nvtap::queue {
namespace {

constexpr size_t kMaxPredecessors = 1024;

}  // namespace

bool Branches::HasNewEnd(uint64_t semaphore) const {
  const Branch* branch = branches_.Peek(semaphore);
  return branch != nullptr && branch->is_rewritten;
}

void Branches::NoteNode(uint64_t block, const Qmd& qmd) {
  for (const QmdLayout::Dependent& dependent : qmd.layout.dependents) {
    if (dependent.enable.In(qmd.words) == 0) continue;
    std::vector<uint64_t>& known = predecessors_[dependent.pointer.In(qmd.words)];
    if (std::ranges::count(known, block) != 0) continue;
    if (known.size() == kMaxPredecessors) known.erase(known.begin());
    known.push_back(block);
  }
  const std::optional<Command> release = qmd.release(0);
  if (!release) return;
  Branch& branch = branches_[release->address];
  branch.end = block;
  branch.is_rewritten = wrote_end_ = true;
}

void Branches::NoteSignalled(const Qmd& qmd) {
  if (const std::optional<Command> release = qmd.release(0)) branches_.Erase(release->address);
}

std::span<const uint64_t> Branches::NodesBefore(uint64_t semaphore, const GpuMemory& memory,
                                                absl::FunctionRef<uint64_t()> signature,
                                                size_t& fuel) {
  Branch* branch = branches_.Find(semaphore);
  if (branch == nullptr) return {};
  if (std::exchange(branch->is_rewritten, false)) {
    // A new graph often gets both the semaphore and the last QMD of one that is gone.
    const uint64_t current = signature();
    if (std::exchange(branch->signature, current) != current) branch->nodes.clear();
    FindNodes(*branch, memory, fuel);
  }
  return branch->nodes;
}

// What has run since it was written is started by a signal, or belongs to a graph that is gone.
// An update writes only single nodes again, though, so those that were found before still count.
void Branches::FindNodes(Branch& branch, const GpuMemory& memory, size_t& fuel) const {
  const absl::flat_hash_set<uint64_t> before(branch.nodes.begin(), branch.nodes.end());
  branch.nodes.clear();
  absl::flat_hash_set<uint64_t> seen = {branch.end};
  // Each node, and how many of its predecessors have been tried.
  std::vector<std::pair<uint64_t, size_t>> path = {{branch.end, 0}};
  for (; !path.empty() && fuel != 0; --fuel) {
    const uint64_t node = path.back().first;
    const std::vector<uint64_t>* all = predecessors_.Peek(node);
    if (all == nullptr || path.back().second == all->size()) {
      branch.nodes.push_back(node);
      path.pop_back();
      continue;
    }
    const uint64_t earlier = (*all)[path.back().second++];
    const GpuMemory::Block* block = memory.Peek(earlier);
    const std::optional<Qmd> qmd = GpuMemory::QmdIn(block);
    if (qmd && (block->ran_in_push == 0 || before.contains(earlier)) && qmd->LeadsTo(node) &&
        seen.insert(earlier).second)
      path.emplace_back(earlier, 0);
  }
}

}  // namespace nvtap::queue
