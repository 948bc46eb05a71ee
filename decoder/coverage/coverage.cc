#include "decoder/coverage/coverage.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "base/text.h"
#include "trace/fact.h"
#include "trace/sources.h"

namespace nvtap {
namespace {

using Proof = BlindSpot::Proof;

// The facts `libcuda` and `container` wait for files to be read, so they may follow the context.
constexpr uint64_t kFactWaitNs = 15'000'000'000;
constexpr size_t kMaxCauses = 64;
constexpr size_t kMaxEndedSpots = 1024;
constexpr size_t kMaxContainerIds = 1 << 16;
constexpr size_t kMaxName = 64;
constexpr size_t kMaxMessage = 1024;
constexpr size_t kMaxUnjudgedSites = 64;

// The call sites that made a process's contexts before their files had been read.
struct UnjudgedSites {
  static constexpr AttachmentPlace kPlace = AttachmentPlace::kBlindSpots;

  std::set<uint64_t> numbers;
};

std::string TextOf(const Fact& fact, std::string_view field, size_t max_size) {
  return Printable(fact.Text(field).substr(0, max_size));
}

// Counts each container once, for as long as there is room to tell them apart.
struct Workloads {
  void Add(const ProcessFacts& process) {
    if (process.home() == nullptr) {
      ++host_processes;
      return;
    }
    if (ids.size() == kMaxContainerIds) ids.clear();
    containers += ids.insert(absl::Hash<std::string>()(process.home()->id)).second ? 1 : 0;
  }

  uint64_t containers = 0;
  uint64_t host_processes = 0;
  absl::flat_hash_set<size_t> ids;
};

BlindSpot SpotOf(const Observation& seen, Proof proof, std::string_view source,
                 std::string_view problem, std::string message, uint64_t count = 1) {
  const Record& record = seen.record;
  return {.source = std::string(source),
          .problem = std::string(problem),
          .message = std::move(message),
          .proof = proof,
          .process = seen.process.identity,
          .group = seen.process.group->serial,
          .sequence = record.header().sequence,
          .time_ns = record.Has(kNoTime) ? 0 : record.header().time_ns,
          .count = count};
}

BlindSpot SpotOfLoss(const Observation& seen) {
  const auto loss = seen.record.body<LossBody>();
  const auto spot = [&](std::string_view problem, const char* message) {
    return SpotOf(seen, Proof::kOwnRecord, "calls", problem, message, loss.count);
  };
  switch (loss.cause) {
    case LossCause::kFlood:
      return spot("flood", "they flooded the capture");
    case LossCause::kRingFull:
    case LossCause::kExitLost:
    case LossCause::kShed:
      return spot("overload", "the capture could not keep up");
    case LossCause::kHookMissed:
      return spot("hook-missed", "the kernel skipped a hook");
    case LossCause::kBadInput:
      return spot("bad-input", "part of the input could not be read");
    case LossCause::kUvmDropped:
      return SpotOf(seen, Proof::kOwnRecord, "uvm", "dropped", "the driver dropped UVM events",
                    loss.count);
  }
  return spot("other", "their source dropped them");
}

bool IsLaunch(const Fact& fact) {
  return fact.kind() == "kernel.launch" ||
         (fact.kind() == "cuda.call" && fact.Text("function").starts_with("cuLaunch") &&
          fact.Text("function").find("Kernel") != std::string_view::npos &&
          fact.Number("result") == 0);
}

// A forked child runs its parent's exit handlers, whose unloads fail.
bool IsRealUnload(const Fact& fact, const graph::Process& process) {
  if (fact.kind() != "module.unload") return false;
  const std::optional<uint64_t> result = fact.Number("result");
  return result == 0 || process.usage.contexts.additions() != 0;
}

BlindSpot SpotOfForeignContext(const Observation& seen) {
  return SpotOf(seen, Proof::kDeduced, kModulesSource, "no-libcuda",
                "it made a context without a libcuda that nvtap probes, as OpenCL and graphics do");
}

// A Slurm job's are never known, which is no news of the run.
bool LacksAssignment(const ProcessFacts& process) {
  const ContainerFacts* container = process.home();
  return container != nullptr && !container->gpus && container->engine != "slurm";
}

std::optional<BlindSpot> SpotOfFact(const Observation& seen, const Fact& fact) {
  const std::string_view kind = fact.kind();
  if (kind == "health") {
    return SpotOf(seen, Proof::kHealthFact, TextOf(fact, "source", kMaxName),
                  TextOf(fact, "problem", kMaxName), TextOf(fact, "message", kMaxMessage));
  }
  const auto deduce = [&](std::string_view problem, const char* message) {
    return SpotOf(seen, Proof::kDeduced, kModulesSource, problem, message);
  };
  if (kind == "libcuda" && fact.Text("probed") == "joined") {
    return deduce("joined", "it used a GPU before the capture began");
  }
  if (kind == "module.load") {
    if (!fact.Text("sha256").empty() || fact.Number("result").value_or(0) != 0) return std::nullopt;
    const std::string reason = TextOf(fact, "reason", kMaxName);
    return SpotOf(seen, Proof::kOwnRecord, kModulesSource, "unhashed",
                  Cat("a load could not be hashed", reason.empty() ? "" : ": ", reason));
  }
  if (seen.process.loads == "seen") return std::nullopt;
  if (IsRealUnload(fact, seen.process)) {
    return deduce("unload-without-load", "it unloaded modules that it was not seen to load");
  }
  if (IsLaunch(fact)) {
    return deduce("launch-without-load", "it ran kernels that it was not seen to load");
  }
  return std::nullopt;
}

}  // namespace

// It is touched only in the order of the records.
class Coverage::Ledger {
 public:
  explicit Ledger(Listener listener) : listener_(std::move(listener)) {}

  void Add(BlindSpot spot, const SeenRecord& seen) {
    Trace& trace = TraceOf(seen);
    if (spot.source == kModulesSource && spot.is_of_node() &&
        spot.message.find("not recorded") != std::string::npos) {
      trace.why_no_loads = spot.message;
      if (spot.problem == "failed") probe_failure_ = spot.message;
    }
    Enter(std::move(spot), trace);
  }

  void NoteStart(const SeenRecord& seen) {
    TraceOf(seen).why_no_loads =
        HasSource(seen.record, kModulesSource) ? "" : "the trace does not record module loads";
  }

  // A process has made a context, and a fact that should come with that has not come yet.
  void Suspect(const BlindSpot& spot, const SeenRecord& seen) {
    TraceOf(seen).suspects.try_emplace({spot.process->serial, spot.source}, spot, seen.clock_ns);
  }

  void Convict(const BlindSpot& spot, const SeenRecord& seen) { Convict(spot, TraceOf(seen)); }

  void Acquit(uint64_t serial, std::string_view source, const SeenRecord& seen) {
    TraceOf(seen).suspects.erase({serial, std::string(source)});
  }

  void Tick(const SeenRecord& seen) {
    Trace& trace = TraceOf(seen);
    std::erase_if(trace.suspects, [&](const auto& entry) {
      const auto& [spot, since_ns] = entry.second;
      const bool is_due = seen.clock_ns - since_ns >= kFactWaitNs;
      if (is_due) Convict(spot, trace);
      return is_due;
    });
  }

  void Retire(const ProcessFacts& process, bool made_calls, const SeenRecord& seen) {
    Trace& trace = TraceOf(seen);
    for (const std::string_view source : {kContainersSource, kModulesSource}) {
      if (const auto suspect = trace.suspects.extract({process.serial, std::string(source)})) {
        Convict(suspect.mapped().first, trace);
      }
    }
    if (made_calls) retired_.Add(process);
    if (const auto spots = spots_.extract(process.serial)) {
      ended_spots_.insert(ended_spots_.end(), spots.mapped().begin(), spots.mapped().end());
      while (ended_spots_.size() > kMaxEndedSpots) ended_spots_.pop_front();
    }
  }

  void Finish() {
    for (auto& [number, trace] : traces_) {
      for (const auto& entry : std::exchange(trace.suspects, {}))
        Convict(entry.second.first, trace);
    }
  }

  CoverageReport Report(const std::vector<const graph::Process*>& processes) const {
    Workloads watched = retired_;
    std::map<CauseName, uint64_t> running;
    for (const graph::Process* process : processes) {
      if (process->is_retired || process->is_crowd) continue;
      watched.Add(*process->identity);
      const auto found = spots_.find(process->identity->serial);
      if (process->exited || found == spots_.end()) continue;
      for (const BlindSpot& spot : found->second) ++running[NameOf(spot)];
    }
    CoverageReport report{.containers = watched.containers,
                          .host_processes = watched.host_processes,
                          .spots = {ended_spots_.begin(), ended_spots_.end()},
                          .probe_failure = probe_failure_};
    for (const auto& [name, cause] : causes_) {
      report.causes.push_back({cause.first, cause.count, cause.workloads.containers,
                               cause.workloads.host_processes, running[name]});
    }
    for (const auto& [serial, spots] : spots_) {
      report.spots.insert(report.spots.end(), spots.begin(), spots.end());
    }
    return report;
  }

 private:
  using CauseName = std::pair<std::string, std::string>;

  struct Trace {
    TraceFacts facts;
    uint64_t clock_ns = 0;
    std::string why_no_loads;
    // By the process's serial and the source, each with the clock at its context.
    std::map<std::pair<uint64_t, std::string>, std::pair<BlindSpot, uint64_t>> suspects;
  };

  struct Cause {
    BlindSpot first;
    uint64_t count = 0;
    Workloads workloads;
  };

  static CauseName NameOf(const BlindSpot& spot) { return {spot.source, spot.problem}; }

  Trace& TraceOf(const SeenRecord& seen) {
    Trace& trace = traces_[seen.trace.number];
    trace.facts = seen.trace;
    trace.clock_ns = seen.clock_ns;
    return trace;
  }

  void Convict(BlindSpot spot, const Trace& trace) {
    if (spot.source == kModulesSource && !trace.why_no_loads.empty()) {
      spot.problem = "not-recorded";
      spot.message = trace.why_no_loads;
    }
    Enter(std::move(spot), trace);
  }

  void Enter(BlindSpot spot, const Trace& trace) {
    std::vector<BlindSpot>& spots = spots_[spot.process->serial];
    // What follows from a gap that is known is no further gap.
    const auto explains = [&](const BlindSpot& known) { return known.source == spot.source; };
    if (spot.proof == Proof::kDeduced && std::ranges::any_of(spots, explains)) return;
    if (listener_) listener_(spot, trace.facts, trace.clock_ns);
    if (causes_.size() >= kMaxCauses && !causes_.contains(NameOf(spot))) {
      spot.source = spot.problem = "other";
    }
    Cause& cause = causes_.try_emplace(NameOf(spot), Cause{spot}).first->second;
    cause.count += spot.count;
    const auto known = std::ranges::find(spots, NameOf(spot), NameOf);
    if (known != spots.end()) {
      known->count += spot.count;
      return;
    }
    if (!spot.is_of_node()) cause.workloads.Add(*spot.process);
    spots.push_back(std::move(spot));
  }

  const Listener listener_;
  std::map<uint32_t, Trace> traces_;
  std::map<uint64_t, std::vector<BlindSpot>>
      spots_;  // By the serial of a process, until it retires.
  std::deque<BlindSpot> ended_spots_;
  std::map<CauseName, Cause> causes_;
  Workloads retired_;
  std::string probe_failure_;
};

// One shard's part. It passes on the few records that bear on the ledger.
class Coverage::Lookout final : public Observer {
 public:
  Lookout(Output& output, Ledger& ledger) : output_(output), ledger_(ledger) {}

  void OnRecord(const Observation& seen) override {
    if (!seen.record.is_call()) TakeOtherRecord(seen);
  }

  void OnOperation(const Observation& seen, const Operation& operation,
                   graph::Process& /*owner*/) override {
    if (operation.kind != OperationKind::kContextCreate || seen.process.is_crowd) return;
    if (seen.process.loads.empty()) Suspect(seen, SpotOfForeignContext(seen));
    if (seen.call != nullptr) TakeSiteOfContext(seen, *seen.call);
    if (LacksAssignment(*seen.process.identity)) {
      Suspect(seen, SpotOf(seen, Proof::kDeduced, kContainersSource, "no-assignment",
                           "the assignment of GPUs is not known"));
    }
  }

  void OnChange(const Observation& seen, Change change) override {
    const graph::Process& process = seen.process;
    if (change == Change::kTick) {
      output_.InOrder(seen, [&ledger = ledger_](const SeenRecord& next) { ledger.Tick(next); });
    } else if (change == Change::kNewIdentity) {
      if (!LacksAssignment(*process.identity)) Acquit(seen, kContainersSource);
    } else if (change == Change::kCut) {
      const uint64_t sequence = seen.record.header().sequence;
      Add(seen, SpotOf(seen, Proof::kCut, "calls", "cut",
                       sequence == 0
                           ? "a piece of the trace is missing"
                           : Cat("records are missing or out of order before record ", sequence)));
    } else if (change == Change::kNoRoom) {
      Add(seen, SpotOf(seen, Proof::kOwnRecord, "calls", "too-many-processes",
                       "too many processes were using the GPUs"));
    } else if (change == Change::kProcessRetires) {
      output_.InOrder(seen, [&ledger = ledger_, identity = process.identity,
                             made_calls = process.first_call != 0](const SeenRecord& next) {
        ledger.Retire(*identity, made_calls, next);
      });
    }
  }

 private:
  void TakeOtherRecord(const Observation& seen) {
    const Record& record = seen.record;
    if (record.type() == RecordType::kStart) return TakeStart(seen);
    if (record.type() == RecordType::kLoss) return Add(seen, SpotOfLoss(seen));
    const std::optional<Fact> fact = Fact::Of(record);
    if (!fact) return;
    const std::string_view kind = fact->kind();
    if (seen.process.loads.empty() &&
        (kind == "libcuda" || kind == "first_load" || kind == "module.load")) {
      Acquit(seen, kModulesSource);
    }
    if (kind == "call_site") TakeSite(seen, *fact);
    Add(seen, SpotOfFact(seen, *fact));
  }

  void TakeStart(const Observation& seen) {
    output_.InOrder(seen, [&ledger = ledger_](const SeenRecord& next) { ledger.NoteStart(next); });
    if (seen.trace.source == Source::kStraceLog) {
      Add(seen, SpotOf(seen, Proof::kDeduced, "payloads", "not-recorded",
                       "an strace log does not show what the calls did"));
    }
  }

  // NVIDIA's OpenCL loads libcuda too, so its presence proves nothing.
  void TakeSiteOfContext(const Observation& seen, const Call& call) {
    if (call.site == nullptr) return;
    if (call.site->is_final) return TakeMakerOfContext(seen, *call.site);
    std::set<uint64_t>& unjudged = seen.process.attachments.Get<UnjudgedSites>().numbers;
    if (unjudged.size() < kMaxUnjudgedSites) unjudged.insert(call.body.site);
  }

  void TakeSite(const Observation& seen, const Fact& fact) {
    auto* unjudged = seen.process.attachments.Find<UnjudgedSites>();
    if (unjudged == nullptr) return;
    const CallSite site = ReadCallSite(fact);
    if (site.is_final && unjudged->numbers.erase(fact.Number("site").value_or(0)) != 0)
      TakeMakerOfContext(seen, site);
  }

  void TakeMakerOfContext(const Observation& seen, const CallSite& site) {
    if (!site.hides_code) return;
    output_.InOrder(seen, [&ledger = ledger_, spot = SpotOfForeignContext(seen)](
                              const SeenRecord& next) { ledger.Convict(spot, next); });
  }

  void Suspect(const Observation& seen, BlindSpot spot) {
    output_.InOrder(seen, [&ledger = ledger_, spot = std::move(spot)](const SeenRecord& next) {
      ledger.Suspect(spot, next);
    });
  }

  void Acquit(const Observation& seen, std::string_view source) {
    output_.InOrder(seen, [&ledger = ledger_, serial = seen.process.identity->serial, source](
                              const SeenRecord& next) { ledger.Acquit(serial, source, next); });
  }

  void Add(const Observation& seen, std::optional<BlindSpot> spot) {
    if (!spot) return;
    output_.InOrder(seen, [&ledger = ledger_, spot = *std::move(spot)](const SeenRecord& next) {
      ledger.Add(spot, next);
    });
  }

  Output& output_;
  Ledger& ledger_;
};

Coverage::Coverage(Pipeline& pipeline, Listener listener)
    : pipeline_(pipeline), ledger_(std::make_unique<Ledger>(std::move(listener))) {
  pipeline.FollowObjects();
  pipeline.Observe<Lookout>(*ledger_);
}

Coverage::~Coverage() { pipeline_.Abandon(); }

void Coverage::Finish() {
  pipeline_.Finish();
  ledger_->Finish();
}

CoverageReport Coverage::Report() { return ledger_->Report(pipeline_.Processes()); }

}  // namespace nvtap
