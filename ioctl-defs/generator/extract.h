#ifndef NVTAP_IOCTL_DEFS_GENERATOR_EXTRACT_H_
#define NVTAP_IOCTL_DEFS_GENERATOR_EXTRACT_H_

#include <string>

#include "ioctl-defs/generator/definitions.h"
#include "ioctl-defs/generator/source_tree.h"

namespace nvtap {

absl::StatusOr<std::string> ExtractVersion(const SourceTree& tree);
absl::StatusOr<Definitions> ExtractDefinitions(const SourceTree& tree);

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_GENERATOR_EXTRACT_H_
