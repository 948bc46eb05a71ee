#ifndef NVTAP_DECODER_ANALYSIS_ANALYSIS_H_
#define NVTAP_DECODER_ANALYSIS_ANALYSIS_H_

#include <memory>
#include <optional>
#include <vector>

#include "decoder/analysis/options.h"
#include "decoder/call/xid_calls.h"
#include "decoder/coverage/coverage.h"
#include "decoder/filter/filter.h"
#include "decoder/pipeline/pipeline.h"
#include "decoder/print/moment.h"
#include "decoder/summary/call_statistics.h"
#include "decoder/summary/cuda_summary.h"
#include "decoder/summary/fault_summary.h"
#include "decoder/summary/uvm_summary.h"

namespace nvtap {

// Has a pipeline print what OutputOptions asks for, for `read` and `trace` alike.
class Analysis {
 public:
  // `copy`, which may be null, gets the records that the options select. `warn` hears of a filter
  // that cannot match.
  static absl::StatusOr<std::unique_ptr<Analysis>> Create(
      const Catalog& catalog, const OutputOptions& options, Pipeline& pipeline, RecordSink* copy,
      const std::function<void(const std::string&)>& warn);

  ~Analysis() { pipeline_.Abandon(); }

  // Whether `copy` would get every record.
  static bool CopiesAll(const OutputOptions& options) {
    return options.filter.empty() || options.ops;
  }

  const Filter& filter() const { return filter_; }

  // Prints whatever is left, and reports the first error in printing.
  absl::Status Finish();

 private:
  class Printer;

  Analysis(OutputOptions options, Pipeline& pipeline)
      : options_(std::move(options)), pipeline_(pipeline) {}

  // Without the graph it is calls that are printed.
  bool uses_graph() const { return options_.ops || options_.summary || options_.objects; }
  // Calls and records take their maker; operations and tree nodes have theirs.
  template <typename Item, typename... Maker>
  void AppendLine(std::string& out, const Item& item, Maker... who) const;
  void Count(const SeenRecord& seen, bool selected);
  void AppendTree();
  void AppendSummary();

  // The shards read these.
  const OutputOptions options_;
  Filter filter_;
  RecordSink* selected_copy_ = nullptr;

  // These are for work that runs in order.
  Pipeline& pipeline_;
  std::vector<Printer*> printers_;
  XidCalls xid_calls_;
  CallStatistics statistics_;
  UvmSummary uvm_summary_;
  FaultSummary fault_summary_;
  CudaSummary cuda_summary_;
  std::optional<Coverage> coverage_;  // For a summary.
  std::optional<Moment> tree_moment_;
  bool tree_printed_ = false;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_ANALYSIS_ANALYSIS_H_
