#include "decoder/summary/cuda_summary.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "decoder/call/cuda_results.h"
#include "decoder/print/operation_printer.h"

namespace nvtap {
namespace {

using Row = CudaSummary::Row;
using Table = CudaSummary::Table;
using Entry = const Table::value_type*;

constexpr size_t kMaxRows = 1024;
constexpr size_t kMaxNameSize = 1024;
constexpr size_t kRowsShown = 10;

void Count(Table& table, std::string_view name, const Fact& fact, std::string_view size_field) {
  name = name.substr(0, kMaxNameSize);
  if (table.size() >= kMaxRows && !table.contains(name)) name = "(others)";
  Row& row = table[std::string(name)];
  ++row.count;
  row.failed += HasFailed(fact) == true ? 1 : 0;
  row.bytes += fact.Number(size_field).value_or(0);
  if (const std::optional<uint64_t> ns = fact.Number("duration_ns")) {
    ++row.timed;
    row.total_ns += *ns;
    row.max_ns = std::max(row.max_ns, *ns);
  }
}

// Those that took longest first.
std::vector<Entry> Ranked(const Table& table) {
  std::vector<Entry> entries;
  for (const auto& entry : table) entries.push_back(&entry);
  std::ranges::stable_sort(entries, std::greater(), [](Entry entry) {
    return std::pair(entry->second.total_ns, entry->second.bytes);
  });
  return entries;
}

void AppendTable(std::string& out, const Table& table, std::string_view noun, std::string_view what,
                 bool has_bytes, TextStyle style) {
  if (table.empty()) return;
  static constexpr char kRow[] = "%9s %7s %8s %10s  %s";
  style.Paint(out += '\n', Color::kName,
              absl::StrFormat(kRow, Absl(noun), "failed", "total", has_bytes ? "bytes" : "max",
                              Absl(what)));
  out += '\n';
  size_t shown = 0;
  for (const Entry entry : Ranked(table)) {
    const auto& [name, row] = *entry;
    if (shown >= kRowsShown && row.failed == 0 && !style.verbose) continue;
    ++shown;
    std::string total = row.timed != 0 ? "" : "-";
    std::string last = row.timed != 0 || has_bytes ? "" : "-";
    if (row.timed != 0) AppendDuration(total, row.total_ns);
    if (last.empty()) has_bytes ? AppendSize(last, row.bytes) : AppendDuration(last, row.max_ns);
    absl::StrAppendFormat(&out, kRow, Cat(row.count), Cat(row.failed), total, last,
                          name.empty() ? "(from memory)" : Printable(name));
    out += '\n';
  }
  if (shown < table.size()) {
    out += Cat("  and ", table.size() - shown, " more with no failures; -v lists all\n");
  }
}

void AddTable(JsonMembers members, std::string_view key, const Table& table, std::string_view what,
              bool has_bytes) {
  members.Objects(key, Ranked(table), [&](JsonMembers item, Entry entry) {
    const auto& [name, row] = *entry;
    item.Text(what, name);
    item.Number("calls", row.count);
    item.Number("failed", row.failed);
    if (has_bytes) item.Number("bytes", row.bytes);
    item.Number("total_ns", row.total_ns, row.timed != 0);
    item.Number("max_ns", row.max_ns, row.timed != 0);
  });
}

}  // namespace

void CudaSummary::AddOperation(const Record& record) {
  const std::optional<Fact> fact = Fact::Of(record);
  // The rest of a load's names is no call.
  if (!fact || fact->kind() == "module.kernels") return;
  if (fact->kind() == "module.load") Count(loads_, fact->Text("file"), *fact, "size");
  if (fact->kind().starts_with("module.")) Count(module_calls_, fact->Text("function"), *fact, "");
  // One that has not returned is among the waits, and is counted if it does.
  if (fact->kind() != "cuda.call" || fact->Number("returned") == 0) return;

  const std::string_view direction = fact->Text("direction");
  if (!direction.empty() && HasFailed(*fact) != true) Count(copies_, direction, *fact, "bytes");
  // A batch has a record for each of its directions.
  const std::pair call(record.header().tid, record.header().time_ns);
  if (std::exchange(last_call_, call) == call && !direction.empty()) return;
  Count(calls_, fact->Text("function"), *fact, "");
}

void CudaSummary::AppendText(std::string& out, TextStyle style) const {
  AppendTable(out, functions(), "calls", "CUDA function", false, style);
  AppendTable(out, copies_, "copies", "direction", true, style);
  AppendTable(out, loads_, "loads", "GPU code from", true, style);
}

void CudaSummary::AddJson(JsonMembers members) const {
  AddTable(members, "cuda_calls", functions(), "function", false);
  AddTable(members, "copies", copies_, "direction", true);
  AddTable(members, "loads", loads_, "file", true);
}

}  // namespace nvtap
