#ifndef NVTAP_TESTS_SUPPORT_STANDIN_H_
#define NVTAP_TESTS_SUPPORT_STANDIN_H_

#include <string>
#include <vector>

#include "tests/support/process.h"

namespace nvtap {

// The versions of libcuda that `scripts/nvidia-libs.sh test` has unpacked, newest first: 595.45.04,
// 590.48.01 and Debian's, or only Debian's on a machine without micromamba. Never empty: if there
// is none it still names one, which UnderLibcuda then reports as missing.
std::vector<std::string> LibcudaVersions();
// A 535 release, and the only one with nvidia-smi, MPS and OpenCL.
std::string DebianLibcudaVersion();
// Holds that version's libraries.
std::string NvidiaFolder(const std::string& version);

// These give the start of a command line, as in
//   RunCommand(UnderLibcuda(version, {"--gpus", "2"}) + Workload({"context:1", "alloc:8M"}));
// `options` are those of `nvtap-standin run`.
Command UnderStandIn(const Command& options = {});
// With the real libcuda of that version on the library path.
Command UnderLibcuda(const std::string& version = LibcudaVersions().front(),
                     const Command& options = {});

// `nvtap-workload --help` lists the steps.
Command Workload(const Command& steps = {});
// To follow UnderStandIn({"--answers", log}).
Command Play(const std::string& log);

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_STANDIN_H_
