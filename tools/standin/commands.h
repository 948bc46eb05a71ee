#ifndef NVTAP_TOOLS_STANDIN_COMMANDS_H_
#define NVTAP_TOOLS_STANDIN_COMMANDS_H_

#include <cstdint>
#include <string>
#include <vector>

namespace nvtap::standin {

inline constexpr int kExitError = 2;

struct Options {
  std::string driver;  // Empty: the log's version, or else the newest known.
  uint32_t gpus = 1;
  std::string gpu_model = "ada";
  uint32_t pushes_per_ms = 50;
  std::string log;
  std::vector<std::string> failures;
  std::vector<std::string> hangs;
  std::string uvm_storm = "0";
  std::vector<std::string> command;
};

// Both report their own errors, and return the exit status.
int RunCommand(const Options& options);
int PlayCommand(const Options& options);

}  // namespace nvtap::standin

#endif  // NVTAP_TOOLS_STANDIN_COMMANDS_H_
