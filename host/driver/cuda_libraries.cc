#include "host/driver/cuda_libraries.h"

#include <fcntl.h>

#include <algorithm>

#include "host/proc/memory_map.h"
#include "host/proc/proc_folder.h"

namespace nvtap {
namespace {

constexpr size_t kMaxFolders = 64;
constexpr size_t kMaxLibraries = 64;

std::string_view NameIn(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool IsWanted(std::string_view path) {
  const std::string_view name = NameIn(path);
  return IsLibcudaPath(name) || name.starts_with("libnvrtc.so") ||
         name.starts_with("libnvJitLink.so");
}

std::vector<std::string> ListOrNothing(const RootFolder& root, std::string_view folder) {
  return root.List(folder).value_or(std::vector<std::string>());
}

std::vector<MappedCode> ParseMappedFiles(std::string_view maps, std::string_view permission) {
  std::vector<MappedCode> found;
  for (const MemoryArea& area : ParseMemoryMap(maps)) {
    if (area.path.empty() || area.permissions.find(permission) == std::string_view::npos) continue;
    found.push_back({std::string(area.path), area.start, area.end, area.offset, area.inode});
  }
  return found;
}

}  // namespace

bool IsLibcudaPath(std::string_view path) { return NameIn(path).starts_with("libcuda.so"); }

// Every format of the cache ends in a table of strings, among them the full paths.
std::vector<std::string> CudaLibrariesInCache(int file) {
  struct stat info {};
  if (fstat(file, &info) != 0) return {};
  std::string cache(std::min<size_t>(info.st_size, RootFolder::kMaxFileSize), '\0');
  cache.resize(std::max<ssize_t>(0, pread(file, cache.data(), cache.size(), 0)));
  std::vector<std::string> paths;
  for (const std::string_view text : Split(cache, '\0')) {
    if (text.starts_with('/') && IsWanted(text) && paths.size() < kMaxLibraries) {
      paths.emplace_back(text);
    }
  }
  return paths;
}

std::vector<std::string> LikelyCudaLibraries(const RootFolder& root,
                                             const std::vector<std::string>& library_paths,
                                             std::string_view folder,
                                             const std::vector<std::string>& cached) {
  std::vector<std::string> paths;
  const auto add = [&](std::string path) {
    if (IsWanted(path) && paths.size() < kMaxLibraries) paths.push_back(std::move(path));
  };
  size_t folders = 0;
  for (const std::string& list : library_paths) {
    for (const std::string_view entry : Split(list, ':')) {
      if (++folders > kMaxFolders) break;
      const std::string full = entry.starts_with('/') ? Cat(entry) : Cat(folder, "/", entry);
      for (const std::string& name : ListOrNothing(root, full)) add(Cat(full, "/", name));
    }
  }
  for (const std::string_view usual :
       {"/usr/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu/nvidia/current", "/usr/lib64",
        "/usr/lib", "/usr/local/nvidia/lib64", "/run/opengl-driver/lib",
        "/run/nvidia/driver/usr/lib/x86_64-linux-gnu", "/run/nvidia/driver/usr/lib64",
        "/usr/lib/aarch64-linux-gnu", "/usr/lib/aarch64-linux-gnu/nvidia/current",
        "/run/nvidia/driver/usr/lib/aarch64-linux-gnu"}) {
    add(Cat(usual, "/libcuda.so.1"));
  }
  for (const std::string& path : cached) add(path);
  for (const std::string& name : ListOrNothing(root, "/usr/local")) {
    if (!name.starts_with("cuda")) continue;
    for (const std::string_view compat : {"compat", "compat/lib", "compat/lib.real"}) {
      add(Cat("/usr/local/", name, "/", compat, "/libcuda.so.1"));
    }
  }
  return paths;
}

std::vector<MappedCode> ParseMappedCode(std::string_view maps) {
  return ParseMappedFiles(maps, "x");
}

std::optional<MappedCode> FindMapping(std::string_view maps, uint64_t address) {
  for (MappedCode& mapping : ParseMappedFiles(maps, "r")) {
    if (mapping.start <= address && address < mapping.end) return std::move(mapping);
  }
  return std::nullopt;
}

// The range may hold a device by now, which must not be opened.
UniqueFd OpenMappedFile(uint32_t pid, uint64_t start, uint64_t end) {
  const std::string link =
      Cat(ProcFolder(pid), "/map_files/", absl::Hex(start), "-", absl::Hex(end));
  const UniqueFd place(open(link.c_str(), O_PATH | O_CLOEXEC));
  struct stat file {};
  if (fstat(place.get(), &file) != 0 || !S_ISREG(file.st_mode)) return {};
  return UniqueFd(
      open(Cat("/proc/self/fd/", place.get()).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
}

// Overlayfs may keep a layer's number in an inode's upper bits, which older `maps` leave out.
UniqueFd OpenFileOf(uint32_t pid, const MappedCode& mapping) {
  UniqueFd mapped = OpenMappedFile(pid, mapping.start, mapping.end);
  if (mapped.valid()) return mapped;
  return OpenAsSeenBy(pid, mapping.path, [&](int file) {
    struct stat facts {};
    return fstat(file, &facts) == 0 &&
           static_cast<uint32_t>(facts.st_ino) == static_cast<uint32_t>(mapping.inode);
  });
}

}  // namespace nvtap
