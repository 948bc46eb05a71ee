#ifndef NVTAP_HOST_CONTAINERS_CONTAINERS_H_
#define NVTAP_HOST_CONTAINERS_CONTAINERS_H_

// Finds containers from /proc and from the files that their engines keep. No daemon is asked.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "host/containers/container.h"
#include "host/driver/gpus.h"
#include "host/proc/root_folder.h"

namespace nvtap {

struct CgroupId {
  uint64_t id = 0;
  bool on_v1 = false;  // In the freezer's hierarchy.
};

// Add it to a time since boot.
uint64_t BootEpochNs();
// Differs after each start of the machine.
std::string BootId();

// The machine, as seen through "/" or through --host-root. Process ids are those of its /proc.
// Any of this may block on a hung process or file system: see host/proc/timeout.h. The engines'
// files are parsed in sandboxes, so call StartSandboxes first.
class Host {
 public:
  // Empty means "/".
  static absl::StatusOr<Host> Open(const std::string& root_path);

  const RootFolder& root() const { return root_; }
  // Without a trailing slash, so empty for "/".
  const std::string& root_path() const { return root_path_; }
  // The files that the process sees.
  absl::StatusOr<RootFolder> RootOf(uint32_t pid) const;

  // The init_pid of each running container. It looks inside none, so no container can hold it up.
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

#endif  // NVTAP_HOST_CONTAINERS_CONTAINERS_H_
