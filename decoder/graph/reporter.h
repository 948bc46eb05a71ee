#ifndef NVTAP_DECODER_GRAPH_REPORTER_H_
#define NVTAP_DECODER_GRAPH_REPORTER_H_

#include <functional>
#include <utility>

#include "decoder/graph/ledger.h"
#include "decoder/graph/operation.h"
#include "trace/record.h"

namespace nvtap::graph {

// Why something ended.
enum class Cause : uint8_t {
  kNone,
  kCall,
  kCascade,
  kClose,
  kExit,
  kExec,
  kReplaced,
  kUnseen,  // Its handle or address came into use again, so the trace lacks its end.
};

inline Cause CauseForDependants(Cause cause) {
  return cause == Cause::kCall ? Cause::kCascade : cause;
}

// Hears of each operation, and of the process whose state it changed.
class OperationSink {
 public:
  virtual void Take(const Operation& operation, Process& owner) = 0;

 protected:
  ~OperationSink() = default;
};

// Adds who, when and why to the operations of the current record, and hands them out.
class Reporter {
 public:
  // `maker` and `sink` stay valid until the record's operations are out.
  void Begin(const Record& record, const ProcessFacts& maker, OperationSink& sink) {
    std::memcpy(static_cast<void*>(&header_), record.bytes().data(),
                offsetof(RecordHeader, driver));
    maker_ = &maker;
    sink_ = &sink;
    doubtful_ = false;
  }
  // Makes the record's operations partial.
  void Doubt() { doubtful_ = true; }

  uint64_t sequence() const { return header_.sequence; }
  bool doubtful() const { return doubtful_; }

  // `operation.calls` holds the earlier calls, if there are any.
  void Emit(OperationKind kind, Operation&& operation, Process& owner,
            Cause cause = Cause::kNone) const;

 private:
  OperationSink* sink_ = nullptr;
  RecordHeader header_;
  const ProcessFacts* maker_ = nullptr;
  bool doubtful_ = false;
};

void NameProcess(const Process& process, Operation& operation);
// `other` may be null.
void NameOther(const Process* other, Operation& operation);

// One line of the object tree.
struct TreeNode {
  std::string_view what;  // "file", "object", "range", "mapping" and so on.
  int depth = 0;
  const Process* owner = nullptr;
  uint64_t file_id = 0;
  Device device;                   // For a file.
  std::optional<uint32_t> parent;  // For an object.
  Operation facts;                 // Its `kind` means nothing; `calls` made the node.
};
using TreeVisitor = std::function<void(TreeNode&&)>;

}  // namespace nvtap::graph

#endif  // NVTAP_DECODER_GRAPH_REPORTER_H_
