// Filters and policies. One that is accepted is then run on a few records of each kind.

#include <cstdlib>

#include "tests/fuzz/every_output.h"
#include "tests/fuzz/fuzz.h"
#include "trace/read_trace.h"

namespace nvtap::fuzz {
namespace {

void RunOnSample(RecordSink& output) {
  static const std::vector<std::string> sample = [] {
    struct Kept : RecordSink {
      void Write(const Record& record) override { records.emplace_back(AsText(record.bytes())); }
      std::vector<std::string> records;
    } kept;
    const char* path = std::getenv("NVTAP_FUZZ_SAMPLE");
    const absl::Status read = ReadTrace(path != nullptr ? path : "", Tables(), {}, kept);
    Require(read.ok(), "NVTAP_FUZZ_SAMPLE names a trace", Message(read));
    return kept.records;
  }();
  for (const std::string& bytes : sample) output.Write(*Record::Parse(AsBytes(bytes)));
}

}  // namespace

void Filters(Bytes input) {
  const absl::StatusOr<Filter> filter = Filter::Compile(AsText(input), Tables());
  if (!filter.ok()) {
    const std::string message = Message(filter.status());
    for (const std::string_view line : Split(message, '\n')) RequirePrintable(line);
    return;
  }
  const IoctlConditions conditions = filter->ioctl_conditions();
  Require(!conditions.pids || std::ranges::is_sorted(*conditions.pids), "conditions are sorted");
  filter->MayMatchRequest("NV_ESC_RM_CONTROL");
  filter->MayMatchName("NV01_DEVICE_0");
  RunOnSample(*MakeEveryOutput(*filter));
}

void Policies(Bytes input) {
  static const Filter nothing = Filter::Compile("seq == 0", Tables()).value();
  const auto policy = detect::ParsePolicy(AsText(input), "input", Tables());
  if (policy.ok()) return RunOnSample(*MakeEveryOutput(nothing, *policy));
  const std::string message = Message(policy.status());
  Require(message.starts_with("input:"), "an error names its file", message);
  for (const std::string_view line : Split(message, '\n')) RequirePrintable(line);
}

}  // namespace nvtap::fuzz
