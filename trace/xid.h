#ifndef NVTAP_TRACE_XID_H_
#define NVTAP_TRACE_XID_H_

// The driver's error reports, from a saved log or a live one.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "ioctl-defs/catalog.h"
#include "trace/fact.h"

namespace nvtap {

inline constexpr std::string_view kXidKind = "xid";
// Each of the driver's lines in the kernel log starts with it.
inline constexpr std::string_view kDriverPrefix = "NVRM: ";

// The views point into the parsed text.
struct Xid {
  uint32_t code = 0;
  std::string pci;  // "0000:9b:00.0"
  std::optional<uint32_t> gpu_instance;
  std::optional<uint32_t> compute_instance;
  uint32_t pid = 0;  // The host's. 0: not named.
  std::string_view comm;
  std::string_view message;
};

// These take what follows kDriverPrefix, which is also how the tracepoint prints an Xid.
inline bool StartsLikeXid(std::string_view text) { return text.starts_with("Xid ("); }
std::optional<Xid> ParseXid(std::string_view text);

// Turns Xids into operations, with what the driver's other lines have told.
class XidDescriber {
 public:
  explicit XidDescriber(const Catalog& catalog) : catalog_(catalog) {}

  // The driver logs a GPU's UUID once, before its first Xid. Takes what follows kDriverPrefix.
  void Learn(std::string_view text);
  // An empty `driver` is unknown.
  FactBuilder Describe(const Xid& xid, std::string_view driver) const;

 private:
  void AddFirmwareCall(FactBuilder& fact, std::string_view message, std::string_view driver) const;

  const Catalog& catalog_;
  std::map<std::string, std::string> uuids_;  // By PCI address.
};

}  // namespace nvtap

#endif  // NVTAP_TRACE_XID_H_
