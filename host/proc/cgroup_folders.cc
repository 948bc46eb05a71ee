#include "host/proc/cgroup_folders.h"

#include <fcntl.h>

#include <algorithm>

#include "base/file.h"
#include "host/proc/mounts.h"
#include "host/proc/proc_folder.h"

namespace nvtap {
namespace {

bool Lists(std::string_view list, char separator, std::string_view item) {
  const std::vector<std::string_view> items = Split(list, separator);
  return std::ranges::find(items, item) != items.end();
}

// The kernel writes both the path and a mount's root as nvtap's cgroup namespace sees them.
std::string FolderOf(const CgroupFolder& cgroup, const std::vector<Mount>& mounts, uint32_t pid) {
  for (const Mount& mount : mounts) {
    std::string_view controllers = cgroup.controllers;
    const bool is_hierarchy =
        controllers.empty()
            ? mount.type == "cgroup2"
            : mount.type == "cgroup" && Lists(mount.options, ',', TakeUntil(controllers, ','));
    const std::string root = mount.root == "/" ? "" : mount.root;
    if (!is_hierarchy || !(cgroup.path + "/").starts_with(root + "/")) continue;
    std::string folder = mount.point + cgroup.path.substr(root.size());
    // The mount may be covered by another.
    if (Lists(ReadFile(folder + "/cgroup.procs").value_or(""), '\n', Cat(pid))) return folder;
  }
  return "";
}

}  // namespace

bool CgroupFolder::Has(std::string_view controller) const {
  return Lists(controllers, ',', controller);
}

absl::Status CgroupFolder::Join() const {
  if (folder.empty()) return Error("none of nvtap's mounts shows the cgroup ", path);
  const UniqueFd processes(open((folder + "/cgroup.procs").c_str(), O_WRONLY | O_CLOEXEC));
  if (processes.valid() && WriteAll(processes.get(), AsBytes("0"))) return absl::OkStatus();
  return SystemError("cannot join the cgroup ", path);
}

absl::StatusOr<std::vector<CgroupFolder>> FindCgroupFolders(uint32_t pid) {
  ASSIGN_OR_RETURN(const std::string lines, ReadFile(ProcFolder(pid) + "/cgroup"));
  ASSIGN_OR_RETURN(const std::string mountinfo, ReadFile("/proc/self/mountinfo"));
  const std::vector<Mount> mounts = ParseMounts(mountinfo);
  std::vector<CgroupFolder> cgroups;
  for (std::string_view line : Split(lines, '\n')) {
    TakeUntil(line, ':');
    CgroupFolder cgroup{.controllers = std::string(TakeUntil(line, ':'))};
    cgroup.path = line;
    cgroup.folder = FolderOf(cgroup, mounts, pid);
    cgroups.push_back(std::move(cgroup));
  }
  return cgroups;
}

}  // namespace nvtap
