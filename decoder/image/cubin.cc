// libelf needs a whole, writable, aligned image, and here the length is still to be found.

#include <elf.h>

#include <algorithm>
#include <cstddef>

#include "base/range.h"
#include "decoder/image/formats.h"
#include "decoder/image/sha256.h"
#include "decoder/queue/code_print.h"

namespace nvtap {
namespace {

constexpr uint32_t kSectionCudaGlobal = 0x70000007;
constexpr uint32_t kSectionCudaShared = 0x7000000a;
constexpr uint32_t kSectionMercuryRela = 0x70000082;
constexpr uint8_t kSymbolIsKernel = 0x10;  // In st_other.
constexpr uint8_t kFirstAbiOfCuda13 = 8;
constexpr uint32_t kFlagAccelerated = 0x800;  // In e_flags, before that ABI.
constexpr uint64_t kMaxSections = 1 << 18;
constexpr size_t kMaxSectionKind = 64;
constexpr size_t kMaxImportName = 256;

bool HasBytes(const Elf64_Shdr& section) {
  return section.sh_type != SHT_NULL && section.sh_type != SHT_NOBITS &&
         section.sh_type != kSectionCudaGlobal && section.sh_type != kSectionCudaShared;
}

absl::StatusOr<std::vector<Elf64_Shdr>> ReadSections(const Elf64_Ehdr& header,
                                                     ImageSource& source) {
  if (header.e_shoff == 0) return Error("the cubin has no sections");
  if (header.e_shentsize != sizeof(Elf64_Shdr)) {
    return Error("the cubin's section headers have the wrong size, ", header.e_shentsize);
  }
  uint64_t count = header.e_shnum;
  if (count == 0) {
    ASSIGN_OR_RETURN(const Elf64_Shdr first, source.Get<Elf64_Shdr>(header.e_shoff));
    count = first.sh_size;
  }
  if (count == 0 || count > kMaxSections) return Error("the cubin claims ", count, " sections");
  ASSIGN_OR_RETURN(const Bytes table, source.At(header.e_shoff, count * sizeof(Elf64_Shdr)));
  std::vector<Elf64_Shdr> sections(count);
  std::memcpy(sections.data(), table.data(), table.size());
  return sections;
}

// ".nv.constant0" of ".nv.constant0.KERNEL": the kernel's name may depend on the build path.
std::string_view KindOf(std::string_view name) {
  std::string_view rest = name.substr(name.empty() ? 0 : 1);
  while (!rest.empty()) {
    const std::string_view part = TakeUntil(rest, '.');
    if (part != "nv" && part != "merc" && part != "capmerc") {
      return name.substr(0, part.data() + part.size() - name.data());
    }
  }
  return name;
}

class Cubin {
 public:
  Cubin(Bytes bytes, const Elf64_Ehdr& header, std::vector<Elf64_Shdr> sections)
      : bytes_(bytes),
        header_(header),
        sections_(std::move(sections)),
        section_names_(
            Contents(header.e_shstrndx == SHN_XINDEX ? sections_[0].sh_link : header.e_shstrndx)) {}

  std::string Arch() const { return Cat("sm_", Sm(), IsAccelerated() ? "a" : ""); }

  // Sections may overlap, as those of sm_100 do, but not so often that reading them takes for ever.
  absl::Status CheckOverlap() const {
    uint64_t total = 0;
    for (size_t index = 0; index < sections_.size(); ++index) total += Contents(index).size();
    return total <= 4 * bytes_.size() ? absl::OkStatus() : Error("the cubin's sections overlap");
  }

  void AddKernels(ImageReading& reading, GpuCode& code) const {
    for (size_t index = 0; index < sections_.size(); ++index) {
      if (sections_[index].sh_type != SHT_SYMTAB) continue;
      const Bytes names = Contents(sections_[index].sh_link);
      for (Bytes rest = Contents(index); rest.size() >= sizeof(Elf64_Sym) && !code.kernels_cut;
           rest = rest.subspan(sizeof(Elf64_Sym))) {
        const auto symbol = Load<Elf64_Sym>(rest.data());
        if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
            (symbol.st_other & kSymbolIsKernel) != 0) {
          reading.AddKernel(Name(names, symbol.st_name, kMaxKernelNameBytes), code);
        }
      }
    }
  }

  // `code.kernels` is sorted.
  void AddPrints(GpuCode& code) const {
    constexpr std::string_view kPrefix = ".text.";
    constexpr size_t kMaxName = 16 << 10;
    code.kernel_prints.resize(code.kernels.size());
    std::vector<bool> is_relocated(sections_.size());
    for (const Elf64_Shdr& section : sections_) {
      const bool relocates = section.sh_type == SHT_REL || section.sh_type == SHT_RELA;
      if (relocates && section.sh_size != 0 && section.sh_info < sections_.size())
        is_relocated[section.sh_info] = true;
    }
    for (size_t index = 0; index < sections_.size(); ++index) {
      if (Contents(index).empty() || !SectionName(index).starts_with(kPrefix)) continue;
      const std::string_view name =
          Name(section_names_, sections_[index].sh_name + kPrefix.size(), kMaxName);
      const auto kernel = std::lower_bound(code.kernels.begin(), code.kernels.end(), name);
      if (kernel == code.kernels.end() || *kernel != name) continue;
      queue::CodePrint print(is_relocated[index]);
      print.Add(Contents(index));
      code.kernel_prints[kernel - code.kernels.begin()] = print.Digest();
    }
  }

  std::string CodeDigest() const {
    Sha256 hash;
    std::vector<Digest> contents(sections_.size());
    std::vector<bool> is_code(sections_.size());
    Bytes extended_indexes;
    for (size_t index = 0; index < sections_.size(); ++index) {
      const Elf64_Shdr& section = sections_[index];
      if (section.sh_type == SHT_SYMTAB_SHNDX) extended_indexes = Contents(index);
      const std::string_view kind = KindOf(SectionName(index));
      is_code[index] = (section.sh_flags & (SHF_ALLOC | SHF_EXECINSTR)) != 0 ||
                       kind.ends_with(".text") || kind.starts_with(".nv.constant") ||
                       kind == ".nv.global";
      if (!is_code[index]) continue;
      // This kind begins with another section's index, which debugging sections shift.
      const Bytes bytes = Slice(Contents(index), kind == ".nv.capmerc.text" ? sizeof(uint32_t) : 0);
      contents[index] = hash.AddText(kind).AddNumber(section.sh_size).Add(bytes).Finish();
    }

    std::vector<Digest> parts;
    for (size_t index = 0; index < sections_.size(); ++index) {
      const Elf64_Shdr& section = sections_[index];
      if (is_code[index]) parts.push_back(contents[index]);
      const bool relocates = section.sh_type == SHT_REL || section.sh_type == SHT_RELA ||
                             section.sh_type == kSectionMercuryRela;
      if (relocates && section.sh_info < sections_.size() && is_code[section.sh_info]) {
        hash.AddText("relocations").Add(contents[section.sh_info]);
        AddRelocations(index, contents, extended_indexes, hash);
        parts.push_back(hash.Finish());
      }
    }
    std::sort(parts.begin(), parts.end());
    hash.AddText("nvtap-cubin-1").AddNumber(Sm());
    for (const Digest& part : parts) hash.Add(part);
    return hash.FinishHex();
  }

 private:
  static std::string_view Name(Bytes names, size_t offset, size_t limit) {
    return UpToNul(AsText(Slice(names, offset, limit)));
  }

  std::string_view SectionName(size_t index) const {
    return Name(section_names_, sections_[index].sh_name, kMaxSectionKind);
  }

  Bytes Contents(size_t index) const {
    if (index >= sections_.size() || !HasBytes(sections_[index])) return {};
    return Slice(bytes_, sections_[index].sh_offset, sections_[index].sh_size);
  }

  bool IsOfCuda13() const { return header_.e_ident[EI_ABIVERSION] >= kFirstAbiOfCuda13; }
  uint32_t Sm() const { return (header_.e_flags >> (IsOfCuda13() ? 8 : 0)) & 0xff; }

  bool IsAccelerated() const {
    if (!IsOfCuda13()) return (header_.e_flags & kFlagAccelerated) != 0;
    // Attributes are a format, a number and 16 bits: the value, or the size of what follows.
    constexpr uint8_t kFormatSized = 4;
    constexpr uint8_t kAcceleratorTarget = 9;
    for (size_t index = 0; index < sections_.size(); ++index) {
      if (SectionName(index) != ".nv.compat") continue;
      for (Bytes rest = Contents(index); rest.size() >= 4;) {
        const auto value = Load<uint16_t>(&rest[2]);
        if (rest[1] == kAcceleratorTarget) return value != 0;
        rest = Slice(rest, 4 + (rest[0] == kFormatSized ? value : 0));
      }
      break;
    }
    return false;
  }

  // The loader writes these into the code, so they are part of it. A symbol stands for its place.
  void AddRelocations(size_t index, const std::vector<Digest>& contents, Bytes extended_indexes,
                      Sha256& hash) const {
    const Elf64_Shdr& section = sections_[index];
    const Bytes symbols = Contents(section.sh_link);
    const Bytes names = symbols.empty() ? Bytes() : Contents(sections_[section.sh_link].sh_link);
    const size_t size = section.sh_type == SHT_REL ? sizeof(Elf64_Rel) : sizeof(Elf64_Rela);
    for (Bytes rest = Contents(index); rest.size() >= size; rest = rest.subspan(size)) {
      Elf64_Rela relocation = {};
      std::memcpy(&relocation, rest.data(), size);
      const size_t number = ELF64_R_SYM(relocation.r_info);
      const auto symbol = Element<Elf64_Sym>(symbols, number);
      const size_t home = symbol.st_shndx == SHN_XINDEX
                              ? Element<uint32_t>(extended_indexes, number)
                              : symbol.st_shndx;
      const uint64_t numbers[] = {relocation.r_offset, ELF64_R_TYPE(relocation.r_info),
                                  static_cast<uint64_t>(relocation.r_addend), symbol.st_value};
      hash.Add(BytesOf(numbers))
          .Add(home < contents.size() ? contents[home] : Digest())
          .AddText(home == SHN_UNDEF ? Name(names, symbol.st_name, kMaxImportName) : "");
    }
  }

  // Zeros beyond the end.
  template <typename T>
  static T Element(Bytes table, size_t index) {
    return index < table.size() / sizeof(T) ? Load<T>(&table[index * sizeof(T)]) : T();
  }

  Bytes bytes_;
  Elf64_Ehdr header_;
  std::vector<Elf64_Shdr> sections_;
  Bytes section_names_;
};

}  // namespace

bool IsCubin(Bytes start) {
  constexpr size_t kMachine = offsetof(Elf64_Ehdr, e_machine);
  return start.size() >= kMachine + sizeof(Elf64_Half) && AsText(start).starts_with(ELFMAG) &&
         start[EI_CLASS] == ELFCLASS64 && start[EI_DATA] == ELFDATA2LSB &&
         Load<Elf64_Half>(&start[kMachine]) == EM_CUDA;
}

absl::StatusOr<uint64_t> MeasureCubin(ImageSource& source) {
  ASSIGN_OR_RETURN(const Elf64_Ehdr header, source.Get<Elf64_Ehdr>(0));
  ASSIGN_OR_RETURN(const std::vector<Elf64_Shdr> sections, ReadSections(header, source));
  uint64_t end =
      std::max<uint64_t>({sizeof header, header.e_shoff + sections.size() * sizeof(Elf64_Shdr),
                          EndOf(header.e_phoff, uint64_t{header.e_phnum} * header.e_phentsize)});
  for (const Elf64_Shdr& section : sections) {
    if (HasBytes(section)) end = std::max(end, EndOf(section.sh_offset, section.sh_size));
  }
  RETURN_IF_ERROR(source.Expect(end));
  return end;
}

absl::Status DescribeCubin(Bytes bytes, ImageReading& reading, GpuCode& code) {
  ImageSource source(bytes);
  ASSIGN_OR_RETURN(const Elf64_Ehdr header, source.Get<Elf64_Ehdr>(0));
  ASSIGN_OR_RETURN(std::vector<Elf64_Shdr> sections, ReadSections(header, source));
  const Cubin cubin(bytes, header, std::move(sections));
  code.archs = {cubin.Arch()};
  if (!reading.hash) return absl::OkStatus();
  RETURN_IF_ERROR(cubin.CheckOverlap());
  cubin.AddKernels(reading, code);
  SortDistinct(code.kernels);
  cubin.AddPrints(code);
  code.code_sha256 = cubin.CodeDigest();
  return absl::OkStatus();
}

}  // namespace nvtap
