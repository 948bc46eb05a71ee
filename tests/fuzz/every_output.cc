#include "tests/fuzz/every_output.h"

#include <simdjson.h>

#include "decoder/analysis/analysis.h"
#include "decoder/call/uvm_lines.h"
#include "decoder/print/json_printer.h"
#include "decoder/print/operation_printer.h"
#include "decoder/print/queue_lines.h"
#include "decoder/summary/call_statistics.h"
#include "decoder/summary/uvm_summary.h"
#include "detect/detector.h"
#include "tests/fuzz/fuzz.h"

namespace nvtap::fuzz {
namespace {

// A compressed input may stand for any number.
constexpr size_t kMaxRecords = 2000;

void RequireTextLine(std::string_view line) {
  if (line.empty()) return;
  Require(line.ends_with('\n'), "a line ends", line);
  RequirePrintable(line.substr(0, line.size() - 1));
}

void RequireJsonLine(const std::string& line) {
  static simdjson::dom::parser parser;
  if (line.empty()) return;
  Require(line.find('\n') == line.size() - 1, "JSON is one line", line);
  Require(parser.parse(line).error() == simdjson::SUCCESS, "JSON is valid", line);
}

template <typename Item, typename... Maker>
void Print(const Item& item, Maker... who) {
  for (const bool verbose : {false, true}) {
    std::string text;
    AppendTextLine(text, item, {.verbose = verbose}, who...);
    RequireTextLine(text);
  }
  std::string json;
  AppendJsonLine(json, item, who...);
  RequireJsonLine(json);
}

void PrintAlert(const Alert& alert) {
  std::string text;
  AppendTextLine(text, alert);
  RequireTextLine(text);
  std::string json;
  AppendJsonLine(json, alert);
  RequireJsonLine(json);
  Require(Cat(alert.rule, alert.id).find_first_of("/.") == std::string::npos,
          "an alert makes a plain file name", text);
}

class EveryOutput final : public RecordSink, private Observer {
 public:
  EveryOutput(Filter filter, const std::shared_ptr<const detect::Policy>& policy)
      : filter_(std::move(filter)), detector_(pipeline_, Tables(), policy, PrintAlert) {
    pipeline_.ObserveAll(*this);
    for (const bool json : {false, true}) {
      const OutputOptions options{
          .json = json, .verbose = true, .ops = true, .summary = true, .objects = true};
      analyses_.push_back(Analysis::Create(Tables(), options, pipeline_, nullptr, nullptr).value());
    }
  }

  ~EveryOutput() override {
    detector_.Finish();
    for (const auto& analysis : analyses_) analysis->Finish().IgnoreError();
  }

  // Readers keep records in large buffers, where ASan would miss a read beyond the end.
  void Write(const Record& buffered) override {
    const std::vector<uint8_t> bytes(buffered.bytes().begin(), buffered.bytes().end());
    const std::optional<Record> record = Record::Parse(bytes);
    Require(record.has_value(), "a reader gives well-formed records");
    ++records_;
    pipeline_.Write(*record);
  }

  bool failed() const override { return records_ >= kMaxRecords; }

 private:
  static absl::Status CheckLines(std::string_view text) {
    for (const std::string_view line : Split(text, '\n')) {
      line.starts_with("{\"type\":") ? RequireJsonLine(Cat(line, "\n")) : RequirePrintable(line);
    }
    return absl::OkStatus();
  }

  void OnRecord(const Observation& seen) override {
    if (seen.call != nullptr) {
      if (filter_.Matches(*seen.call, seen.who())) Print(*seen.call, seen.who());
    } else if (seen.record.type() == RecordType::kUvmEvents) {
      uvm_lines_.Expand(seen.record, [&](const UvmEvent&, const Record& line) {
        if (filter_.Matches(line, seen.who())) Print(line, seen.who());
      });
    } else if (seen.record.type() == RecordType::kQueues) {
      queue_lines_.Expand(seen.record, [&](const QueueEvent&, const Record& line) {
        if (filter_.Matches(line, seen.who())) Print(line, seen.who());
      });
    } else if (filter_.Matches(seen.record, seen.who())) {
      Print(seen.record, seen.who());
    }
  }

  void OnOperation(const Observation&, const Operation& operation, graph::Process&) override {
    if (filter_.Matches(operation)) Print(operation);
  }

  const Filter filter_;
  size_t records_ = 0;
  UvmLines uvm_lines_{Tables()};
  QueueLines queue_lines_;
  Pipeline pipeline_{Tables(), {.warn = RequirePrintable, .print = CheckLines}};
  detect::Detector detector_;
  std::vector<std::unique_ptr<Analysis>> analyses_;
};

}  // namespace

std::unique_ptr<RecordSink> MakeEveryOutput(Filter filter,
                                            std::shared_ptr<const detect::Policy> policy) {
  static const auto usual = detect::ParsePolicy("", "", Tables()).value();
  if (policy == nullptr) policy = usual;
  return std::make_unique<EveryOutput>(std::move(filter), policy);
}

}  // namespace nvtap::fuzz
