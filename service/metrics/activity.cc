#include "service/metrics/activity.h"

#include "decoder/call/syscall_names.h"
#include "decoder/process/holders.h"
#include "decoder/summary/waits.h"
#include "trace/queue_events.h"
#include "trace/snapshot.h"
#include "trace/xid.h"

namespace nvtap {
namespace {

constexpr size_t kMaxInFlight = 1024;  // Of one process.
constexpr size_t kMaxKinds = 256;      // Of GPUs and Xid codes.

std::string_view NameOf(const Record& record, const Call* call) {
  if (call == nullptr) return RecordTypeName(record.type());
  if (!call->name().empty()) return call->name();
  return call->request != nullptr ? call->request->name : "unknown";
}

bool SaysQueuesAreNotSeen(const Record& record) {
  const std::optional<Fact> fact = record.text() == "health" ? Fact::Of(record) : std::nullopt;
  return fact && fact->Text("source") == "queues" && fact->Text("problem") == "not-seen";
}

template <typename Map>
void Count(Map& counts, const typename Map::key_type& key, uint64_t count) {
  if (counts.size() < kMaxKinds || counts.contains(key)) counts[key] += count;
}

void Add(Holding& sum, const Holding& part) {
  sum.contexts += part.contexts;
  for (size_t i = 0; i < sum.bytes.size(); ++i) sum.bytes[i] += part.bytes[i];
}

Holding HoldingOf(const Usage& usage, bool& partial) {
  Holding holding{usage.contexts.seen_live().value_or(0)};
  for (size_t i = 0; i < holding.bytes.size(); ++i) {
    partial |= !usage.memory[i].live();
    holding.bytes[i] = usage.memory[i].seen_live().value_or(0);
  }
  return holding;
}

void AddStuck(const std::vector<Wait>& waits, Totals& tally) {
  tally.stuck += waits.size();
  for (const Wait& wait : waits) {
    if (wait.ns >= tally.longest_stuck.ns) tally.longest_stuck = {wait.ns, wait.name()};
  }
}

void Add(Durations& sum, const Durations& part) {
  sum.total_ns += part.total_ns;
  for (size_t i = 0; i < sum.counts.size(); ++i) sum.counts[i] += part.counts[i];
}

}  // namespace

// Of one process.
struct Activity::Counts {
  static constexpr AttachmentPlace kPlace = AttachmentPlace::kActivity;

  void AddTo(Totals& tally) const {
    tally.calls += calls;
    tally.failures += failures;
    tally.lost += lost;
    tally.launches += launches;
    tally.unread_pushes += unread_pushes;
    for (size_t i = 0; i < copied_bytes.size(); ++i) tally.copied_bytes[i] += copied_bytes[i];
    if (slowest.ns > tally.slowest.ns) tally.slowest = slowest;
  }
  void AddTo(ContainerReport& container) const {
    AddTo(static_cast<Totals&>(container));
    Add(container.durations, durations);
  }

  void Take(const QueueBatch& batch) {
    using enum QueueEventKind;
    for (size_t i = 0; i < batch.size(); ++i) {
      const QueueEvent event = batch[i];
      launches += event.kind == kLaunch ? 1 : 0;
      if (event.kind == kLoss || event.kind == kPushes) unread_pushes += event.amount;
      if (event.kind == kCopy)
        copied_bytes[event.detail < copied_bytes.size() ? event.detail : 0] += event.amount;
    }
  }

  uint64_t launches = 0;
  decltype(Totals::copied_bytes) copied_bytes{};
  uint64_t unread_pushes = 0;
  bool hides_queues = false;
  uint64_t calls = 0;
  uint64_t failures = 0;
  uint64_t lost = 0;
  TimedCall slowest;
  Durations durations;
  Waits waits{kMaxInFlight};
  std::vector<Holder> holders;  // Of its files, once it has ended.
};

// One shard's part.
class Activity::Counter final : public Observer {
 public:
  Counter(Output& output, Activity& activity) : output_(output), activity_(activity) {}

  void OnRecord(const Observation& seen) override {
    const Record& record = seen.record;
    if (record.type() == RecordType::kQueues)
      return seen.process.attachments.Get<Counts>().Take(QueueBatch(record));
    if (record.is_call()) {
      if (record.type() != RecordType::kClose) TakeCall(seen);
      return;
    }
    if (record.type() == RecordType::kLoss && seen.process.pid) {
      seen.process.attachments.Get<Counts>().lost += record.body<LossBody>().count;
    }
    if (record.type() == RecordType::kOperation && record.text() != kXidKind) return;
    if (SaysQueuesAreNotSeen(record)) seen.process.attachments.Get<Counts>().hides_queues = true;
    if (std::optional<std::vector<Holder>> holders = ReadHolders(record)) {
      seen.process.attachments.Get<Counts>().holders = *std::move(holders);
    }
    output_.InOrder(seen, [&activity = activity_](const SeenRecord& next) {
      activity.TakeNodeRecord(next.record);
    });
  }

  void OnChange(const Observation& seen, Change change) override {
    const Counts* counts = seen.process.attachments.Find<Counts>();
    if (change != Change::kProcessEnds || counts == nullptr) return;
    output_.InOrder(seen, [&activity = activity_, counts = *counts](const SeenRecord& end) {
      Container& container = activity.ContainerOf(end.maker);
      counts.AddTo(container.ended);
      container.idle_since_ns = end.record.header().time_ns;
    });
  }

  absl::flat_hash_map<const Request*, Durations> requests;

 private:
  void TakeCall(const Observation& seen) {
    const Record& record = seen.record;
    const Call* call = seen.call;
    Counts& counts = seen.process.attachments.Get<Counts>();
    counts.waits.Add(record, call);
    if (record.Has(kInFlight)) return;
    const bool timed = !record.Has(kExitLost | kNoEntry | kNoDuration | kFound);
    const uint64_t ns = timed ? record.body<CallBody>().duration_ns : 0;
    counts.lost += record.Has(kExitLost) ? 1 : 0;
    if (ns > counts.slowest.ns) counts.slowest = {ns, NameOf(record, call)};
    if (call == nullptr) return;
    ++counts.calls;
    counts.failures += call->failed() ? 1 : 0;
    if (!timed) return;
    counts.durations.Add(ns);
    requests[call->request].Add(ns);
  }

  Output& output_;
  Activity& activity_;
};

Activity::Activity(Pipeline& pipeline)
    : pipeline_(pipeline), coverage_(pipeline), counters_(pipeline.Observe<Counter>(*this)) {
  pipeline.FollowObjects();
}

void Activity::TakeNodeRecord(const Record& record) {
  if (!record.driver().empty()) totals_.driver = record.driver();
  if (record.type() == RecordType::kStart) {
    totals_.start_ns = record.header().time_ns;
    totals_.stand_in = record.Has(kStandIn);
    totals_.reads_queues = record.text().find(",queues") != std::string_view::npos;
  } else if (record.type() == RecordType::kLoss) {
    const auto loss = record.body<LossBody>();
    totals_.losses[loss.cause] += loss.count;
  } else if (const std::optional<Fact> fact = Fact::Of(record)) {
    TakeFact(record, *fact);
  }
}

void Activity::TakeFact(const Record& record, const Fact& fact) {
  if (fact.kind() == "gpu") {
    const std::optional<uint64_t> minor = fact.Number("minor");
    if (!minor || *minor >= kMaxKinds) return;
    totals_.gpus[*minor] = {std::string(fact.Text("uuid")), std::string(fact.Text("pci_address")),
                            std::string(fact.Text("model"))};
  } else if (fact.kind() == "xid") {
    Count(totals_.xids, fact.Number("code").value_or(0), fact.Number("repeats").value_or(1));
  } else if (fact.kind() == kSnapshotKind && IsRestated(record)) {
    totals_.restart_gap_ns = fact.Number("gap_ns");
  }
}

Activity::Container& Activity::ContainerOf(const ProcessFacts& process) {
  std::shared_ptr<const ContainerFacts> facts = process.container;
  std::string_view id = facts != nullptr ? std::string_view(facts->id) : "";
  if (!id.empty() && containers_.size() >= kMaxContainers && !containers_.contains(id)) {
    std::erase_if(containers_, [](const auto& entry) { return !entry.second.is_running; });
    if (containers_.size() >= kMaxContainers) {
      id = "other";
      facts = nullptr;
    }
  }
  const auto [place, is_new] = containers_.try_emplace(std::string(id));
  Container& container = place->second;
  if (is_new) {
    container.ended.serial = ++serials_;
    container.ended.names.id = id;
    container.ended.label = id.empty() ? "host" : "other";
  }
  container.facts = std::move(facts);
  return container;
}

// Only the node's own list names a GPU, since a process can forge what the driver told it.
void Activity::AddHoldings(const graph::Process& process, Totals& tally) const {
  tally.partial |= process.partial;
  Holding rest = HoldingOf(process.usage, tally.partial);
  Add(tally.total, rest);
  for (const graph::Gpu& gpu : process.gpus.gpus()) {
    const auto known = std::ranges::find_if(totals_.gpus, [&](const auto& entry) {
      return gpu.pci.empty() ? !gpu.uuid.empty() && gpu.uuid == entry.second.uuid
                             : gpu.pci == entry.second.pci_address;
    });
    if (known == totals_.gpus.end() || !gpu.usage.used()) continue;
    const Holding part = HoldingOf(gpu.usage, tally.partial);
    Add(tally.by_gpu[known->first], part);
    rest.contexts -= std::min(rest.contexts, part.contexts);
    for (size_t i = 0; i < rest.bytes.size(); ++i) {
      rest.bytes[i] -= std::min(rest.bytes[i], part.bytes[i]);
    }
  }
  if (rest.contexts != 0 || rest.bytes != Holding().bytes) Add(tally.by_gpu[std::nullopt], rest);
}

NodeReport Activity::MakeReport(uint64_t now_ns) {
  std::map<std::string, ContainerReport> reports;  // By id.
  const auto report_of = [&](const Container& container) -> ContainerReport& {
    const auto [place, is_new] = reports.try_emplace(container.ended.names.id, container.ended);
    if (is_new && container.facts != nullptr) {
      place->second.names = *container.facts;
      place->second.label = container.facts->label;
    }
    return place->second;
  };
  for (const graph::Process* held : pipeline_.Processes()) {
    if (!held->holds_anything()) continue;
    Container& place = ContainerOf(*held->identity);
    place.is_running = true;
    ContainerReport& container = report_of(place);
    // One that has ended may have left its memory with another.
    AddHoldings(*held, container);
    const Counts* counts = held->attachments.Find<Counts>();
    if (counts == nullptr) continue;
    if (held->exited) {
      ProcessReport left;
      left.serial = held->identity->serial;
      left.pid = held->pid.value_or(0);
      left.comm = held->comm();
      left.holders = counts->holders;
      AddHoldings(*held, left);
      if (!left.holders.empty() || left.total.bytes != Holding().bytes) {
        container.left_behind.push_back(std::move(left));
      }
      continue;
    }
    ProcessReport& process = container.processes.emplace_back();
    process.serial = held->identity->serial;
    process.pid = held->pid.value_or(0);
    process.comm = held->comm();
    AddHoldings(*held, process);
    counts->AddTo(process);
    counts->AddTo(container);
    container.hides_queues |= process.hides_queues = counts->hides_queues;
    const std::vector<Wait> waits = counts->waits.At(now_ns);
    AddStuck(waits, process);
    AddStuck(waits, container);
  }
  std::erase_if(containers_, [&](const auto& entry) {
    const bool has_ended = !reports.contains(entry.first);
    if (has_ended && now_ns <= entry.second.idle_since_ns + kLingerNs) report_of(entry.second);
    return has_ended;
  });

  NodeReport report = totals_;
  report.time_ns = now_ns;
  report.coverage = coverage_.Report();
  for (auto& [id, container] : reports) report.containers.push_back(std::move(container));
  for (const Counter* counter : counters_) {
    // Each driver version has its own entry for a request.
    for (const auto& [request, durations] : counter->requests) {
      Add(report.requests[request != nullptr ? request->name : "unknown"], durations);
    }
  }
  return report;
}

}  // namespace nvtap
