#include "service/tables/tabulator.h"

#include <algorithm>

#include "base/stable_hash.h"
#include "decoder/print/queue_lines.h"
#include "trace/driver_error.h"
#include "trace/snapshot.h"

namespace nvtap::tables {
namespace {

constexpr uint64_t kSecondNs = 1'000'000'000;
constexpr uint64_t kFirstSampleNs = 5 * kSecondNs;
constexpr uint64_t kSampleNs = 60 * kSecondNs;
// A sample that says nothing new still shows that the node was watched.
constexpr uint64_t kRepeatSampleNs = 3600 * kSecondNs;
constexpr size_t kMaxDrivers = 256;
constexpr size_t kBlockBytes = 64 << 10;

template <typename... Parts>
uint64_t SightOf(const Parts&... parts) {
  uint64_t hash = kEmptyHash;
  ((hash = StableHash(Cat(parts, "\n"), hash)), ...);
  return hash;
}

bool IsRare(OperationKind kind) {
  return kind == OperationKind::kContextCreate || kind == OperationKind::kContextDestroy;
}

}  // namespace

// One shard's part: it formats rows, which are then chosen and written in order.
class Tabulator::Printer final : public Observer {
 public:
  Printer(Output& output, Tabulator& tabulator) : output_(output), tabulator_(tabulator) {}

  void OnRecord(const Observation& seen) override {
    const Record& record = seen.record;
    if (record.is_call()) {
      if (!tabulator_.options_.everything || IsRestated(record) || record.Has(kFound)) return;
      Rows& rows = Draft(Table::kCalls, seen);
      AppendCall(rows.text, HeadOf(seen), Who(seen.maker), record, seen.call);
      return Send(rows);
    }
    if (record.type() == RecordType::kQueues && tabulator_.options_.everything) {
      return TakeQueueEvents(seen);
    }
    const std::optional<Fact> fact = Fact::Of(record);
    if (record.type() == RecordType::kStart || (fact && fact->kind() == "gpu")) {
      TakeTrace(seen, fact ? &*fact : nullptr);
    }
    if (!fact) return;
    const std::string_view kind = fact->kind();
    if (kind == "process" && !seen.maker.is_hook && !seen.process.is_crowd) {
      TakeProcess(seen, &*fact);
    }
    if (kind == "module.load" || (kind == "module.link" && !fact->Text("file").empty())) {
      TakeModule(seen, *fact);
    }
    if (kind == "module.kernels") return TakeKernels(seen, *fact, 0);
    if (record.type() == RecordType::kOperation &&
        (tabulator_.options_.everything || IsDriverReport(kind))) {
      Rows& rows = Draft(Table::kOperations, seen);
      AppendOperation(rows.text, HeadOf(seen), Who(seen.maker), *fact);
      Send(rows);
    }
  }

  void OnOperation(const Observation& seen, const Operation& operation,
                   graph::Process& owner) override {
    if (!tabulator_.options_.everything && !IsRare(operation.kind)) return;
    Rows& rows = Draft(Table::kOperations, seen);
    const ProcessFacts& doer = operation.who != nullptr ? *operation.who : *owner.identity;
    AppendOperation(rows.text, HeadOf(seen), Who(doer), operation);
    Send(rows);
  }

  void OnChange(const Observation& seen, Change change) override {
    if (change != Change::kProcessBegins) return;
    if (seen.maker.pid == 0) return TakeTrace(seen, nullptr);
    if (!seen.maker.attributed && seen.record.is_call()) TakeProcess(seen, nullptr);
  }

 private:
  static uint64_t TimeOf(const SeenRecord& seen) {
    return seen.record.Has(kNoTime) ? 0 : seen.record.header().time_ns;
  }
  RowHead HeadOf(const SeenRecord& seen) const {
    const Record& record = seen.record;
    RowHead head =
        tabulator_.HeadOf(seen.trace, record.header().sequence, TimeOf(seen), record.driver());
    head.stand_in |= record.Has(kStandIn);
    return head;
  }
  static RowOrigin OriginOf(Table table, const SeenRecord& seen) {
    return {table, seen.trace.id, seen.record.sequence(), TimeOf(seen)};
  }
  // Records come in runs from one process.
  std::string_view Who(const ProcessFacts& process) {
    if (last_.get() != &process) {
      last_ = process.weak_from_this().lock();
      last_columns_ = WhoColumns(process, process.container.get());
    }
    return last_columns_;
  }
  // The frequent rows are written here, and then go to Send.
  Rows& Draft(Table table, const SeenRecord& seen) { return Renew(draft_, OriginOf(table, seen)); }
  // Keeps the text's memory.
  static Rows& Renew(Rows& rows, const RowOrigin& origin) {
    static_cast<RowOrigin&>(rows) = origin;
    rows.text.clear();
    return rows;
  }
  // They cross to the pipeline's thread back to back in blocks. With memory of their own, they
  // would cost more than a second core gains.
  void Send(const Rows& rows) {
    struct Sent {
      RowOrigin origin;
      size_t size = 0;
    } const sent{rows, rows.text.size()};
    const size_t size = sizeof sent + sent.size;
    if (block_->size() + size > block_->capacity()) {
      output_.InOrder(
          [kept_until_here = std::exchange(block_, std::make_shared<std::string>())] {});
      block_->reserve(std::max(size, kBlockBytes));
    }
    const char* start = block_->data() + block_->size();
    block_->append(reinterpret_cast<const char*>(&sent), sizeof sent).append(rows.text);
    output_.InOrder([&tabulator = tabulator_, start] {
      const auto head = Load<Sent>(reinterpret_cast<const uint8_t*>(start));
      Renew(tabulator.received_, head.origin).text.append(start + sizeof head, head.size);
      tabulator.Add(tabulator.received_);
    });
  }

  void TakeQueueEvents(const SeenRecord& seen) {
    Rows& rows = Draft(Table::kOperations, seen);
    RowHead head = HeadOf(seen);
    queue_lines_.Expand(seen.record, [&](const QueueEvent&, const Record& line) {
      head.time_ns = line.header().time_ns;
      AppendOperation(rows.text, head, Who(seen.maker), *Fact::Of(line));
    });
    Send(rows);
  }

  void TakeTrace(const SeenRecord& seen, const Fact* gpu) {
    output_.InOrder([&tabulator = tabulator_, facts = seen.trace,
                     pci = std::string(gpu != nullptr ? gpu->Text("pci_address") : ""),
                     model = std::string(gpu != nullptr ? gpu->Text("model") : "")] {
      Trace& trace = tabulator.traces_[facts.id];
      trace.facts = facts;
      if (!pci.empty() && trace.models.size() < graph::kMaxGpus) trace.models[pci] = model;
    });
  }

  // Each run of nvtap works out the start anew from the clock, and may land in the next second.
  void TakeProcess(const SeenRecord& seen, const Fact* fact) {
    const ProcessFacts& process = seen.maker;
    const uint64_t start = process.start_ns ? *process.start_ns / kSecondNs : seen.trace.id;
    const auto sight = [&](uint64_t second) {
      return SightOf("process", HeadOf(seen).node, process.pid, process.exe, process.script,
                     second);
    };
    Rows rows{OriginOf(Table::kProcesses, seen)};
    rows.sight = sight(start);
    AppendProcess(rows.text, HeadOf(seen), process, fact);
    output_.InOrder([&tabulator = tabulator_, rows = std::move(rows), before = sight(start - 1),
                     after = sight(start + 1)] {
      if (tabulator.sights_.Find(before) == nullptr && tabulator.sights_.Find(after) == nullptr &&
          tabulator.Sight(rows.sight)) {
        tabulator.Add(rows);
      }
    });
  }

  void TakeModule(const SeenRecord& seen, const Fact& load) {
    const ProcessFacts& process = seen.maker;
    const RowHead head = HeadOf(seen);
    const std::string_view digest = load.Text("sha256");
    // On the host, programs that have nothing to do with each other share a cgroup.
    const std::string place = process.container != nullptr
                                  ? process.container->id
                                  : Cat(process.cgroup_id, " ", process.exe, " ", process.script);
    Rows module{OriginOf(Table::kModules, seen)};
    module.sight = SightOf("module", head.node, place, digest.empty() ? load.Text("file") : digest,
                           load.Number("result").value_or(0));
    AppendModule(module.text, head, Who(process), load);
    TakeKernels(seen, load, module.sight);
    output_.InOrder([&tabulator = tabulator_, module = std::move(module)] {
      if (tabulator.Sight(module.sight)) tabulator.Add(module);
    });
  }

  // Of a load, or of a further part of its names. They are many, so they are formatted only once
  // it is known that they are new.
  void TakeKernels(const SeenRecord& seen, const Fact& part, uint64_t of_module) {
    const RowHead head = HeadOf(seen);
    const std::string_view first = UpToNul(part.Find("kernels").value_or(FactField()).text);
    const uint64_t sight =
        SightOf("kernels", head.node, part.Text("sha256"), first, head.time_ns / kDayNs);
    output_.InOrder(seen, [&tabulator = tabulator_, of_module, sight](const SeenRecord& next) {
      if (tabulator.sights_.contains(of_module) || !tabulator.Sight(sight)) return;
      Rows names{OriginOf(Table::kKernels, next)};
      names.sight = sight;
      AppendKernels(
          names.text,
          tabulator.HeadOf(next.trace, names.sequence, names.time_ns, next.record.driver()),
          *Fact::Of(next.record));
      tabulator.Add(names);
    });
  }

  Output& output_;
  Tabulator& tabulator_;
  QueueLines queue_lines_;
  std::shared_ptr<const ProcessFacts> last_;
  std::string last_columns_;
  Rows draft_;
  std::shared_ptr<std::string> block_ = std::make_shared<std::string>();
};

Tabulator::Tabulator(Pipeline& pipeline, RowSink& sink, Options options)
    : pipeline_(pipeline), sink_(sink), options_(std::move(options)), sights_(kMaxSights) {
  for (const uint64_t sight : sink.TakeEarlierSights()) Sight(sight);
  pipeline.FollowObjects();
  pipeline.Tap([this](const Record& record) { Note(record); });
  pipeline.Observe<Printer>(*this);
}

RowHead Tabulator::HeadOf(const TraceFacts& trace, uint64_t sequence, uint64_t time_ns,
                          std::string_view driver) const {
  const std::string_view node = !options_.node.empty() ? std::string_view(options_.node)
                                : !trace.node.empty()  ? std::string_view(trace.node)
                                                       : "unknown";
  return {node, trace.id, sequence, time_ns, driver, trace.stand_in};
}

std::string_view Tabulator::Trace::DriverAt(uint64_t sequence) const {
  const auto later = drivers.upper_bound(sequence);
  return later == drivers.begin() ? std::string_view() : std::prev(later)->second;
}

void Tabulator::Note(const Record& record) {
  const RecordHeader& header = record.header();
  if (latest_ == nullptr || latest_->facts.id != header.trace_id) {
    if (traces_.size() == kMaxTraces && !traces_.contains(header.trace_id)) return;
    latest_ = &traces_[header.trace_id];
    latest_->facts.id = header.trace_id;
  }
  Trace& trace = *latest_;
  if (header.driver[0] != 0 && record.driver() != trace.DriverAt(UINT64_MAX)) {
    if (trace.drivers.size() == kMaxDrivers) {
      pipeline_.Sync();  // For the alerts that still need them.
      trace.drivers.clear();
    }
    trace.drivers[header.sequence] = record.driver();
  }
  if (record.Has(kNoTime) || header.time_ns <= trace.clock_ns) return;
  if (trace.clock_ns == 0) trace.next_sample_ns = header.time_ns + kFirstSampleNs;
  trace.clock_ns = header.time_ns;
  if (trace.clock_ns < trace.next_sample_ns) return;
  trace.next_sample_ns = trace.clock_ns + kSampleNs;
  Sample(trace);
}

void Tabulator::Sample(Trace& trace) {
  const std::vector<const graph::Process*> processes = pipeline_.Processes();
  const auto print = [&](uint64_t time_ns) {
    const RowHead head = HeadOf(trace.facts, 0, time_ns, trace.DriverAt(UINT64_MAX));
    std::pair<Rows, Rows> sample = {{{Table::kGpus, head.trace_id, 0, time_ns}},
                                    {{Table::kMemory, head.trace_id, 0, time_ns}}};
    auto& [gpus, memory] = sample;
    const std::vector<TraceFacts::Gpu>& known = trace.facts.gpus;
    for (const auto& [pci, model] : trace.models) {
      const auto gpu = std::ranges::find(known, pci, &TraceFacts::Gpu::pci);
      AppendGpu(gpus.text, head, {gpu != known.end() ? std::string_view(gpu->uuid) : "", pci},
                model);
    }
    if (gpus.text.empty()) AppendGpu(gpus.text, head, {}, "");
    for (const graph::Process* process : processes) {
      if (process->group->trace != trace.facts.number || !process->holds_anything()) continue;
      const size_t before = memory.text.size();
      for (const graph::Gpu& gpu : process->gpus.gpus()) {
        const auto& video = gpu.usage.memory[static_cast<size_t>(MemoryKind::kVideo)];
        if (video.live() == 0 && gpu.usage.contexts.live() == 0) continue;
        AppendMemory(memory.text, head, *process, graph::NameOf(&gpu), &gpu.usage);
      }
      if (memory.text.size() == before && process->partial && !process->exited) {
        AppendMemory(memory.text, head, *process, {}, nullptr);
      }
    }
    return sample;
  };

  const std::pair<Rows, Rows> timeless = print(0);
  const uint64_t hash = StableHash(timeless.first.text, StableHash(timeless.second.text));
  if (hash == trace.sample_hash && trace.clock_ns < trace.sample_ns + kRepeatSampleNs) return;
  trace.sample_hash = hash;
  // Its time is what tells one sample from the next.
  trace.sample_ns = std::max(trace.clock_ns, trace.sample_ns + 1);
  const std::pair<Rows, Rows> sample = print(trace.sample_ns);
  Add(sample.first);
  Add(sample.second);
}

void Tabulator::Add(const Rows& rows) {
  if (rows.text.empty()) return;
  partition_.table = rows.table;
  partition_.day = rows.time_ns / kDayNs;
  partition_.node = HeadOf(traces_[rows.trace_id].facts, 0, 0, "").node;
  sink_.Add(partition_, rows);
}

void Tabulator::Add(const Alert& alert) {
  const Trace& trace = traces_[alert.trace_id];
  RowHead head = HeadOf(trace.facts, alert.sequence, alert.time_ns,
                        trace.DriverAt(alert.sequence != 0 ? alert.sequence : UINT64_MAX));
  head.stand_in = alert.stand_in;
  Rows rows{{Table::kAlerts, alert.trace_id, alert.sequence, alert.time_ns}};
  AppendAlert(rows.text, head, alert);
  Add(rows);
}

absl::Status Tabulator::Finish() {
  for (auto& [id, trace] : traces_) Sample(trace);
  return sink_.Finish();
}

}  // namespace nvtap::tables
