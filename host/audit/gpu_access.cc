#include "host/audit/gpu_access.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "host/driver/driver.h"
#include "host/proc/memory_map.h"
#include "host/proc/mounts.h"
#include "host/proc/proc_folder.h"
#include "ioctl-defs/table_set.h"
#include "ioctl-defs/version.h"

namespace nvtap {
namespace {

constexpr size_t kMaxProcFileSize = 32 << 20;
constexpr size_t kMaxItems = 4096;
constexpr CharDevice kNobodysDevice = {4095, 1048575};
constexpr std::string_view kDeviceFolders[] = {"/dev/", "/dev/nvidia-caps/",
                                               "/dev/nvidia-caps-imex-channels/"};
constexpr std::string_view kLibraryFolders[] = {"/usr/lib/x86_64-linux-gnu/",
                                                "/usr/lib/aarch64-linux-gnu/", "/usr/lib64/",
                                                "/usr/lib/", "/usr/local/nvidia/lib64/"};

absl::StatusOr<std::string> ReadProc(const Host& host, uint32_t pid, std::string_view name) {
  return host.root().Read(Cat(ProcFolder(host.root(), pid), "/", name), kMaxProcFileSize);
}

Names EnvironmentOf(const Host& host, uint32_t pid) {
  const std::string text = ReadProc(host, pid, "environ").value_or("");
  const std::vector<std::string_view> variables = Split(text, '\0');
  return {variables.begin(), variables.end()};
}

// Cgroups and ptrace know processes by the ids that nvtap's own namespace gives them.
absl::Status RequireHostPids(const Host& host) {
  if (host.root().ReadLink("/proc/self") == Cat(getpid())) return absl::OkStatus();
  return Error("nvtap is not in the host's PID namespace");
}

// By number and by name, so that neither a renamed node nor an impostor is missed.
absl::StatusOr<std::vector<PresentNode>> FindNodes(const RootFolder& root, const NodeFacts& node) {
  std::vector<PresentNode> nodes;
  for (const std::string_view folder : kDeviceFolders) {
    if (!root.Stat(folder)) continue;
    ASSIGN_OR_RETURN(const Names names, root.List(folder));
    for (const std::string& name : names) {
      PresentNode found{Cat(folder, name)};
      if (const auto facts = root.Stat(found.path); facts && S_ISCHR(facts->st_mode)) {
        found.device = {major(facts->st_rdev), minor(facts->st_rdev)};
      }
      if (!ParseDevice(name) && (!found.device || DescribeDevice(node, *found.device).empty())) {
        continue;
      }
      if (nodes.size() == kMaxItems) return Error("/dev has over ", kMaxItems, " NVIDIA nodes");
      nodes.push_back(std::move(found));
    }
  }
  return nodes;
}

// Only the driver's libraries end in a version like 580.95.05.
std::string DriverVersionOf(std::string_view path) {
  constexpr uint64_t kOldestBranch = 300;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  const size_t suffix = name.find(".so.");
  if (suffix == std::string_view::npos ||
      (!name.starts_with("libcuda") && !name.starts_with("libnv") &&
       name.find("_nvidia") == std::string_view::npos)) {
    return "";
  }
  const std::string_view version = name.substr(suffix + 4);
  const uint64_t branch = ParseNumber(version.substr(0, version.find('.'))).value_or(0);
  return IsDriverVersion(version) && branch >= kOldestBranch ? std::string(version) : "";
}

absl::StatusOr<std::vector<DriverLibrary>> FindLibraries(const Host& host, const RootFolder& root,
                                                         uint32_t pid,
                                                         const std::vector<uint32_t>& processes) {
  using Origin = DriverLibrary::Origin;
  std::vector<DriverLibrary> libraries;
  std::set<std::string> seen;
  const auto add = [&](const std::string& path, std::string_view source, Origin origin) {
    const std::string version = DriverVersionOf(path);
    if (version.empty() || seen.size() == kMaxItems || !seen.insert(path).second) return;
    libraries.push_back({path, version, origin, source.find("/compat") != std::string_view::npos});
  };
  ASSIGN_OR_RETURN(const std::string mountinfo, ReadProc(host, pid, "mountinfo"));
  for (const Mount& mount : ParseMounts(mountinfo)) add(mount.point, mount.root, Origin::kInjected);
  for (const uint32_t process : processes) {
    const std::string maps = ReadProc(host, process, "maps").value_or("");
    for (const MemoryArea& area : ParseMemoryMap(maps)) {
      const std::string_view path = area.path.substr(0, area.path.rfind(" (deleted)"));
      add(std::string(path), path, Origin::kLoaded);
    }
  }
  for (const std::string_view folder : kLibraryFolders) {
    for (const std::string& name : root.List(folder).value_or(Names())) {
      if (DriverVersionOf(name).empty()) continue;
      // An empty one is where the toolkit once mounted a library, and the loader passes it over.
      const auto facts = root.Stat(Cat(folder, name));
      if (facts && facts->st_size > 0) add(Cat(folder, name), "", Origin::kImage);
    }
  }
  return libraries;
}

std::vector<CharDevice> DevicesToAskAbout(const NodeFacts& node, const GpuAccess& access) {
  std::set<CharDevice> devices = {kNobodysDevice};
  for (const Gpu& gpu : node.gpus) {
    devices.insert({kFrontendMajor, gpu.minor});
    for (const MigInstance& instance : gpu.mig) {
      if (!instance.capability_minor || node.caps_major == 0) continue;
      devices.insert({{node.caps_major, *instance.capability_minor},
                      {node.caps_major, kMigConfigMinor},
                      {node.caps_major, kMigMonitorMinor}});
    }
  }
  for (const PresentNode& present : access.nodes.value_or(std::vector<PresentNode>())) {
    if (present.device) devices.insert(*present.device);
  }
  if (access.users.ok()) {
    for (const auto& [minor, pids] : *access.users) devices.insert({kFrontendMajor, minor});
  }
  return {devices.begin(), devices.end()};
}

absl::StatusOr<Permitted> FindPermitted(const Host& host, const std::vector<uint32_t>& processes,
                                        const std::vector<CharDevice>& devices) {
  RETURN_IF_ERROR(RequireHostPids(host));
  Permitted permitted;
  std::set<std::string> seen;
  for (const uint32_t pid : processes) {
    const auto cgroups = ReadProc(host, pid, "cgroup");
    if (!cgroups.ok() || seen.contains(*cgroups)) continue;
    const auto permissions = ReadDevicePermissions(pid, devices);
    if (!permissions.ok() && !host.RootOf(pid).ok() && !seen.empty()) continue;  // It has ended.
    RETURN_IF_ERROR(permissions.status());
    if (seen.empty()) permitted.source = permissions->source;
    seen.insert(*cgroups);
    for (size_t i = 0; i < devices.size(); ++i)
      permitted.modes[devices[i]] |= permissions->modes[i];
  }
  if (seen.empty()) return Error("its processes have ended");
  permitted.by_default = permitted.modes[kNobodysDevice].any();
  permitted.modes.erase(kNobodysDevice);
  return permitted;
}

bool HasSysAdmin(std::string_view status) {
  for (std::string_view line : Split(status, '\n')) {
    if (TakeWord(line) != "CapBnd:") continue;
    return (ParseNumber(Cat("0x", TakeWord(line))).value_or(0) >> CAP_SYS_ADMIN & 1) != 0;
  }
  return false;
}

}  // namespace

absl::StatusOr<std::map<uint32_t, std::set<uint32_t>>> FindGpuUsers(
    const Host& host, const std::vector<uint32_t>& processes) {
  const auto stand_in = FindStandIn(ReadFile("/proc/self/mountinfo").value_or(""));
  std::map<uint32_t, std::set<uint32_t>> users;
  for (const uint32_t pid : processes) {
    const std::string folder = ProcFolder(host.root(), pid) + "/fd/";
    const auto fds = host.root().List(folder);
    if (!fds.ok() && host.root().Stat(Cat("/proc/", pid))) return fds.status();
    for (const std::string& fd : fds.value_or(Names())) {
      // The link is the kernel's, and without a sync no file system is asked anything.
      struct statx facts {};
      if (statx(AT_FDCWD, Cat(host.root_path(), folder, fd).c_str(), AT_STATX_DONT_SYNC,
                STATX_TYPE | STATX_INO, &facts) != 0) {
        if (errno == EACCES) return SystemError("cannot see the files of process ", pid);
        continue;
      }
      CharDevice device;
      if (S_ISCHR(facts.stx_mode)) device = {facts.stx_rdev_major, facts.stx_rdev_minor};
      if (stand_in && stand_in->file_system == (facts.stx_dev_major << 20 | facts.stx_dev_minor)) {
        const auto number = static_cast<uint32_t>(facts.stx_ino);
        device = {number >> 20, number % (1 << 20)};
      }
      if (IsGpu(device)) users[device.minor].insert(pid);
    }
  }
  return users;
}

absl::StatusOr<GpuAccess> ObserveGpuAccess(const Host& host, const NodeFacts& node, uint32_t pid) {
  GpuAccess access;
  ASSIGN_OR_RETURN(access.container, host.ContainerOf(pid));
  ASSIGN_OR_RETURN(const RootFolder root, host.RootOf(pid));
  std::vector<uint32_t> processes = {pid};
  if (access.container) {
    std::ranges::remove_copy(host.ProcessesOf(*access.container), std::back_inserter(processes),
                             pid);
  }
  // The toolkit read the configuration, which a process cannot rewrite as it can its environment.
  if (access.container && access.container->config) {
    access.environment = access.container->config->environment;
    access.is_privileged = access.container->config->has_sys_admin;
  } else {
    access.environment = EnvironmentOf(host, pid);
    access.is_privileged = HasSysAdmin(ReadProc(host, pid, "status").value_or(""));
  }
  access.nodes = FindNodes(root, node);
  access.libraries = FindLibraries(host, root, pid, processes);
  access.users = FindGpuUsers(host, processes);
  access.permitted = FindPermitted(host, processes, DevicesToAskAbout(node, access));
  return access;
}

absl::StatusOr<CudaDevices> AskCuda(const Host& host, uint32_t pid) {
  RETURN_IF_ERROR(RequireHostPids(host));
  return EnumerateCudaDevices(pid, EnvironmentOf(host, pid));
}

std::string DescribeDevice(const NodeFacts& node, CharDevice device) {
  const auto name_of = [](const Gpu& gpu) { return gpu.uuid.empty() ? gpu.pci_address : gpu.uuid; };
  if (device.major == 0) return "";
  if (IsGpu(device)) {
    const Gpu* gpu = FindGpuByMinor(node.gpus, device.minor);
    return gpu != nullptr ? name_of(*gpu) : "no known GPU";
  }
  if (device == CharDevice{kFrontendMajor, kControlMinor}) return "control";
  if (device == CharDevice{kFrontendMajor, kModesetMinor}) return "modeset";
  if (device.major == node.uvm_major) return device.minor == 0 ? "UVM" : "UVM tools";
  if (device.major == node.imex_major) return Cat("IMEX channel ", device.minor);
  if (device.major != node.caps_major) return "";
  if (device.minor == kMigConfigMinor) return "mig/config";
  if (device.minor == kMigMonitorMinor) return "mig/monitor";
  for (const Gpu& gpu : node.gpus) {
    for (const MigInstance& instance : gpu.mig) {
      if (instance.capability_minor == device.minor) return Cat(name_of(gpu), "/", instance.Name());
    }
  }
  return "no known MIG instance";
}

}  // namespace nvtap
