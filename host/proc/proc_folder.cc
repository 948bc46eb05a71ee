#include "host/proc/proc_folder.h"

namespace nvtap {

uint32_t LivingThread(const RootFolder& host, uint32_t pid) {
  // A thread that ends gives up its memory first, and this link with it.
  const auto lives = [&](const auto& id) { return host.ReadLink(Cat("/proc/", id, "/exe")); };
  if (lives(pid)) return pid;
  for (const std::string& id :
       host.List(Cat("/proc/", pid, "/task")).value_or(std::vector<std::string>())) {
    if (lives(id)) return ParseNumber(id).value_or(pid);
  }
  return pid;
}

uint32_t LivingThread(uint32_t pid) {
  const absl::StatusOr<RootFolder> host = RootFolder::Open("/");
  return host.ok() ? LivingThread(*host, pid) : pid;
}

std::string ProcFolder(const RootFolder& host, uint32_t pid) {
  return Cat("/proc/", LivingThread(host, pid));
}

std::string ProcFolder(uint32_t pid) { return Cat("/proc/", LivingThread(pid)); }

std::string ReadMaps(uint32_t pid) { return ReadFile(ProcFolder(pid) + "/maps").value_or(""); }

UniqueFd OpenAsSeenBy(uint32_t pid, const std::string& path, absl::FunctionRef<bool(int)> is_it) {
  if (!path.starts_with('/')) return {};  // Its beginning was cut off.
  for (const std::string& top : {ProcFolder(pid) + "/root", std::string("/")}) {
    const absl::StatusOr<RootFolder> root = RootFolder::Open(top);
    absl::StatusOr<UniqueFd> file = root.ok() ? root->OpenFile(path) : root.status();
    if (file.ok() && is_it(file->get())) return *std::move(file);
  }
  return {};
}

}  // namespace nvtap
