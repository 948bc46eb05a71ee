#ifndef NVTAP_TOOLS_NVTAP_DOCTOR_COMMAND_H_
#define NVTAP_TOOLS_NVTAP_DOCTOR_COMMAND_H_

#include "tools/nvtap/command_line.h"

namespace nvtap {

void AddDoctorCommand(Command program);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_DOCTOR_COMMAND_H_
