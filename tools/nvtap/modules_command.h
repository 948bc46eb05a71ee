#ifndef NVTAP_TOOLS_NVTAP_MODULES_COMMAND_H_
#define NVTAP_TOOLS_NVTAP_MODULES_COMMAND_H_

#include "tools/nvtap/command_line.h"
#include "tools/nvtap/module_scan.h"

namespace nvtap {

struct ModulesCommand {
  ScanOptions scan;
  bool json = false;
  bool verbose = false;
};

// Returns the exit status.
int RunModules(const ModulesCommand& command);

void AddModulesCommand(Command program);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_MODULES_COMMAND_H_
