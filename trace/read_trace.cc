#include "trace/read_trace.h"

#include "trace/import/call_log.h"
#include "trace/import/call_log_entry.h"
#include "trace/import/gvisor/importer.h"
#include "trace/import/gvisor/line.h"
#include "trace/import/kernel_log.h"
#include "trace/import/kernel_log_line.h"
#include "trace/import/log_text.h"
#include "trace/import/strace_line.h"
#include "trace/import/strace_log.h"
#include "trace/pcapng/reader.h"

namespace nvtap {
namespace {

using namespace std::string_view_literals;

// How much of a program's output may come before the first line of its log.
constexpr uint64_t kMaxPreamble = 16 << 20;

struct ForeignFormat {
  std::string_view magic;
  std::string_view advice;
};

constexpr std::string_view kOldPcap =
    "is in the old pcap format; if it came from nvtap, convert it with editcap -F pcapng";
constexpr ForeignFormat kForeignFormats[] = {
    {"\xd4\xc3\xb2\xa1", kOldPcap},
    {"\x4d\x3c\xb2\xa1", kOldPcap},
    {"\xfd\x37zXZ\0"sv, "is compressed with xz; pipe it in with xz -dc FILE | nvtap read -"},
    {"BZh", "is compressed with bzip2; pipe it in with bzip2 -dc FILE | nvtap read -"},
    {"\x04\x22\x4d\x18", "is compressed with lz4; pipe it in with lz4 -dc FILE | nvtap read -"},
    {"PK\x03\x04", "is a zip archive; unpack it and name the trace or log inside"},
    {"\177ELF",
     "is a program, not a trace; to run it, put -- before it, as in nvtap trace -- PROGRAM"},
    {R"({"type":"start","seq":)",
     "is the JSON that nvtap prints, which cannot be read back; name the trace that it came from"},
};

absl::Status NoTrace(const Input& input, bool has_text, bool starts_like_json) {
  RETURN_IF_ERROR(input.status());
  if (!has_text) {
    return Error(input.name(), " is empty; check that whatever was to write it has run");
  }
  if (starts_like_json) {
    return Error(input.name(),
                 " is no call log, which has one object on each line with a \"type\" ",
                 "of header, open, ioctl or close; jq -c '.[]' turns an array into lines, ",
                 "and jq -c '{type: .kind, req: .request, ...}' renames another recorder's keys");
  }
  return Error(
      input.name(),
      " is no pcapng file, call log, strace log or kernel log, and no debug log of gVisor; ",
      "make a trace with ", "nvtap record -w FILE");
}

std::optional<Source> SourceOf(const Line& line, CallLogParser& parser) {
  if (parser.IsEntry(line.text)) return Source::kCallLog;
  if (IsGvisorLine(line.text)) return Source::kGvisorLog;
  if (IsStraceLine(AsLogged(line.text))) return Source::kStraceLog;
  if (IsKernelLogLine(line.text)) return Source::kKernelLog;
  return std::nullopt;
}

absl::Status ReadLog(Input& input, const Catalog& catalog, const ReadOptions& options,
                     RecordSink& sink) {
  LineReader lines(input);
  CallLogParser parser;
  // Lines before the first telling one are damage in a call log, and output in an strace log.
  std::string preamble;
  std::vector<std::pair<uint64_t, size_t>> preamble_lines;  // Number and size.
  std::optional<Line> line;
  std::optional<Source> source;
  while ((line = lines.Next()) && !(source = SourceOf(*line, parser))) {
    preamble += line->text;
    preamble_lines.emplace_back(line->number, line->text.size());
    if (input.offset() > kMaxPreamble) break;
  }
  if (!source) {
    return NoTrace(input, !preamble.empty(),
                   preamble.starts_with('{') || preamble.starts_with("[{"));
  }

  ImportedTrace trace(input, *source, options, sink);
  const std::unique_ptr<LogImporter> importer =
      source == Source::kCallLog     ? MakeCallLogImporter(catalog, trace)
      : source == Source::kGvisorLog ? MakeGvisorImporter(catalog, trace)
      : source == Source::kKernelLog ? MakeKernelLogImporter(catalog, trace)
                                     : MakeStraceImporter(catalog, trace);
  size_t offset = 0;
  for (const auto& [number, size] : preamble_lines) {
    importer->Read({std::string_view(preamble).substr(offset, size), number});
    offset += size;
  }
  while (line) {
    importer->Read(*line);
    line = sink.failed() ? std::nullopt : lines.Next();
  }
  importer->Finish();
  RETURN_IF_ERROR(trace.Finish());
  if (!trace.has_events() && !sink.failed() && options.on_nothing_found) {
    options.on_nothing_found(Cat(input.name(), " ", importer->WhyEmpty()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadTrace(const std::string& path, const Catalog& catalog, const ReadOptions& options,
                       RecordSink& sink) {
  if (!options.driver.empty() && !IsDriverVersion(options.driver)) {
    return Error("\"", Printable(options.driver),
                 "\" is no driver version; write it like 555.42.02");
  }
  ASSIGN_OR_RETURN(Input input, Input::Open(
                                    path, [&sink] { sink.Flush(); }, options.on_progress));
  if (IsPcapng(input)) return ReadPcapng(input, options, sink);
  for (const ForeignFormat& format : kForeignFormats) {
    if (input.StartsWith(format.magic)) return Error(input.name(), " ", format.advice);
  }
  // Nothing but NULs would be taken for one blank line without end.
  if (input.StartsWith("\0\0\0\0"sv)) return NoTrace(input, true, false);
  return ReadLog(input, catalog, options, sink);
}

}  // namespace nvtap
