#ifndef NVTAP_TOOLS_NVTAP_LIVE_COMMAND_H_
#define NVTAP_TOOLS_NVTAP_LIVE_COMMAND_H_

#include <string>

#include "capture/options.h"
#include "tools/nvtap/options.h"

namespace nvtap {

// `trace`, or with `output.quiet` `record`.
struct LiveCommand {
  CaptureOptions capture;
  std::string duration;
  std::string file;  // -w
  TableOptions tables;
  OutputOptions output;
};

// Returns the exit status.
int RunLive(const LiveCommand& command);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_LIVE_COMMAND_H_
