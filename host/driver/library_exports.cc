#include "host/driver/library_exports.h"

#include <dwarf.h>
#include <libelf.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "base/text.h"

namespace nvtap {
namespace {

#ifdef __aarch64__
constexpr uint16_t kThisMachine = EM_AARCH64;
constexpr uint32_t kRelative = R_AARCH64_RELATIVE;
#else
constexpr uint16_t kThisMachine = EM_X86_64;
constexpr uint32_t kRelative = R_X86_64_RELATIVE;
#endif

constexpr uint64_t kMaxTableSize = 32 << 20;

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
std::span<const Entry> EntriesOf(const Elf_Data* data) {
  if (data == nullptr || data->d_buf == nullptr) return {};
  return {static_cast<const Entry*>(data->d_buf), data->d_size / sizeof(Entry)};
}

// Those that make pointers into the library itself. The linker puts them first, sorted by address.
using Relocations = std::span<const Elf64_Rela>;

uint64_t PointerAt(Relocations relocations, uint64_t address) {
  const auto found = std::ranges::lower_bound(relocations, address, {}, &Elf64_Rela::r_offset);
  return found != relocations.end() && found->r_offset == address ? found->r_addend : 0;
}

// It is empty if the file is no library for this machine. libelf reads rather than maps the file,
// which its owner could cut short meanwhile.
class Library {
 public:
  explicit Library(int file) : file_(file) {
    static const bool ready = elf_version(EV_CURRENT) != EV_NONE;
    Elf64_Ehdr header{};
    if (!ready || pread(file, &header, sizeof header, 0) != sizeof header ||
        header.e_machine != kThisMachine || header.e_shnum == 0 || header.e_phnum == PN_XNUM) {
      return;
    }
    elf_.reset(elf_begin(file, ELF_C_READ, nullptr));
    size_t count = 0;
    const Elf64_Phdr* first = elf64_getphdr(elf_.get());
    constexpr size_t kMaxSegments = 64;
    if (first != nullptr && elf_getphdrnum(elf_.get(), &count) == 0)
      segments_ = {first, std::min(count, kMaxSegments)};
  }

  std::optional<uint64_t> OffsetOf(uint64_t address, uint32_t access) const {
    const auto segment = std::ranges::find_if(segments_, [&](const Elf64_Phdr& one) {
      return one.p_type == PT_LOAD && (one.p_flags & access) != 0 &&
             address - one.p_vaddr < one.p_filesz;
    });
    if (segment == segments_.end()) return std::nullopt;
    return address - segment->p_vaddr + segment->p_offset;
  }

  template <typename Value>
  bool Read(uint64_t address, Value& value) const {
    const std::optional<uint64_t> offset = OffsetOf(address, PF_R);
    return offset && pread(file_, &value, sizeof value, *offset) == sizeof value;
  }

  void ForEachFunction(absl::FunctionRef<void(std::string_view, uint64_t address)> take) const {
    Elf_Scn* symbols = FindSection(elf_.get(), SHT_DYNSYM);
    const Elf64_Shdr* table = elf64_getshdr(symbols);
    const Elf64_Shdr* names =
        table == nullptr ? nullptr : elf64_getshdr(elf_getscn(elf_.get(), table->sh_link));
    if (names == nullptr || names->sh_size > kMaxTableSize ||
        (names->sh_flags & SHF_COMPRESSED) != 0) {
      return;
    }
    for (const Elf64_Sym& symbol : EntriesOf<Elf64_Sym>(elf_getdata(symbols, nullptr))) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
      const char* text = elf_strptr(elf_.get(), table->sh_link, symbol.st_name);
      constexpr size_t kMaxName = 128;
      if (text != nullptr) take({text, strnlen(text, kMaxName)}, symbol.st_value);
    }
  }

  Relocations ReadRelocations() const {
    const auto all = EntriesOf<Elf64_Rela>(elf_getdata(FindSection(elf_.get(), SHT_RELA), nullptr));
    return {all.begin(), std::ranges::find_if(all, [](const Elf64_Rela& one) {
              return ELF64_R_TYPE(one.r_info) != kRelative;
            })};
  }

  // In order, from the unwinder's index: three words, and then two for each function.
  std::vector<uint64_t> ReadFunctionStarts() const {
    const auto index = std::ranges::find(segments_, PT_GNU_EH_FRAME, &Elf64_Phdr::p_type);
    if (index == segments_.end() || index->p_filesz > kMaxTableSize) return {};
    const auto words = EntriesOf<int32_t>(elf_getdata_rawchunk(
        elf_.get(), static_cast<int64_t>(index->p_offset), index->p_filesz, ELF_T_SWORD));
    if (words.empty() || words[0] >> 24 != (DW_EH_PE_datarel | DW_EH_PE_sdata4)) return {};
    std::vector<uint64_t> starts;
    for (size_t i = 3; i < words.size(); i += 2) starts.push_back(index->p_vaddr + words[i]);
    return starts;
  }

 private:
  const int file_;
  std::unique_ptr<Elf, int (*)(Elf*)> elf_{nullptr, elf_end};
  std::span<const Elf64_Phdr> segments_;
};

// cuGetExportTable goes through a list of pointers: to a table's id, and then to the table, which
// has its size in bytes and then functions. So the loader's relocations lead there, and none of the
// library has to be run.
void ForEachInRuntimeTable(const Library& library,
                           absl::FunctionRef<void(std::string_view, uint64_t)> take) {
  constexpr std::array<uint8_t, 16> kTableId = {0x6b, 0xd5, 0xfb, 0x6c, 0x5b, 0xf4, 0xe7, 0x4a,
                                                0x89, 0x87, 0xd9, 0x39, 0x12, 0xfd, 0x9d, 0xf9};
  constexpr uint64_t kWord = 8;
  constexpr uint64_t kMaxSlots = 64;
  const Relocations relocations = library.ReadRelocations();
  for (size_t i = 1; i < relocations.size(); ++i) {
    const uint64_t table = relocations[i].r_addend;
    std::array<uint8_t, 16> id{};
    uint64_t size = 0;
    if (!library.OffsetOf(table, PF_W) || PointerAt(relocations, table) != 0 ||
        PointerAt(relocations, table + kWord) == 0 ||
        !library.Read(relocations[i - 1].r_addend, id) || id != kTableId ||
        !library.Read(table, size)) {
      continue;
    }
    for (uint64_t slot = 1; slot < std::min(size / kWord, kMaxSlots); ++slot) {
      const uint64_t function = PointerAt(relocations, table + slot * kWord);
      const std::optional<uint64_t> offset = library.OffsetOf(function, PF_X);
      if (function != 0 && offset) take(Cat("runtimeTable", slot), *offset);
    }
    return;
  }
}

}  // namespace

void ForEachExport(int file, absl::FunctionRef<void(std::string_view, uint64_t)> take) {
  const Library library(file);
  bool has_tables = false;
  bool has_init = false;
  library.ForEachFunction([&](std::string_view name, uint64_t address) {
    const std::optional<uint64_t> offset = library.OffsetOf(address, PF_X);
    if (!offset) return;
    has_tables = has_tables || name == "cuGetExportTable";
    has_init = has_init || name == "cuInit";
    take(name, *offset);
  });
  // OpenCL's library has the tables too, but loads no code through them.
  if (has_tables && has_init) ForEachInRuntimeTable(library, take);
}

// Such an export checks that libcuda has not shut down, may widen an argument, and then has
// `jmp *slot(%rip)`.
std::vector<ExportBody> FindExportBodies(int file) {
  constexpr std::string_view kJump = "\xff\x25";
  constexpr size_t kJumpSize = 6;
  constexpr size_t kCheckSize = 12;
  const Library library(file);
  const Relocations relocations = library.ReadRelocations();
  const std::vector<uint64_t> starts = library.ReadFunctionStarts();
  std::vector<ExportBody> bodies;
  library.ForEachFunction([&](std::string_view, uint64_t address) {
    std::array<uint8_t, 24> code{};
    if (!library.Read(address, code)) return;
    const size_t jump = AsText(code).find(kJump, kCheckSize);
    if (jump > code.size() - kJumpSize) return;
    const uint64_t slot = address + jump + kJumpSize + Load<int32_t>(&code[jump + kJump.size()]);
    const uint64_t body = PointerAt(relocations, slot);
    const auto next = std::ranges::upper_bound(starts, body);
    if (next != starts.begin() && next != starts.end() && next[-1] == body)
      bodies.push_back({address, body, *next - body});
  });
  return bodies;
}

}  // namespace nvtap
