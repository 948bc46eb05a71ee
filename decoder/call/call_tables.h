#ifndef NVTAP_DECODER_CALL_CALL_TABLES_H_
#define NVTAP_DECODER_CALL_CALL_TABLES_H_

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "base/bounded_map.h"
#include "ioctl-defs/catalog.h"
#include "trace/record.h"

namespace nvtap {

// What a version string comes to, with the names that the decoder needs already looked up.
struct VersionTables {
  const Abi* abi = nullptr;  // Null if the version is unknown or unsupported.
  uint32_t marks = 0;
  const Request* xfer = nullptr;
  Slot xfer_command;
  Slot xfer_size;
  const Request* alloc = nullptr;
  const Request* wait_for_open = nullptr;
  const Class* client_class = nullptr;
  std::array<const Class*, 2> other_root_classes = {};
};

struct ResizedLayout {
  const Abi* abi = nullptr;
  const Layout* layout = nullptr;
};

// The Catalog as the hot path needs it: every look-up by string is made once and remembered, in
// bounded space.
class CallTables {
 public:
  CallTables(const Catalog& catalog, std::function<void(const std::string&)> on_warning);

  // Valid until the next call.
  const VersionTables& For(const Record& record) {
    const VersionKey key = KeyOf(record);
    if (key[0] != current_key_[0] || key[1] != current_key_[1] || current_ == nullptr)
        [[unlikely]] {
      Switch(record);
    }
    return *current_;
  }

  // For a record with no version, where a guess can at worst give a wrong name.
  [[gnu::noinline]] const VersionTables& Newest();

  // For a record with no version: null unless every version that has the number agrees on its name.
  const Request* FindVersionlessRequest(Node node, uint32_t number);
  // For an inferred version: the nearest tables in which `layout` has this size, or nulls.
  ResizedLayout FindWithSize(const Abi& abi, const Layout& layout, uint32_t size);

  void Warn(const std::string& message) const;

 private:
  using VersionKey = std::array<uint64_t, 2>;  // The bytes of RecordHeader::driver.

  static VersionKey KeyOf(const Record& record) {
    return Load<VersionKey>(&record.bytes()[offsetof(RecordHeader, driver)]);
  }
  [[gnu::noinline]] void Switch(const Record& record);
  VersionTables Resolve(const Record& record);
  void WarnOfVersion(const std::string& message) const;

  const Catalog& catalog_;
  std::function<void(const std::string&)> on_warning_;
  VersionKey current_key_{};
  const VersionTables* current_ = nullptr;
  VersionTables last_resolved_;  // `versions_` may have had no room for it.
  std::optional<VersionTables> newest_;
  absl::flat_hash_map<VersionKey, VersionTables> versions_;
  BoundedMap<std::pair<const Layout*, uint32_t>, ResizedLayout> resized_{4096};
  std::array<const Abi*, 2> newest_and_oldest_ = {};
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_CALL_CALL_TABLES_H_
