#ifndef NVTAP_TOOLS_NVTAP_EXPORT_COMMAND_H_
#define NVTAP_TOOLS_NVTAP_EXPORT_COMMAND_H_

#include "tools/nvtap/command_line.h"

namespace nvtap {

void AddExportCommand(Command program);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_EXPORT_COMMAND_H_
