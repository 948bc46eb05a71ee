#ifndef NVTAP_TOOLS_NVTAP_CLI_SHARED_FLAGS_H_
#define NVTAP_TOOLS_NVTAP_CLI_SHARED_FLAGS_H_

// The flags that several commands have.

#include "tools/nvtap/cli/command_line.h"
#include "tools/nvtap/cli/options.h"

namespace nvtap {

struct LiveCommand;

// The flags under it are refused together with a file.
inline constexpr char kLiveHeading[] = "Live options";

void AddDefsFlag(Command command, TableOptions& options);
void AddTableFlags(Command command, TableOptions& options);
Flag AddJsonFlag(Command command, bool& json);
void AddFilterFlag(Command command, std::string& filter);
// `output` names the file.
void AddForceFlag(Command command, Flag output, bool& force);
Flag AddShardsFlag(Command command, size_t& shards);
void AddColorFlag(Command command, bool& color);
void AddOutputFlags(Command command, OutputOptions& options);
// What to capture, without a command to run or the other sources.
void AddSelectionFlags(Command command, LiveCommand& live);
// For a command that always captures, and for one that takes files or captures.
void AddLiveFlags(Command command, LiveCommand& live);
void AddFilesOrLiveFlags(Command command, const char* help, std::vector<std::string>& files,
                         LiveCommand& live);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_CLI_SHARED_FLAGS_H_
