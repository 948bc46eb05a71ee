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
  std::vector<uint32_t> words(run.size / sizeof(uint32_t));
  const bool is_read = ReadAll(process_, run.address, words.data(), words.size());
  for (; count != 0; --count, pushes = pushes.subspan(1)) {
    next_entry_ = (next_entry_ + 1) % queue_.entry_count;
    const queue::Span push = pushes[0];
    if (!is_read) continue;
    Parse(queue::Words(words).subspan((push.address - run.address) / sizeof(uint32_t),
                                      push.size / sizeof(uint32_t)),
          space);
    if (!Perform(space)) return false;
  }
  return true;
}

void Channel::Parse(queue::Words words, AddressSpace& space) {
  std::vector<Command> commands;
  bool launches = false;
  // A word that is no method is passed over.
  for (queue::Words rest = words; !rest.empty();) {
    const queue::ParsedPush push = queue::ParsePush(rest, 0, commands);
    launches |= push.launches;
    rest = rest.subspan(std::min(rest.size(), push.words + 1));
  }
  space.scheduler.Refuel(kRunsPerEntry);
  for (const Command& command : commands) {
    if (command.kind == Command::Kind::kRelease || command.kind == Command::Kind::kAcquire) {
      semaphores_.push_back(command);
    } else if (command.kind == Command::Kind::kWrite && command.source == sizeof(uint32_t) &&
               command.address < queue::Scheduler::kLowAddresses) {
      semaphores_.push_back({Command::Kind::kRelease, {}, command.address, *command.data});
    }
    space.scheduler.Take(command, launches, [this](const queue::Qmd& qmd) {
      for (size_t i = 0; i < qmd.layout.releases.size(); ++i) {
        if (const std::optional<Command> release = qmd.release(i)) semaphores_.push_back(*release);
      }
    });
  }
}

bool Channel::Perform(AddressSpace& space) {
  for (; !semaphores_.empty(); semaphores_.pop_front()) {
    const Command& next = semaphores_.front();
    if (next.kind == Command::Kind::kAcquire) {
      const std::optional<uint32_t> value = space.Read(process_, next.address);
      if (value && !next.IsMetBy(*value)) return false;
      continue;
    }
    if (next.op == Command::Op::kSetWithTime) {
      const uint64_t now_ns =
          std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
      space.Write(next.address + kTimeOffset, now_ns);
      space.Write(next.address + kTimeOffset + sizeof(uint32_t), now_ns >> 32);
    }
    const bool adds = next.op == Command::Op::kAdd;
    space.Write(next.address,
                next.amount + (adds ? space.Read(process_, next.address).value_or(0) : 0));
  }
  return true;
}

}  // namespace nvtap::standin
