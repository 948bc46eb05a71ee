#ifndef NVTAP_IOCTL_DEFS_CATALOG_H_
#define NVTAP_IOCTL_DEFS_CATALOG_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "ioctl-defs/abi.h"
#include "ioctl-defs/version.h"

namespace nvtap {

enum class Match : uint8_t {
  kExact,
  kInferred,     // No table for this version: the nearest one stands in.
  kUnsupported,  // Older than every table. The oldest one can guide a capture, but names nothing.
};

struct Resolution {
  const Abi* abi = nullptr;  // Never null.
  Match match = Match::kExact;
};

// The tables of every known driver version, each parsed on first use. Thread-safe once the
// folders are added.
class Catalog {
 public:
  // Starts with the tables built into the program.
  Catalog();
  ~Catalog();

  // Adds the output of nvtap-defs-gen. Its versions win over those already known.
  absl::Status AddDirectory(const std::string& path);

  // In ascending order.
  const std::vector<std::string>& versions() const;
  // Only a version that has a table.
  absl::StatusOr<const Abi*> Load(std::string_view version) const;
  // Any well-formed version.
  absl::StatusOr<Resolution> Resolve(std::string_view version) const;
  // The version nearest to `abi` in which the struct has this size, or null.
  const Abi* FindAbiWithSize(const Abi& abi, std::string_view layout_name, uint32_t size) const;
  // A few versions that between them have every entry in which `word` occurs, newest first. For
  // finding a name without loading them all.
  std::vector<std::string_view> VersionsThatMention(std::string_view word) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_CATALOG_H_
