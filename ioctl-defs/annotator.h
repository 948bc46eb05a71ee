#ifndef NVTAP_IOCTL_DEFS_ANNOTATOR_H_
#define NVTAP_IOCTL_DEFS_ANNOTATOR_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "ioctl-defs/abi.h"
#include "ioctl-defs/annotations.h"

namespace nvtap {

struct AnnotationReport {
  absl::flat_hash_set<uint32_t> applied_lines;
  // Lines without a "*" whose field exists, but which do not fit it.
  std::vector<std::string> misfits;
};

// An annotation that does not fit this version is left out. `report` may be null.
void Annotate(const Annotations& annotations, Abi& abi, AnnotationReport* report);

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_ANNOTATOR_H_
