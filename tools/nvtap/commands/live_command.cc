#include "tools/nvtap/commands/live_command.h"

#include "absl/time/time.h"
#include "decoder/analysis/analysis.h"
#include "tools/nvtap/cli/console.h"
#include "tools/nvtap/cli/progress_bar.h"
#include "tools/nvtap/cli/service_flags.h"
#include "tools/nvtap/cli/shared_flags.h"
#include "tools/nvtap/cli/tables.h"
#include "tools/nvtap/cli/unrecorded.h"
#include "trace/io/waiting_output.h"

namespace nvtap {
namespace {

constexpr char kTraceExamples[] = R"(Examples:
  nvtap trace -- ./app                   a program and all that it starts
  nvtap trace --filter 'status != NV_OK' -- ./app
  nvtap trace --pid 4242 --duration 1 --summary     where is it stuck?
  nvtap trace --ops                      contexts and allocations on the whole node)";

constexpr char kRecordExamples[] = R"(Examples:
  nvtap record -w run.pcapng -- ./app
  nvtap record -w node.pcapng.zst --duration 10m
  nvtap record -w node.pcapng.zst -C 1GiB -W 24     the last 24 pieces, each readable alone
  nvtap record -w - --cgroup /system.slice/job.service | nvtap read - --json)";

// Where nothing is decoded, no decoder gives these warnings.
void WarnOfVersion(const std::string& version, const Catalog& catalog) {
  if (version.empty()) {
    Say("warning: the driver version is unknown, so the newest tables guide the capture; name it "
        "with --driver");
    return;
  }
  const Resolution tables = catalog.Resolve(version).value_or(Resolution());
  if (tables.match == Match::kInferred) {
    Say(Cat("warning: driver ", version, " has no table, so its layouts are inferred from ",
            tables.abi->version(), "; for exact ones, run nvtap-defs-gen and pass --defs"));
  } else if (tables.match == Match::kUnsupported) {
    Say(Cat("warning: driver ", version, " is unsupported, so its calls are recorded as bytes; ",
            "decoding needs ", catalog.versions().front(), " or later"));
  }
}

absl::StatusOr<int> Run(const LiveCommand& command) {
  const OutputOptions& output = command.output;
  ASSIGN_OR_RETURN(const CaptureOptions options, MakeCaptureOptions(command));
  Catalog catalog;
  RETURN_IF_ERROR(ApplyTableOptions(command.tables, catalog));
  ASSIGN_OR_RETURN(const Filter filter, Filter::Compile(output.filter, catalog));
  const bool needs_every_call =
      output.ops || output.summary || output.objects || command.service.needs_every_call();
  const bool pushes_down = !output.filter.empty() && !needs_every_call;
  ASSIGN_OR_RETURN(const std::unique_ptr<Capture> capture,
                   Capture::Prepare(options, catalog, pushes_down ? &filter : nullptr));

  const bool decodes = !output.quiet || !output.filter.empty();
  Pipeline::Options pipeline{.shards = command.shards, .print = Print};
  if (decodes) pipeline.warn = Warn;
  // A piece's size is known only once the filter has had every record.
  const bool rotates = command.service.rotation.enabled() || !command.rotate_time.empty();
  if (rotates && !Analysis::CopiesAll(output)) pipeline.shards = 1;
  ASSIGN_OR_RETURN(const std::unique_ptr<Service> service,
                   OpenService(command, catalog, *capture, pipeline, Say));
  std::unique_ptr<Analysis> analysis;
  if (!decodes) {
    const bool is_awaited = options.waits_for_driver && capture->driver_version().empty();
    if (!is_awaited) WarnOfVersion(capture->driver_version(), catalog);
  } else {
    ASSIGN_OR_RETURN(analysis,
                     Analysis::Create(catalog, output, service->pipeline(), service->file(), Warn));
    WarnOfUnrecorded(filter, service->pipeline());
  }
  RecordSink& sink = decodes ? service->sink() : service->SinkForFileAlone();

  bool started = false;
  const absl::StatusOr<CaptureResult> result = RunCapture(
      *capture, *service, sink, [&] { SayCapturing(options, *capture); }, started);
  if (!started) return result.status();  // Unclosed, the writer leaves an old file alone.

  absl::Status status = result.status();
  if (analysis != nullptr) status.Update(analysis->Finish());
  status.Update(service->Finish());
  if (result.ok()) SayCaptured(*result);
  return ExitStatusAfterCommand(*capture, ExitStatusOf(status));
}

}  // namespace

absl::StatusOr<uint64_t> ParseDurationNs(std::string_view flag, const std::string& text) {
  absl::Duration duration;
  if ((!absl::ParseDuration(text, &duration) && !absl::ParseDuration(text + "s", &duration)) ||
      absl::ToInt64Nanoseconds(duration) <= 0) {
    return Error(flag, " takes a time such as 30, 1.5s, 500ms or 2h, not \"", Printable(text),
                 "\"");
  }
  return absl::ToInt64Nanoseconds(duration);
}

absl::StatusOr<CaptureOptions> MakeCaptureOptions(const LiveCommand& command) {
  if (command.file == "-" && !command.output.quiet) {
    return Error("-w - takes standard output, so nothing else can be printed; use nvtap record");
  }
  if (command.file == "-" && isatty(STDOUT_FILENO) != 0) {
    return Error("-w - writes binary data, and standard output is a terminal; pipe or redirect it");
  }
  CaptureOptions options = command.capture;
  options.driver = command.tables.driver;
  options.command_output_to_stderr = command.file == "-" || command.output.json;
  if (!command.service.state.empty() && !command.service.is_viewer) {
    options.keep_digests = command.service.state + "/digests";
  }
  options.warn = Warn;
  options.progress = [bar = std::make_shared<ProgressBar>()](auto stage, auto done, auto total) {
    if (bar->Due()) bar->Draw(stage, done, total);
  };
  WaitingOutput::WarnOfStalls(Say);
  if (!command.duration.empty()) {
    ASSIGN_OR_RETURN(options.duration_ns, ParseDurationNs("--duration", command.duration));
  }
  return options;
}

void SayCapturing(const CaptureOptions& options, const Capture& capture) {
  if (!options.command.empty()) return;
  const std::string& version = capture.driver_version();
  Say(Cat("capturing calls to ", capture.on_stand_in() ? "the stand-in for " : "", "driver ",
          version.empty() ? "unknown" : version, "; Ctrl-C stops"));
}

void SayCaptured(const CaptureResult& result) {
  if (result.duration_ended_command) Say("--duration is up, so the command is sent SIGTERM");
  const EndBody& events = result.events;
  std::string report = Cat(result.ioctls, result.ioctls == 1 ? " ioctl" : " ioctls", " captured, ",
                           events.lost, " events lost");
  if (result.lost_exits != 0) report += Cat(", ", result.lost_exits, " results lost");
  if (result.missed != 0) report += Cat(", ", result.missed, " hooks missed");
  if (events.lost + result.lost_exits != 0) report += "; try a larger --ring-size or a --filter";
  Say(report);
  if (events.produced != events.delivered + events.lost) {
    Say(Cat("warning: the kernel produced ", events.produced, " events, but ", events.delivered,
            " arrived and ", events.lost, " are known lost"));
  }
}

int ExitStatusAfterCommand(Capture& capture, const absl::StatusOr<int>& own) {
  const int own_status = own.ok() ? *own : ExitStatusOf(own.status());
  const int command_status = capture.AwaitCommand();
  return command_status != 0 ? command_status : own_status;
}

int RunLive(const LiveCommand& command) {
  const absl::StatusOr<int> status = Run(command);
  return status.ok() ? *status : ExitStatusOf(status.status());
}

void AddTraceCommand(Command program) {
  const auto options = std::make_shared<LiveCommand>();
  const Command trace = program.Add("trace", "Decode calls as they are made", kTraceExamples);
  AddOutputFlags(trace, options->output);
  const Flag write =
      trace.Option("-w,--write", "FILE", options->file, "Also write pcapng; .zst compresses");
  AddForceFlag(trace, write, options->service.force);
  AddShardsFlag(trace, options->shards);
  AddLiveFlags(trace, *options);
  trace.Runs([options] { return RunLive(*options); });
}

void AddRecordCommand(Command program) {
  const auto options = std::make_shared<LiveCommand>();
  options->output.quiet = true;
  const Command record = program.Add("record", "Capture calls to a pcapng file", kRecordExamples);
  const Flag write =
      record.Option("-w,--write", "FILE", options->file, "- is standard output; .zst compresses")
          .NotEmpty()
          .Required();
  AddServiceFlags(record, write, *options);
  AddFilterFlag(record, options->output.filter);
  AddShardsFlag(record, options->shards);
  AddLiveFlags(record, *options);
  record.Runs([options] { return RunLive(*options); });
}

}  // namespace nvtap
