#include "tests/support/expected_calls.h"

#include <algorithm>

#include "base/text.h"
#include "tests/support/files.h"

namespace nvtap {
namespace {

// "-" makes no claim, and a bar separates aliases.
bool Allows(std::string_view cell, std::string_view value) {
  return cell == "-" || std::ranges::count(Split(cell, '|'), value) != 0;
}

}  // namespace

size_t ExpectCallsMatchTable(const std::vector<Json>& lines, const std::string& table_path) {
  std::vector<Json> calls = Where(lines, "type", "ioctl");
  std::erase_if(calls, [](const Json& call) { return call.HasMark("in_flight"); });
  const std::string table = Contents(table_path);
  const std::vector<std::string_view> rows = Split(table, '\n');
  EXPECT_EQ(calls.size() + 1, rows.size()) << "calls, plus one for the table's heading";

  size_t agreed = 0;
  for (size_t i = 1; i < rows.size() && i <= calls.size(); ++i) {
    const Json& call = calls[i - 1];
    std::string_view cells = rows[i];
    bool agrees = true;
    for (const std::string_view key : Split(rows[0], '\t')) {
      agrees &= Allows(TakeUntil(cells, '\t'), call[std::string(key)]);
    }
    if (agrees) {
      ++agreed;
    } else {
      ADD_FAILURE() << "call " << i << " should be " << rows[i] << " but is " << call;
      if (i - agreed == 10) break;
    }
  }
  return agreed;
}

}  // namespace nvtap
