#ifndef NVTAP_IOCTL_DEFS_GENERATOR_CONTROLS_H_
#define NVTAP_IOCTL_DEFS_GENERATOR_CONTROLS_H_

#include <vector>

#include "ioctl-defs/generator/headers.h"
#include "ioctl-defs/generator/source_tree.h"

namespace nvtap {

// Names come from `defines`; privileges and structs come from the driver's export tables, or
// failing that from the comment beside the name.
absl::Status DefineControls(const SourceTree& tree, const std::vector<Define>& defines,
                            const Headers& headers, Definitions& out);

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_GENERATOR_CONTROLS_H_
