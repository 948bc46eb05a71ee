#ifndef NVTAP_HOST_DRIVER_CUDA_LIBRARIES_H_
#define NVTAP_HOST_DRIVER_CUDA_LIBRARIES_H_

// Finds the copies of libcuda, NVRTC and nvJitLink. All of it may block.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "host/proc/root_folder.h"

namespace nvtap {

bool IsLibcudaPath(std::string_view path);

constexpr std::string_view kLoaderCachePath = "/etc/ld.so.cache";
std::vector<std::string> CudaLibrariesInCache(int file);

// The paths where a program under `root` could find one; some of them name no file. Each of
// `library_paths` is a value of LD_LIBRARY_PATH, `folder` is the working directory, and `cached`
// is what the root's loader cache lists.
std::vector<std::string> LikelyCudaLibraries(const RootFolder& root,
                                             const std::vector<std::string>& library_paths,
                                             std::string_view folder,
                                             const std::vector<std::string>& cached);

struct MappedCode {
  std::string path;  // As the process sees it.
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t offset = 0;  // In the file.
  uint64_t inode = 0;
};
// The executable mappings of files, from the text of /proc/PID/maps.
std::vector<MappedCode> ParseMappedCode(std::string_view maps);
// The mapping of a file, executable or not, that holds the address.
std::optional<MappedCode> FindMapping(std::string_view maps, uint64_t address);
// Regular files only. The result is not valid if the mapping has gone.
UniqueFd OpenMappedFile(uint32_t pid, uint64_t start, uint64_t end);
// The same, or else by its path and inode, which is all that is left without CAP_SYS_ADMIN.
UniqueFd OpenFileOf(uint32_t pid, const MappedCode& mapping);

}  // namespace nvtap

#endif  // NVTAP_HOST_DRIVER_CUDA_LIBRARIES_H_
