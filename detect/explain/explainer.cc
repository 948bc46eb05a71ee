#include "detect/explain/explainer.h"

#include <sys/wait.h>

#include <cstring>

#include "decoder/graph/object_graph.h"
#include "decoder/summary/queue_totals.h"
#include "detect/explain/failures.h"
#include "detect/explain/host_function.h"
#include "detect/explain/kernel_images.h"
#include "detect/explain/meanings.h"
#include "detect/explain/memory_findings.h"
#include "detect/explain/old_libcuda.h"
#include "detect/explain/stuck_channels.h"
#include "detect/explain/stuck_threads.h"
#include "detect/rules/describe.h"
#include "trace/driver_error.h"

namespace nvtap::explain {
namespace {

constexpr size_t kMaxWaitingThreads = 1024;

// All that bears on the findings of one process.
struct Evidence {
  static constexpr AttachmentPlace kPlace = AttachmentPlace::kEvidence;

  uint64_t trace_id = 0;
  Ending ending = Ending::kUnknown;
  bool has_cuda_calls = false;
  bool lacks_queues = false;  // Although it is from a capture.
  uint64_t exit_ns = 0;
  std::optional<int> wait_status;
  Failures failures;
  KernelImages images;
  OldLibcuda old_libcuda;
  Waits waits{kMaxWaitingThreads};
  std::optional<Stop> stop;  // The latest.
  HostFunction host_function;
  MemoryFindings memory;
  std::vector<Finding> at_death;
};

bool IsMemoryFault(int signal) { return signal == SIGSEGV || signal == SIGBUS; }

int SignalIn(int wait_status) { return WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0; }

bool IsCrash(int signal) {
  return IsMemoryFault(signal) || signal == SIGABRT || signal == SIGILL || signal == SIGFPE;
}

bool WasStopped(int wait_status) {
  return WIFSIGNALED(wait_status) && !IsCrash(WTERMSIG(wait_status));
}

void TakeExit(const Observation& seen, Evidence& evidence) {
  const RecordHeader& header = seen.record.header();
  const auto status = static_cast<int>(seen.record.body<ExitBody>().wait_status);
  const int signal = SignalIn(status);
  // Being told to stop says nothing of the last call.
  evidence.ending = status == 0 || WasStopped(status) ? Ending::kSuccess : Ending::kFailure;
  evidence.exit_ns = header.time_ns;
  evidence.wait_status = status;
  evidence.memory.NoteExit(header);
  if (signal == 0) return;
  const std::vector<Wait> waits = evidence.waits.AtDeath(header.time_ns);
  FindStuckThreads(waits, evidence.host_function.At(header.time_ns, seen.process), seen.process,
                   signal, evidence.at_death);
  for (const Wait& wait : waits) {
    if (IsMemoryFault(signal) && wait.place == Wait::Place::kCuda && !HasLasted(wait))
      evidence.failures.TakeCrash(wait.call.header, wait.function);
  }
}

bool UsedCuda(const graph::Process& process, const Evidence& evidence) {
  return process.first_call != 0 || evidence.has_cuda_calls;
}

// Empty if the process succeeded, was asked to stop, or only loaded libcuda.
std::string CaveatOnEnd(const Observation& seen, const Evidence& evidence) {
  const int signal = SignalIn(evidence.wait_status.value_or(0));
  if (evidence.wait_status == 0 || signal == SIGINT || signal == SIGTERM ||
      !UsedCuda(seen.process, evidence))
    return "";
  const std::string end =
      Cat(" Process ", seen.record.pid(),
          signal == 0 ? " failed" : " died of " + SignalWords(signal), ", though");
  if (signal == SIGKILL) return end + "; `dmesg` says if the host's memory had run out.";
  if (evidence.ending != Ending::kFailure) return end + ".";
  std::string unexplained = end + ", and no recorded call says why.";
  if (seen.trace.probes_calls && !evidence.has_cuda_calls) return unexplained;
  // libcuda refuses many calls without asking the driver.
  const bool could_launch = seen.process.usage.contexts.additions() != 0;
  if (seen.trace.probes_launches || (evidence.has_cuda_calls && !could_launch)) {
    return unexplained + " With CUDA_LOG_FILE=stderr, a recent libcuda prints its errors.";
  }
  return Cat(end, ", and the trace has none of its ",
             evidence.has_cuda_calls ? "calls to launch or copy" : "CUDA calls",
             "; --api-launches records them.");
}

// For a job that did not end by itself, and whose queues were not read.
std::string CaveatOnPolling(const graph::Process& process, const Evidence& evidence) {
  const bool was_stopped = WasStopped(evidence.wait_status.value_or(0));
  // One that was joined may have had a context all along.
  const bool may_have_context = process.partial || process.usage.contexts.additions() != 0;
  if (!evidence.lacks_queues || !may_have_context || (process.exited && !was_stopped)) return "";
  return " A job that polls the GPU is found stuck only with --queues.";
}

// For a `libcuda` fact that follows the exit.
std::string CaveatOnLateProbes(const Observation& seen, const Fact& fact) {
  if (fact.Text("probed") == "in-time") return "";
  return Cat(" Process ", seen.record.pid(), " failed after loading ",
             Printable(detect::BoundedText(fact, "file")),
             ", which may be too old or a stub. nvtap probes it in time if its folder is in "
             "nvtap's own LD_LIBRARY_PATH.");
}

// It is no finding, since CUPTI asks for one even if it only traces.
bool IsRefusedProfiler(const Call& call) {
  return call.object_class != nullptr && call.object_class->resource.starts_with("Profiler") &&
         call.status_name() == "NV_ERR_INSUFFICIENT_PERMISSIONS";
}

Finding FindingOf(const BlindSpot& spot) {
  Finding finding{.kind = Kind::kBlindSpot,
                  .message = spot.Sentence(),
                  .advice = "What is missing may hide a finding. `nvtap doctor` checks the node.",
                  .pid = spot.process->pid,
                  .comm = spot.process->comm,
                  .who = spot.process};
  if (spot.time_ns != 0) finding.time_ns = spot.time_ns;
  if (spot.sequence != 0) finding.evidence = {Cat("record ", spot.sequence)};
  JsonMembers members = finding.Members();
  members.Text("source", spot.source);
  members.Text("problem", spot.problem);
  members.Number("count", spot.count);
  return finding;
}

}  // namespace

Explainer::Conclusion Explainer::Conclude(const graph::Process& process, uint64_t end_ns,
                                          const std::vector<Holder>& borrowers) {
  const Evidence& evidence = *process.attachments.Find<Evidence>();
  std::vector<Finding> findings = evidence.at_death;
  const bool knows_images = evidence.images.Conclude(findings);
  evidence.failures.Conclude(evidence.ending, knows_images, findings);
  if (std::optional<Finding> refusal = evidence.old_libcuda.Conclude();
      refusal && evidence.ending == Ending::kFailure)
    findings.push_back(*std::move(refusal));
  if (!process.exited) {
    std::vector<Wait> waits = evidence.waits.At(end_ns);
    if (evidence.stop && evidence.stop->HoldsAt(end_ns)) {
      findings.push_back(evidence.stop->Describe());
      std::erase_if(waits, [](const Wait& wait) { return wait.place != Wait::Place::kDriver; });
    }
    FindStuckThreads(waits, evidence.host_function.At(end_ns, process), process, 0, findings);
  }
  // A job may end right after a long kernel, before its queues are read again.
  if (evidence.wait_status != 0)
    FindStuckChannels(process, process.exited ? evidence.exit_ns : end_ns, findings);
  evidence.memory.Conclude(process, end_ns, borrowers, findings);
  for (Finding& finding : findings) {
    finding.who = process.identity;
    if (finding.pid != 0) continue;
    finding.pid = process.pid.value_or(0);
    finding.comm = process.comm();
  }
  return {std::move(findings), CaveatOnPolling(process, evidence)};
}

// One shard's part.
class Explainer::Examiner final : public Observer {
 public:
  Examiner(Output& output, Explainer& explainer) : output_(output), explainer_(explainer) {}

  void OnRecord(const Observation& seen) override {
    const Record& record = seen.record;
    clocks.Advance(record);
    saw_log |= seen.trace.source != Source::kCapture;
    if (record.type() == RecordType::kOperation && IsDriverReport(record.text())) {
      return output_.InOrder(seen, [&explainer = explainer_](const SeenRecord& report) {
        explainer.driver_reports_.Take(report);
      });
    }
    Evidence& evidence = EvidenceOf(seen.process, seen);
    if (record.is_call()) {
      TakeCall(seen, evidence);
    } else if (record.type() == RecordType::kQueues) {
      seen.process.attachments.Get<QueueTotals>().Add(record);
    } else if (record.type() == RecordType::kExit) {
      TakeExit(seen, evidence);
      KeepFirst(explainer_.report_.start_caveat, evidence.old_libcuda.Caveat());
      KeepFirst(explainer_.report_.end_caveat, CaveatOnEnd(seen, evidence));
    } else if (std::optional<std::vector<Holder>> holders = ReadHolders(record)) {
      evidence.memory.SetHolders(*std::move(holders), seen.process);
    } else if (const std::optional<Fact> fact = Fact::Of(record)) {
      RecentStacks::Observe(record, seen.process);
      if (fact->kind() == "cuda.call") {
        evidence.has_cuda_calls = true;
        evidence.old_libcuda.TakeCudaCall(seen, *fact);
      }
      saw_libcuda |= evidence.has_cuda_calls || fact->kind() == "libcuda";
      if (fact->kind() == "libcuda" && evidence.ending == Ending::kFailure &&
          !UsedCuda(seen.process, evidence)) {
        KeepFirst(explainer_.report_.start_caveat, CaveatOnLateProbes(seen, *fact));
      }
      if (const std::optional<Stop> stop = Stop::Of(record, *fact)) evidence.stop = stop;
      evidence.host_function.Take(record, *fact);
      evidence.failures.TakeFact(seen, *fact);
      evidence.images.TakeFact(seen, *fact);
      if (fact->kind() == "module.load") {
        KeepLast(explainer_.report_.compile_caveat,
                 evidence.images.CaveatOnCompiling(record.pid()));
      }
    }
    evidence.waits.Add(record, seen.call);
  }

  void OnOperation(const Observation& seen, const Operation& operation,
                   graph::Process& owner) override {
    Evidence* evidence = owner.attachments.Find<Evidence>();
    if (evidence == nullptr) return;
    evidence->memory.Take(seen, operation, owner);
    if (operation.kind == OperationKind::kMemoryAlloc) evidence->failures.TakeAllocation(operation);
    if (operation.other != nullptr && !operation.memory_kind.empty()) {
      evidence->memory.NoteLender(operation.other->serial);
    }
  }

  void OnChange(const Observation& seen, Change change) override {
    if (change == Change::kRestored) EvidenceOf(seen.process, seen);
    if (change != Change::kProcessRetires || !seen.process.attachments.Find<Evidence>()) return;
    output_.InOrder([&explainer = explainer_, serial = seen.process.identity->serial,
                     conclusion = Conclude(seen.process, seen.clock_ns, {})] {
      explainer.unconcluded_.erase(serial);
      explainer.Keep(conclusion);
    });
  }

  TraceClocks clocks;
  uint64_t calls = 0;
  uint64_t failed_calls = 0;
  bool saw_libcuda = false;
  bool saw_log = false;

 private:
  Evidence& EvidenceOf(graph::Process& process, const Observation& seen) {
    if (Evidence* known = process.attachments.Find<Evidence>()) return *known;
    output_.InOrder([&explainer = explainer_, serial = process.identity->serial, &process] {
      explainer.unconcluded_[serial] = &process;
    });
    Evidence& evidence = process.attachments.Get<Evidence>();
    evidence.trace_id = seen.trace.id;
    if (seen.trace.source == Source::kCapture) {
      evidence.ending = Ending::kRunning;
      evidence.lacks_queues = !seen.trace.reads_queues;
    }
    return evidence;
  }

  void KeepFirst(std::string& caveat, const std::string& words) {
    if (words.empty()) return;
    output_.InOrder([&caveat, words] {
      if (caveat.empty()) caveat = words;
    });
  }

  void KeepLast(std::string& caveat, const std::string& words) {
    if (!words.empty()) output_.InOrder([&caveat, words] { caveat = words; });
  }

  void TakeCall(const Observation& seen, Evidence& evidence) {
    const Record& record = seen.record;
    if (record.type() == RecordType::kClose) return;
    evidence.failures.TakeCall(seen, slots_);
    if (seen.call != nullptr) {
      calls += record.Has(kWasInFlight) ? 0 : 1;
      failed_calls += seen.call->failed() ? 1 : 0;
      evidence.images.TakeCall(*seen.call, record.header().time_ns);
      if (IsRefusedProfiler(*seen.call)) {
        KeepFirst(explainer_.report_.profiler_caveat,
                  Cat(" Process ", record.pid(), " was refused the GPU's performance counters. ",
                      kPermitProfiling));
      }
    }
    const graph::File* file = seen.process.group->graph->files().Find(
        graph::Files::KeyOf(record.body<CallBody>(), seen.process));
    if (file == nullptr || &file->reservation.owner() == &seen.process) return;
    if (Evidence* owners = file->reservation.owner().attachments.Find<Evidence>()) {
      owners->memory.NoteUser({seen.process.pid.value_or(0), std::string(seen.process.comm())});
    }
  }

  Output& output_;
  Explainer& explainer_;
  SlotCache slots_;
};

std::string Explainer::Report::Verdict() const {
  const std::string caveats =
      start_caveat + compile_caveat + profiler_caveat + end_caveat + polling_caveat;
  if (!findings.empty()) {
    // The blind spots must not crowd out the only sign of what happened.
    const bool is_unexplained = findings.front().kind == Kind::kBlindSpot;
    return is_unexplained && !caveats.empty() ? "No other findings." + caveats : "";
  }
  if (is_capture_without_gpu)
    return "No findings, but no process that was watched had a GPU open." + caveats;
  if (calls == 0) return "No findings, and no call to the driver was seen." + caveats;
  const std::string harmless = Cat(" Of those, ", failed_calls, " failed and did no harm.");
  return Cat("No findings in ", calls, calls == 1 ? " call" : " calls", " to the driver.",
             failed_calls != 0 ? harmless : "", lacks_code ? " A log does not show GPU code." : "",
             caveats);
}

Explainer::Explainer(Pipeline& pipeline)
    : pipeline_(pipeline), examiners_(pipeline.Observe<Examiner>(*this)), coverage_(pipeline) {
  pipeline.FollowObjects();
  // Memory may outlive its maker for as long as the trace lasts.
  pipeline.KeepEnded();
}

bool Explainer::saw_libcuda() const {
  return std::ranges::any_of(examiners_, &Examiner::saw_libcuda);
}

void Explainer::Keep(const Conclusion& conclusion) {
  if (report_.polling_caveat.empty()) report_.polling_caveat = conclusion.polling_caveat;
  for (const Finding& finding : conclusion.findings) {
    std::vector<Finding>& kept = findings_[static_cast<size_t>(finding.kind)];
    kept.size() < kMaxFindingsOfKind ? kept.push_back(finding) : void(++report_.left_out);
  }
}

// The queues can only show a stall, which is no finding in a process that succeeded. Joining them
// costs just names and directions.
bool Explainer::MayHideFinding(const BlindSpot& spot) const {
  if (spot.source != "queues") return spot.source != kContainersSource;
  const auto known = unconcluded_.find(spot.process->serial);
  return spot.problem != "joined" &&
         (known == unconcluded_.end() ||
          known->second->attachments.Find<Evidence>()->wait_status != 0);
}

Explainer::Report Explainer::Finish() {
  coverage_.Finish();
  // It also brings each up to date with the trace's gaps.
  const bool has_gpu_process = !pipeline_.Processes().empty();
  TraceClocks ends;
  for (const Examiner* examiner : examiners_) {
    ends.Merge(examiner->clocks);
    report_.calls += examiner->calls;
    report_.failed_calls += examiner->failed_calls;
  }
  report_.is_capture_without_gpu = pipeline_.took_records() && pipeline_.cuts() == 0 &&
                                   !has_gpu_process &&
                                   std::ranges::none_of(examiners_, &Examiner::saw_log);
  std::map<uint64_t, std::vector<Holder>> borrowers;  // By the lender's serial.
  for (const auto& [serial, process] : unconcluded_) {
    if (process->exited) continue;
    for (const uint64_t lender : process->attachments.Find<Evidence>()->memory.lenders()) {
      borrowers[lender].push_back({process->pid.value_or(0), std::string(process->comm())});
    }
  }
  for (const auto& [serial, process] : unconcluded_) {
    const uint64_t end_ns = ends.Of(process->attachments.Find<Evidence>()->trace_id);
    Keep(Conclude(*process, end_ns, borrowers[serial]));
  }
  std::vector<Finding> of_node;
  driver_reports_.Conclude(of_node);
  for (const BlindSpot& spot : coverage_.Report().spots) {
    // No log has GPU code, so that is not news of the run, and only qualifies an all-clear.
    const bool is_of_log = spot.problem == "not-recorded" && !spot.process->attributed;
    report_.lacks_code |= is_of_log;
    if (!is_of_log && MayHideFinding(spot)) of_node.push_back(FindingOf(spot));
  }
  Keep({of_node});

  for (std::vector<Finding>& of_kind : findings_) {
    std::ranges::move(of_kind, std::back_inserter(report_.findings));
  }
  return std::move(report_);
}

}  // namespace nvtap::explain
