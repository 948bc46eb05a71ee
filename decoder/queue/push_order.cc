#include "decoder/queue/push_order.h"

#include "decoder/queue/scheduler.h"
#include "decoder/queue/slice.h"

namespace nvtap::queue {
namespace {

using Kind = Command::Kind;

constexpr size_t kMaxHeldBytes = 16 << 20;
// libcuda arms a semaphore with 5 at first, then with 9, and so on.
constexpr uint32_t kFirstArming = 5;
constexpr uint32_t kArmingStep = 4;

Words DataOf(const Command& command) {
  if (command.data == nullptr) return {};
  return {command.data, RoundUp(command.amount, sizeof(uint32_t)) / sizeof(uint32_t)};
}

bool Uploads(const Command& command) {
  return command.kind == Kind::kWrite && !Scheduler::ArmsSemaphore(command);
}

size_t BytesIn(const PushOrder::Held& held) {
  return sizeof held + std::span(held.commands).size_bytes() + Words(held.data).size_bytes();
}

}  // namespace

bool PushOrder::is_full() const { return held_bytes_ > kMaxHeldBytes; }

const PushOrder::Held* PushOrder::FirstOf(uint8_t channel) const {
  const auto found = held_.find(channel);
  return found != held_.end() ? &found->second.front() : nullptr;
}

bool PushOrder::HoldsAny(absl::FunctionRef<bool(const Command&)> matches) const {
  for (const auto& [channel, pushes] : held_) {
    for (const Held& held : pushes) {
      if (std::ranges::any_of(held.commands, matches)) return true;
    }
  }
  return false;
}

void PushOrder::Hold(uint8_t channel, const ParsedPush& push, std::span<const Command> commands,
                     uint64_t now_ns) {
  Held& held =
      held_[channel].emplace_back(Held{channel, push, now_ns, {commands.begin(), commands.end()}});
  size_t words = 0;
  for (const Command& command : commands) words += DataOf(command).size();
  held.data.reserve(words);
  for (Command& command : held.commands) {
    const Words data = DataOf(command);
    if (!data.empty()) command.data = &*held.data.insert(held.data.end(), data.begin(), data.end());
  }
  held_bytes_ += BytesIn(held);
  CountUploads(held, 1);
}

// One that also arms a semaphore has its place in the order of that.
void PushOrder::CountUploads(const Held& held, int change) {
  if (std::ranges::any_of(held.commands, Scheduler::ArmsSemaphore)) return;
  for (const Command& command : held.commands) {
    if (!Uploads(command)) continue;
    const int count = held_uploads_[command.address] += change;
    if (count == 0) held_uploads_.erase(command.address);
  }
}

void PushOrder::HandOn(uint64_t overdue_before_ns, absl::FunctionRef<void(const Held&)> take) {
  const auto take_first = [&](std::deque<Held>& pushes) {
    take(pushes.front());
    CountUploads(pushes.front(), -1);
    held_bytes_ -= BytesIn(pushes.front());
    pushes.pop_front();
  };
  const auto is_overdue = [&](const auto& entry) {
    return entry.second.front().read_ns < overdue_before_ns;
  };
  const auto rank = [this](const auto& entry) {
    const Held& held = entry.second.front();
    return std::tuple(WaitOf(held.commands), ReplaysHeldUpload(held), held.read_ns);
  };
  for (size_t bytes_before = 0; std::exchange(bytes_before, held_bytes_) != held_bytes_;) {
    for (auto& [channel, pushes] : held_) {
      while (!pushes.empty() && WaitOf(pushes.front().commands) == Wait::kNone) take_first(pushes);
    }
    if (held_bytes_ == bytes_before && std::ranges::any_of(held_, is_overdue))
      take_first(std::ranges::min_element(held_, {}, rank)->second);
    std::erase_if(held_, [](const auto& entry) { return entry.second.empty(); });
  }
}

bool PushOrder::ReplaysHeldUpload(const Held& held) const {
  return std::ranges::none_of(held.commands, Uploads) &&
         std::ranges::any_of(held.commands, [this](const Command& command) {
           return command.kind == Kind::kSubmit && held_uploads_.contains(command.address);
         });
}

// libcuda leaves out the wait for a launch or an upload that it knows to be over, but arms in order
// all the same. A semaphore that is new, or has rested since an upload, may be that of a graph
// whose own upload is still to be read.
PushOrder::Wait PushOrder::WaitOf(std::span<const Command> commands) const {
  bool may_be_new_graph = false;
  for (const Command& command : commands) {
    if (Scheduler::ArmsSemaphore(command)) {
      const Semaphore* known = semaphores_.Peek(command.address);
      if (known != nullptr ? Slice::IsAfter(*command.data + 1, known->value + kArmingStep)
                           : *command.data != kFirstArming)
        return Wait::kKnown;
      may_be_new_graph |= known == nullptr || known->uploads != graphs_.uploads();
    } else if (command.kind == Kind::kAcquire && command.address < Scheduler::kLowAddresses) {
      const Semaphore* known = semaphores_.Peek(command.address);
      if (known == nullptr ||
          (known->releaser != 0 && Slice::IsAfter(command.amount, known->value)))
        return Wait::kKnown;
    }
  }
  const auto shows_graph = [this](const Command& command) {
    return Uploads(command) ||
           (Scheduler::ArmsSemaphore(command) && graphs_.HasNewEnd(command.address));
  };
  return may_be_new_graph && std::ranges::none_of(commands, shows_graph) ? Wait::kSuspected
                                                                         : Wait::kNone;
}

void PushOrder::Note(uint8_t channel, uint32_t push, const Command& command) {
  if (Scheduler::ArmsSemaphore(command)) {
    semaphores_.FindCheaplyOrAdd(command.address) = {.releaser = channel,
                                                     .push = push,
                                                     .value = *command.data + 1,
                                                     .uploads = graphs_.uploads()};
  } else if (command.kind == Kind::kRelease) {
    Semaphore& known = semaphores_.FindCheaplyOrAdd(command.address);
    known.releaser = channel;
    known.push = push;
    known.is_sum = command.op == Command::Op::kAdd;
    if (!known.is_sum) known.value = command.amount;
  } else if (command.kind == Kind::kAcquire) {
    // One that no push has released by now is taken to be the CPU's.
    if (!semaphores_.contains(command.address)) semaphores_[command.address].value = command.amount;
  }
}

void PushOrder::Forget(uint8_t channel) {
  semaphores_.EraseIf(
      [channel](uint64_t, const Semaphore& known) { return known.releaser == channel; });
}

uint8_t PushOrder::ReleaserOf(uint64_t semaphore) const {
  const Semaphore* known = semaphores_.Peek(semaphore);
  return known != nullptr ? known->releaser : 0;
}

uint32_t PushOrder::ReleasingPushOf(uint64_t semaphore) const {
  const Semaphore* known = semaphores_.Peek(semaphore);
  return known != nullptr ? known->push : 0;
}

uint8_t PushOrder::WhoWillMeet(const Command& wait) const {
  const Semaphore* known = semaphores_.Peek(wait.address);
  return known != nullptr && (known->is_sum || wait.IsMetBy(known->value)) ? known->releaser : 0;
}

}  // namespace nvtap::queue
