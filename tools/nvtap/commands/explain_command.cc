#include "bpf/loader/uprobes.h"
#include "detect/explain/explainer.h"
#include "tools/nvtap/cli/console.h"
#include "tools/nvtap/cli/service_flags.h"
#include "tools/nvtap/cli/shared_flags.h"
#include "tools/nvtap/cli/tables.h"
#include "tools/nvtap/cli/trace_files.h"
#include "tools/nvtap/commands/commands.h"
#include "tools/nvtap/commands/live_command.h"

namespace nvtap {
namespace {

constexpr char kExplainExamples[] = R"(Examples:
  nvtap explain -- ./app                 why did it fail?
  nvtap explain --pid 4242               where is it stuck? Watches for three seconds
  nvtap explain --pid 4242 --duration 1m            does its memory only grow?
  nvtap explain                          the same for every process on the node
  nvtap explain run.pcapng
  dmesg | nvtap explain -
Exit status: 0 no finding, 1 findings, 2 error.)";

// Long enough for a thread that waits for the GPU to poll twice.
constexpr uint64_t kWatchNs = 3'000'000'000;

struct ExplainCommand {
  std::vector<std::string> inputs;
  LiveCommand live;
};

using explain::Explainer;

// `source` is how the input ended. Returns the exit status.
absl::StatusOr<int> PrintFindings(Explainer& explainer, const Pipeline& pipeline,
                                  const OutputOptions& output, absl::Status source) {
  const Explainer::Report report = explainer.Finish();
  source.Update(pipeline.CheckNoneIgnored());
  std::string text;
  size_t number = 0;
  for (const explain::Finding& finding : report.findings) {
    output.json ? AppendJson(text, finding)
                : AppendText(text, finding, ++number, {output.verbose, output.color});
  }
  // An input that could not be read gets its error, and no all-clear.
  if (const std::string verdict = report.Verdict(); !verdict.empty() && source.ok()) {
    output.json ? Say(verdict) : void(text += Cat(text.empty() ? "" : "\n", verdict, "\n"));
  }
  RETURN_IF_ERROR(Print(text));
  if (report.left_out != 0) Say(Cat(report.left_out, " more findings were left out"));
  RETURN_IF_ERROR(source);
  return report.findings.empty() ? kExitFine : kExitFindings;
}

absl::StatusOr<int> ExplainFiles(const ExplainCommand& command, const Catalog& catalog) {
  Pipeline pipeline(catalog, {.shards = command.live.shards, .warn = Warn});
  Explainer explainer(pipeline);
  const ReadOptions options{.driver = command.live.tables.driver, .on_damage = Say};
  const absl::Status read = ReadShowingProgress(command.inputs, catalog, options, pipeline);
  return PrintFindings(explainer, pipeline, command.live.output, read);
}

absl::StatusOr<int> ExplainLive(const LiveCommand& command, const Catalog& catalog) {
  ASSIGN_OR_RETURN(CaptureOptions options, MakeCaptureOptions(command));
  options.stacks = true;
  options.outlasts_command = false;
  options.follows_descendants = true;
  if (!options.command.empty()) {
    options.api |=
        options.modules && ReturnProbesAreSafe() && UprobeSupport::OfThisKernel().uprobes;
  } else {
    // A job that was running already is left without probes, unless they are asked for.
    options.modules = options.api || options.api_launches || !options.save_modules.empty();
    if (options.duration_ns == 0) options.duration_ns = kWatchNs;
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Capture> capture,
                   Capture::Prepare(options, catalog, nullptr));
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Service> service,
      OpenService(command, catalog, *capture, {.shards = command.shards, .warn = Warn}, Say));
  service->WriteAll();
  Explainer explainer(service->pipeline());
  const auto say_watching = [&] {
    if (options.command.empty()) Say(Cat("watching for ", explain::TimeWords(options.duration_ns)));
  };
  bool started = false;
  const absl::StatusOr<CaptureResult> result =
      RunCapture(*capture, *service, service->sink(), say_watching, started);
  if (!started) return result.status();  // Unclosed, the writer leaves an old file alone.

  absl::Status status = result.status();
  status.Update(service->Finish());
  const absl::StatusOr<int> verdict =
      PrintFindings(explainer, service->pipeline(), command.output, status);
  const bool is_clear = verdict.value_or(kExitFindings) == kExitFine;
  if (result.ok() && result->duration_ended_command) {
    Say("--duration is up, so the command is sent SIGTERM");
  }
  if (const int ended = capture->AwaitCommand(); ended != 0) {
    Say(Cat("the command ended with status ", ended));
    if (result.ok() && result->ioctls == 0 && is_clear && !explainer.saw_libcuda()) {
      Say("it was not seen to load libcuda; a CUDA runtime that cannot find it says that the "
          "driver is insufficient, and LD_DEBUG=libs shows where it looked");
    }
  }
  return verdict;
}

absl::StatusOr<int> Run(const ExplainCommand& command) {
  Catalog catalog;
  RETURN_IF_ERROR(ApplyTableOptions(command.live.tables, catalog));
  return command.inputs.empty() ? ExplainLive(command.live, catalog)
                                : ExplainFiles(command, catalog);
}

}  // namespace

void AddExplainCommand(Command program) {
  const auto options = std::make_shared<ExplainCommand>();
  LiveCommand& live = options->live;
  const Command explain =
      program.Add("explain", "Say why a job failed, where it is stuck and who holds the memory",
                  kExplainExamples);
  AddJsonFlag(explain, live.output.json);
  explain.Switch("-v,--verbose", live.output.verbose, "Print every frame of a stack, in full");
  AddColorFlag(explain, live.output.color);
  AddShardsFlag(explain, live.shards);
  AddFilesOrLiveFlags(explain, "Traces or logs; or, after --, a command to run and follow",
                      options->inputs, live);
  const Command capturing = explain.Under(kLiveHeading);
  const Flag write =
      capturing.Option("-w,--write", "FILE", live.file, "Also write pcapng; .zst compresses");
  AddForceFlag(capturing, write, live.service.force);
  explain.Runs([options] {
    const absl::StatusOr<int> status = Run(*options);
    return status.ok() ? *status : ExitStatusOf(status.status());
  });
}

}  // namespace nvtap
