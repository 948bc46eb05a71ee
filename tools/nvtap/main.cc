#include <exception>

#include "base/file.h"
#include "tools/nvtap/cli/completion_command.h"
#include "tools/nvtap/cli/console.h"
#include "tools/nvtap/cli/manual_command.h"
#include "tools/nvtap/commands/abi_command.h"
#include "tools/nvtap/commands/commands.h"
#include "tools/nvtap/commands/detect_command.h"
#include "tools/nvtap/commands/inspect_command.h"
#include "tools/nvtap/commands/learn_command.h"
#include "tools/nvtap/commands/live_command.h"
#include "tools/nvtap/commands/modules_command.h"
#include "tools/nvtap/commands/read_command.h"

namespace nvtap {
namespace {

constexpr char kSummary[] =
    "nvtap traces and decodes the calls that programs make to the NVIDIA driver.";

constexpr char kExamples[] = R"(Examples:
  nvtap explain -- ./app                 why did it fail?
  nvtap trace -- ./app                   decode a program's calls as it makes them
  nvtap record -w run.pcapng             capture the whole node until Ctrl-C
  nvtap read run.pcapng                  one line for each call
  nvtap read run.pcapng --summary        counts, errors, latencies and memory
  nvtap detect                           raise alerts for the whole node
  nvtap abi show 580.126.09 NVOS54_PARAMETERS

`nvtap COMMAND --help` has more. Exit status: 0 fine, 1 findings or alerts, 2 error.)";

void AddCommands(Command program) {
  AddExplainCommand(program);
  AddTraceCommand(program);
  AddRecordCommand(program);
  AddReadCommand(program);
  AddDiffCommand(program);
  AddExportCommand(program);
  AddTopCommand(program);
  AddDetectCommand(program);
  AddLearnCommand(program);
  AddModulesCommand(program);
  AddInspectCommand(program);
  AddDoctorCommand(program);
  AddAbiCommand(program);
  AddBenchCommand(program);
  AddManualCommand(program);
  AddCompletionCommand(program);
}

}  // namespace
}  // namespace nvtap

int main(int argc, char** argv) {
  // Before Linux 6.6 each probe takes a descriptor, and the usual 1,024 are soon gone.
  nvtap::RaiseDescriptorLimit();
  try {
    return nvtap::RunCommandLine(argc, argv, nvtap::kSummary, nvtap::kExamples, nvtap::AddCommands);
  } catch (const std::exception& error) {  // Out of memory, or of threads.
    return nvtap::ExitStatusOf(nvtap::Error("cannot go on: ", error.what()));
  }
}
