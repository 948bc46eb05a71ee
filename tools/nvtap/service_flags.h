#ifndef NVTAP_TOOLS_NVTAP_SERVICE_FLAGS_H_
#define NVTAP_TOOLS_NVTAP_SERVICE_FLAGS_H_

#include "tools/nvtap/live_command.h"
#include "tools/nvtap/service/service.h"

namespace nvtap {

// Rotation of the file that `write` names, --state and --metrics.
void AddServiceFlags(Command command, Flag write, LiveCommand& live);
// `capture` outlives the result.
absl::StatusOr<std::unique_ptr<Service>> OpenService(const LiveCommand& command,
                                                     const Catalog& catalog, const Capture& capture,
                                                     Notify notify);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_SERVICE_FLAGS_H_
