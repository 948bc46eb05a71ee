#include "decoder/queue/scheduler.h"

#include <algorithm>
#include <cstring>

namespace nvtap::queue {
namespace {

// Whether only a signal runs it. A QMD that runs once and no more is taken to run when it is
// submitted, so that lost pushes cannot hold up the rest of its stream.
bool IsGraphNode(const Qmd& qmd) {
  const QmdLayout& layout = qmd.layout;
  return (layout.requires_scheduling.In(qmd.words) != 0 ||
          layout.dependence_counter.In(qmd.words) != 0) &&
         (!layout.rearms.exists() || layout.rearms.In(qmd.words) != 0);
}

}  // namespace

bool Qmd::is_kernel() const {
  return layout.type.In(words) >= layout.first_grid_type && layout.is_queue.In(words) == 0 &&
         layout.grid[0].In(words) != 0 && program() != 0;
}

uint64_t Qmd::program() const {
  return (uint64_t{layout.program_upper.In(words)} << 32 | layout.program_lower.In(words))
         << layout.program_shift;
}

uint32_t Qmd::grid(size_t axis) const {
  const bool has_clusters = layout.type.In(words) > layout.first_grid_type;
  return layout.grid[axis].In(words) * (has_clusters ? layout.cluster[axis].In(words) : 1);
}

uint32_t Qmd::shared_bytes() const {
  const uint32_t reserved = layout.rearms.exists() ? 1024 : 0;
  return std::max(layout.shared_size.In(words) << layout.shared_shift, reserved) - reserved;
}

std::optional<Command> Qmd::release(size_t index) const {
  const QmdLayout::Release& fields = layout.releases[index];
  if (fields.enable.In(words) == 0) return std::nullopt;
  return Command{Command::Kind::kRelease,
                 fields.adds.In(words) != 0 ? Command::Op::kAdd : Command::Op::kSet,
                 uint64_t{fields.address_upper.In(words)} << 32 | fields.address_lower.In(words),
                 fields.payload.In(words)};
}

bool Scheduler::Take(const Command& command, bool launches, OnRun on_run) {
  const auto* data = reinterpret_cast<const uint8_t*>(command.data);
  const uint64_t block = command.address >> kQmdShift;
  switch (command.kind) {
    case Command::Kind::kWrite:
      if (!launches) {
        Write(command.address, {data, command.amount});
      } else if (command.amount == sizeof(uint32_t)) {
        const uint64_t* branch = branches_.empty() ? nullptr : branches_.Find(command.address);
        if (branch != nullptr && due_branches_.size() < kMaxBlocks)
          due_branches_.push_back(*branch);
      } else if (command.address < kLowAddresses) {
        // The rest of what a launch writes is its arguments.
        const bool is_qmd = command.address % kBlockSize == 0;
        Write(command.address,
              {data, is_qmd ? std::min(command.amount, kBlockSize) : command.amount});
        if (is_qmd && command.amount < kBlockSize) NoteLaunchedByDevice(block);
      }
      return true;
    case Command::Kind::kSubmit: {
      Block* qmd = data != nullptr ? &blocks_[block] : blocks_.Find(block);
      if (data != nullptr) {
        std::memcpy(qmd->words.data(), data, kBlockSize);
        qmd->tags = {};
      }
      bool known = Run(qmd, Signal::kSubmit, on_run);
      for (; !due_branches_.empty(); due_branches_.pop_back()) {
        known &= Run(blocks_.Find(due_branches_.back()), Signal::kSubmit, on_run);
      }
      return known;
    }
    case Command::Kind::kDecrement:
      return Run(blocks_.Find(block), Signal::kDecrement, on_run);
    default:
      return true;
  }
}

// A branch is written from its last QMD to its first.
void Scheduler::NoteLaunchedByDevice(uint64_t block) {
  constexpr size_t kMaxLength = 4096;
  uint64_t next = block;
  for (size_t length = 0; length < kMaxLength && fuel_ != 0; ++length, --fuel_) {
    const Block* found = blocks_.Find(next);
    const QmdLayout* layout = found != nullptr ? QmdLayout::Of(found->words.data()) : nullptr;
    if (layout == nullptr || layout->rearms.exists()) return;
    const Qmd qmd{*layout, found->words.data()};
    if (length == 0 && IsGraphNode(qmd)) return;
    if (layout->dependents[0].enable.In(qmd.words) == 0) {
      if (const std::optional<Command> release = qmd.release(0))
        branches_[release->address] = block;
      return;
    }
    next = layout->dependents[0].pointer.In(qmd.words);
  }
}

bool Scheduler::Run(Block* first, Signal::Kind kind, OnRun on_run) {
  signals_.clear();
  bool known = fuel_ != 0 && Deliver(first, kind, on_run);
  for (size_t next = 0; next < signals_.size(); ++next) {
    if (fuel_ == 0) return false;
    const Signal signal = signals_[next];
    known &= Deliver(blocks_.Find(signal.block), signal.kind, on_run) || signal.may_be_unwritten;
  }
  return known;
}

bool Scheduler::Deliver(Block* block, Signal::Kind kind, OnRun on_run) {
  --fuel_;
  const QmdLayout* layout = block != nullptr ? QmdLayout::Of(block->words.data()) : nullptr;
  if (layout == nullptr) return false;
  const Qmd qmd{*layout, block->words.data()};
  const bool is_submitted = kind == Signal::kSubmit;
  if (is_submitted == IsGraphNode(qmd) && (is_submitted || layout->rearms.exists())) return true;
  if (kind == Signal::kDecrement &&
      ++block->dependences_met < layout->dependence_counter.In(qmd.words))
    return true;
  block->dependences_met = 0;
  for (const QmdLayout::Dependent& dependent : layout->dependents) {
    if (dependent.enable.In(qmd.words) == 0) continue;
    const bool decrements = dependent.action.In(qmd.words) == layout->decrement_action;
    // From the H100 on, an empty QMD points to where the stream's next launch will be.
    signals_.push_back({dependent.pointer.In(qmd.words),
                        decrements ? Signal::kDecrement : Signal::kSchedule,
                        layout->type.In(qmd.words) < layout->first_grid_type});
  }
  on_run(qmd);
  return true;
}

void Scheduler::Write(uint64_t address, Bytes bytes) {
  while (!bytes.empty()) {
    Block& block = blocks_[address >> kQmdShift];
    const size_t offset = address % kBlockSize;
    const size_t size = std::min(bytes.size(), kBlockSize - offset);
    std::memcpy(reinterpret_cast<uint8_t*>(block.words.data()) + offset, bytes.data(), size);
    block.tags = {};
    address += size;
    bytes = bytes.subspan(size);
  }
}

void Scheduler::Forget(uint64_t address, uint64_t size) {
  const uint64_t count = std::min(RoundUp(size, kBlockSize) >> kQmdShift, kMaxBlocks);
  for (uint64_t i = 0; i < count; ++i) blocks_.Erase((address >> kQmdShift) + i);
}

Bytes Scheduler::CodeAt(uint64_t address) {
  const Block* block = address % kCodeUnit == 0 ? blocks_.Find(address >> kQmdShift) : nullptr;
  return block == nullptr ? Bytes()
                          : BytesOf(block->words).subspan(address % kBlockSize, kCodeUnit);
}

uint32_t* Scheduler::TagAt(uint64_t address) {
  Block* block = blocks_.Find(address >> kQmdShift);
  return block == nullptr ? nullptr : &block->tags[address % kBlockSize / kCodeUnit];
}

}  // namespace nvtap::queue
