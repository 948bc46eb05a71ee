#ifndef NVTAP_IOCTL_DEFS_GENERATOR_DEFINITIONS_H_
#define NVTAP_IOCTL_DEFS_GENERATOR_DEFINITIONS_H_

#include <array>
#include <map>
#include <string>

#include "ioctl-defs/table_set.h"

namespace nvtap {

// The text of one table entry, without its name and versions.
struct Definition {
  std::string attributes;
  std::string body;  // Each line starts with a newline.

  auto operator<=>(const Definition&) const = default;
};

// Everything in one driver version, by table and name. Only nameless controls share a name.
using Definitions = std::array<std::multimap<std::string, Definition>, kTableCount>;

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_GENERATOR_DEFINITIONS_H_
