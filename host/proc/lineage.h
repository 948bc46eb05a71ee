#ifndef NVTAP_HOST_PROC_LINEAGE_H_
#define NVTAP_HOST_PROC_LINEAGE_H_

#include <string>
#include <vector>

#include "host/proc/root_folder.h"

namespace nvtap {

// What nvtap's time namespace adds to times since boot, in clocks and in /proc but not in eBPF.
int64_t BootClockOffsetNs();
// Between the kernel's own times since boot and the ticks that /proc shows to nvtap.
uint64_t TicksAt(uint64_t boot_ns);
uint64_t BootNsAt(uint64_t ticks);

struct ProcessOrigin {
  uint32_t parent = 0;
  uint64_t start_ticks = 0;
};

// From the /proc below `host`. Nothing if it has ended.
std::optional<ProcessOrigin> ReadOrigin(const RootFolder& host, uint32_t pid);

// The executables of `parent` and of a few processes above it, for a child that started so long
// after boot. The list ends at one that is gone, or whose pid has been used again.
std::vector<std::string> ReadAncestors(const RootFolder& host, uint32_t parent,
                                       uint64_t child_start_ns);

// The processes that run below any of `pids` now, other than those and this one.
std::vector<uint32_t> FindDescendants(const RootFolder& host, const std::vector<uint32_t>& pids);

}  // namespace nvtap

#endif  // NVTAP_HOST_PROC_LINEAGE_H_
