#include "tools/nvtap/commands/detect_command.h"

#include "capture/waiter.h"
#include "detect/detector.h"
#include "detect/policy/inactive_rules.h"
#include "service/alert_outputs.h"
#include "service/enforcement/enforcer.h"
#include "service/metrics/report.h"
#include "service/tables/tabulator.h"
#include "tools/nvtap/cli/console.h"
#include "tools/nvtap/cli/service_flags.h"
#include "tools/nvtap/cli/shared_flags.h"
#include "tools/nvtap/cli/tables.h"
#include "tools/nvtap/cli/trace_files.h"

namespace nvtap {
namespace {

constexpr char kDetectExamples[] = R"(Examples:
  nvtap detect                           the whole node, with the default policy
  nvtap detect --policy policy.yaml --json          SIGHUP reads the policy again
  nvtap detect --post https://falcosidekick:2801/ --evidence /var/lib/nvtap
  nvtap detect --state /var/lib/nvtap --metrics 9835
  nvtap detect --tables /var/lib/nvtap/tables       for SQL over a fleet
  nvtap detect -- ./app
  nvtap detect run.pcapng --policy policy.yaml

Exit status: 0 nothing above informational, 1 alerts, 2 error.)";

using detect::Policy;

// What takes the alerts. The last two may be absent.
struct Outlets {
  std::unique_ptr<AlertOutputs> outputs;
  std::unique_ptr<tables::RowSink> tables;
  std::optional<Enforcer> enforcer;
};

absl::StatusOr<Outlets> OpenOutlets(const DetectCommand& command) {
  const bool live = command.inputs.empty();
  const AlertFormat format = command.ocsf               ? AlertFormat::kOcsf
                             : command.live.output.json ? AlertFormat::kJson
                                                        : AlertFormat::kText;
  Outlets outlets;
  if (command.enforce && live) {
    ASSIGN_OR_RETURN(outlets.enforcer, Enforcer::Open(command.live.capture.host_root));
    if (command.outputs.evidence.folder.empty())
      Warn("without --evidence, none is saved before an action");
  }
  ASSIGN_OR_RETURN(outlets.outputs,
                   AlertOutputs::Open(command.outputs, {format, Print}, live, Say));
  if (!command.tables.path.empty()) {
    ASSIGN_OR_RETURN(
        outlets.tables,
        tables::OpenLiveFolder(command.tables, live,
                               std::bind_front(&AlertOutputs::Tell, outlets.outputs.get())));
  }
  return outlets;
}

void SayTotals(const detect::AlertTotals& totals, const CoverageReport& coverage) {
  std::string counts;
  for (size_t i = totals.alerts.size(); i-- > 0;) {
    if (totals.alerts[i] == 0) continue;
    counts += Cat(counts.empty() ? "" : ", ", totals.alerts[i], " ", kSeverityNames[i]);
  }
  std::string line =
      Cat(counts.empty() ? "no alerts" : "alerts: ", counts, " in ", coverage.Watched());
  for (const std::string& clause : coverage.Unseen()) line += Cat("; ", clause);
  Say(line);
}

absl::Status PrintCoverage(const CoverageReport& coverage) {
  std::string line;
  coverage.AddJson(JsonLine(line, "coverage"));
  return Print(line);
}

// The rules on a pipeline, with their outputs. It belongs to the pipeline's thread.
class Detection {
 public:
  Detection(const DetectCommand& command, const Catalog& catalog,
            std::shared_ptr<const Policy> policy, Outlets& outlets, Pipeline& pipeline)
      : command_(command),
        catalog_(catalog),
        policy_(std::move(policy)),
        outputs_(*outlets.outputs),
        enforcer_(outlets.enforcer),
        pipeline_(pipeline) {
    outputs_.Watch(pipeline);
    if (outlets.tables != nullptr) {
      tabulator_.emplace(pipeline, *outlets.tables,
                         tables::Tabulator::Options{.node = command.node});
    }
    if (enforcer_) pipeline.StoreFacts();
    // A closed standard output ends only a run that has no other purpose.
    if (!tabulator_ && !enforcer_) pipeline.StopWhen([this] { return outputs_.failed(); });
    detector_.emplace(
        pipeline, catalog, policy_, [this](Alert& alert) { Take(alert); }, command.node);
  }

  void SayInactiveRules() {
    for (const std::string& line : ExplainInactiveRules(*policy_, detector_->Inputs())) Say(line);
  }

  void ReloadPolicy() {
    if (command_.policy.empty()) return Say("there is no --policy to read again");
    absl::StatusOr<std::shared_ptr<const Policy>> policy =
        detect::ReloadPolicy(command_.policy, catalog_);
    if (!policy.ok()) return Say(Cat("the old policy stays in force: ", Message(policy.status())));
    SayUnmatchedProfiles();
    policy_ = *std::move(policy);
    detector_->SetPolicy(policy_);
    Say(Cat("reloaded ", Printable(command_.policy)));
    SayInactiveRules();
  }

  // `source` is how the input ended. Returns the exit status.
  absl::StatusOr<int> Finish(const absl::Status& source) {
    const detect::AlertTotals totals = detector_->Finish();
    const absl::Status tabulated = tabulator_ ? tabulator_->Finish() : absl::OkStatus();
    absl::Status status = outputs_.Finish();
    if (!status.ok() && !tabulated.ok()) Say(Message(tabulated));
    status.Update(tabulated);
    if (!status.ok() && !source.ok()) Say(Message(source));
    status.Update(source);
    status.Update(pipeline_.CheckNoneIgnored());
    // An input that could not be read at all gets its error, and no all-clear.
    if (pipeline_.took_records() || source.ok()) {
      if (!command_.inputs.empty()) SayInactiveRules();
      SayUnmatchedProfiles();
      const CoverageReport coverage = detector_->Watched();
      if (command_.coverage) status.Update(PrintCoverage(coverage));
      SayTotals(totals, coverage);
    }
    RETURN_IF_ERROR(status);
    return totals.above_informational() != 0 ? kExitFindings : kExitFine;
  }

 private:
  void Take(Alert& alert) {
    if (alert.count == 1) {
      const bool acts = enforcer_ && alert.action && !alert.action->is_ruled_out;
      outputs_.NameEvidence(alert, acts);
      if (acts) enforcer_->Act(alert, CgroupOf(alert));
    }
    outputs_.Write(alert);
    if (tabulator_) tabulator_->Add(alert);
  }

  std::string CgroupOf(const Alert& alert) const {
    const std::vector<Bytes> facts = pipeline_.FactsOfContainer(alert.trace_id, alert.container.id);
    return facts.empty() ? "" : std::string(Fact::Of(*Record::Parse(facts[0]))->Text("cgroup"));
  }

  void SayUnmatchedProfiles() {
    std::string names;
    for (const std::string& name : detector_->UnmatchedProfiles(*policy_)) {
      names += Cat(names.empty() ? "" : ", ", Printable(name));
    }
    if (!names.empty()) Say(Cat("profiles that matched no GPU process: ", names));
  }

  const DetectCommand& command_;
  const Catalog& catalog_;
  std::shared_ptr<const Policy> policy_;
  AlertOutputs& outputs_;
  std::optional<Enforcer>& enforcer_;
  Pipeline& pipeline_;
  std::optional<tables::Tabulator> tabulator_;
  std::optional<detect::Detector> detector_;
};

absl::StatusOr<int> DetectInFile(const DetectCommand& command, const Catalog& catalog,
                                 std::shared_ptr<const Policy> policy) {
  ASSIGN_OR_RETURN(Outlets outlets, OpenOutlets(command));
  Pipeline pipeline(catalog, {.shards = command.live.shards, .warn = Warn});
  Detection detection(command, catalog, std::move(policy), outlets, pipeline);
  const ReadOptions options{.driver = command.live.tables.driver, .on_damage = Say};
  return detection.Finish(ReadShowingProgress(command.inputs, catalog, options, pipeline));
}

absl::StatusOr<int> DetectLive(const DetectCommand& command, const Catalog& catalog,
                               std::shared_ptr<const Policy> policy) {
  std::function<void()> reload;
  ASSIGN_OR_RETURN(CaptureOptions options, MakeCaptureOptions(command.live));
  options.clock_facts = true;
  options.signals_others = command.enforce;
  options.on_hangup = [&reload] { reload(); };
  ASSIGN_OR_RETURN(const std::unique_ptr<Capture> capture,
                   Capture::Prepare(options, catalog, nullptr));
  ASSIGN_OR_RETURN(Outlets outlets, OpenOutlets(command));
  ASSIGN_OR_RETURN(const std::unique_ptr<Service> service,
                   OpenService(command.live, catalog, *capture,
                               {.shards = command.live.shards, .warn = Warn}, Say));
  outlets.outputs->KeepIn(command.live.service.state);
  Detection detection(command, catalog, std::move(policy), outlets, service->pipeline());
  reload = [&] { service->Post([&detection] { detection.ReloadPolicy(); }); };
  service->WriteAll();
  service->AddReadings([&](NodeReport& report) {
    outlets.outputs->AddReadings(report);
    report.queues["rules"] = service->pipeline().backlog();
  });

  bool started = false;
  const auto on_ready = [&] {
    SayCapturing(options, *capture);
    service->Post([&detection] { detection.SayInactiveRules(); });
  };
  const absl::StatusOr<CaptureResult> result =
      RunCapture(*capture, *service, service->sink(), on_ready, started);
  if (!started) return result.status();  // Unclosed, the writer leaves an old file alone.
  absl::Status status = result.status();
  status.Update(service->Finish());
  const absl::StatusOr<int> verdict = detection.Finish(status);
  if (result.ok()) SayCaptured(*result);
  return ExitStatusAfterCommand(*capture, verdict);
}

absl::StatusOr<int> Run(const DetectCommand& command) {
  if (command.inputs.empty() && !command.check) Waiter::HoldHangups();
  Catalog catalog;
  RETURN_IF_ERROR(ApplyTableOptions(command.live.tables, catalog));
  ASSIGN_OR_RETURN(std::shared_ptr<const Policy> policy,
                   detect::LoadPolicy(command.policy, catalog));
  if (command.check) {
    for (const std::string& line : ExplainInactiveRules(*policy, UINT32_MAX)) Say(line);
    Say("the policy is valid");
    return kExitFine;
  }
  return command.inputs.empty() ? DetectLive(command, catalog, std::move(policy))
                                : DetectInFile(command, catalog, std::move(policy));
}

// Decompression costs as much as the rules do, so of two CPUs it needs one to itself.
size_t DefaultShardsFor(const std::vector<std::string>& inputs) {
  const bool is_compressed = inputs.size() == 1 && inputs[0].ends_with(".zst");
  return is_compressed && DefaultShards() == 2 ? 1 : DefaultShards();
}

void AddAlertOutputFlags(Command command, AlertOutputOptions& outputs) {
  auto& [syslog, post, evidence] = outputs;
  command.Option("--syslog", "ADDRESS", syslog, "A socket such as /dev/log, or udp://HOST:PORT")
      .NotEmpty();
  const Flag url =
      command.Option("--post", "URL", post.url, "POST each alert, as for falcosidekick").NotEmpty();
  command.Option("--post-ca", "FILE", post.ca_file, "Trust only these PEM certificates")
      .NotEmpty()
      .Needs(url);
  command.Option("--post-headers", "FILE", post.headers_file, "Lines of NAME: VALUE")
      .NotEmpty()
      .Needs(url);
  const Flag folder =
      command.Option("--evidence", "DIR", evidence.folder, "Save the records around each alert")
          .NotEmpty();
  command.Option("--evidence-memory", "SIZE", evidence.memory_bytes, "Default 64MiB")
      .InBytes()
      .Needs(folder);
  command
      .Option("--evidence-disk", "SIZE", evidence.disk_bytes,
              "Default 1GiB; the least severe files are deleted first")
      .InBytes()
      .Needs(folder);
}

}  // namespace

int RunDetect(const DetectCommand& command) {
  const absl::StatusOr<int> status = Run(command);
  return status.ok() ? *status : ExitStatusOf(status.status());
}

void AddDetectCommand(Command program) {
  const auto options = std::make_shared<DetectCommand>();
  const Command detect =
      program.Add("detect", "Raise alerts, live or from a file", kDetectExamples);
  detect.Option("--policy", "FILE", options->policy, "Profiles, thresholds and rules, in YAML")
      .NotEmpty();
  detect.Switch("--check", options->check, "Only check the policy");
  const Flag json = AddJsonFlag(detect, options->live.output.json);
  detect.Switch("--coverage", options->coverage, "End with a JSON line of what was not seen")
      .Needs(json);
  detect.Option("--node", "NAME", options->node,
                "Name the node so (default: the trace's host name)");
  const Flag shards = AddShardsFlag(detect, options->live.shards);
  detect.Switch("--enforce", options->enforce,
                "Freeze or kill as the policy's actions say; only live");
  const Flag folder = detect
                          .Option("--tables", "DIR", options->tables.path,
                                  "Keep tables of modules, contexts, processes and alerts")
                          .NotEmpty();
  detect
      .Option("--tables-disk", "SIZE", options->tables.disk_bytes,
              "Default 1GiB; the oldest files are deleted first")
      .InBytes()
      .Needs(folder);
  const Command outputs = detect.Under("Alert outputs");
  outputs.Switch("--ocsf", options->ocsf, "Print OCSF Detection Findings").Excludes(json);
  AddAlertOutputFlags(outputs, options->outputs);
  AddFilesOrLiveFlags(detect, "Traces or folders; or, after --, a command to run and follow",
                      options->inputs, options->live);
  const Command live = detect.Under(kLiveHeading);
  const Flag write =
      live.Option("-w,--write", "FILE", options->live.file, "Also write pcapng; .zst compresses");
  AddServiceFlags(live, write, options->live);
  detect.Runs([options, shards] {
    if (!shards.was_given()) options->live.shards = DefaultShardsFor(options->inputs);
    return RunDetect(*options);
  });
}

}  // namespace nvtap
