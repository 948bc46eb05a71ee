#ifndef NVTAP_TOOLS_STANDIN_PROC_FILES_H_
#define NVTAP_TOOLS_STANDIN_PROC_FILES_H_

#include <cstdint>
#include <string>

#include "base/status.h"

namespace nvtap::standin {

// Covers /proc/driver with the driver's version file and each GPU's information. The caller is in a
// mount namespace of its own.
absl::Status ShowProcFiles(const std::string& version, uint32_t gpus);

}  // namespace nvtap::standin

#endif  // NVTAP_TOOLS_STANDIN_PROC_FILES_H_
