#ifndef NVTAP_DECODER_STACK_STACK_H_
#define NVTAP_DECODER_STACK_STACK_H_

#include <memory>
#include <string>
#include <vector>

#include "base/bounded_map.h"
#include "base/json_writer.h"
#include "decoder/graph/process.h"
#include "trace/fact.h"

namespace nvtap {

// The fact that says where a thread was. It has the thread and a time within the call that it is
// of. It precedes that call's record, unless it is of a call that has not returned.
inline constexpr std::string_view kStackKind = "stack";

// Empty texts and a line of 0 are unknown. The traced process has chosen all of them.
struct Frame {
  std::string function;  // Demangled.
  std::string file;
  uint64_t line = 0;
  std::string library;  // The name of the file with the code. Empty for Python.

  auto operator<=>(const Frame&) const = default;
};
using Stack = std::vector<Frame>;  // Innermost first.

inline bool IsStackFact(const Record& record) {
  return record.type() == RecordType::kFact && record.text() == kStackKind;
}
FactBuilder StackFact(const Stack& stack);
Stack ReadStack(const Fact& fact);

bool IsInLibcuda(const Frame& frame);
// The CUDA function through which the thread entered libcuda, without "_v2". Empty if unknown.
std::string_view CudaFunctionIn(const Stack& stack);
// Also if the function has left no frame, as in some versions of libcuda.
bool IsInCudaCall(const Stack& stack, std::string_view thread_name);
// libcuda names only some of its own threads, and none that runs host functions.
bool IsNamedByLibcuda(std::string_view thread_name);
bool WasStartedByLibcuda(const Stack& stack);
// Whether a thread of libcuda's runs the program's code.
bool IsInHostFunction(const Stack& stack);
// Printable, and without the templates' and the function's arguments.
std::string ShortName(const Frame& frame);

// Null for none.
void AddStack(JsonMembers members, const Stack* stack);
// A line for each frame. Unless `verbose`, names are short, and long runs of frames that say little
// take one line.
void AppendStackText(std::string& out, const Stack& stack, std::string_view indent, bool verbose);

// The latest stack of each thread of one process.
class RecentStacks {
 public:
  static constexpr AttachmentPlace kPlace = AttachmentPlace::kStacks;

  // Ignores all but stack facts.
  static void Observe(const Record& record, graph::Process& process);
  // These give null if there is none.
  static std::shared_ptr<const Stack> Of(const Record& call, const graph::Process& process);
  static std::shared_ptr<const Stack> Between(uint64_t from_ns, uint64_t to_ns, uint32_t tid,
                                              const graph::Process& process);

 private:
  static constexpr size_t kMaxThreads = 256;

  struct Taken {
    uint64_t time_ns = 0;
    std::shared_ptr<const Stack> stack;
  };

  BoundedMap<uint32_t, Taken> threads_{kMaxThreads};
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_STACK_STACK_H_
