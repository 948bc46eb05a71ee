#include "decoder/analysis/analysis.h"

#include "decoder/call/call_sites.h"
#include "decoder/call/cuda_results.h"
#include "decoder/call/uvm_lines.h"
#include "decoder/filter/relative_times.h"
#include "decoder/graph/object_graph.h"
#include "decoder/print/json_printer.h"
#include "decoder/print/operation_printer.h"
#include "decoder/print/queue_lines.h"
#include "decoder/print/text_printer.h"
#include "decoder/stack/stack.h"
#include "decoder/summary/queue_totals.h"
#include "decoder/summary/summary.h"
#include "trace/snapshot.h"
#include "trace/xid.h"

namespace nvtap {
namespace {

// No filter hides these.
bool IsAboutTrace(const Record& record) {
  return record.type() == RecordType::kStart || record.type() == RecordType::kEnd ||
         record.type() == RecordType::kLoss;
}

bool DescribesCalls(const Record& record) {
  return IsAttributionFact(record) || IsCallSiteFact(record) || IsStackFact(record) ||
         IsRestated(record);
}

// A container's start has a hundred of these, and they change nothing.
bool IsReadByHook(const Record& record) {
  if (record.type() != RecordType::kOperation || record.text() != "hook.open") return false;
  const std::optional<Fact> fact = Fact::Of(record);
  return fact && fact->Number("write") == 0;
}

}  // namespace

template <typename Item, typename... Maker>
void Analysis::AppendLine(std::string& out, const Item& item, Maker... who) const {
  if (options_.json) {
    AppendJsonLine(out, item, who...);
  } else {
    AppendTextLine(out, item, {.verbose = options_.verbose, .color = options_.color}, who...);
  }
}

// One shard's part: it filters and formats.
class Analysis::Printer final : public Observer {
 public:
  Printer(Output& output, const Catalog& catalog, Analysis& analysis)
      : output_(output), analysis_(analysis), options_(analysis.options_), uvm_lines_(catalog) {}

  void OnRecord(const Observation& seen) override {
    const Record& record = seen.record;
    if (record.type() == RecordType::kUvmEvents) return TakeUvmEvents(seen);
    if (record.type() == RecordType::kQueues) return TakeQueueEvents(seen);
    NoteForXids(seen);
    RecentStacks::Observe(record, seen.process);
    const Filter& filter = analysis_.filter_;
    const bool selected = seen.call != nullptr
                              ? filter.Matches(*seen.call, seen.who())
                              : IsAboutTrace(record) || filter.Matches(record, seen.who());
    if (selected || DescribesCalls(record)) Copy(seen);
    if (selected && IsShown(record)) {
      Print(seen);
      if (record.is_call() || record.type() == RecordType::kOperation) AppendStack(seen);
    }
    if (selected && record.is_call() && record.type() != RecordType::kClose) {
      seen.process.selected = true;
    }
    if (options_.summary) Summarize(seen, selected);
  }

  void OnOperation(const Observation& seen, const Operation& operation,
                   graph::Process& owner) override {
    if (!analysis_.uses_graph() || !analysis_.filter_.Matches(operation)) return;
    owner.selected = true;
    ++operation_counts[static_cast<size_t>(operation.kind)];
    if (!options_.ops) return;
    analysis_.AppendLine(output_.text(), operation);
    if (operation.kind == OperationKind::kMemoryAlloc) AppendStack(seen);
  }

  std::vector<uint64_t> operation_counts = std::vector<uint64_t>(OperationNames().size());

 private:
  bool IsShown(const Record& record) const {
    if (!record.is_call() && !options_.verbose) {
      if (IsStackFact(record)) return false;  // It is shown with its call.
      if (!options_.json && options_.filter.empty() && IsReadByHook(record)) return false;
    }
    if (analysis_.uses_graph()) {
      return options_.ops &&
             (record.type() == RecordType::kLoss || record.type() == RecordType::kOperation);
    }
    return !options_.quiet && (options_.json || options_.verbose || !IsSnapshotEntry(record));
  }

  void Print(const SeenRecord& seen) {
    const Record& record = seen.record;
    if (seen.call != nullptr) return analysis_.AppendLine(output_.text(), *seen.call, seen.who());
    if (record.type() == RecordType::kLoss && options_.ops) {
      return analysis_.AppendLine(output_.text(), record);
    }
    if (record.is_call() || record.text() != kXidKind) {
      return analysis_.AppendLine(output_.text(), record, seen.who());
    }
    // It lists the calls that were in the driver, which any shard may have had.
    output_.InOrder(seen, [analysis = &analysis_](const SeenRecord& xid) {
      analysis->AppendLine(analysis->pipeline_.text(), analysis->xid_calls_.Annotate(xid.record),
                           xid.who());
    });
  }

  // To the line that has just been printed.
  void AppendStack(const Observation& seen) {
    const std::shared_ptr<const Stack> stack = RecentStacks::Of(seen.record, seen.process);
    if (stack == nullptr) return;
    // A CUDA call that succeeded has the stacks of its ioctls within it, which are not its own.
    const std::optional<Fact> fact = Fact::Of(seen.record);
    if (fact && HasFailed(*fact) != true) return;
    std::string& out = output_.text();
    if (!options_.json) return AppendStackText(out, *stack, "    ", options_.verbose);
    constexpr std::string_view kEnd = "}\n";
    out.resize(out.size() - kEnd.size());
    AddStack(JsonMembers(out), stack.get());
    out += kEnd;
  }

  void Copy(const SeenRecord& seen) {
    if (RecordSink* copy = analysis_.selected_copy_) {
      output_.InOrder(seen, [copy](const SeenRecord& copied) { copy->Write(copied.record); });
    }
  }

  void NoteForXids(const Observation& seen) {
    const bool is_first_call = seen.call != nullptr && !std::exchange(saw_calls_, true);
    if (!is_first_call && !XidCalls::Concerns(seen.record, seen.call)) return;
    const GpuName gpu = seen.call != nullptr && analysis_.uses_graph()
                            ? seen.process.group->graph->GpuOf(*seen.call, seen.process, slots_)
                            : GpuName();
    output_.InOrder(seen, [calls = &analysis_.xid_calls_, uuid = std::string(gpu.uuid),
                           pci = std::string(gpu.pci)](const SeenRecord& noted) {
      calls->Note(noted.record, noted.call, {uuid, pci});
    });
  }

  // In two forms, so that neither has more to capture than fits without an allocation.
  void Summarize(const SeenRecord& seen, bool selected) {
    Analysis* analysis = &analysis_;
    if (selected) {
      output_.InOrder(seen, [analysis](const SeenRecord& next) { analysis->Count(next, true); });
    } else {
      output_.InOrder(seen, [analysis](const SeenRecord& next) { analysis->Count(next, false); });
    }
  }

  // The filter is one on single events, and a batch is copied whole if any of them matches.
  void TakeUvmEvents(const SeenRecord& seen) {
    UvmSummary* summary = options_.summary ? &analysis_.uvm_summary_ : nullptr;
    const bool prints = analysis_.uses_graph() ? options_.ops : !options_.quiet;
    const bool filters = !options_.filter.empty();
    std::vector<UvmEvent> selected;
    if (prints || filters) {
      uvm_lines_.Expand(seen.record, [&](const UvmEvent& event, const Record& line) {
        if (!analysis_.filter_.Matches(line, seen.who())) return;
        if (prints) analysis_.AppendLine(output_.text(), line, seen.who());
        if (filters) selected.push_back(event);
      });
    }
    if (!selected.empty()) Copy(seen);
    if (summary == nullptr) return;
    output_.InOrder(seen, [summary, filters, selected](const SeenRecord& batch) {
      if (!filters) summary->AddBatch(batch);
      for (const UvmEvent& event : selected) summary->AddEvent(batch, event);
    });
  }

  // Likewise.
  void TakeQueueEvents(const Observation& seen) {
    const bool prints = analysis_.uses_graph() ? options_.ops : !options_.quiet;
    const bool filters = !options_.filter.empty();
    QueueTotals* totals = options_.summary ? &seen.process.attachments.Get<QueueTotals>() : nullptr;
    if (!filters && totals != nullptr) totals->Add(seen.record);
    bool is_selected = !filters;
    if (prints || filters) {
      const QueueBatch batch(seen.record);
      queue_lines_.Expand(seen.record, [&](const QueueEvent& event, const Record& line) {
        if (event.kind != QueueEventKind::kLoss && !analysis_.filter_.Matches(line, seen.who()))
          return;
        is_selected = seen.process.selected = true;
        if (prints) analysis_.AppendLine(output_.text(), line, seen.who());
        if (filters && totals != nullptr) totals->Add(batch, event, line.header().time_ns);
      });
    }
    if (is_selected) Copy(seen);
  }

  Output& output_;
  Analysis& analysis_;
  const OutputOptions& options_;
  UvmLines uvm_lines_;
  QueueLines queue_lines_;
  SlotCache slots_;
  bool saw_calls_ = false;
};

absl::StatusOr<std::unique_ptr<Analysis>> Analysis::Create(
    const Catalog& catalog, const OutputOptions& options, Pipeline& pipeline, RecordSink* copy,
    const std::function<void(const std::string&)>& warn) {
  std::unique_ptr<Analysis> analysis(new Analysis(options, pipeline));
  if (!options.at.empty()) {
    ASSIGN_OR_RETURN(analysis->tree_moment_, Moment::Parse(options.at));
  }
  ASSIGN_OR_RETURN(analysis->filter_, Filter::Compile(options.filter, catalog));
  ResolveTimesAtStart(analysis->filter_, pipeline);
  const Filter& filter = analysis->filter_;
  // CUDA calls are operations, and can fail.
  if (options.ops && !filter.call_only_field().empty() && filter.call_only_field() != "failed") {
    warn(Cat("operations have no field \"", filter.call_only_field(),
             "\", so its test is false for each; leave out --ops to see calls"));
  }
  if (!analysis->uses_graph() && !filter.operation_only_field().empty()) {
    warn(Cat("calls have no field \"", filter.operation_only_field(),
             "\", so its test is false for each; add --ops to see operations"));
  }

  if (analysis->uses_graph()) pipeline.FollowObjects();
  if (options.summary) {
    pipeline.KeepEnded();
    analysis->coverage_.emplace(pipeline);
  }
  if (copy != nullptr) pipeline.AddOutlet(*copy);
  // With --ops the filter is one on operations, and they can be read only from a whole trace.
  if (copy != nullptr && CopiesAll(options)) {
    pipeline.Tap([copy](const Record& record) { copy->Write(record); });
  } else {
    analysis->selected_copy_ = copy;
  }
  if (analysis->tree_moment_) {
    pipeline.Tap([self = analysis.get()](const Record& record) {
      if (!self->tree_printed_ && self->tree_moment_->IsBefore(record)) self->AppendTree();
    });
  }
  analysis->printers_ = pipeline.Observe<Printer>(catalog, *analysis);
  return analysis;
}

void Analysis::Count(const SeenRecord& seen, bool selected) {
  if (seen.record.type() == RecordType::kLoss) uvm_summary_.AddLoss(seen);
  statistics_.Add(seen.record, seen.call, selected);
  if (!selected) return;
  fault_summary_.Add(seen.record);
  cuda_summary_.Add(seen.record);
}

void Analysis::AppendTree() {
  tree_printed_ = true;
  bool empty = true;
  bool listed = false;
  pipeline_.VisitTree([&](graph::TreeNode&& node) {
    if (node.depth == 0) listed = options_.filter.empty() || node.owner->selected;
    if (!listed) return;
    AppendLine(pipeline_.text(), node);
    pipeline_.PrintIfLong();
    empty = false;
  });
  if (empty && !options_.json) pipeline_.text() += "No process holds anything in the driver.\n";
}

void Analysis::AppendSummary() {
  std::vector<uint64_t> counts(OperationNames().size());
  for (const Printer* printer : printers_) {
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += printer->operation_counts[i];
  }
  Summary summary(statistics_, counts, pipeline_, !options_.filter.empty());
  summary.cuda = &cuda_summary_;
  summary.uvm = &uvm_summary_;
  summary.faults = &fault_summary_;
  coverage_->Finish();
  const CoverageReport coverage = coverage_->Report();
  summary.coverage = &coverage;
  std::string& out = pipeline_.text();
  if (options_.json) return AppendSummaryJson(out, summary);
  if (options_.ops || options_.objects) out += '\n';
  AppendSummaryText(out, summary, {.verbose = options_.verbose, .color = options_.color});
}

absl::Status Analysis::Finish() {
  pipeline_.Finish();
  absl::Status status = pipeline_.CheckNoneIgnored();
  // An input that could not be read at all gets its error, and no report of nothing.
  if (pipeline_.took_records()) {
    if (tree_moment_ && tree_moment_->lacks_clock()) {
      status = Error("this trace has no times for --at; name a record instead, as in --at seq=120");
    } else if (options_.objects && !tree_printed_) {
      AppendTree();
    }
    if (options_.summary) AppendSummary();
  }
  const absl::Status& printed = pipeline_.Print();
  return printed.ok() ? status : printed;
}

}  // namespace nvtap
