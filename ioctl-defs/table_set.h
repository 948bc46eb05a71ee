#ifndef NVTAP_IOCTL_DEFS_TABLE_SET_H_
#define NVTAP_IOCTL_DEFS_TABLE_SET_H_

// The text form that all the tables share. An entry is a line that ends in the versions that it
// holds for, and any indented lines below it:
//
//   NVOS00_PARAMETERS struct 16 @ 515.43.04..535.54.03 550.78 570.86.15..
//     0 hRoot handle

#include <array>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/status.h"

namespace nvtap {

enum Table : uint8_t { kRequests, kClasses, kControls, kStatuses, kStructs, kValues, kTableCount };

inline constexpr std::string_view kVersionsFile = "versions.txt";
inline constexpr std::array<std::string_view, kTableCount> kTableFiles = {
    "requests.txt", "classes.txt", "controls.txt", "statuses.txt", "structs.txt", "values.txt"};

struct TableTexts {
  std::string_view versions;
  std::array<std::string_view, kTableCount> tables;
};

struct Entry {
  std::string_view name;
  std::string_view attributes;  // The rest of the first line, without the versions.
  std::string_view body;        // The indented lines.
  uint32_t line = 0;
  // First and last positions in TableSet::versions.
  absl::InlinedVector<std::pair<uint32_t, uint32_t>, 2> ranges;

  bool HoldsFor(size_t version) const;
};

// One folder of tables, split into entries.
class TableSet {
 public:
  TableSet(TableSet&&) = default;  // NOLINT(performance-noexcept-move-constructor): a deque.
  TableSet& operator=(TableSet&&) = default;

  // `texts` must outlive the result. `origin` names the folder in messages.
  static absl::StatusOr<TableSet> Parse(const TableTexts& texts, std::string origin);
  static absl::StatusOr<TableSet> ReadDirectory(const std::string& path);
  static std::vector<std::string_view> ListVersions(std::string_view text);

  const std::vector<std::string_view>& versions() const { return versions_; }
  const std::vector<Entry>& entries(Table table) const { return entries_[table]; }
  // As in "defs/structs.txt:12".
  std::string Place(Table table, uint32_t line) const;

 private:
  TableSet() = default;
  absl::Status ParseTable(Table table, std::string_view text);

  std::string origin_;
  std::deque<std::string> owned_texts_;
  std::vector<std::string_view> versions_;
  std::array<std::vector<Entry>, kTableCount> entries_;
};

// Removes and returns the first word of `text`, passing over any blanks before it.
std::string_view TakeWord(std::string_view& text);

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_TABLE_SET_H_
