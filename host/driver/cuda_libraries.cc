#include "host/driver/cuda_libraries.h"

#include <fcntl.h>
#include <libelf.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>

#include "host/proc/memory_map.h"
#include "host/proc/proc_folder.h"

namespace nvtap {
namespace {

#ifdef __aarch64__
constexpr uint16_t kThisMachine = EM_AARCH64;
constexpr uint32_t kRelative = R_AARCH64_RELATIVE;
#else
constexpr uint16_t kThisMachine = EM_X86_64;
constexpr uint32_t kRelative = R_X86_64_RELATIVE;
#endif

constexpr size_t kMaxFolders = 64;
constexpr size_t kMaxLibraries = 64;
constexpr uint64_t kMaxTableSize = 32 << 20;

std::string_view NameIn(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool IsWanted(std::string_view path) {
  const std::string_view name = NameIn(path);
  return IsLibcudaPath(name) || name.starts_with("libnvrtc.so") ||
         name.starts_with("libnvJitLink.so");
}

std::vector<std::string> ListOrNothing(const RootFolder& root, std::string_view folder) {
  return root.List(folder).value_or(std::vector<std::string>());
}

using Segments = std::span<const Elf64_Phdr>;

std::optional<uint64_t> OffsetOf(Segments segments, uint64_t address, uint32_t access) {
  const auto segment = std::ranges::find_if(segments, [&](const Elf64_Phdr& one) {
    return one.p_type == PT_LOAD && (one.p_flags & access) != 0 &&
           address - one.p_vaddr < one.p_filesz;
  });
  if (segment == segments.end()) return std::nullopt;
  return address - segment->p_vaddr + segment->p_offset;
}

// The first of its type, unless that is too large to read.
Elf_Scn* FindSection(Elf* elf, uint32_t type) {
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    const Elf64_Shdr* header = elf64_getshdr(section);
    if (header == nullptr || header->sh_type != type) continue;
    return header->sh_size > kMaxTableSize || (header->sh_flags & SHF_COMPRESSED) != 0 ? nullptr
                                                                                       : section;
  }
  return nullptr;
}

template <typename Entry>
std::span<const Entry> EntriesOf(Elf_Scn* section) {
  const Elf_Data* data = elf_getdata(section, nullptr);
  if (data == nullptr || data->d_buf == nullptr) return {};
  return {static_cast<const Entry*>(data->d_buf), data->d_size / sizeof(Entry)};
}

// cuGetExportTable goes through a list of pointers: to a table's id, and then to the table, which
// has its size in bytes and then functions. So the loader's relocations lead there, and none of the
// library has to be run. The linker sorts them by address.
void ForEachInRuntimeTable(int file, Segments segments, std::span<const Elf64_Rela> relocations,
                           absl::FunctionRef<void(std::string_view, uint64_t)> take) {
  constexpr std::array<uint8_t, 16> kTableId = {0x6b, 0xd5, 0xfb, 0x6c, 0x5b, 0xf4, 0xe7, 0x4a,
                                                0x89, 0x87, 0xd9, 0x39, 0x12, 0xfd, 0x9d, 0xf9};
  constexpr uint64_t kWord = 8;
  constexpr uint64_t kMaxSlots = 64;
  relocations = {relocations.begin(), std::ranges::find_if(relocations, [](const Elf64_Rela& one) {
                   return ELF64_R_TYPE(one.r_info) != kRelative;
                 })};
  const auto pointer_at = [&](uint64_t address) -> uint64_t {
    const auto found = std::ranges::lower_bound(relocations, address, {}, &Elf64_Rela::r_offset);
    return found != relocations.end() && found->r_offset == address ? found->r_addend : 0;
  };
  const auto read = [&](uint64_t address, auto& value) {
    const std::optional<uint64_t> offset = OffsetOf(segments, address, PF_R);
    return offset && pread(file, &value, sizeof value, *offset) == sizeof value;
  };
  for (size_t i = 1; i < relocations.size(); ++i) {
    const uint64_t table = relocations[i].r_addend;
    std::array<uint8_t, 16> id{};
    uint64_t size = 0;
    if (!OffsetOf(segments, table, PF_W) || pointer_at(table) != 0 ||
        pointer_at(table + kWord) == 0 || !read(relocations[i - 1].r_addend, id) ||
        id != kTableId || !read(table, size)) {
      continue;
    }
    for (uint64_t slot = 1; slot < std::min(size / kWord, kMaxSlots); ++slot) {
      const uint64_t function = pointer_at(table + slot * kWord);
      const std::optional<uint64_t> offset = OffsetOf(segments, function, PF_X);
      if (function != 0 && offset) take(Cat("runtimeTable", slot), *offset);
    }
    return;
  }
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

// libelf reads rather than maps the file, which its owner could cut short meanwhile.
void ForEachExport(int file, absl::FunctionRef<void(std::string_view, uint64_t)> take) {
  static const bool ready = elf_version(EV_CURRENT) != EV_NONE;
  Elf64_Ehdr header{};
  if (!ready || pread(file, &header, sizeof header, 0) != sizeof header ||
      header.e_machine != kThisMachine || header.e_shnum == 0 || header.e_phnum == PN_XNUM) {
    return;
  }
  const std::unique_ptr<Elf, int (*)(Elf*)> elf(elf_begin(file, ELF_C_READ, nullptr), elf_end);
  size_t segment_count = 0;
  const Elf64_Phdr* first_segment = elf64_getphdr(elf.get());
  if (first_segment == nullptr || elf_getphdrnum(elf.get(), &segment_count) != 0) return;
  constexpr size_t kMaxSegments = 64;
  const Segments segments(first_segment, std::min(segment_count, kMaxSegments));

  Elf_Scn* symbols = FindSection(elf.get(), SHT_DYNSYM);
  const Elf64_Shdr* table = elf64_getshdr(symbols);
  const Elf64_Shdr* names =
      table == nullptr ? nullptr : elf64_getshdr(elf_getscn(elf.get(), table->sh_link));
  if (names == nullptr || names->sh_size > kMaxTableSize ||
      (names->sh_flags & SHF_COMPRESSED) != 0) {
    return;
  }
  bool has_tables = false;
  bool has_init = false;
  for (const Elf64_Sym& symbol : EntriesOf<Elf64_Sym>(symbols)) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
    const char* text = elf_strptr(elf.get(), table->sh_link, symbol.st_name);
    const std::optional<uint64_t> offset = OffsetOf(segments, symbol.st_value, PF_X);
    if (text == nullptr || !offset) continue;
    constexpr size_t kMaxName = 128;
    const std::string_view name(text, strnlen(text, kMaxName));
    has_tables = has_tables || name == "cuGetExportTable";
    has_init = has_init || name == "cuInit";
    take(name, *offset);
  }
  // OpenCL's library has the tables too, but loads no code through them.
  if (has_tables && has_init) {
    ForEachInRuntimeTable(file, segments, EntriesOf<Elf64_Rela>(FindSection(elf.get(), SHT_RELA)),
                          take);
  }
}

}  // namespace nvtap
