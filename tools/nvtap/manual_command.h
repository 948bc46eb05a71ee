#ifndef NVTAP_TOOLS_NVTAP_MANUAL_COMMAND_H_
#define NVTAP_TOOLS_NVTAP_MANUAL_COMMAND_H_

#include "tools/nvtap/command_line.h"

namespace nvtap {

void AddManualCommand(Command program);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_MANUAL_COMMAND_H_
