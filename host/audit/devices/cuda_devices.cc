#include "host/audit/devices/cuda_devices.h"

#include "absl/strings/ascii.h"
#include "host/audit/embedded.h"
#include "host/proc/proc_folder.h"
#include "host/sandbox/container_exec.h"

namespace nvtap {
namespace {

constexpr size_t kMaxGpus = 256;
constexpr size_t kMaxLineSize = 300;
constexpr std::string_view kNoDevice = "100";  // CUDA_ERROR_NO_DEVICE

}  // namespace

absl::StatusOr<CudaDevices> EnumerateCudaDevices(uint32_t pid,
                                                 const std::vector<std::string>& environment) {
  std::vector<std::string> passed;
  for (const std::string& variable : environment) {
    if (variable.starts_with("CUDA_") || variable.starts_with("LD_LIBRARY_PATH=")) {
      passed.push_back(variable);
    }
  }
  ASSIGN_OR_RETURN(
      const std::string output,
      RunInContainerOf(LivingThread(pid), EmbeddedCudaProbe(), passed, kCudaTimeoutSeconds));
  CudaDevices devices{.failure = "the probe ended without an answer"};
  for (std::string_view line : Split(output, '\n')) {
    line = line.substr(0, kMaxLineSize);
    const std::string_view kind = TakeUntil(line, ' ');
    if (kind == "gpu" && devices.gpus.size() < kMaxGpus) {
      devices.gpus.push_back(
          {absl::AsciiStrToLower(Absl(TakeUntil(line, ' '))), std::string(line)});
    } else if (kind == "result") {
      devices.failure = line == "0" || line == kNoDevice ? "" : Cat("libcuda gives error ", line);
      break;
    } else if (kind == "nvtap-probe:") {  // The loader speaks.
      devices.failure = line;
    }
  }
  return devices;
}

}  // namespace nvtap
