#ifndef NVTAP_CAPTURE_PROCESSES_ATTRIBUTOR_H_
#define NVTAP_CAPTURE_PROCESSES_ATTRIBUTOR_H_

#include "capture/extension.h"
#include "capture/toolkit/host_hooks.h"
#include "host/driver/gpus.h"

namespace nvtap {

// Writes the facts `process`, `container` and `gpu`, and the operation `device.open`. It keeps
// `gpus` up to date for the other extensions.
absl::StatusOr<std::unique_ptr<Extension>> MakeAttributor(
    const CaptureOptions& options, std::shared_ptr<const HostHooks> host_hooks,
    std::shared_ptr<std::vector<Gpu>> gpus);

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_PROCESSES_ATTRIBUTOR_H_
