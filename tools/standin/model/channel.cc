#include "tools/standin/model/channel.h"

#include <algorithm>
#include <chrono>

namespace nvtap::standin {
namespace {

using queue::Command;

constexpr uint64_t kMaxRun = 256 << 10;
constexpr uint64_t kMaxPadding = 128;  // Between two pushes, on Blackwell.
constexpr size_t kRunsPerEntry = 1 << 20;
// GPPut, in the struct Nvc56fControl, which no driver version changes.
constexpr uint64_t kUserdGpPut = 0x8c;
constexpr uint64_t kUpperOffset = sizeof(uint32_t);
// A semaphore of four words has the GPU's time in its last two.
constexpr uint64_t kTimeOffset = 8;

template <typename T>
bool ReadAll(const Caller& process, uint64_t address, T* values, size_t count = 1) {
  return process.Read(address, {reinterpret_cast<uint8_t*>(values), count * sizeof(T)});
}

queue::Span PushOf(uint64_t entry) {
  static const queue::Section host("host");
  static const queue::Field lower = host.Bits("GP_ENTRY0_GET");
  static const queue::Field upper = host.Bits("GP_ENTRY1_GET_HI");
  static const queue::Field length = host.Bits("GP_ENTRY1_LENGTH");
  return {uint64_t{upper.Of(entry >> 32)} << 32 | lower.Of(entry) << lower.shift,
          length.Of(entry >> 32) * sizeof(uint32_t)};
}

}  // namespace

void AddressSpace::AddAlias(uint64_t address, uint64_t size, uint64_t original) {
  aliases_.erase(aliases_.upper_bound(address), aliases_.upper_bound(address + size));
  if (address != original) aliases_[address + size] = {address, original};
}

uint64_t AddressSpace::ForCpu(uint64_t address) const {
  const auto next = aliases_.upper_bound(address);
  if (next == aliases_.end() || address < next->second.address) return address;
  return address - next->second.address + next->second.original;
}

std::optional<uint32_t> AddressSpace::Read(const Caller& process, uint64_t address) const {
  const auto written = std::ranges::find(unpublished_, address, &Word::first);
  if (written != unpublished_.end()) return written->second;
  if (uint32_t value = 0; ReadAll(process, ForCpu(address), &value)) return value;
  const uint32_t* kept = unmapped_.Peek(address);
  return kept != nullptr ? std::optional(*kept) : std::nullopt;
}

void AddressSpace::Write(uint64_t address, uint32_t value) {
  std::erase_if(unpublished_, [address](const Word& word) { return word.first == address; });
  unpublished_.emplace_back(address, value);
}

void AddressSpace::Publish(const Caller& process) {
  for (const auto& [address, value] : std::exchange(unpublished_, {})) {
    if (!process.Write(ForCpu(address), BytesOf(value))) unmapped_[address] = value;
  }
}

void Channel::Drain(uint64_t userd_memory_address, uint32_t most_pushes, AddressSpace& space) {
  uint32_t put = 0;
  if (!ReadAll(process_, userd_memory_address + queue_.userd_offset + kUserdGpPut, &put)) return;
  if (put >= queue_.entry_count) return;
  const uint32_t end = put >= next_entry_ ? put : queue_.entry_count;
  std::vector<uint64_t> entries(std::min(end - next_entry_, most_pushes));
  if (Perform(space) && !entries.empty() &&
      ReadAll(process_, queue_.entries_address + next_entry_ * sizeof entries[0], entries.data(),
              entries.size())) {
    std::vector<queue::Span> pushes(entries.size());
    std::ranges::transform(entries, pushes.begin(), PushOf);
    for (std::span<const queue::Span> rest = pushes; !rest.empty() && TakeRun(rest, space);) {
    }
  }
  space.Publish(process_);
}

bool Channel::TakeRun(std::span<const queue::Span>& pushes, AddressSpace& space) {
  queue::Span run = pushes[0];
  size_t count = 1;
  for (; count < pushes.size() && run.size < kMaxRun; ++count) {
    const queue::Span next = pushes[count];
    if (next.address - run.end() > kMaxPadding) break;
    run.size = next.end() - run.address;
  }
  words_.resize(run.size / sizeof(uint32_t));
  const bool is_read = ReadAll(process_, run.address, words_.data(), words_.size());
  for (; count != 0; --count, pushes = pushes.subspan(1)) {
    next_entry_ = (next_entry_ + 1) % queue_.entry_count;
    const queue::Span push = pushes[0];
    if (!is_read) continue;
    Parse(queue::Words(words_).subspan((push.address - run.address) / sizeof(uint32_t),
                                       push.size / sizeof(uint32_t)));
    if (!Perform(space)) return false;
  }
  return true;
}

void Channel::Parse(queue::Words words) {
  performed_ = 0;
  launches_ = false;
  // A word that is no method is passed over.
  for (queue::Words rest = words; !rest.empty();) {
    const queue::ParsedPush push = queue::ParsePush(rest, 0, commands_);
    launches_ |= push.launches;
    rest = rest.subspan(std::min(rest.size(), push.words + 1));
  }
}

bool Channel::Perform(AddressSpace& space) {
  const auto run = [&](const queue::Qmd& qmd) {
    for (size_t i = 0; i < qmd.layout.releases.size(); ++i) {
      if (const std::optional<Command> release = qmd.release(i)) Release(*release, space);
    }
  };
  space.scheduler.Refuel(kRunsPerEntry);
  for (; performed_ < commands_.size(); ++performed_) {
    const Command& command = commands_[performed_];
    if (command.kind == Command::Kind::kAcquire) {
      const std::optional<uint32_t> value = space.Read(process_, command.address);
      const uint64_t upper =
          command.is_wide ? space.Read(process_, command.address + kUpperOffset).value_or(0) : 0;
      if (value && !command.IsMetBy(upper << 32 | *value)) return false;
    } else if (command.kind == Command::Kind::kRelease) {
      Release(command, space);
    } else if (queue::Scheduler::ArmsSemaphore(command)) {
      space.Write(command.address, *command.data);
    }
    space.scheduler.Take(command, launches_, run);
  }
  space.scheduler.EndPush(commands_, launches_, run);
  for (const uint64_t end : space.scheduler.open_ends())
    Release({.kind = Command::Kind::kRelease, .op = Command::Op::kAdd, .address = end, .amount = 1},
            space);
  commands_.clear();
  return true;
}

void Channel::Release(const Command& release, AddressSpace& space) const {
  if (release.op == Command::Op::kSetWithTime) {
    const uint64_t now_ns =
        std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
    space.Write(release.address + kTimeOffset, now_ns);
    space.Write(release.address + kTimeOffset + sizeof(uint32_t), now_ns >> 32);
  }
  if (release.is_wide && release.op != Command::Op::kAdd)
    space.Write(release.address + kUpperOffset, release.amount >> 32);
  const bool adds = release.op == Command::Op::kAdd;
  space.Write(release.address,
              release.amount + (adds ? space.Read(process_, release.address).value_or(0) : 0));
}

}  // namespace nvtap::standin
