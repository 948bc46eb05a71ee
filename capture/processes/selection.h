#ifndef NVTAP_CAPTURE_PROCESSES_SELECTION_H_
#define NVTAP_CAPTURE_PROCESSES_SELECTION_H_

#include <vector>

#include "capture/options.h"
#include "host/proc/processes.h"

namespace nvtap {

// The running processes to follow, which it also leaves in `options.pids`. It warns if the job that
// the user means is likely to be in others.
absl::StatusOr<std::vector<ProcessHandle>> SelectProcesses(CaptureOptions& options);

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_PROCESSES_SELECTION_H_
