#ifndef NVTAP_DETECT_EXPLAIN_STUCK_THREADS_H_
#define NVTAP_DETECT_EXPLAIN_STUCK_THREADS_H_

#include <vector>

#include "decoder/summary/waits.h"
#include "detect/explain/finding.h"

namespace nvtap::explain {

bool HasLasted(const Wait& wait);

// Adds a finding for each of the process's waits that has lasted. `signal` has ended the process,
// or is 0.
void FindStuckThreads(const std::vector<Wait>& waits, const graph::Process& process, int signal,
                      std::vector<Finding>& findings);

}  // namespace nvtap::explain

#endif  // NVTAP_DETECT_EXPLAIN_STUCK_THREADS_H_
