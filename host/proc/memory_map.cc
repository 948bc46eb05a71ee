#include "host/proc/memory_map.h"

#include <algorithm>

#include "base/text.h"

namespace nvtap {

std::vector<MemoryArea> ParseMemoryMap(std::string_view maps) {
  std::vector<MemoryArea> found;
  for (std::string_view line : Split(maps, '\n')) {
    const auto take_hex = [&](char end) { return ParseNumber(Cat("0x", TakeUntil(line, end))); };
    const std::optional<uint64_t> start = take_hex('-');
    const std::optional<uint64_t> end = take_hex(' ');
    const std::string_view permissions = TakeUntil(line, ' ');
    const std::optional<uint64_t> offset = take_hex(' ');
    TakeUntil(line, ' ');
    const uint64_t inode = ParseNumber(TakeUntil(line, ' ')).value_or(0);
    line.remove_prefix(std::min(line.find('/'), line.size()));
    if (start && end && offset) found.push_back({*start, *end, permissions, *offset, inode, line});
  }
  return found;
}

}  // namespace nvtap
