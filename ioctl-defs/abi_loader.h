#ifndef NVTAP_IOCTL_DEFS_ABI_LOADER_H_
#define NVTAP_IOCTL_DEFS_ABI_LOADER_H_

#include <memory>

#include "base/status.h"
#include "ioctl-defs/abi.h"
#include "ioctl-defs/annotator.h"
#include "ioctl-defs/table_set.h"

namespace nvtap {

// Builds the version at this position of `tables`, which must outlive the result. Users edit
// tables, so nothing in them is taken on trust. `report` may be null.
absl::StatusOr<std::unique_ptr<Abi>> LoadAbi(const TableSet& tables, size_t version,
                                             const Annotations& annotations,
                                             AnnotationReport* report = nullptr);

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_ABI_LOADER_H_
