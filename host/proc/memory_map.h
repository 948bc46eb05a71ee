#ifndef NVTAP_HOST_PROC_MEMORY_MAP_H_
#define NVTAP_HOST_PROC_MEMORY_MAP_H_

#include <cstdint>
#include <string_view>
#include <vector>

namespace nvtap {

// A line of /proc/PID/maps. Its texts point into the file's.
struct MemoryArea {
  uint64_t start = 0;
  uint64_t end = 0;
  std::string_view permissions;
  uint64_t offset = 0;
  uint64_t inode = 0;
  std::string_view path;  // Empty unless it maps a file.
};

// In the order of their addresses.
std::vector<MemoryArea> ParseMemoryMap(std::string_view maps);

}  // namespace nvtap

#endif  // NVTAP_HOST_PROC_MEMORY_MAP_H_
