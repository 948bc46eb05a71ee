#include "capture/processes/selection.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "base/text.h"
#include "host/audit/gpu_access.h"
#include "host/proc/lineage.h"

namespace nvtap {
namespace {

// These only ask a daemon, or another host, to run the job.
constexpr std::string_view kClients[] = {
    "crictl", "ctr", "docker", "docker-compose", "kubectl", "nerdctl", "sbatch", "srun", "ssh"};

void WarnOfClient(const CaptureOptions& options) {
  for (const std::string& word : options.command) {
    const std::string name = std::filesystem::path(word).filename();
    if (name == "env" || name == "sudo" || word.find('=') != word.npos) continue;
    if (std::ranges::count(kClients, name) == 0) return;
    return options.warn(
        Cat(name,
            " usually leaves the job to a daemon or another host, where it is not followed; on the "
            "job's node, use --container, --cgroup or no command"));
  }
}

}  // namespace

absl::StatusOr<std::vector<ProcessHandle>> SelectProcesses(CaptureOptions& options) {
  if (options.warn) WarnOfClient(options);
  std::vector<ProcessHandle> processes;
  for (const uint32_t pid : options.pids) {
    ASSIGN_OR_RETURN(ProcessHandle process, ProcessHandle::Open(pid));
    processes.push_back(std::move(process));
  }
  if (processes.empty()) return processes;
  ASSIGN_OR_RETURN(const Host host, Host::Open(""));
  std::vector<uint32_t> left_out;
  for (const uint32_t pid : FindDescendants(host.root(), options.pids)) {
    if (!options.follows_descendants) {
      if (const auto users = FindGpuUsers(host, {pid}); users.ok() && !users->empty())
        left_out.push_back(pid);
    } else if (absl::StatusOr<ProcessHandle> process = ProcessHandle::Open(pid); process.ok()) {
      options.pids.push_back(pid);
      processes.push_back(*std::move(process));
    }
  }
  if (!left_out.empty() && options.warn) {
    options.warn(Cat("some of its present children use a GPU, and are not followed; add --pid ",
                     absl::StrJoin(left_out, ",")));
  }
  return processes;
}

}  // namespace nvtap
