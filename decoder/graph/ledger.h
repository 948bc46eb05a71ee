#ifndef NVTAP_DECODER_GRAPH_LEDGER_H_
#define NVTAP_DECODER_GRAPH_LEDGER_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "decoder/graph/process.h"

namespace nvtap::graph {

// An entry is one file, object, range, mapping, registration or export. At a limit nothing live is
// evicted: the process that asks for more is refused, and becomes partial.
struct Limits {
  size_t entries_per_process = 1 << 18;
  size_t entries_promised = 1 << 11;  // Each process gets these, whatever the others hold.
  size_t entries_to_lend = 1 << 21;   // What the processes of a trace may hold beyond that.
  size_t processes = 1 << 15;
  // Each group gets these, whatever the others hold, up to twice `processes` in all.
  size_t processes_promised = 64;
  size_t idle_containers = 1 << 13;  // Known, but without a process.
};

// The places so far where records of any process may be missing.
struct Gaps {
  uint64_t count = 0;
  uint64_t end_ns = 0;  // Of the latest. UINT64_MAX until that is known.
};

// What all the graphs of one trace share.
struct TraceTotals {
  uint64_t contexts_made = 0;
  size_t lent_entries = 0;
};

// Gives a graph the totals of its trace as they are after all earlier records, whichever shards
// those went to. It may wait for them, so it is for rare events.
class TotalsInTurn {
 public:
  virtual TraceTotals& Totals() = 0;

 protected:
  ~TotalsInTurn() = default;
};

// The totals that one context or allocation counts towards.
class Charge {
 public:
  Charge() = default;
  Charge(Process& owner, Gpu* gpu);

  void AddContext() const;
  void RemoveContext() const;
  void AddMemory(MemoryKind kind, std::optional<uint64_t> size) const;
  void RemoveMemory(MemoryKind kind, std::optional<uint64_t> size) const;
  void Doubt(MemoryKind kind) const;

 private:
  template <typename Change>
  void Apply(Change change) const;

  Process* owner_ = nullptr;
  Gpu* gpu_ = nullptr;  // The owner's, and the same in its group. Both may be null.
  Gpu* group_gpu_ = nullptr;
};

// Held by every entry. It counts against its process's limit, and keeps that process, with its
// GPUs, in memory.
class Reservation {
 public:
  explicit Reservation(Process& owner) : owner_(&owner) { ++owner.entries; }
  Reservation(Reservation&& other) noexcept : owner_(std::exchange(other.owner_, nullptr)) {}
  Reservation& operator=(Reservation&& other) noexcept {
    std::swap(owner_, other.owner_);
    return *this;
  }
  ~Reservation() {
    if (owner_ != nullptr) --owner_->entries;
  }

  Process& owner() const { return *owner_; }

 private:
  Process* owner_;
};

// The processes of one graph: how much of it they may take up, and what gaps they have suffered.
class Ledger {
 public:
  explicit Ledger(const Limits& limits) : limits_(limits) {}
  Ledger(const Ledger&) = delete;

  // Before each record, and before the graph is read. A gap reaches a graph only now, so that a
  // loss costs nothing for each idle container.
  void CatchUp(const Gaps& gaps) {
    if (gaps.count != gaps_.count) MarkThoseSinceGap();
    gaps_ = gaps;
  }
  void SetTurn(TotalsInTurn& turn) { turn_ = &turn; }
  TraceTotals& Totals() const { return turn_->Totals(); }

  void Adopt(std::unique_ptr<Process> process);
  // At the first call of the process. `position` is that of the record in the input.
  void Enlist(Process& process, const Record& record, uint64_t position);
  // The process goes now, or once other processes have let go of its memory.
  void Retire(Process& process, bool ends_group);
  // Both have caught up with the same gaps.
  void Absorb(Ledger& other);

  // Whatever began before the latest gap in its owner's records may have changed unseen.
  uint64_t gaps(const Process& owner) const { return gaps_.count + owner.own_gaps; }

  // Ask once before adding a few entries. A refusal marks the process.
  bool HasRoom(Process& process) const {
    return process.entries < std::min(limits_.entries_promised + process.borrowed_entries,
                                      limits_.entries_per_process) ||
           Borrow(process);
  }
  // Gives back the room that a process borrowed, if it holds little enough by now.
  void Settle(Process& process) const {
    if (process.borrowed_entries != 0 && process.entries < limits_.entries_promised / 2) {
      Repay(process);
    }
  }

  // In no order.
  template <typename Visitor>
  void VisitProcesses(const Visitor& visit) const {
    for (const auto& [address, process] : processes_) visit(*process);
  }

 private:
  bool Borrow(Process& process) const;
  void Repay(Process& process) const;
  void MarkThoseSinceGap();
  bool StartedAfterGaps(std::optional<uint64_t> start_ns) const;

  const Limits& limits_;
  TotalsInTurn* turn_ = nullptr;
  Gaps gaps_;
  absl::flat_hash_map<const Process*, std::unique_ptr<Process>> processes_;
  std::vector<Process*> retired_;  // Those that still have entries.
  size_t retired_after_sweep_ = 0;
  absl::flat_hash_set<Process*> processes_since_gap_;
  absl::flat_hash_set<Group*> groups_since_gap_;
};

}  // namespace nvtap::graph

#endif  // NVTAP_DECODER_GRAPH_LEDGER_H_
