#ifndef NVTAP_TOOLS_NVTAP_ANALYSIS_H_
#define NVTAP_TOOLS_NVTAP_ANALYSIS_H_

#include <memory>
#include <string>

#include "decoder/call_decoder.h"
#include "tools/nvtap/options.h"

namespace nvtap {

// Decodes records and prints what OutputOptions asks for, for `read` and `trace` alike. Warnings go
// to standard error.
class Analysis : public RecordSink {
 public:
  // `copy`, which may be null, gets the records that the options select.
  static absl::StatusOr<std::unique_ptr<Analysis>> Create(const Catalog& catalog,
                                                          const OutputOptions& options,
                                                          RecordSink* copy = nullptr);

  void Write(const Record& record) override;
  void Flush() override;
  bool failed() const override;
  // Prints whatever is left, and reports the first error in printing.
  absl::Status Finish();

 private:
  Analysis(const Catalog& catalog, OutputOptions options, RecordSink* copy);

  template <typename CallOrRecord>
  void AppendLine(const CallOrRecord& item);
  void PrintPending();

  OutputOptions options_;
  RecordSink* copy_;
  CallDecoder decoder_;
  std::string pending_;
  absl::Status print_status_;
};

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_ANALYSIS_H_
