#include "host/containers/containers.h"

#include <algorithm>
#include <ctime>
#include <deque>

#include "absl/strings/str_join.h"
#include "host/containers/container_id.h"
#include "host/containers/engines.h"
#include "host/containers/given_gpus.h"
#include "host/proc/lineage.h"
#include "host/proc/proc_folder.h"
#include "host/sandbox/sandbox.h"

namespace nvtap {
namespace {

struct ProcessEntry {
  uint32_t pid = 0;
  uint32_t parent = 0;
  uint64_t start_ticks = 0;
  size_t pid_depth = 0;  // 1 in the PID namespace of this /proc.
  bool is_init = false;
  std::string pid_namespace;  // Both are empty without the privilege to read them.
  std::string mount_namespace;
  CgroupPaths cgroups;
};

// Nothing if it has ended.
std::optional<ProcessEntry> ReadStat(const RootFolder& host, uint32_t pid) {
  const std::optional<ProcessOrigin> origin = ReadOrigin(host, pid);
  if (!origin) return std::nullopt;
  return ProcessEntry{pid, origin->parent, origin->start_ticks};
}

std::optional<ProcessEntry> ReadProcess(const RootFolder& host, uint32_t pid) {
  std::optional<ProcessEntry> process = ReadStat(host, pid);
  if (!process) return std::nullopt;
  const std::string folder = ProcFolder(host, pid) + "/";
  process->cgroups = ParseCgroupPaths(host.Read(folder + "cgroup").value_or(""));
  process->pid_namespace = host.ReadLink(folder + "ns/pid").value_or("");
  process->mount_namespace = host.ReadLink(folder + "ns/mnt").value_or("");
  const std::string status = host.Read(folder + "status").value_or("");
  for (const std::string_view line : Split(status, '\n')) {
    if (!line.starts_with("NSpid:")) continue;
    const std::vector<std::string_view> ids = Split(line, '\t');
    process->pid_depth = ids.size() - 1;
    process->is_init = ids.back() == "1";
  }
  return process;
}

// Every process at one moment, oldest first.
class ProcessTable {
 public:
  explicit ProcessTable(const RootFolder& host)
      : observer_(ParseCgroupPaths(ReadFile("/proc/self/cgroup").value_or(""))) {
    for (const std::string& name : host.List("/proc").value_or(Names())) {
      const std::optional<uint64_t> pid = ParseNumber(name);
      std::optional<ProcessEntry> process = pid ? ReadProcess(host, *pid) : std::nullopt;
      if (process) processes_.push_back(*std::move(process));
    }
    std::ranges::sort(processes_, {}, [](const ProcessEntry& process) {
      return std::tuple(process.start_ticks, !process.is_init, process.pid);
    });
    for (const ProcessEntry& process : processes_) {
      const ProcessEntry* parent =
          process.is_init && process.pid_depth > 1 ? Find(process.parent) : nullptr;
      if (parent != nullptr && parent->cgroups != process.cgroups &&
          (parent->mount_namespace != process.mount_namespace || process.mount_namespace.empty())) {
        inits_.push_back(&process);
      }
    }
    std::ranges::stable_sort(inits_, {}, &ProcessEntry::pid_depth);
  }
  ProcessTable(const ProcessTable&) = delete;

  const ProcessEntry* Find(uint32_t pid) const {
    const auto found = std::ranges::find(processes_, pid, &ProcessEntry::pid);
    return found != processes_.end() ? &*found : nullptr;
  }

  std::optional<Container> Identify(const ProcessEntry& process) const {
    ProcessPlace place{process.cgroups};
    for (const ProcessEntry* init : inits_) {
      if (init == &process ||
          (!init->pid_namespace.empty() && init->pid_namespace == process.pid_namespace) ||
          (process.pid_depth > init->pid_depth && process.cgroups.IsWithin(init->cgroups.main()))) {
        place.init = init->cgroups;
        break;
      }
    }
    return IdentifyContainer(place, observer_);
  }

  // By id, with what their engines know.
  std::vector<Container> Containers(const RootFolder& host) const {
    std::map<std::pair<std::string, std::string>, Container> found;
    for (const ProcessEntry& process : processes_) {
      std::optional<Container> container = Identify(process);
      if (!container || found.contains({container->id, container->cgroup})) continue;
      SetInit(process, *container);
      ReadEngineFiles(host, *container);
      found[{container->id, container->cgroup}] = *container;
    }
    std::vector<Container> containers;
    containers.reserve(found.size());
    for (auto& [key, container] : found) containers.push_back(std::move(container));
    return containers;
  }

  // An engine's id is enough, which matters where a cgroup namespace changes the paths.
  std::vector<const ProcessEntry*> ProcessesOf(const Container& container) const {
    std::vector<const ProcessEntry*> members;
    for (const ProcessEntry& process : processes_) {
      const std::optional<Container> own = Identify(process);
      if (own && own->id == container.id &&
          (own->cgroup == container.cgroup || !own->engine.empty() || !own->pod_uid.empty())) {
        members.push_back(&process);
      }
    }
    return members;
  }

  void FindInit(Container& container) const {
    const std::vector<const ProcessEntry*> members = ProcessesOf(container);
    if (!members.empty()) SetInit(*members.front(), container);
  }

 private:
  static void SetInit(const ProcessEntry& process, Container& container) {
    container.init_pid = process.pid;
    container.start_ns = BootEpochNs() + BootNsAt(process.start_ticks);
  }

  const CgroupPaths observer_;
  std::vector<ProcessEntry> processes_;
  std::vector<const ProcessEntry*> inits_;  // Of containers, outermost first.
};

// From inside a cgroup namespace, another container's path lacks its start, so it is searched for.
std::optional<uint64_t> FindCgroup(const RootFolder& tree, std::string_view cgroup) {
  constexpr size_t kMaxFolders = 20'000;
  while (cgroup.starts_with("/../")) cgroup.remove_prefix(3);
  std::deque<std::string> parents = {""};
  for (size_t seen = 0; !parents.empty() && seen < kMaxFolders; ++seen, parents.pop_front()) {
    const std::string& parent = parents.front();
    if (const auto facts = tree.Stat(Cat(parent, cgroup))) return facts->st_ino;
    for (const std::string& name : tree.List(parent).value_or(Names())) {
      const auto facts = tree.Stat(Cat(parent, "/", name));
      if (facts && S_ISDIR(facts->st_mode)) parents.push_back(Cat(parent, "/", name));
    }
  }
  return std::nullopt;
}

}  // namespace

std::string BootId() {
  const std::string text = ReadFile("/proc/sys/kernel/random/boot_id").value_or("");
  return text.substr(0, text.find('\n'));
}

uint64_t BootEpochNs() {
  const auto now_ns = [](clockid_t clock) {
    timespec now{};
    clock_gettime(clock, &now);
    return now.tv_sec * uint64_t{1'000'000'000} + now.tv_nsec;
  };
  // Once, so that a process keeps one start time.
  static const uint64_t epoch_ns =
      now_ns(CLOCK_REALTIME) - now_ns(CLOCK_BOOTTIME) + BootClockOffsetNs();
  return epoch_ns;
}

absl::StatusOr<Host> Host::Open(const std::string& root_path) {
  ASSIGN_OR_RETURN(RootFolder root, RootFolder::Open(root_path));
  if (!root.Stat("/proc/1")) {
    return Error(Printable(root_path), "/proc shows no processes; --host-root takes the host's ",
                 "root folder with the mounts below it, as from `docker run -v /:/host:ro`");
  }
  return Host(root_path.substr(0, root_path.find_last_not_of('/') + 1), std::move(root));
}

absl::StatusOr<RootFolder> Host::RootOf(uint32_t pid) const {
  return RootFolder::Open(Cat(root_path_, ProcFolder(root_, pid), "/root"));
}

std::vector<uint32_t> Host::ListInitPids() const {
  std::vector<uint32_t> pids;
  for (const Container& container : ProcessTable(root_).Containers(root_)) {
    pids.push_back(container.init_pid);
  }
  return pids;
}

absl::StatusOr<Container> Host::FindContainer(std::string_view id_or_name) const {
  ASSIGN_OR_RETURN(Container container, Match(id_or_name));
  LookInside(ListGpus(root_), container);
  return container;
}

absl::StatusOr<Container> Host::Match(std::string_view id_or_name) const {
  std::vector<Container> containers = ProcessTable(root_).Containers(root_);
  const auto is_named = [&](const Container& container) {
    return container.id == id_or_name || container.name == id_or_name ||
           (!container.pod.empty() && Cat(container.pod, "/", container.name) == id_or_name);
  };
  const bool any_named = std::ranges::any_of(containers, is_named);
  std::erase_if(containers, [&](const Container& container) {
    return id_or_name.empty() ||
           (any_named ? !is_named(container) : !container.id.starts_with(id_or_name));
  });
  if (containers.empty()) {
    RETURN_IF_ERROR(CheckSandboxes());  // Names are read there.
    return Error("no running container has the id or name \"", Printable(id_or_name), "\"",
                 root_path_.empty() ? "; from inside a container, add --host-root" : "");
  }
  if (containers.size() > 1) {
    return Error("\"", Printable(id_or_name), "\" matches several containers: ",
                 absl::StrJoin(containers, ", ", [](std::string* out, const Container& container) {
                   AppendPrintable(*out, container.id);
                 }));
  }
  return containers.front();
}

absl::StatusOr<std::optional<Container>> Host::ContainerOf(uint32_t pid) const {
  const ProcessTable table(root_);
  const ProcessEntry* process = table.Find(pid);
  if (process == nullptr) return Error("there is no process ", pid);
  std::optional<Container> container = table.Identify(*process);
  if (container) {
    table.FindInit(*container);
    ReadEngineFiles(root_, *container);
    LookInside(ListGpus(root_), *container);
  }
  return container;
}

std::vector<uint32_t> Host::ProcessesOf(const Container& container) const {
  const ProcessTable table(root_);
  std::vector<uint32_t> pids;
  for (const ProcessEntry* process : table.ProcessesOf(container)) pids.push_back(process->pid);
  return pids;
}

bool Host::IsProcess(uint32_t pid, uint64_t start_boot_ns) const {
  const std::optional<ProcessEntry> process = ReadStat(root_, pid);
  return process && process->start_ticks == TicksAt(start_boot_ns);
}

void Host::LookInside(const std::vector<Gpu>& gpus, Container& container) const {
  if (!container.start_ns) ProcessTable(root_).FindInit(container);
  ContainerInside inside;
  if (const absl::StatusOr<RootFolder> root = RootOf(container.init_pid); root.ok()) {
    inside.nodes = ListNvidiaNodes(*root);
    const std::string environment =
        container.config
            ? ""
            : root_.Read(ProcFolder(root_, container.init_pid) + "/environ").value_or("");
    const std::vector<std::string_view> variables = Split(environment, '\0');
    if (!variables.empty()) inside.environment = GpuVariables({variables.begin(), variables.end()});
  }
  container.gpus = FindGivenGpus(root_, gpus, container, inside);
}

absl::StatusOr<CgroupId> Host::FindContainerCgroup(std::string_view id_or_name) const {
  ASSIGN_OR_RETURN(const Container container, Match(id_or_name));
  const CgroupPaths init =
      ParseCgroupPaths(root_.Read(ProcFolder(root_, container.init_pid) + "/cgroup").value_or(""));
  const bool on_v1 = CgroupPaths{.v1 = init.v1}.IsWithin(container.cgroup);
  const char* tree_path = on_v1                                  ? "/sys/fs/cgroup/freezer"
                          : root_.Stat("/sys/fs/cgroup/unified") ? "/sys/fs/cgroup/unified"
                                                                 : "/sys/fs/cgroup";
  ASSIGN_OR_RETURN(const RootFolder tree, root_.Below(tree_path));
  const std::optional<uint64_t> id = FindCgroup(tree, container.cgroup);
  if (!id) {
    return Error("cannot find the cgroup ", Printable(container.cgroup), " in ", root_path_,
                 tree_path);
  }
  return CgroupId{*id, on_v1};
}

}  // namespace nvtap
