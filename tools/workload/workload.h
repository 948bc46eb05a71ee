#ifndef NVTAP_TOOLS_WORKLOAD_WORKLOAD_H_
#define NVTAP_TOOLS_WORKLOAD_WORKLOAD_H_

#include <span>

#include "base/status.h"
#include "tools/workload/script.h"

namespace nvtap {

// Both print one JSON line for each thing that they have done.

// Loads and initialises libcuda, and lists the GPUs.
absl::Status StartCuda();
// Ends by freeing and destroying what the steps left. Several threads may each run a script.
absl::Status RunScript(std::span<const Step> steps);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_WORKLOAD_WORKLOAD_H_
