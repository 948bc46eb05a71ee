#ifndef NVTAP_BPF_LOADER_STACK_PROBES_H_
#define NVTAP_BPF_LOADER_STACK_PROBES_H_

#include <memory>
#include <optional>

#include "bpf/events/stack_events.h"
#include "bpf/loader/kernel_tracer.h"
#include "ioctl-defs/abi.h"

namespace nvtap {

// Before the programs are loaded.
void EnableStacks(tracer_bpf& programs);
// Says which ioctls have their stack taken. It may be called again, if the driver changes.
absl::Status SetStackTriggers(tracer_bpf& programs, const Abi& abi);
// Gives a FoundThread for each thread of the GPU processes. Only one may be read at a time.
absl::StatusOr<UniqueFd> OpenThreadSearch(tracer_bpf& programs);

// Tells the programs where processes keep their Python frames. It may outlive them, and any thread
// may use it.
class PythonLayouts {
 public:
  explicit PythonLayouts(tracer_bpf& programs);

  // Nothing for a process without Python.
  void Set(uint32_t pid, const std::optional<PythonLayout>& layout) const;

 private:
  UniqueFd map_;
};

}  // namespace nvtap

#endif  // NVTAP_BPF_LOADER_STACK_PROBES_H_
