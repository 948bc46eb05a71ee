#include "decoder/queue/scheduler.h"

#include <algorithm>

namespace nvtap::queue {

void Scheduler::Take(const Command& command, bool launches, OnRun on_run) {
  const uint64_t block = command.address >> kQmdShift;
  switch (command.kind) {
    case Command::Kind::kWrite:
      if (!launches || !(WritesArguments(command) || ArmsSemaphore(command)))
        TakeWrite(command, launches);
      return;
    case Command::Kind::kSubmit: {
      Block* contents = command.data != nullptr
                            ? &memory_.WriteBlock(command.address, command.bytes())
                            : memory_.Find(block);
      has_met_unknown_ |= !Run(contents, Signal::kSubmit, on_run);
      if (contents == nullptr || contents->ran_in_push != 0) return;
      if (const std::optional<Qmd> node = GpuMemory::QmdIn(contents))
        branches_.NoteNode(block, *node);
      return;
    }
    case Command::Kind::kDecrement:
      has_met_unknown_ |= !Run(memory_.Find(block), Signal::kDecrement, on_run);
      return;
    default:
      return;
  }
}

void Scheduler::TakeWrite(const Command& write, bool launches) {
  const bool may_be_qmd =
      write.address < kLowAddresses && write.address % GpuMemory::kBlockSize == 0;
  if (!may_be_qmd || (!launches && write.amount >= GpuMemory::kBlockSize))
    return memory_.Write(write.address, write.bytes());
  const Block& block = memory_.WriteBlock(write.address, write.bytes());
  if (write.amount >= GpuMemory::kBlockSize) return;
  // Turing's nodes are only written, and those of later GPUs are submitted too.
  const std::optional<Qmd> qmd = GpuMemory::QmdIn(&block);
  if (qmd && !qmd->layout.rearms.exists()) branches_.NoteNode(write.address >> kQmdShift, *qmd);
}

// Each launch of a graph starts the same QMDs and arms the same semaphores.
uint64_t Scheduler::SignatureOf(std::span<const Command> commands) const {
  uint64_t signature = 0;
  for (const Command& command : commands) {
    const std::optional<Qmd> submitted =
        command.kind == Command::Kind::kSubmit
            ? GpuMemory::QmdIn(memory_.Peek(command.address >> kQmdShift))
            : std::nullopt;
    if (ArmsSemaphore(command) || (submitted && !submitted->is_graph_node()))
      signature += absl::Hash<uint64_t>()(command.address);
  }
  return signature;
}

bool Scheduler::EndPush(std::span<const Command> commands, bool launches, OnRun on_run) {
  const bool known = branches_.empty() || RunBranches(commands, on_run);
  ++push_;
  open_ends_.clear();
  if (released_.size() > 1) std::ranges::sort(released_);
  for (const Command& command : commands) {
    if (launches && ArmsSemaphore(command) &&
        !std::ranges::binary_search(released_, command.address))
      open_ends_.push_back(command.address);
  }
  // From the H100 on, plain launches are chained by empty QMDs, which are sent only once and so
  // may have been missed. A launch that reaches its ends without a node lacks nothing else.
  const bool is_plain = !std::exchange(has_run_node_, false) && !released_.empty() &&
                        std::ranges::any_of(commands, ArmsSemaphore);
  released_.clear();
  return (!std::exchange(has_met_unknown_, false) || is_plain) && known && open_ends_.empty();
}

void Scheduler::NoteRun(const Qmd& qmd) {
  has_run_node_ |= qmd.is_graph_node() && qmd.is_kernel();
  if (const std::optional<Command> release = qmd.release(0)) released_.push_back(release->address);
}

bool Scheduler::RunBranches(std::span<const Command> commands, OnRun on_run) {
  branches_.EndPush(std::ranges::any_of(commands, ArmsSemaphore));
  std::optional<uint64_t> known_signature;
  const auto signature = [&] {
    return known_signature ? *known_signature : known_signature.emplace(SignatureOf(commands));
  };
  for (const Command& command : commands) {
    if (!ArmsSemaphore(command)) continue;
    for (const uint64_t node : branches_.NodesBefore(command.address, memory_, signature, fuel_)) {
      Block* block = memory_.Find(node);
      const std::optional<Qmd> qmd = GpuMemory::QmdIn(block);
      if (!qmd || fuel_ == 0) return false;
      --fuel_;
      block->dependences_met = 0;
      if (std::exchange(block->ran_in_push, push_) == push_) continue;
      NoteRun(*qmd);
      on_run(*qmd);
    }
    if (fuel_ == 0) return false;
  }
  return true;
}

bool Scheduler::Run(Block* first, Signal::Kind kind, OnRun on_run) {
  signals_.clear();
  bool known = fuel_ != 0 && Deliver(first, kind, on_run);
  for (size_t next = 0; next < signals_.size(); ++next) {
    if (fuel_ == 0) return false;
    const Signal signal = signals_[next];
    known &= Deliver(memory_.Find(signal.block), signal.kind, on_run) || signal.may_be_unwritten;
  }
  return known;
}

bool Scheduler::Deliver(Block* block, Signal::Kind kind, OnRun on_run) {
  --fuel_;
  const std::optional<Qmd> found = GpuMemory::QmdIn(block);
  if (!found) return false;
  const Qmd& qmd = *found;
  const bool is_submitted = kind == Signal::kSubmit;
  if (is_submitted == qmd.is_graph_node() && (is_submitted || qmd.layout.rearms.exists()))
    return true;
  if (kind == Signal::kDecrement &&
      ++block->dependences_met < qmd.layout.dependence_counter.In(qmd.words))
    return true;
  block->dependences_met = 0;
  // A push starts each node once. Only the remains of several graphs can form a cycle.
  if (std::exchange(block->ran_in_push, push_) == push_) return false;
  if (!branches_.empty()) branches_.NoteSignalled(qmd);
  for (const QmdLayout::Dependent& dependent : qmd.layout.dependents) {
    if (dependent.enable.In(qmd.words) == 0) continue;
    const bool decrements = dependent.action.In(qmd.words) == qmd.layout.decrement_action;
    // From the H100 on, an empty QMD points to where the stream's next launch will be.
    signals_.push_back({dependent.pointer.In(qmd.words),
                        decrements ? Signal::kDecrement : Signal::kSchedule,
                        qmd.layout.type.In(qmd.words) < qmd.layout.first_grid_type});
  }
  NoteRun(qmd);
  on_run(qmd);
  return true;
}

}  // namespace nvtap::queue
