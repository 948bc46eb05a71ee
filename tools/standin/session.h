#ifndef NVTAP_TOOLS_STANDIN_SESSION_H_
#define NVTAP_TOOLS_STANDIN_SESSION_H_

#include <functional>
#include <string>

#include "base/status.h"
#include "tools/standin/driver.h"
#include "tools/standin/faults.h"

namespace nvtap::standin {

// Runs `child` in a new process that sees the driver's devices, and serves them until it ends.
// Returns its exit status, or 128 + N for signal N. SIGUSR1 ends the hangs in progress, and the
// signals that ask a program to stop are passed on.
absl::StatusOr<int> RunSession(const std::string& version, const Abi& abi, Driver& driver,
                               Faults& faults, const std::function<int()>& child);

}  // namespace nvtap::standin

#endif  // NVTAP_TOOLS_STANDIN_SESSION_H_
