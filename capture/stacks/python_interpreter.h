#ifndef NVTAP_CAPTURE_STACKS_PYTHON_INTERPRETER_H_
#define NVTAP_CAPTURE_STACKS_PYTHON_INTERPRETER_H_

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bpf/events/stack_events.h"
#include "decoder/stack/stack.h"

namespace nvtap {

// CPython 3.10 to 3.14 in another process, which runs on meanwhile. Reads may block.
class PythonInterpreter {
 public:
  // What Find takes the addresses of.
  static std::vector<std::string> Symbols();
  // `library` is the name of the file that has them. Nothing for any other version.
  static std::optional<PythonInterpreter> Find(uint32_t pid, std::span<const uint64_t> addresses,
                                               std::string library);

  const PythonLayout& layout() const { return offsets_.frames; }
  // For a thread that sleeps.
  std::vector<PythonFrame> Walk(uint64_t thread_pointer) const;
  // One for each.
  std::vector<Frame> Describe(std::span<const PythonFrame> frames);
  // Puts the frames, as Describe gave them, in place of the interpreter's own.
  Stack Merge(const Stack& native, std::span<const PythonFrame> frames,
              std::span<const Frame> described) const;

 private:
  struct Offsets {
    PythonLayout frames{};
    uint16_t file_name = 0;
    uint16_t line_table = 0;
    uint16_t first_line = 0;
    uint16_t instructions = 0;  // In 3.10, of a pointer to them.
    uint16_t bytes_size = 16;
    uint16_t bytes_data = 32;
    uint16_t text_state = 32;
    uint16_t text_length = 16;
    uint16_t ascii_data = 0;
    uint16_t text_kind_bit = 2;
  };
  struct Code {
    std::string name;
    std::string file;
    int64_t first_line = 0;
    std::string line_table;
  };

  PythonInterpreter(uint32_t pid, int minor_version, const Offsets& offsets, std::string library)
      : pid_(pid), minor_version_(minor_version), offsets_(offsets), library_(std::move(library)) {}
  static std::optional<Offsets> OffsetsOf(uint32_t pid, int minor_version, uint64_t runtime);
  std::string ReadText(uint64_t object) const;
  std::string ReadLineTable(uint64_t code) const;
  Frame Describe(const PythonFrame& frame);

  uint32_t pid_;
  int minor_version_;
  Offsets offsets_;
  std::string library_;
  // By the addresses of the object and its name, for when either it or the process is gone.
  BoundedMap<std::pair<uint64_t, uint64_t>, Code> codes_{1024};
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_STACKS_PYTHON_INTERPRETER_H_
