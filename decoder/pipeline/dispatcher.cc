#include "decoder/pipeline/dispatcher.h"

#include "trace/driver_error.h"
#include "trace/snapshot.h"
#include "trace/sources.h"

namespace nvtap {
namespace {

constexpr uint64_t kTickNs = 1'000'000'000;
constexpr size_t kMaxNodeName = 255;
constexpr size_t kMaxGpus = 256;
constexpr size_t kMaxGpuName = 64;

}  // namespace

Dispatcher::Dispatcher(const Catalog& catalog, const graph::Limits& limits, ShardRunner& runner,
                       std::function<void(const std::string&)> warn)
    : runner_(runner),
      decoder_(catalog, std::move(warn)),
      table_(limits, runner),
      links_(limits, table_, decoder_) {
  table_.SetOnEnd([this](ProcessEntry& process) { links_.EndProcess(process); });
}

// A snapshot's memory must go before the processes that it is charged to.
Dispatcher::~Dispatcher() {
  if (restoration_) restoration_->trace->shared.snapshot.End();
}

const TraceEntry* Dispatcher::FindTrace(uint64_t id) const {
  const auto found = traces_by_id_.find(id);
  return found == traces_by_id_.end() ? nullptr : found->second;
}

void Dispatcher::Take(const Record& record) {
  if (Continues(record)) [[likely]] {
    table_.Begin(record, *trace_);
  } else if (!TakeOutOfStep(record)) {
    return;
  }
  AdvanceClock(record);
  record.is_call() && record.type() != RecordType::kClose ? TakeCall(record) : TakeOther(record);
}

// Whether it is the next new record of the trace in hand. If so, its number has been noted.
inline bool Dispatcher::Continues(const Record& record) {
  if (trace_ == nullptr || restoration_ || !record.is_call()) return false;
  TraceEntry& trace = *trace_;
  const uint64_t sequence = record.sequence();
  if (record.trace_id() != trace.id || sequence <= 1 || sequence != trace.sequence + 1 ||
      !trace.numbers.Extend(sequence)) {
    return false;
  }
  trace.previous_sequence = trace.sequence = sequence;
  return true;
}

// Returns whether the record is to be used.
[[gnu::noinline]] bool Dispatcher::TakeOutOfStep(const Record& record) {
  if (!Enter(record)) {
    ++ignored_records_;
    return false;
  }
  if (IsRepeat(record)) return false;
  AdvanceSequence(record);
  return true;
}

[[gnu::noinline]] void Dispatcher::TakeOther(const Record& record) {
  switch (record.type()) {
    case RecordType::kClose:
      return TakeClose(record);
    case RecordType::kStart:
      return TakeStart(record);
    case RecordType::kLoss:
      return TakeLoss(record);
    case RecordType::kExit:
      SendToKnownMaker(record);
      if (ProcessEntry* process = table_.Find(*trace_, record)) table_.End(*process);
      return;
    case RecordType::kUvmEvents:
      return table_.Send(MakerOrCrowd());
    default:
      if (const std::optional<Fact> fact = Fact::Of(record)) return TakeFact(record, *fact);
      return SendToKnownMaker(record);
  }
}

// After a piece that is damaged or missing, the next one's snapshot knows better than the graph.
// Where a filter has cut records out all along, nothing more is missing between the pieces.
bool Dispatcher::StartsAfresh(const Record& record) const {
  const std::optional<Fact> fact = Fact::Of(record);
  if (!follows_objects_ || !fact || fact->kind() != kSnapshotKind || !trace_->has_calls ||
      traces_.size() == kMaxTraces) {
    return false;
  }
  return trace_->is_damaged || (trace_->cuts == 0 && fact->Number("sequence") > trace_->sequence);
}

// Finds the record's trace. False if there is no room for it.
bool Dispatcher::Enter(const Record& record) {
  const RecordHeader& header = record.header();
  if (restoration_ && (!IsRestated(record) || record.type() != RecordType::kFact ||
                       header.trace_id != restoration_->trace->id)) {
    EndRestoration(std::nullopt);
  }
  if (trace_ == nullptr || trace_->id != header.trace_id) {
    const auto found = traces_by_id_.find(header.trace_id);
    trace_ = found == traces_by_id_.end() ? nullptr : found->second;
  }
  // The same trace over again, as when a file is appended to itself, starts afresh. Where copies of
  // a capture are merged by time, their start records come together and are mere repeats.
  if (header.sequence == 1 && trace_ != nullptr &&
      (trace_->has_calls || trace_->facts->source != Source::kCapture)) {
    trace_ = nullptr;
  }
  TraceEntry* const earlier = trace_;
  if (earlier != nullptr && !(IsRestated(record) && StartsAfresh(record))) {
    table_.Begin(record, *trace_);
    return true;
  }
  if (traces_.size() == kMaxTraces) return false;
  const auto number = static_cast<uint32_t>(traces_.size());
  trace_ = traces_by_id_[header.trace_id] =
      traces_.emplace_back(std::make_unique<TraceEntry>()).get();
  trace_->id = header.trace_id;
  trace_->number = number;
  RoutedTrace facts{{.id = header.trace_id}};
  if (earlier != nullptr) {
    NoteGap(*earlier);
    earlier->is_superseded = true;
    trace_->stored_facts = earlier->stored_facts;
    facts = *earlier->facts;
  }
  facts.number = number;
  facts.shared = &trace_->shared;
  ChangeFacts(std::move(facts));
  table_.Begin(record, *trace_);
  trace_->node = &table_.AddNode();
  if (earlier != nullptr && !earlier->is_damaged) table_.Send(*trace_->node, Change::kCut);
  return true;
}

// Slices that overlap have been merged. The reader can only guess the number of a bad packet.
bool Dispatcher::IsRepeat(const Record& record) {
  const bool is_guess =
      record.type() == RecordType::kLoss && record.body<LossBody>().cause == LossCause::kBadInput;
  return !IsRestated(record) && !is_guess && !trace_->numbers.Add(record.sequence());
}

void Dispatcher::AdvanceSequence(const Record& record) {
  if (IsRestated(record)) return;
  TraceEntry& trace = *trace_;
  const uint64_t sequence = record.sequence();
  const uint64_t previous = std::exchange(trace.previous_sequence, sequence);
  if (sequence != previous + 1 && sequence != trace.sequence + 1) {
    NoteGap(trace);
    ++trace.cuts;
    table_.Send(*trace.node, Change::kCut);
  }
  trace.sequence = std::max(trace.sequence, sequence);
}

inline void Dispatcher::AdvanceClock(const Record& record) {
  TraceEntry& trace = *trace_;
  if (record.Has(kNoTime)) return;
  if (const uint64_t time_ns = record.time_ns(); time_ns > trace.clock_ns) {
    trace.clock_ns = time_ns;
  }
  if (trace.clock_ns - trace.tick_ns >= kTickNs) Tick();
}

[[gnu::noinline]] void Dispatcher::Tick() {
  trace_->tick_ns = trace_->clock_ns;
  table_.RetireEnded();
  table_.Send(*trace_->node, Change::kTick);
}

// Records are missing here. Any process that had started by then may have made them, even one that
// is yet to be seen. Without `end_ns`, the next call that ends shows when the gap was over.
void Dispatcher::NoteGap(TraceEntry& trace, std::optional<uint64_t> end_ns) {
  ++trace.gaps.count;
  trace.gaps_end_ns = std::max(trace.gaps_end_ns, end_ns.value_or(0));
  if (trace.gaps.end_ns != UINT64_MAX) trace.gaps.end_ns = end_ns ? trace.gaps_end_ns : UINT64_MAX;
}

void Dispatcher::ChangeFacts(RoutedTrace facts) {
  runner_.KeepAlive(
      std::exchange(trace_->facts, std::make_shared<const RoutedTrace>(std::move(facts))));
}

inline ProcessEntry& Dispatcher::MakerOrCrowd() {
  ProcessEntry* maker = table_.Maker();
  return maker != nullptr ? *maker : table_.Crowd();
}

ProcessEntry* Dispatcher::KnownMaker(const Record& record) const {
  ProcessEntry* process = table_.Find(*trace_, record);
  const uint64_t cgroup_id = record.header().cgroup_id;
  const bool is_other = process != nullptr && process->ended && cgroup_id != 0 &&
                        cgroup_id != process->identity->cgroup_id;
  return is_other ? nullptr : process;
}

void Dispatcher::SendToKnownMaker(const Record& record) {
  const ProcessEntry* maker = KnownMaker(record);
  table_.Send(maker != nullptr ? *maker : *trace_->node);
}

[[gnu::always_inline]] inline void Dispatcher::TakeCall(const Record& record) {
  TraceEntry& trace = *trace_;
  trace.has_calls = true;
  // Calls are written in the order in which they end.
  if (trace.gaps.end_ns == UINT64_MAX &&
      !record.Has(kNoTime | kNoDuration | kExitLost | kFound | kNoEntry)) {
    const uint64_t end_ns = record.time_ns() + record.body<CallBody>().duration_ns;
    trace.gaps.end_ns = trace.gaps_end_ns = std::max(trace.gaps_end_ns, end_ns);
  }
  const Abi* abi = record.type() == RecordType::kIoctl ? decoder_.AbiOf(record) : nullptr;
  ProcessEntry& caller = MakerOrCrowd();
  if (follows_objects_ && !record.Has(kInFlight)) links_.Follow(record, abi, caller);
  table_.Send(caller);
}

void Dispatcher::TakeClose(const Record& record) {
  const uint64_t file_id = record.body<CallBody>().file_id;
  const ProcessEntry* owner = links_.OwnerOfFile(*trace_, file_id);
  if (owner == nullptr) return SendToKnownMaker(record);
  const ProcessEntry* maker = KnownMaker(record);
  table_.Send(*owner, *(maker != nullptr ? maker : trace_->node)->identity, Change::kNone);
  links_.CloseFile(*trace_, file_id);
}

void Dispatcher::TakeStart(const Record& record) {
  RoutedTrace facts = *trace_->facts;
  facts.source = record.body<StartBody>().source;
  facts.stand_in = record.Has(kStandIn);
  facts.probes_calls = HasSource(record, "api");
  facts.probes_launches = HasSource(record, "api-launches");
  facts.reads_queues = HasSource(record, "queues");
  facts.node = record.TextValue("node").substr(0, kMaxNodeName);
  ChangeFacts(std::move(facts));
  if (table_.stores_facts()) trace_->stored_facts[""] = AsText(record.bytes());
  table_.Send(*trace_->node);
}

void Dispatcher::TakeLoss(const Record& record) {
  const LossCause cause = record.body<LossBody>().cause;
  trace_->is_damaged |= cause == LossCause::kBadInput;
  // A flood puts only its own process in doubt, and a call whose result was lost is in the trace.
  if (cause == LossCause::kFlood || (cause == LossCause::kUvmDropped && record.pid() != 0)) {
    return table_.Send(MakerOrCrowd());
  }
  if (cause != LossCause::kExitLost && cause != LossCause::kUvmDropped &&
      cause != LossCause::kShed) {
    // The reader makes up the record of bad input, and cannot know its time.
    const bool timed = cause != LossCause::kBadInput && !record.Has(kNoTime);
    NoteGap(*trace_, timed ? std::optional(record.time_ns()) : std::nullopt);
  }
  table_.Send(*trace_->node);
}

void Dispatcher::TakeFact(const Record& record, const Fact& fact) {
  const std::string_view kind = fact.kind();
  const bool has_pid = record.pid() != 0;
  if (record.type() == RecordType::kOperation) {
    if (IsDriverReport(kind)) return TakeDriverReport(record);
    return has_pid ? table_.Send(MakerOrCrowd()) : SendToKnownMaker(record);
  }
  if (kind.starts_with(kSnapshotKind) && IsRestated(record)) return TakeSnapshot(record, fact);
  if (kind == "container") table_.LearnContainer(fact);
  if (kind == "gpu") TakeGpu(record, fact);
  if (IsDriverReport(kind)) return TakeDriverReport(record);
  if (kind == "health" && has_pid) {
    const ProcessEntry* process = table_.FindByPid(record.pid());
    return table_.Send(process != nullptr ? *process : *trace_->node);
  }
  if (!has_pid || kind == "container" || kind == "gpu" || kind == kAlertKind) {
    return SendToKnownMaker(record);
  }
  ProcessEntry* process = kind == "process" ? table_.LearnProcess(fact) : table_.Maker();
  if (process == nullptr) return table_.Send(table_.Crowd());
  if (kind == "process" || kind == "call_site") table_.StoreFact(*process);
  table_.Send(*process);
}

void Dispatcher::TakeGpu(const Record& record, const Fact& fact) {
  TraceFacts::Gpu gpu{std::string(fact.Text("uuid").substr(0, kMaxGpuName)),
                      std::string(fact.Text("pci_address").substr(0, kMaxGpuName))};
  if (table_.stores_facts() && trace_->stored_facts.size() < kMaxGpus) {
    trace_->stored_facts["gpu " + gpu.pci] = AsText(record.bytes());
  }
  RoutedTrace facts = *trace_->facts;
  std::erase_if(facts.gpus, [&](const TraceFacts::Gpu& known) { return known.pci == gpu.pci; });
  if (facts.gpus.size() < kMaxGpus && !gpu.uuid.empty() && !gpu.pci.empty()) {
    facts.gpus.push_back(std::move(gpu));
  }
  ChangeFacts(std::move(facts));
}

// All go to the node: a burst belongs to a GPU, whichever containers it hits.
void Dispatcher::TakeDriverReport(const Record& record) {
  const uint32_t pid = record.pid();
  const ProcessEntry* process = pid != 0 ? table_.FindByPid(pid) : nullptr;
  const std::shared_ptr<const ProcessFacts> maker =
      process != nullptr ? process->identity
                         : std::make_shared<const ProcessFacts>(ReadProcessFacts(record, nullptr));
  runner_.KeepAlive(maker);
  table_.Send(*trace_->node, *maker, Change::kNone);
}

void Dispatcher::TakeSnapshot(const Record& record, const Fact& fact) {
  if (restoration_) {
    if (fact.kind() == "snapshot.end") {
      EndRestoration(fact.Number("entries"));
    } else if (IsSnapshotEntry(record)) {
      Restore(fact);
    }
  } else if (fact.kind() == kSnapshotKind && trace_->sequence <= 1 && !trace_->has_calls) {
    // Where pieces are joined, the later snapshots say nothing new.
    trace_->sequence = fact.Number("sequence").value_or(0);
    if (const std::optional<uint64_t> loss_ns = fact.Number("loss_ns")) NoteGap(*trace_, loss_ns);
    if (follows_objects_) {
      // Its entries name each other across groups.
      runner_.SetDirect(true);
      restoration_ = {trace_};
      trace_->shared.totals.contexts_made = fact.Number("contexts_made").value_or(0);
      if (fact.Number("version") != kSnapshotVersion) EndRestoration(std::nullopt);
    }
  }
  SendToKnownMaker(record);
}

void Dispatcher::Restore(const Fact& fact) {
  const std::string_view kind = fact.kind();
  const uint64_t number = fact.Number("process").value_or(0);
  const auto known = restoration_->processes.find(number);
  if ((known == restoration_->processes.end()) != (kind == "snapshot.process")) return;
  if (kind == "snapshot.process") {
    ProcessEntry* process = table_.Restore(fact);
    if (process == nullptr) return;
    trace_->has_calls = true;
    table_.Hold(*(restoration_->processes[number] = process));
    table_.Send(*process, Change::kRestored);
    if (fact.Number("exited") == 1) table_.End(*process);
    return;
  }

  ProcessEntry& owner = *known->second;
  const uint64_t file_id = fact.Number("file_id").value_or(0);
  links_.UseFile(owner, file_id);
  const bool is_in_client =
      kind == "snapshot.client" || kind == "snapshot.object" || kind == "snapshot.context";
  if (const std::optional<uint64_t> client =
          fact.Number(is_in_client ? "client" : "table_client")) {
    links_.UseClient(owner, *client, file_id);
  }
  if (const std::optional<uint64_t> memory = fact.Number("memory")) {
    table_.Join(owner, *restoration_->memory_owners.try_emplace(*memory, &owner).first->second);
  }
  table_.Send(owner, Change::kRestored);
}

// `entries` is what the snapshot's last fact says that it has.
void Dispatcher::EndRestoration(std::optional<uint64_t> entries) {
  const Restoration ended = *std::exchange(restoration_, std::nullopt);
  if (ended.trace->shared.snapshot.End() != entries) NoteGap(*ended.trace);
  for (const auto& [number, process] : ended.processes) table_.Release(*process);
  runner_.SetDirect(false);
}

void Dispatcher::Finish() {
  if (restoration_) EndRestoration(std::nullopt);
}

}  // namespace nvtap
