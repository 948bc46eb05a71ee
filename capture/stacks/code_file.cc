#include "capture/stacks/code_file.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <gelf.h>

#include <algorithm>
#include <cstring>

#include "decoder/print/demangle.h"
#include "host/driver/library_exports.h"

namespace nvtap {
namespace {

constexpr uint64_t kMaxDebugBytes = 256 << 20;
constexpr size_t kMaxSegments = 64;
constexpr size_t kMaxTextSize = 1024;

using Expression = std::span<const Dwarf_Op>;

// The operations that compilers and libc use to say where a register was saved.
std::optional<uint64_t> Evaluate(Expression expression, const FrameState& state, uint64_t cfa) {
  const auto in_register = [&](uint64_t number, uint64_t offset) {
    return number < kRegisterCount ? std::optional(state.registers[number] + offset) : std::nullopt;
  };
  std::optional<uint64_t> value;
  for (const Dwarf_Op& op : expression) {
    if (op.atom == DW_OP_call_frame_cfa) {
      value = cfa;
    } else if (op.atom == DW_OP_bregx || op.atom == DW_OP_regx) {
      value = in_register(op.number, op.atom == DW_OP_bregx ? op.number2 : 0);
    } else if (op.atom >= DW_OP_breg0 && op.atom <= DW_OP_breg31) {
      value = in_register(op.atom - DW_OP_breg0, op.number);
    } else if (op.atom == DW_OP_plus_uconst && value) {
      *value += op.number;
    } else if (op.atom == DW_OP_deref && value) {
      value = state.Read(*value);
    } else if (op.atom != DW_OP_stack_value) {
      return std::nullopt;
    }
  }
  return value;
}

// Nothing if the caller's value is lost.
std::optional<uint64_t> CallersRegister(Dwarf_Frame* frame, int number, const FrameState& state,
                                        uint64_t cfa) {
  Dwarf_Op room[3];
  Dwarf_Op* ops = nullptr;
  size_t count = 0;
  if (dwarf_frame_register(frame, number, room, &ops, &count) != 0) return std::nullopt;
  if (count == 0) return ops == nullptr ? std::optional(state.registers[number]) : std::nullopt;
  const std::optional<uint64_t> value = Evaluate({ops, count}, state, cfa);
  const bool is_place = ops[count - 1].atom != DW_OP_stack_value && ops[0].atom != DW_OP_regx;
  return value && is_place ? state.Read(*value) : value;
}

}  // namespace

std::optional<uint64_t> FrameState::Read(uint64_t address) const {
  const Bytes word = Slice(stack, address - stack_start, sizeof(uint64_t));
  return word.size() == sizeof(uint64_t) ? std::optional(Load<uint64_t>(word.data()))
                                         : std::nullopt;
}

// Any pointer may be null.
struct CodeFile::Tables {
  Elf* elf = nullptr;
  Dwarf_CFI* cfi = nullptr;
  Dwarf* debug = nullptr;
  std::vector<GElf_Phdr> segments;
};

CodeFile::CodeFile(int file, bool reads_lines) : tables_(std::make_unique<Tables>()) {
  elf_version(EV_CURRENT);
  Elf* elf = tables_->elf = elf_begin(file, ELF_C_READ, nullptr);
  if (elf_kind(elf) != ELF_K_ELF) return;
  GElf_Phdr segment;
  for (size_t i = 0; i < kMaxSegments && gelf_getphdr(elf, static_cast<int>(i), &segment); ++i) {
    if (segment.p_type == PT_LOAD) tables_->segments.push_back(segment);
  }
  tables_->cfi = dwarf_getcfi_elf(elf);
  ReadSections(reads_lines);
  if (FindSymbol("cuInit")) NameExportBodies(file);
  elf_cntl(elf, ELF_C_FDDONE);
}

CodeFile::~CodeFile() {
  dwarf_end(tables_->debug);
  if (tables_->cfi != nullptr) dwarf_cfi_end(tables_->cfi);
  elf_end(tables_->elf);
}

void CodeFile::ReadSections(bool reads_lines) {
  Elf* elf = tables_->elf;
  size_t section_names = 0;
  elf_getshdrstrndx(elf, &section_names);
  uint64_t debug_bytes = 0;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf, section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) break;
    const char* title = elf_strptr(elf, section_names, header.sh_name);
    if (title != nullptr && std::string_view(title).starts_with(".debug_")) {
      debug_bytes += std::min(header.sh_size, kMaxDebugBytes);
    }
    if (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM) continue;
    Elf_Data* data = elf_getdata(section, nullptr);
    GElf_Sym symbol;
    for (int i = 0; data != nullptr && gelf_getsym(data, i, &symbol) != nullptr; ++i) {
      const char* name = elf_strptr(elf, header.sh_link, symbol.st_name);
      if (name == nullptr || symbol.st_size == 0 || symbol.st_shndx == SHN_UNDEF ||
          GELF_ST_TYPE(symbol.st_info) == STT_TLS) {
        continue;
      }
      symbols_.push_back({symbol.st_value, symbol.st_size, name});
    }
  }
  SortSymbols();
  if (reads_lines && debug_bytes != 0 && debug_bytes < kMaxDebugBytes) {
    tables_->debug = dwarf_begin_elf(elf, DWARF_C_READ, nullptr);
  }
}

void CodeFile::NameExportBodies(int file) {
  std::vector<Symbol> bodies;
  for (const ExportBody& body : FindExportBodies(file)) {
    for (const Symbol& symbol :
         std::ranges::equal_range(symbols_, body.export_address, {}, &Symbol::address)) {
      bodies.push_back({body.address, body.size, symbol.name});
    }
  }
  symbols_.insert(symbols_.end(), bodies.begin(), bodies.end());
  SortSymbols();
}

void CodeFile::SortSymbols() {
  // Of a function's aliases, the plainest comes last.
  std::ranges::sort(symbols_, [](const Symbol& a, const Symbol& b) {
    return a.address != b.address ? a.address < b.address
                                  : std::strlen(a.name) > std::strlen(b.name);
  });
}

std::optional<uint64_t> CodeFile::AddressOf(uint64_t offset) const {
  for (const GElf_Phdr& segment : tables_->segments) {
    if (offset - segment.p_offset < segment.p_filesz)
      return segment.p_vaddr + offset - segment.p_offset;
  }
  return std::nullopt;
}

std::optional<uint64_t> CodeFile::FindSymbol(std::string_view name) const {
  const auto found = std::ranges::find(symbols_, name, &Symbol::name);
  return found != symbols_.end() ? std::optional(found->address) : std::nullopt;
}

const Frame& CodeFile::Describe(uint64_t address) {
  const auto [place, is_new] = frames_.try_emplace(address);
  Frame& frame = place->second;
  if (!is_new) return frame;
  const auto after = std::ranges::upper_bound(symbols_, address, {}, &Symbol::address);
  if (after != symbols_.begin() && address - after[-1].address < after[-1].size) {
    // Without ".cold" and the like, or a symbol's version.
    const std::string symbol(after[-1].name, std::strcspn(after[-1].name, "@"));
    const bool is_go = symbol.find('/') != std::string::npos || symbol.starts_with("main.") ||
                       symbol.starts_with("runtime.");
    frame.function = DemangleWhole(is_go ? symbol : symbol.substr(0, symbol.find('.')));
    frame.function.resize(std::min(frame.function.size(), kMaxTextSize));
  }
  if (tables_->debug != nullptr) FindLine(address, frame);
  return frame;
}

void CodeFile::FindLine(uint64_t address, Frame& frame) const {
  Dwarf_Die unit;
  // Clang writes no index of the units.
  bool found = dwarf_addrdie(tables_->debug, address, &unit) != nullptr;
  for (Dwarf_CU* next = nullptr; !found && dwarf_get_units(tables_->debug, next, &next, nullptr,
                                                           nullptr, &unit, nullptr) == 0;) {
    found = dwarf_haspc(&unit, address) == 1;
  }
  Dwarf_Line* line = found ? dwarf_getsrc_die(&unit, address) : nullptr;
  const char* file = dwarf_linesrc(line, nullptr, nullptr);
  int number = 0;
  if (file == nullptr || dwarf_lineno(line, &number) != 0) return;
  frame.file = std::string_view(file).substr(0, kMaxTextSize);
  frame.line = std::max(number, 0);
}

bool CodeFile::Unwind(uint64_t address, FrameState& state) const {
  Dwarf_Frame* found = nullptr;
  if (dwarf_cfi_addrframe(tables_->cfi, address, &found) != 0) return false;
  const std::unique_ptr<Dwarf_Frame, decltype(&free)> frame(found, free);
  const int return_register = dwarf_frame_info(found, nullptr, nullptr, nullptr);
  Dwarf_Op* ops = nullptr;
  size_t count = 0;
  if (static_cast<size_t>(return_register) >= kRegisterCount ||
      dwarf_frame_cfa(found, &ops, &count) != 0) {
    return false;
  }
  const std::optional<uint64_t> cfa = Evaluate({ops, count}, state, 0);
  const std::optional<uint64_t> return_address =
      cfa ? CallersRegister(found, return_register, state, *cfa) : std::nullopt;
  if (!return_address) return false;

  FrameState caller = state;
  for (size_t i = 0; i < kRegisterCount; ++i) {
    // Older libdw takes x86's rbx for lost where the tables are silent.
    caller.registers[i] =
        CallersRegister(found, static_cast<int>(i), state, *cfa).value_or(state.registers[i]);
  }
  caller.registers[kStackRegister] = *cfa;
  caller.pc = *return_address << 16 >> 16;  // Without arm64's signature.
  state = caller;
  return true;
}

}  // namespace nvtap
