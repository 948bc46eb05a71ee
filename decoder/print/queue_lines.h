#ifndef NVTAP_DECODER_PRINT_QUEUE_LINES_H_
#define NVTAP_DECODER_PRINT_QUEUE_LINES_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "trace/fact.h"
#include "trace/queue_events.h"

namespace nvtap {

bool IsQueueOperation(std::string_view name);

// Each is empty for a value that is unknown, or of a later release.
std::string_view NameOf(QueueEventKind kind);
std::string_view NameOf(CopyDirection direction);
std::string_view NameOf(WaitTarget target);
std::string_view NameOf(QueueLoss cause);

// A kernel for people: its symbol, with a mark if that is ambiguous, or else its address.
std::string KernelLabel(const QueueBatch& batch, const QueueEvent& event);
// Such a label as people read it: demangled, and printable.
std::string KernelText(std::string_view label);

// Turns each event of a kQueues record into an operation record, which printers and filters take
// like any other. They all have the sequence number of their batch.
class QueueLines {
 public:
  // The line is valid only during the call.
  using Visitor = absl::FunctionRef<void(const QueueEvent& event, const Record& line)>;

  void Expand(const Record& record, Visitor visitor);

 private:
  void Describe(const QueueBatch& batch, const QueueEvent& event);
  void AddKernel(const QueueBatch& batch, const QueueEvent& event);
  void AddWait(const QueueEvent& event);

  FactBuilder fact_{RecordType::kOperation, ""};
  RecordBuilder line_;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_PRINT_QUEUE_LINES_H_
