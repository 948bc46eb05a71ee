#ifndef NVTAP_IOCTL_DEFS_GENERATOR_TABLE_WRITER_H_
#define NVTAP_IOCTL_DEFS_GENERATOR_TABLE_WRITER_H_

#include <set>
#include <string>

#include "ioctl-defs/generator/definitions.h"
#include "ioctl-defs/version.h"

namespace nvtap {

// Merges versions so that each distinct definition is stored once. The output depends only on the
// versions added, and not on their order.
class TableWriter {
 public:
  // Both replace the versions that were added before.
  void Add(const std::string& version, const Definitions& definitions);
  void Add(const TableSet& tables);

  absl::Status WriteDirectory(const std::string& path) const;

 private:
  using Holders = std::vector<bool>;  // By id.

  size_t Start(std::string_view version);
  void Hold(Table table, std::string_view name, const Definition& definition,
            const std::vector<size_t>& ids);
  std::string Render(Table table) const;

  // A version that is added again gets a new id, and so loses its old entries.
  std::map<std::string, size_t, decltype(&VersionLess)> ids_{&VersionLess};
  size_t next_id_ = 0;
  std::array<std::map<std::pair<std::string, Definition>, Holders>, kTableCount> entries_;
};

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_GENERATOR_TABLE_WRITER_H_
