#include "decoder/queue/scheduler.h"

#include <algorithm>
#include <cstring>

#include "absl/container/flat_hash_set.h"

namespace nvtap::queue {
namespace {

constexpr size_t kMaxPredecessors = 1024;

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

bool Qmd::LeadsTo(uint64_t block) const {
  return std::ranges::any_of(layout.dependents, [&](const QmdLayout::Dependent& dependent) {
    return dependent.enable.In(words) != 0 && dependent.pointer.In(words) == block;
  });
}

std::optional<Qmd> Scheduler::QmdIn(const Block* block) {
  const QmdLayout* layout = block != nullptr ? QmdLayout::Of(block->words.data()) : nullptr;
  if (layout == nullptr) return std::nullopt;
  return Qmd{*layout, block->words.data()};
}

bool Scheduler::Take(const Command& command, bool launches, OnRun on_run) {
  const auto* data = reinterpret_cast<const uint8_t*>(command.data);
  const uint64_t block = command.address >> kQmdShift;
  switch (command.kind) {
    case Command::Kind::kWrite:
      if (!launches) {
        Write(command.address, {data, command.amount});
      } else if (command.address < kLowAddresses && !ArmsSemaphore(command)) {
        // The rest of what a launch writes is its arguments.
        const bool is_qmd = command.address % kBlockSize == 0;
        Write(command.address,
              {data, is_qmd ? std::min(command.amount, kBlockSize) : command.amount});
      }
      // Turing's nodes are only written, and those of later GPUs are submitted too.
      if (command.address < kLowAddresses && command.address % kBlockSize == 0 &&
          command.amount < kBlockSize) {
        const std::optional<Qmd> qmd = QmdIn(blocks_.Peek(block));
        if (qmd && !qmd->layout.rearms.exists()) NoteNode(block, *qmd);
      }
      return true;
    case Command::Kind::kSubmit: {
      Block* contents = data != nullptr ? &blocks_[block] : blocks_.Find(block);
      // Write would look the block up again, and copy with a size that is not constant.
      if (data != nullptr) {
        std::memcpy(contents->words.data(), data, kBlockSize);
        contents->tags = {};
        contents->ran_in_push = 0;
      }
      const bool known = Run(contents, Signal::kSubmit, on_run);
      if (contents == nullptr || contents->ran_in_push != 0) return known;
      if (const std::optional<Qmd> node = QmdIn(contents)) NoteNode(block, *node);
      return known;
    }
    case Command::Kind::kDecrement:
      return Run(blocks_.Find(block), Signal::kDecrement, on_run);
    default:
      return true;
  }
}

void Scheduler::NoteNode(uint64_t block, const Qmd& qmd) {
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
  branch.is_rewritten = true;
}

// Each launch of a graph starts the same QMDs and arms the same semaphores.
uint64_t Scheduler::SignatureOf(std::span<const Command> commands) const {
  uint64_t signature = 0;
  for (const Command& command : commands) {
    const std::optional<Qmd> submitted = command.kind == Command::Kind::kSubmit
                                             ? QmdIn(blocks_.Peek(command.address >> kQmdShift))
                                             : std::nullopt;
    if (ArmsSemaphore(command) || (submitted && !IsGraphNode(*submitted)))
      signature += absl::Hash<uint64_t>()(command.address);
  }
  return signature;
}

bool Scheduler::EndPush(std::span<const Command> commands, OnRun on_run) {
  const uint64_t push = push_++;
  if (branches_.empty()) return true;
  std::optional<uint64_t> signature;
  for (const Command& command : commands) {
    Branch* branch = ArmsSemaphore(command) ? branches_.Find(command.address) : nullptr;
    if (branch == nullptr) continue;
    if (std::exchange(branch->is_rewritten, false)) {
      if (!signature) signature = SignatureOf(commands);
      // A new graph often gets both the semaphore and the last QMD of one that is gone.
      if (std::exchange(branch->signature, *signature) != *signature) branch->nodes.clear();
      FindNodes(*branch);
    }
    if (fuel_ == 0) return false;
    for (const uint64_t node : branch->nodes) {
      Block* block = blocks_.Find(node);
      const std::optional<Qmd> qmd = QmdIn(block);
      if (!qmd || fuel_ == 0) return false;
      --fuel_;
      block->dependences_met = 0;
      if (std::exchange(block->ran_in_push, push) != push) on_run(*qmd);
    }
  }
  return true;
}

// What has run since it was written is started by a signal, or belongs to a graph that is gone.
// An update writes only single nodes again, though, so those that were found before still count.
void Scheduler::FindNodes(Branch& branch) {
  const absl::flat_hash_set<uint64_t> before(branch.nodes.begin(), branch.nodes.end());
  branch.nodes.clear();
  absl::flat_hash_set<uint64_t> seen = {branch.end};
  // Each node, and how many of its predecessors have been tried.
  std::vector<std::pair<uint64_t, size_t>> path = {{branch.end, 0}};
  for (; !path.empty() && fuel_ != 0; --fuel_) {
    const uint64_t node = path.back().first;
    const std::vector<uint64_t>* all = predecessors_.Peek(node);
    if (all == nullptr || path.back().second == all->size()) {
      branch.nodes.push_back(node);
      path.pop_back();
      continue;
    }
    const uint64_t earlier = (*all)[path.back().second++];
    const Block* block = blocks_.Peek(earlier);
    const std::optional<Qmd> qmd = QmdIn(block);
    if (qmd && (block->ran_in_push == 0 || before.contains(earlier)) && qmd->LeadsTo(node) &&
        seen.insert(earlier).second)
      path.emplace_back(earlier, 0);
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
  const std::optional<Qmd> found = QmdIn(block);
  if (!found) return false;
  const Qmd& qmd = *found;
  const bool is_submitted = kind == Signal::kSubmit;
  if (is_submitted == IsGraphNode(qmd) && (is_submitted || qmd.layout.rearms.exists())) return true;
  if (kind == Signal::kDecrement &&
      ++block->dependences_met < qmd.layout.dependence_counter.In(qmd.words))
    return true;
  block->dependences_met = 0;
  block->ran_in_push = push_;
  // A signal reaches this end, or the semaphore has passed to it from a graph that is gone.
  if (const std::optional<Command> release = branches_.empty() ? std::nullopt : qmd.release(0))
    branches_.Erase(release->address);
  for (const QmdLayout::Dependent& dependent : qmd.layout.dependents) {
    if (dependent.enable.In(qmd.words) == 0) continue;
    const bool decrements = dependent.action.In(qmd.words) == qmd.layout.decrement_action;
    // From the H100 on, an empty QMD points to where the stream's next launch will be.
    signals_.push_back({dependent.pointer.In(qmd.words),
                        decrements ? Signal::kDecrement : Signal::kSchedule,
                        qmd.layout.type.In(qmd.words) < qmd.layout.first_grid_type});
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
    block.ran_in_push = 0;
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
