#ifndef NVTAP_TESTS_CAPTURE_LIVE_H_
#define NVTAP_TESTS_CAPTURE_LIVE_H_

#include <gmock/gmock.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/json.h"
#include "tests/support/process.h"

namespace nvtap {

inline Command Nvtap(const Command& words) { return Command{BuildPath("bin/nvtap")} + words; }

inline Command Scenario(const std::string& name, const std::string& argument = "") {
  return {BuildPath("tests/nvtap-scenario"), name, argument};
}

inline Command Shell(const std::string& script, const Command& arguments = {}) {
  return Command{"sh", "-c", script, "sh"} + arguments;
}

// The folder of the cgroup v2 root.
inline std::string CgroupRoot() {
  return access("/sys/fs/cgroup/unified", F_OK) == 0 ? "/sys/fs/cgroup/unified" : "/sys/fs/cgroup";
}

// The devices that the scenarios use.
inline const Command kAliases = {"--device", "/dev/zero=nvidiactl", "--device",
                                 "/dev/full=nvidia-uvm"};
inline const Command kScenarioOptions = Command{"--driver", "595.45.04"} + kAliases;

inline size_t CountOf(std::string_view part, const std::string& text) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; ++at) ++count;
  return count;
}

inline std::vector<Json> LinesOf(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 0) << outcome;
  return JsonLines(outcome.out);
}

inline std::vector<Json> Trace(const Command& command, const Command& options = {}) {
  return LinesOf(RunCommand(Nvtap({"trace", "--json"}) + kScenarioOptions + options +
                            Command{"--"} + command));
}

// On a busy machine any call may also be announced as in flight.
inline std::vector<Json> Finished(const std::vector<Json>& lines, std::string_view type = "ioctl") {
  std::vector<Json> finished = Where(lines, "type", type);
  std::erase_if(finished, [](const Json& line) { return line.HasMark("in_flight"); });
  return finished;
}

inline bool Says(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

}  // namespace nvtap

#endif  // NVTAP_TESTS_CAPTURE_LIVE_H_
