#ifndef NVTAP_CAPTURE_PROCESSES_LATE_JOIN_H_
#define NVTAP_CAPTURE_PROCESSES_LATE_JOIN_H_

#include "bpf/loader/kernel_tracer.h"
#include "capture/sequencer.h"

namespace nvtap {

// Brings in what the traced processes had before the hooks were attached: their GPU files and
// mappings, and the ioctls and opens that their threads are blocked in. A hung process delays it
// only briefly.
absl::Status JoinRunningProcesses(KernelTracer& tracer, const Abi& abi, uint32_t snaplen,
                                  Sequencer& sequencer);

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_PROCESSES_LATE_JOIN_H_
