#ifndef NVTAP_CAPTURE_STACKS_CODE_FILE_H_
#define NVTAP_CAPTURE_STACKS_CODE_FILE_H_

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "decoder/stack/stack.h"

namespace nvtap {

#ifdef __aarch64__
inline constexpr size_t kRegisterCount = 32;
inline constexpr size_t kStackRegister = 31;
#else
inline constexpr size_t kRegisterCount = 17;
inline constexpr size_t kStackRegister = 7;
#endif

// A thread as it is in one frame, and the copy of its stack.
struct FrameState {
  std::array<uint64_t, kRegisterCount> registers{};  // By DWARF's numbers.
  uint64_t pc = 0;
  uint64_t stack_start = 0;
  Bytes stack;

  std::optional<uint64_t> Read(uint64_t address) const;
};

// A tenant's executable or library, so only for a sandbox. It reads all that it needs at once, and
// maps nothing, so it keeps neither the file nor its mount.
class CodeFile {
 public:
  CodeFile(int file, bool reads_lines);
  CodeFile(const CodeFile&) = delete;
  ~CodeFile();

  // What the file's own tables call the byte at that offset.
  std::optional<uint64_t> AddressOf(uint64_t offset) const;
  std::optional<uint64_t> FindSymbol(std::string_view name) const;
  // Without its library.
  const Frame& Describe(uint64_t address);
  // Moves `state`, which is at `address`, to its caller. Returns false if there is no way.
  bool Unwind(uint64_t address, FrameState& state) const;

 private:
  struct Tables;
  struct Symbol {
    uint64_t address = 0;
    uint64_t size = 0;
    const char* name = nullptr;
  };

  void ReadSections(bool reads_lines);
  void NameExportBodies(int file);
  void SortSymbols();
  void FindLine(uint64_t address, Frame& frame) const;

  const std::unique_ptr<Tables> tables_;
  std::vector<Symbol> symbols_;  // By address.
  absl::flat_hash_map<uint64_t, Frame> frames_;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_STACKS_CODE_FILE_H_
