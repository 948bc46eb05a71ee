#include "tools/nvtap/analysis.h"

#include <utility>

#include "decoder/json_printer.h"
#include "decoder/text_printer.h"
#include "tools/nvtap/console.h"

namespace nvtap {
namespace {

constexpr size_t kPrintSize = 64 * 1024;  // One pipe's worth.

}  // namespace

absl::StatusOr<std::unique_ptr<Analysis>> Analysis::Create(const Catalog& catalog,
                                                           const OutputOptions& options,
                                                           RecordSink* copy) {
  if (options.ops || options.summary || options.objects || !options.filter.empty()) {
    return Error("--ops, --summary, --objects and --filter are not implemented yet");
  }
  return std::unique_ptr<Analysis>(new Analysis(catalog, options, copy));
}

Analysis::Analysis(const Catalog& catalog, OutputOptions options, RecordSink* copy)
    : options_(std::move(options)),
      copy_(copy),
      decoder_(catalog, [this](const std::string& warning) {
        PrintPending();
        Say(Cat("warning: ", warning));
      }) {}

template <typename CallOrRecord>
void Analysis::AppendLine(const CallOrRecord& item) {
  if (options_.json) {
    AppendJsonLine(pending_, item);
  } else {
    AppendTextLine(pending_, item, {.verbose = options_.verbose, .color = options_.color});
  }
}

void Analysis::Write(const Record& record) {
  if (copy_ != nullptr) copy_->Write(record);
  if (options_.quiet) return;
  if (record.type() == RecordType::kIoctl) {
    AppendLine(decoder_.Decode(record));
  } else {
    AppendLine(record);
  }
  if (pending_.size() >= kPrintSize) PrintPending();
}

void Analysis::Flush() {
  if (copy_ != nullptr) copy_->Flush();
  PrintPending();
}

bool Analysis::failed() const {
  return !print_status_.ok() || (copy_ != nullptr && copy_->failed());
}

absl::Status Analysis::Finish() {
  PrintPending();
  return print_status_;
}

void Analysis::PrintPending() {
  if (print_status_.ok()) print_status_ = Print(pending_);
  pending_.clear();
}

}  // namespace nvtap
