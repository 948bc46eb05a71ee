#include "capture/call_sites/site_file.h"

#include <fcntl.h>
#include <gelf.h>

#include <algorithm>
#include <memory>

#include "base/text.h"
#include "bpf/loader/uprobes.h"
#include "capture/confined_parser.h"
#include "host/driver/cuda_libraries.h"
#include "host/proc/proc_folder.h"
#include "host/proc/root_folder.h"

namespace nvtap {
namespace {

constexpr uint64_t kMaxBytesRead = 128 << 20;  // Of one file.
constexpr size_t kMaxNameSize = 512;

// The driver's libraries, by the start of their names, and a function that they must export.
struct NvidiaLibrary {
  std::string_view prefix;
  std::string_view function;

  Maker maker() const { return function.empty() ? Maker::kNvidiaOther : Maker::kNvidia; }
};
constexpr NvidiaLibrary kNvidiaLibraries[] = {
    {"libcuda.so", "cuInit"}, {"libnvidia-ml.so", "nvmlInit_v2"},
    {"libnvidia-", ""},       {"libcudadebugger.so", ""},
    {"libcupti.so", ""},      {"libnvcuvid.so", ""},
    {"libnvoptix.so", ""},    {"libGLX_nvidia.so", ""},
    {"libEGL_nvidia.so", ""}, {"libvdpau_nvidia.so", ""},
};

const NvidiaLibrary* FindNvidiaLibrary(std::string_view name) {
  const auto* found = std::ranges::find_if(
      kNvidiaLibraries, [&](const NvidiaLibrary& one) { return name.starts_with(one.prefix); });
  return found != std::end(kNvidiaLibraries) ? found : nullptr;
}

// libelf reads with pread here, since a mapped file that shrinks would end the process.
class ElfFile {
 public:
  explicit ElfFile(int fd) {
    [[maybe_unused]] static const unsigned version = elf_version(EV_CURRENT);
    // With a count of 0 or PN_XNUM the true one is elsewhere, and libelf would allocate by it.
    Elf64_Ehdr header{};
    if (pread(fd, &header, sizeof header, 0) == sizeof header &&
        header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_ident[EI_DATA] == ELFDATA2LSB &&
        header.e_shnum != 0 && header.e_phnum != PN_XNUM) {
      elf_ = elf_begin(fd, ELF_C_READ, nullptr);
      header_ = header;
    }
  }
  ElfFile(const ElfFile&) = delete;
  ~ElfFile() { elf_end(elf_); }

  std::optional<uint64_t> AddressOf(uint64_t offset) const {
    GElf_Phdr segment;
    for (int i = 0; i < header_.e_phnum && gelf_getphdr(elf_, i, &segment) != nullptr; ++i) {
      if (segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz) {
        return segment.p_vaddr + (offset - segment.p_offset);
      }
    }
    return std::nullopt;
  }

  std::string_view SoName() {
    const auto [entries, names] = Table(SHT_DYNAMIC);
    for (size_t at = 0; at + sizeof(Elf64_Dyn) <= entries.size(); at += sizeof(Elf64_Dyn)) {
      const auto entry = Load<Elf64_Dyn>(&entries[at]);
      if (entry.d_tag == DT_SONAME) return NameAt(names, entry.d_un.d_val);
    }
    return "";
  }

  // Stops at the first defined function for which `visit` returns true.
  template <typename Visit>
  bool AnyFunction(uint32_t table_type, Visit visit) {
    const auto [entries, names] = Table(table_type);
    for (size_t at = 0; at + sizeof(Elf64_Sym) <= entries.size(); at += sizeof(Elf64_Sym)) {
      const auto symbol = Load<Elf64_Sym>(&entries[at]);
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
          visit(symbol, NameAt(names, symbol.st_name))) {
        return true;
      }
    }
    return false;
  }

  // Go keeps the names of all functions here, even in a stripped program.
  Bytes GoFunctionTable() {
    const Bytes names = Contents(header_.e_shstrndx);
    for (size_t i = 1; i < header_.e_shnum; ++i) {
      if (NameAt(names, Section(i).sh_name).ends_with(".gopclntab")) return Contents(i);
    }
    return {};
  }

 private:
  static std::string_view NameAt(Bytes names, uint64_t offset) {
    return UpToNul(AsText(Slice(names, offset, kMaxNameSize)));
  }

  GElf_Shdr Section(size_t index) const {
    GElf_Shdr header{};
    return gelf_getshdr(elf_getscn(elf_, index), &header) != nullptr ? header : GElf_Shdr{};
  }

  Bytes Contents(size_t index) {
    const uint64_t size = Section(index).sh_size;
    if (size == 0 || size > kMaxBytesRead - bytes_read_) return {};
    bytes_read_ += size;
    const Elf_Data* data = elf_rawdata(elf_getscn(elf_, index), nullptr);
    if (data == nullptr || data->d_buf == nullptr) return {};
    return {static_cast<const uint8_t*>(data->d_buf), data->d_size};
  }

  // The entries of the first section of that type, and their names.
  std::pair<Bytes, Bytes> Table(uint32_t type) {
    for (size_t i = 1; i < header_.e_shnum; ++i) {
      const GElf_Shdr section = Section(i);
      if (section.sh_type == type) return {Contents(i), Contents(section.sh_link)};
    }
    return {};
  }

  Elf* elf_ = nullptr;
  Elf64_Ehdr header_{};
  uint64_t bytes_read_ = 0;
};

Maker MakerByContents(ElfFile& elf) {
  if (const NvidiaLibrary* library = FindNvidiaLibrary(elf.SoName())) {
    const auto is_required = [&](const Elf64_Sym&, std::string_view name) {
      return name == library->function;
    };
    if (library->function.empty() || elf.AnyFunction(SHT_DYNSYM, is_required)) {
      return library->maker();
    }
  }
  // Many programs use gVisor's network stack; only the sandbox has its kernel's system calls.
  constexpr std::string_view kSentry = "gvisor.dev/gvisor/pkg/sentry/syscalls/linux.";
  return AsText(elf.GoFunctionTable()).find(kSentry) != std::string_view::npos ? Maker::kGvisor
                                                                               : Maker::kOther;
}

// Devices are not compared, and inodes only in part: overlayfs and btrfs show others than they
// have.
bool IsSameFile(int fd, const FileIdentity& seen) {
  struct stat now {};
  return fstat(fd, &now) == 0 && S_ISREG(now.st_mode) &&
         static_cast<uint32_t>(now.st_ino) == static_cast<uint32_t>(seen.inode) &&
         static_cast<uint64_t>(now.st_size) == seen.size && now.st_ctim.tv_sec == seen.changed_s &&
         now.st_ctim.tv_nsec == seen.changed_ns;
}

}  // namespace

Maker MakerByName(std::string_view file_name) {
  if (const NvidiaLibrary* library = FindNvidiaLibrary(file_name)) return library->maker();
  return file_name == "runsc" ? Maker::kGvisor : Maker::kOther;
}

SiteFile ReadSiteFile(int fd, uint64_t offset) {
  ElfFile elf(fd);
  SiteFile file{MakerByContents(elf)};
  // A call may be the last instruction of its function.
  const std::optional<uint64_t> last_byte = elf.AddressOf(offset - 1);
  if (!last_byte) return file;
  const auto take_if_holder = [&](const Elf64_Sym& symbol, std::string_view name) {
    if (*last_byte - symbol.st_value >= symbol.st_size) return false;
    file.symbol = name;
    file.symbol_offset = *last_byte + 1 - symbol.st_value;
    return true;
  };
  if (!elf.AnyFunction(SHT_DYNSYM, take_if_holder)) elf.AnyFunction(SHT_SYMTAB, take_if_holder);
  return file;
}

absl::StatusOr<SiteFile> ReadSiteFile(uint32_t pid, const CodePlace& place) {
  const FileIdentity& seen = place.file.state.identity;
  UniqueFd fd =
      OpenAsSeenBy(pid, PathOf(place.file), [&](int file) { return IsSameFile(file, seen); });
  if (!fd.valid()) fd = OpenMappedFile(pid, place.area_start, place.area_end);
  if (!IsSameFile(fd.get(), seen)) return Error("the file has gone or cannot be opened");
  absl::StatusOr<SiteFile> file = ConfinedParser().ReadSite(fd.get(), place.offset);
  if (!IsSameFile(fd.get(), seen)) return Error("the file changed while it was read");
  return file;
}

std::string NameOfPlace(const CodePlace& place) {
  if (place.memory != kMemoryFile || place.file.path_size == 0) return "";
  return std::string(UpToNul({place.file.path, sizeof place.file.path}));
}

}  // namespace nvtap
