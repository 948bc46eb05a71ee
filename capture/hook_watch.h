#ifndef NVTAP_CAPTURE_HOOK_WATCH_H_
#define NVTAP_CAPTURE_HOOK_WATCH_H_

#include "capture/extension.h"

namespace nvtap {

// Records what the container toolkit's programs do, and who makes NVIDIA device nodes.
std::unique_ptr<Extension> MakeHookWatch(const CaptureOptions& options);

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_HOOK_WATCH_H_
