#include "ioctl-defs/table_set.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/byte_order_mark.h"
#include "base/file.h"
#include "base/typed_text.h"
#include "ioctl-defs/version.h"

namespace nvtap {
namespace {

bool IsBlank(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

}  // namespace

std::string_view TakeWord(std::string_view& text) {
  const auto begin = std::ranges::find_if_not(text, IsBlank);
  const auto end = std::find_if(begin, text.end(), IsBlank);
  text = {end, text.end()};
  return {begin, end};
}

bool Entry::HoldsFor(size_t version) const {
  return std::ranges::any_of(
      ranges, [&](const auto& range) { return range.first <= version && version <= range.second; });
}

std::vector<std::string_view> TableSet::ListVersions(std::string_view text) {
  std::vector<std::string_view> versions;
  for (std::string_view line : Split(WithoutByteOrderMark(text), '\n')) {
    const std::string_view word = TakeWord(line);
    if (!word.empty() && word[0] != '#') versions.push_back(word);
  }
  return versions;
}

absl::StatusOr<TableSet> TableSet::Parse(const TableTexts& texts, std::string origin) {
  TableSet set;
  set.origin_ = std::move(origin);
  set.versions_ = ListVersions(texts.versions);
  for (size_t i = 0; i < set.versions_.size(); ++i) {
    const std::string_view version = set.versions_[i];
    if (!IsDriverVersion(version) || (i > 0 && !VersionLess(set.versions_[i - 1], version))) {
      return Error(set.origin_, "/", kVersionsFile, ": \"", Printable(version.substr(0, 40)),
                   "\" is not the next driver version in ascending order");
    }
  }
  for (uint8_t table = 0; table < kTableCount; ++table) {
    RETURN_IF_ERROR(set.ParseTable(Table{table}, WithoutByteOrderMark(texts.tables[table])));
  }
  return set;
}

absl::Status TableSet::ParseTable(Table table, std::string_view text) {
  absl::flat_hash_map<std::string_view, uint32_t> positions;
  for (const std::string_view version : versions_) positions.emplace(version, positions.size());
  std::vector<Entry>& entries = entries_[table];
  for (uint32_t number = 1; !text.empty(); ++number) {
    std::string_view line = TakeUntil(text, '\n');
    if (line.empty() || line[0] == '#') continue;
    if (IsBlank(line[0])) {
      if (!entries.empty()) entries.back().body = {entries.back().body.begin(), line.end()};
      continue;
    }
    Entry& entry = entries.emplace_back();
    entry.line = number;
    entry.body = {line.end(), line.end()};
    entry.name = TakeWord(line);
    entry.attributes = TakeUntil(line, '@');
    for (std::string_view range; !(range = TakeWord(line)).empty();) {
      const size_t dots = range.find("..");
      const auto first = positions.find(range.substr(0, dots));
      const auto last = dots == std::string_view::npos ? first
                        : range.ends_with("..") && !versions_.empty()
                            ? positions.find(versions_.back())
                            : positions.find(range.substr(dots + 2));
      if (first == positions.end() || last == positions.end()) {
        return Error(Place(table, number), ": ", Printable(range), " is not in ", kVersionsFile);
      }
      entry.ranges.emplace_back(first->second, last->second);
    }
    if (entry.ranges.empty()) return Error(Place(table, number), ": no \"@\" and versions");
  }
  return absl::OkStatus();
}

absl::StatusOr<TableSet> TableSet::ReadDirectory(const std::string& path) {
  std::deque<std::string> owned;
  TableTexts texts;
  const auto read = [&](std::string_view name) -> absl::StatusOr<std::string_view> {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(Cat(path, "/", name)));
    return owned.emplace_back(WithPlainBlanks(text));
  };
  ASSIGN_OR_RETURN(texts.versions, read(kVersionsFile));
  for (size_t table = 0; table < kTableCount; ++table) {
    ASSIGN_OR_RETURN(texts.tables[table], read(kTableFiles[table]));
  }
  ASSIGN_OR_RETURN(TableSet set, Parse(texts, path));
  set.owned_texts_ = std::move(owned);
  return set;
}

std::string TableSet::Place(Table table, uint32_t line) const {
  return Cat(origin_, "/", kTableFiles[table], ":", line);
}

}  // namespace nvtap
