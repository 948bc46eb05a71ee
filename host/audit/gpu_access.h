#ifndef NVTAP_HOST_AUDIT_GPU_ACCESS_H_
#define NVTAP_HOST_AUDIT_GPU_ACCESS_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "host/audit/devices/cuda_devices.h"
#include "host/audit/devices/device_cgroup.h"
#include "host/audit/node_audit.h"
#include "host/containers/containers.h"
#include "ioctl-defs/device.h"

// What the audit observes of one container, or of one process outside any.

namespace nvtap {

struct PresentNode {
  std::string path;
  std::optional<CharDevice> device;  // Nothing: it has a node's name, but is no character device.
};

struct DriverLibrary {
  enum class Origin : uint8_t {
    kInjected,  // A mount of its own.
    kLoaded,    // In some process, and not injected.
    kImage,     // In a standard folder, and neither of those.
  };

  std::string path;
  std::string version;
  Origin origin = Origin::kImage;
  bool is_compat = false;  // From CUDA's forward-compatibility package.
};

struct Permitted {
  std::map<CharDevice, OpenModes>
      modes;                // For all the node's NVIDIA devices and all those present.
  bool by_default = false;  // Even a device that nobody has named is allowed.
  std::string source;
};

struct GpuAccess {
  std::optional<Container> container;
  Names environment;
  bool is_privileged = false;  // As the toolkit has it: CAP_SYS_ADMIN in the bounding set.

  absl::StatusOr<std::vector<PresentNode>> nodes;
  absl::StatusOr<std::vector<DriverLibrary>> libraries;
  // What any of its processes may open.
  absl::StatusOr<Permitted> permitted;
  // The processes that have each GPU's node open, by minor.
  absl::StatusOr<std::map<uint32_t, std::set<uint32_t>>> users;
  std::optional<absl::StatusOr<CudaDevices>> cuda;  // For the caller to fill in.

  // Slurm jobs and the host's processes see all of the host's /dev.
  bool has_own_dev() const { return container && container->engine != "slurm"; }
};

// Looks at the container of `pid`, or if there is none at that process alone. It may block on the
// container's file systems.
absl::StatusOr<GpuAccess> ObserveGpuAccess(const Host& host, const NodeFacts& node, uint32_t pid);
// As in GpuAccess::users.
absl::StatusOr<std::map<uint32_t, std::set<uint32_t>>> FindGpuUsers(
    const Host& host, const std::vector<uint32_t>& processes);
absl::StatusOr<CudaDevices> AskCuda(const Host& host, uint32_t pid);

// "control", "GPU-…", "mig/config", "GPU-…/gi1/ci0" and so on; empty if it is not NVIDIA's.
std::string DescribeDevice(const NodeFacts& node, CharDevice device);
inline bool IsGpu(CharDevice device) {
  return device.major == kFrontendMajor && device.minor <= kLastGpuMinor;
}
inline constexpr uint32_t kMigConfigMinor = 1;
inline constexpr uint32_t kMigMonitorMinor = 2;
inline constexpr uint32_t kModesetMinor = 254;

}  // namespace nvtap

#endif  // NVTAP_HOST_AUDIT_GPU_ACCESS_H_
