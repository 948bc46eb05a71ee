#ifndef NVTAP_CAPTURE_ATTRIBUTOR_H_
#define NVTAP_CAPTURE_ATTRIBUTOR_H_

#include "capture/extension.h"

namespace nvtap {

// Writes the facts `process`, `container` and `gpu`.
absl::StatusOr<std::unique_ptr<Extension>> MakeAttributor(const CaptureOptions& options);

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_ATTRIBUTOR_H_
