#include "decoder/queue/backlog.h"

#include "base/bytes.h"
#include "decoder/queue/formats.h"

namespace nvtap::queue {
namespace {

Words DataOf(const Command& command) {
  if (command.data == nullptr) return {};
  if (command.kind == Command::Kind::kSubmit) return {command.data, kQmdWords};
  return {command.data, RoundUp(command.amount, sizeof(uint32_t)) / sizeof(uint32_t)};
}

size_t BytesIn(const Backlog::Entry& entry) {
  return sizeof entry + std::span(entry.commands).size_bytes() + Words(entry.data).size_bytes();
}

}  // namespace

void Backlog::Add(const ParsedPush& push, std::span<const Command> commands, uint64_t now_ns) {
  Entry& entry = entries_.emplace_back(Entry{push, now_ns, {commands.begin(), commands.end()}});
  size_t words = 0;
  for (const Command& command : commands) words += DataOf(command).size();
  entry.data.reserve(words);
  for (Command& command : entry.commands) {
    const Words data = DataOf(command);
    if (!data.empty())
      command.data = &*entry.data.insert(entry.data.end(), data.begin(), data.end());
  }
  total_bytes_ += BytesIn(entry);
}

void Backlog::Pop() {
  total_bytes_ -= BytesIn(entries_.front());
  entries_.pop_front();
}

}  // namespace nvtap::queue
