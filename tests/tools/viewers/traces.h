#ifndef NVTAP_TESTS_TOOLS_VIEWERS_TRACES_H_
#define NVTAP_TESTS_TOOLS_VIEWERS_TRACES_H_

#include "tests/capture/live.h"
#include "tests/support/standin.h"

namespace nvtap {

inline constexpr std::string_view kLogHeader = "{\"type\":\"header\",\"driver\":\"595.45.04\"}\n";

// A line of a call log: NV_ESC_RM_FREE, which fails with NV_ERR_NOT_SUPPORTED. `more` is members.
inline std::string FailedFree(std::string_view more = "") {
  return Cat(R"({"type":"ioctl","fd":5,"dev":"/dev/nvidiactl","req":"0xC0104629","ret":0,)", more,
             R"("before":"01000000020000000300000000000000",)",
             R"("after":"01000000020000000300000056000000"})", "\n");
}

inline std::string Output(const Command& command) {
  const Outcome outcome = RunCommand(command);
  EXPECT_EQ(outcome.status, 0) << command[0] << ": " << outcome;
  return outcome.out;
}

// Records the real libcuda on the stand-in to `path`.
inline Outcome RecordWorkload(const std::string& path, const Command& steps,
                              const Command& stand_in_options = {}, const Command& options = {}) {
  return RunCommand(UnderLibcuda(LibcudaVersions().front(), stand_in_options) +
                    Nvtap({"record", "-w", path}) + options + Command{"--"} + Workload(steps));
}

inline std::vector<Json> ReadJson(const std::string& path, const Command& options = {}) {
  return JsonLines(Output(Nvtap({"read", "--json", path}) + options));
}

}  // namespace nvtap

#endif  // NVTAP_TESTS_TOOLS_VIEWERS_TRACES_H_
