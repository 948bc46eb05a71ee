#include "host/proc/lineage.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "host/proc/proc_folder.h"

namespace nvtap {
namespace {

constexpr uint64_t kNsPerTick = 10'000'000;  // USER_HZ is 100.

}  // namespace

int64_t BootClockOffsetNs() {
  static const int64_t offset_ns = [] {
    std::istringstream offsets(ReadFile("/proc/self/timens_offsets").value_or(""));
    std::string clock;
    for (int64_t seconds = 0, ns = 0; offsets >> clock >> seconds >> ns;) {
      if (clock == "boottime") return seconds * 1'000'000'000 + ns;
    }
    return int64_t{0};
  }();
  return offset_ns;
}

uint64_t TicksAt(uint64_t boot_ns) { return (boot_ns + BootClockOffsetNs()) / kNsPerTick; }

uint64_t BootNsAt(uint64_t ticks) { return ticks * kNsPerTick - BootClockOffsetNs(); }

std::optional<ProcessOrigin> ReadOrigin(const RootFolder& host, uint32_t pid) {
  const std::string stat = host.Read(Cat("/proc/", pid, "/stat")).value_or("");
  // The name before it may hold anything.
  const std::vector<std::string_view> words =
      Split(std::string_view(stat).substr(stat.rfind(')') + 1));
  if (words.size() < 20 || (words[0] == "Z" && words[17] == "1")) return std::nullopt;
  return ProcessOrigin{static_cast<uint32_t>(ParseNumber(words[1]).value_or(0)),
                       ParseNumber(words[19]).value_or(0)};
}

std::vector<std::string> ReadAncestors(const RootFolder& host, uint32_t parent,
                                       uint64_t child_start_ns) {
  constexpr size_t kMaxAncestors = 8;
  constexpr size_t kMaxPath = 256;
  std::vector<std::string> executables;
  ProcessOrigin child{parent, TicksAt(child_start_ns)};
  while (child.parent != 0 && executables.size() < kMaxAncestors) {
    const std::optional<std::string> exe = host.ReadLink(ProcFolder(host, child.parent) + "/exe");
    const std::optional<ProcessOrigin> origin = ReadOrigin(host, child.parent);
    if (!exe || !origin || origin->start_ticks > child.start_ticks) break;
    executables.push_back(exe->substr(0, kMaxPath));
    child = *origin;
  }
  return executables;
}

std::vector<uint32_t> FindDescendants(const RootFolder& host, const std::vector<uint32_t>& pids) {
  std::map<uint32_t, std::vector<uint32_t>> children;
  for (const std::string& name : host.List("/proc").value_or(std::vector<std::string>())) {
    const auto pid = static_cast<pid_t>(ParseNumber(name).value_or(0));
    if (pid == 0 || pid == getpid() || std::ranges::count(pids, pid) != 0) continue;
    if (const auto origin = ReadOrigin(host, pid)) children[origin->parent].push_back(pid);
  }
  std::vector<uint32_t> family = pids;
  for (size_t next = 0; next < family.size(); ++next)
    std::ranges::copy(std::exchange(children[family[next]], {}), std::back_inserter(family));
  return {family.begin() + std::ssize(pids), family.end()};
}

}  // namespace nvtap
