#ifndef NVTAP_DETECT_EXPLAIN_FINDING_H_
#define NVTAP_DETECT_EXPLAIN_FINDING_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "decoder/print/text_printer.h"
#include "decoder/stack/stack.h"
#include "decoder/summary/call_note.h"

namespace nvtap::explain {

// The gravest first.
enum class Kind : uint8_t {
  kDriverError,
  kNoKernelImage,
  kFailed,
  kOldLibcuda,
  kStuck,
  kOrphanedMemory,
  kGrowingMemory,
  kMinorDriverError,
  kBlindSpot,
};
inline constexpr size_t kKindCount = static_cast<size_t>(Kind::kBlindSpot) + 1;

// One thing that the user should know. Its sentences are printable.
struct Finding {
  Kind kind{};
  std::string message;
  std::vector<std::string> evidence;
  std::string advice;
  std::shared_ptr<const Stack> stack;  // May be null.
  std::string members;                 // Its kind's own keys, as JSON.

  uint32_t pid = 0;  // Both 0 if unknown.
  uint32_t tid = 0;
  std::string comm;
  std::shared_ptr<const ProcessFacts> who;  // May be null.
  std::optional<uint64_t> time_ns;

  JsonMembers Members() { return JsonMembers(members); }
  // Takes the thread and the time of a record.
  void Place(const RecordHeader& header);
};

// `number` counts from 1.
void AppendText(std::string& out, const Finding& finding, size_t number, TextStyle style);
void AppendJson(std::string& out, const Finding& finding);

// Words for sentences: "23.4 GiB", "12.0 s", "python[7]".
std::string SizeWords(uint64_t bytes);
std::string SignalWords(int signal);
std::string TimeWords(uint64_t ns);
std::string ProcessWords(std::string_view comm, uint32_t pid);
// "15:27:52.358441 ... (record 412)", for a line of evidence.
std::string Cite(const RecordHeader& header, std::string_view what);
// "NV_ESC_RM_ALLOC NV01_DEVICE_0 on /dev/nvidiactl"
std::string CallWords(const CallNote& call);

}  // namespace nvtap::explain

#endif  // NVTAP_DETECT_EXPLAIN_FINDING_H_
