#ifndef NVTAP_HOST_CONTAINERS_H_
#define NVTAP_HOST_CONTAINERS_H_

// Finds containers from /proc and from the files that their engines keep. No daemon is asked.
// Empty text and nullopt mean unknown. Paths are the host's, and so relative to its root.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "decoder/attribution_fields.h"
#include "host/gpus.h"
#include "host/root_folder.h"

namespace nvtap {

using Names = std::vector<std::string>;

struct DeviceNode {
  std::string path;  // In the container.
  uint32_t major = 0;
  uint32_t minor = 0;
};

// The parts of an OCI bundle's config.json that bear on GPUs.
struct ContainerConfig {
  struct Mount {
    std::string source;
    std::string destination;
  };

  Names environment;  // Only NVIDIA_* and CUDA_*, as NAME=VALUE.
  std::map<std::string, std::string> annotations;
  std::vector<Mount> mounts;
  std::vector<DeviceNode> devices;  // Character devices only.
  bool has_sys_admin = false;       // In the bounding set.
};

// An empty list means none, and nullopt that it could not be found out.
struct GivenGpus {
  // As written: "all", "0", "GPU-…", "nvidia.com/gpu=0".
  std::optional<Names> requested;
  std::string requested_by;  // "cdi", "mounts" or "environment"
  // By kubelet: a device plugin's ids without "::N", and the CDI names of DRA claims.
  std::optional<Names> allocated;
  // The minors of the GPU nodes in its configuration and its /dev.
  std::optional<std::vector<uint32_t>> present;
  // The UUIDs of the GPUs that it is meant to have; for a MIG instance, its GPU's.
  std::optional<Names> uuids;
  std::string source;        // Of `uuids`: "kubelet", "dra", "devices" or one of `requested_by`.
  std::optional<Names> mig;  // "GPU-…/gi1/ci0", from its capability nodes.
};

struct Container : ContainerFields {
  Names labels;  // KEY=VALUE

  std::string cgroup;  // The container's own; a process may be further down.
  std::string bundle;  // The folder that has config.json.
  std::string rootfs;
  uint32_t init_pid = 0;  // Its oldest process, as the host's /proc numbers it.
  std::optional<ContainerConfig> config;
  GivenGpus gpus;
};

struct CgroupId {
  uint64_t id = 0;
  bool on_v1 = false;  // In the freezer's hierarchy.
};

// Add it to a time since boot.
uint64_t BootEpochNs();

// The machine, as seen through "/" or through --host-root. Process ids are those of its /proc.
// Any of this may block on a hung process or file system: see host/patience.h. The engines'
// files are parsed in sandboxes, so call StartSandboxes first.
class Host {
 public:
  // Empty means "/".
  static absl::StatusOr<Host> Open(const std::string& root_path);

  const RootFolder& root() const { return root_; }
  // Without a trailing slash, so empty for "/".
  const std::string& root_path() const { return root_path_; }
  // "/proc/PID", with the root before it.
  std::string ProcessFolder(uint32_t pid) const;
  // The files that the process sees.
  absl::StatusOr<RootFolder> RootOf(uint32_t pid) const;

  // Those that have a running process, by id.
  std::vector<Container> ListContainers() const;
  // The init_pid of each. It looks inside none, so no container can hold it up.
  std::vector<uint32_t> ListInitPids() const;
  // Takes an id, a name, POD/NAME, or the start of an id. The error says if none or several match.
  absl::StatusOr<Container> FindContainer(std::string_view id_or_name) const;
  // An error if there is no such process, and nullopt if it is in no container.
  absl::StatusOr<std::optional<Container>> ContainerOf(uint32_t pid) const;
  std::vector<uint32_t> ProcessesOf(const Container& container) const;

  // Whether `pid` is, here, the process that started so long after boot.
  bool IsProcess(uint32_t pid, uint64_t start_boot_ns) const;
  // Finds init_pid and start_ns if they are unknown, and then the GPUs, with what its init shows.
  void LookInside(const std::vector<Gpu>& gpus, Container& container) const;
  // As FindContainer, but it reads nothing that the container controls.
  absl::StatusOr<CgroupId> FindContainerCgroup(std::string_view id_or_name) const;

 private:
  absl::StatusOr<Container> Match(std::string_view id_or_name) const;

  Host(std::string root_path, RootFolder root)
      : root_path_(std::move(root_path)), root_(std::move(root)) {}

  std::string root_path_;
  RootFolder root_;
};

}  // namespace nvtap

#endif  // NVTAP_HOST_CONTAINERS_H_
