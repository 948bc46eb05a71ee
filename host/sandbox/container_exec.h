#ifndef NVTAP_HOST_SANDBOX_CONTAINER_EXEC_H_
#define NVTAP_HOST_SANDBOX_CONTAINER_EXEC_H_

#include <cstdint>
#include <string>
#include <vector>

#include "base/status.h"

namespace nvtap {

// Runs the program in `image` as another process of the same container would be run: in the
// cgroups, namespaces and root of `pid`, with its user, groups, capabilities, limits, seccomp
// filters and AppArmor or SELinux label, and unable to gain any more. If any of these cannot be
// copied, it is not run. To read seccomp filters, the thread `pid` is stopped for a moment,
// as by a debugger.
//
// Returns its standard output and error, which the container controls.
absl::StatusOr<std::string> RunInContainerOf(uint32_t pid, Bytes image,
                                             const std::vector<std::string>& environment,
                                             int timeout_seconds);

}  // namespace nvtap

#endif  // NVTAP_HOST_SANDBOX_CONTAINER_EXEC_H_
