#ifndef NVTAP_TOOLS_WIRESHARK_LUA_TABLES_H_
#define NVTAP_TOOLS_WIRESHARK_LUA_TABLES_H_

#include <string>

#include "base/status.h"
#include "ioctl-defs/catalog.h"

namespace nvtap {

// Lua source that defines `tables`: every version of the catalog, with its annotations applied.
absl::StatusOr<std::string> LuaTables(const Catalog& catalog);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_WIRESHARK_LUA_TABLES_H_
