#ifndef NVTAP_DETECT_EXPLAIN_STUCK_CHANNELS_H_
#define NVTAP_DETECT_EXPLAIN_STUCK_CHANNELS_H_

#include <vector>

#include "decoder/graph/process.h"
#include "detect/explain/finding.h"

namespace nvtap::explain {

bool HasStuckChannels(const graph::Process& process);

// Adds findings for the stalls that have not ended, with those first that hold up the rest.
// Channels that wait for each other make one finding.
void FindStuckChannels(const graph::Process& process, uint64_t end_ns,
                       std::vector<Finding>& findings);

}  // namespace nvtap::explain

#endif  // NVTAP_DETECT_EXPLAIN_STUCK_CHANNELS_H_
