#include "decoder/timeline/timeline_builder.h"

#include <tuple>

#include "decoder/call/marks.h"
#include "decoder/call/syscall_names.h"
#include "decoder/call/uvm_lines.h"
#include "decoder/filter/relative_times.h"
#include "decoder/print/fact_printer.h"
#include "decoder/print/queue_lines.h"
#include "decoder/print/struct_text.h"

namespace nvtap {
namespace {

using Event = Timeline::Event;
using enum Timeline::Shape;

// Above any pid that Linux gives out.
constexpr uint32_t kFirstMadeUpPid = 5'000'000;
// For a log that has no clock.
constexpr uint64_t kStepNs = 1000;
// Forged times and durations are held to this, so that their sums cannot overflow.
constexpr uint64_t kLatestNs = uint64_t{1} << 62;

std::string LabelOf(std::string_view pci, std::string_view uuid) {
  return std::string(!pci.empty() ? pci : !uuid.empty() ? uuid : "unknown");
}

// The changes of one gauge of one process.
struct Series {
  std::string name;
  std::string gpu;  // Empty unless it is of one GPU, whose name may become known only later.
  uint64_t value = 0;
  std::vector<std::pair<uint64_t, int64_t>> changes;  // With their times.

  void Sample(uint64_t time_ns, const Gauge& gauge) {
    const uint64_t live = gauge.seen_live().value_or(value);
    if (live != value) changes.emplace_back(time_ns, live - value);
    value = live;
  }
};

struct Lane {
  uint32_t pid = 0;  // In the timeline.
  std::string comm;
  std::shared_ptr<const ContainerFacts> container;
  std::map<std::pair<size_t, size_t>, Series> series;  // By GPU, from 1, and by gauge.
  std::map<uint64_t, size_t> contexts;                 // The events of the live ones, by number.
  std::map<uint8_t, uint32_t> channels;                // Their made-up threads.
};

}  // namespace

class TimelineBuilder::State final : public Observer {
 public:
  State(const Catalog& catalog, Pipeline& pipeline, Filter filter,
        const std::function<void(const std::string&)>& warn)
      : filter_(std::move(filter)), warn_(warn), uvm_lines_(catalog) {
    ResolveTimesAtStart(filter_, pipeline);
    pipeline.StopWhen([this] { return size() >= kMaxEvents; });
  }

  void OnRecord(const Observation& seen) override;
  void OnOperation(const Observation& seen, const Operation& operation,
                   graph::Process& owner) override;
  void OnChange(const Observation& /*seen*/, Change /*change*/) override { SampleChanged(); }
  void TakeAlert(const Record& record, uint64_t process);
  size_t size() const { return timeline_.events.size(); }
  Timeline Finish();

 private:
  using LaneKey = std::pair<uint32_t, uint64_t>;  // The pid, and the serial if it is known.
  using CallKey = std::tuple<uint32_t, uint32_t, uint64_t, Timeline::Shape>;  // Thread and start.

  void Advance(const Record& record);
  void TakeCall(const Record& record, const Call* call);
  void TakeFact(const Record& record, const Fact& fact);
  void TakeQueueEvents(const Record& record);
  void SampleChanged();
  void SampleUsage(Lane& lane, const graph::Process& process) const;
  void AddSlice(Event event, bool returned);
  void FinishLane(const Lane& lane);

  Event EventOf(const Record& record, Timeline::Shape shape, std::string_view category,
                uint64_t duration_ns = 0);
  Lane& LaneOf(uint32_t pid, uint64_t serial);
  Lane& LaneOf(const Record& record);
  uint32_t GroupNamed(const std::string& key, const std::string& name);
  uint32_t GroupOf(const ContainerFacts& container);

  Filter filter_;
  std::function<void(const std::string&)> warn_;
  UvmLines uvm_lines_;
  QueueLines queue_lines_;

  Timeline timeline_;
  std::map<LaneKey, Lane> lanes_;
  std::map<std::string, uint32_t> groups_;
  std::map<CallKey, size_t> unreturned_;  // Their events, which a later record may replace.
  std::vector<std::pair<Lane*, const graph::Process*>> changed_;  // By the record in hand.
  uint32_t next_pid_ = kFirstMadeUpPid;
  bool warned_of_clock_ = false;

  uint64_t serial_ = 0;  // These four are of the record in hand.
  const ProcessFacts* who_ = nullptr;
  uint64_t start_ns_ = 0;
  uint64_t end_ns_ = 0;
  uint64_t latest_ns_ = 0;
};

Lane& TimelineBuilder::State::LaneOf(uint32_t pid, uint64_t serial) {
  const auto [entry, is_new] = lanes_.try_emplace({pid, pid != 0 ? serial : 0});
  if (is_new) {
    // A pid may be used again, and merged traces may have the same ones.
    const bool usable = pid != 0 && pid < kFirstMadeUpPid && !timeline_.processes.contains(pid);
    entry->second.pid = usable ? pid : next_pid_++;
    timeline_.processes[entry->second.pid];
  }
  return entry->second;
}

Lane& TimelineBuilder::State::LaneOf(const Record& record) {
  const RecordHeader& header = record.header();
  Lane& lane = LaneOf(header.pid, serial_);
  if (!record.comm().empty() && (lane.comm.empty() || header.tid == header.pid)) {
    lane.comm = record.comm();
  }
  if (who_ != nullptr) lane.container = who_->container;
  return lane;
}

uint32_t TimelineBuilder::State::GroupNamed(const std::string& key, const std::string& name) {
  uint32_t& pid = groups_[key];
  if (pid == 0) pid = next_pid_++;
  timeline_.processes[pid] = {.name = name, .group = key, .leads_group = true};
  return pid;
}

uint32_t TimelineBuilder::State::GroupOf(const ContainerFacts& container) {
  return GroupNamed(Cat("container ", container.id), Cat("container ", container.label));
}

Event TimelineBuilder::State::EventOf(const Record& record, Timeline::Shape shape,
                                      std::string_view category, uint64_t duration_ns) {
  const RecordHeader& header = record.header();
  const uint32_t pid = LaneOf(record).pid;
  const uint32_t tid = header.tid == header.pid || header.tid == 0 ? pid : header.tid;
  if (shape <= kThreadMark) timeline_.processes[pid].threads[tid] = Printable(record.comm());
  const uint64_t start_ns = record.Has(kNoTime) ? start_ns_ : std::min(header.time_ns, kLatestNs);
  Event event{.shape = shape,
              .pid = pid,
              .tid = tid,
              .start_ns = start_ns,
              .end_ns = start_ns + std::min(duration_ns, kLatestNs),
              .category = category};
  latest_ns_ = std::max(latest_ns_, event.end_ns);
  JsonMembers(event.args).Number("seq", header.sequence);
  return event;
}

void TimelineBuilder::State::Advance(const Record& record) {
  if (!record.Has(kNoTime)) {
    start_ns_ = std::min(record.header().time_ns, kLatestNs);
    const uint64_t duration_ns = record.is_call() ? record.body<CallBody>().duration_ns : 0;
    end_ns_ = start_ns_ + std::min(duration_ns, kLatestNs);
  } else if (record.is_call()) {
    start_ns_ = end_ns_;
    end_ns_ += kStepNs;
    if (!std::exchange(warned_of_clock_, true)) {
      warn_("this log has no times, so each call is drawn 1 us long and only their order is real");
    }
  }
  latest_ns_ = std::max(latest_ns_, end_ns_);
}

void TimelineBuilder::State::OnRecord(const Observation& seen) {
  const Record& record = seen.record;
  const Call* call = seen.call;
  SampleChanged();
  Advance(record);
  who_ = seen.who();
  serial_ = seen.maker.pid == record.header().pid ? seen.maker.serial : 0;
  if (record.is_call()) {
    TakeCall(record, call);
  } else if (const std::optional<Fact> fact = Fact::Of(record)) {
    TakeFact(record, *fact);
  } else if (record.type() == RecordType::kUvmEvents) {
    uvm_lines_.Expand(record, [this](const UvmEvent&, const Record& line) {
      if (filter_.Matches(line, who_)) TakeFact(line, *Fact::Of(line));
    });
  } else if (record.type() == RecordType::kQueues) {
    TakeQueueEvents(record);
  } else if (record.type() == RecordType::kLoss) {
    const auto loss = record.body<LossBody>();
    Event event{.shape = kGlobalMark, .start_ns = start_ns_, .category = "loss", .name = "loss"};
    JsonMembers(event.args).Number("count", loss.count);
    JsonMembers(event.args).Name("cause", LossCauseName(loss.cause));
    timeline_.events.push_back(std::move(event));
  }
}

// Once for all the operations of a record.
void TimelineBuilder::State::SampleChanged() {
  for (const auto& [lane, process] : changed_) SampleUsage(*lane, *process);
  changed_.clear();
}

void TimelineBuilder::State::AddSlice(Event event, bool returned) {
  const CallKey key(event.pid, event.tid, event.start_ns, event.shape);
  size_t place = size();
  if (const auto earlier = unreturned_.extract(key)) {
    timeline_.events[place = earlier.mapped()] = std::move(event);
  } else {
    timeline_.events.push_back(std::move(event));
  }
  if (!returned) unreturned_[key] = place;
}

void TimelineBuilder::State::TakeCall(const Record& record, const Call* call) {
  // Neither was made at the time that it bears.
  if (record.Has(kFound) || (record.Has(kInferred) && call == nullptr)) return;
  const bool selected =
      call != nullptr ? filter_.Matches(*call, who_) : filter_.Matches(record, who_);
  if (!selected && !record.Has(kWasInFlight)) return;

  const auto body = record.body<CallBody>();
  Event event = EventOf(record, kSlice, RecordTypeName(record.type()), end_ns_ - start_ns_);
  const bool has_result = !record.Has(kInFlight | kExitLost);
  const bool failed = call != nullptr ? call->failed() : has_result && body.ret < 0;
  JsonMembers args(event.args);
  if (body.device.node != Node::kUnknown) args.Name("dev", DevicePath(body.device));
  if (!record.Has(kNoDuration | kInFlight)) args.Number("duration_ns", body.duration_ns);
  if (has_result) args.Signed("ret", body.ret, true);
  if (failed) args.Bool("failed", true);
  event.name = RecordTypeName(record.type());
  if (call != nullptr) {
    event.name = !call->name().empty()      ? std::string(call->name())
                 : call->request == nullptr ? Cat("ioctl:", Hex(call->body.request))
                 : call->id                 ? Cat(call->request_name(), " ", Hex(*call->id))
                                            : std::string(call->request_name());
    if (call->request != nullptr) args.Name("request", call->request_name());
    if (!call->status_name().empty()) args.Name("status", call->status_name());
    std::string fields;
    AppendPayloadText(fields, *call, false);
    if (!fields.empty()) args.Text("fields", std::string_view(fields).substr(1));
  }
  AppendJsonMarks(args.Key("marks"), record.header().flags, call != nullptr ? call->marks : 0);
  AddSlice(std::move(event), !record.Has(kInFlight));
}

// A launch is an instant, since the queues say when work was submitted and not how long it ran.
void TimelineBuilder::State::TakeQueueEvents(const Record& record) {
  const QueueBatch batch(record);
  queue_lines_.Expand(record, [&](const QueueEvent& queued, const Record& line) {
    if (!filter_.Matches(line, who_)) return;
    const Fact fact = *Fact::Of(line);
    Event event = EventOf(line, kThreadMark, "queue");
    uint32_t& track = LaneOf(line).channels[queued.channel];
    if (track == 0) {
      track = next_pid_++;
      timeline_.processes[event.pid].threads[track] = Cat("channel ", queued.channel);
    }
    event.tid = track;
    event.name = queued.kind == QueueEventKind::kLaunch ? KernelText(KernelLabel(batch, queued))
                                                        : std::string(fact.kind());
    if (queued.kind == QueueEventKind::kResume) {
      event.shape = kSlice;
      event.name = "stalled";
      event.start_ns -= std::min(event.start_ns, queued.duration_ns);
    }
    AddFactFields(JsonMembers(event.args), fact);
    timeline_.events.push_back(std::move(event));
  });
}

void TimelineBuilder::State::TakeFact(const Record& record, const Fact& fact) {
  const std::string_view kind = fact.kind();
  if (record.type() != RecordType::kOperation || kind == "module.kernels") return;
  const std::optional<uint64_t> duration_ns = fact.Number("duration_ns");
  const bool is_module = kind.starts_with("module.");
  const bool is_cuda = kind == "cuda.call";
  Event event;
  if (is_cuda) {
    event = EventOf(record, kOuterSlice, "cuda", duration_ns.value_or(0));
  } else if (is_module || kind.starts_with("uvm.")) {
    event = EventOf(record, duration_ns ? kSpan : kSpanMark, is_module ? "module" : "uvm",
                    duration_ns.value_or(0));
  } else if (record.header().pid != 0) {
    event = EventOf(record, kThreadMark, "event");
  } else {
    event = {.shape = kGlobalMark, .start_ns = start_ns_, .category = "event"};
  }
  event.name = is_cuda ? Printable(fact.Text("function")) : std::string(kind);
  AddFactFields(JsonMembers(event.args), fact);
  if (!is_cuda) return timeline_.events.push_back(std::move(event));
  const std::optional<FactField> returned = fact.Find("returned");
  AddSlice(std::move(event), !returned || returned->number != 0);
}

void TimelineBuilder::State::TakeAlert(const Record& record, uint64_t process) {
  const Fact fact = *Fact::Of(record);
  const uint64_t time_ns =
      record.Has(kNoTime) ? start_ns_ : std::min(record.header().time_ns, kLatestNs);
  Event event{.shape = kGlobalMark,
              .start_ns = time_ns,
              .category = "alert",
              .name = Cat("alert ", Printable(fact.Text("rule")))};
  if (const uint32_t pid = record.header().pid; pid != 0) {
    Lane& lane = LaneOf(pid, process);
    if (lane.comm.empty()) lane.comm = record.comm();
    event.shape = kSpanMark;
    event.pid = lane.pid;
  }
  AddFactFields(JsonMembers(event.args), fact);
  timeline_.events.push_back(std::move(event));
}

void TimelineBuilder::State::OnOperation(const Observation& /*seen*/, const Operation& operation,
                                         graph::Process& owner) {
  using enum OperationKind;
  const OperationKind kind = operation.kind;
  if (kind != kContextCreate && kind != kContextDestroy && kind != kMemoryAlloc &&
      kind != kMemoryFree) {
    return;
  }
  Lane& lane = LaneOf(owner.pid.value_or(0), owner.identity->serial);
  if (lane.comm.empty()) lane.comm = owner.comm();
  if (changed_.empty() || changed_.back().second != &owner) changed_.emplace_back(&lane, &owner);

  const uint64_t number = operation.context.value_or(0);
  if (kind == kContextCreate) {
    lane.contexts[number] = size();
    Event event{.shape = kSpan,
                .pid = lane.pid,
                .start_ns = end_ns_,
                .category = "context",
                .name = "context"};
    JsonMembers(event.args).Number("context", number);
    JsonMembers(event.args).Text("gpu", LabelOf(operation.gpu.pci, operation.gpu.uuid));
    timeline_.events.push_back(std::move(event));
  } else if (kind == kContextDestroy) {
    const auto live = lane.contexts.extract(number);
    if (!live) return;
    Event& event = timeline_.events[live.mapped()];
    event.end_ns = std::max(event.start_ns, end_ns_);
    JsonMembers(event.args).Name("ended_by", operation.cause);
  }
}

void TimelineBuilder::State::SampleUsage(Lane& lane, const graph::Process& process) const {
  const auto sample = [&](size_t gpu, const Usage& usage, MemoryKind kind) -> Series& {
    const auto index = static_cast<size_t>(kind);
    Series& series = lane.series[{gpu, index}];
    if (series.name.empty()) series.name = Cat(MemoryKindName(kind), " bytes");
    series.Sample(end_ns_, usage.memory[index]);
    return series;
  };
  for (const MemoryKind kind : {MemoryKind::kSystem, MemoryKind::kPinned, MemoryKind::kManaged}) {
    sample(0, process.usage, kind);
  }
  size_t number = 0;
  for (const graph::Gpu& gpu : process.gpus.gpus()) {
    sample(++number, gpu.usage, MemoryKind::kVideo).gpu = LabelOf(gpu.pci, gpu.uuid);
  }
  Series& contexts = lane.series[{0, kMemoryKindNames.size()}];
  contexts.name = "contexts";
  contexts.Sample(end_ns_, process.usage.contexts);
}

void TimelineBuilder::State::FinishLane(const Lane& lane) {
  Timeline::Process& process = timeline_.processes[lane.pid];
  process.name = lane.comm.empty() ? "process" : Printable(lane.comm);
  process.group = "host";
  std::vector<uint32_t> holders = {lane.pid};
  if (lane.container != nullptr) {
    holders.push_back(GroupOf(*lane.container));
    process.name += Cat("@", lane.container->label);
    process.group = timeline_.processes[holders.back()].group;
  }
  for (const auto& [number, place] : lane.contexts) {
    timeline_.events[place].end_ns = latest_ns_;
    JsonMembers(timeline_.events[place].args).Bool("still_alive", true);
  }
  for (const auto& [key, series] : lane.series) {
    const auto add = [&, &changes = series.changes](uint32_t pid, const std::string& name) {
      for (const auto& [time_ns, change] : changes) {
        timeline_.events.push_back({.shape = kChange,
                                    .pid = pid,
                                    .start_ns = time_ns,
                                    .change = change,
                                    .category = "usage",
                                    .name = name});
      }
    };
    const std::string gpu = Cat("GPU ", series.gpu);
    const bool of_gpu = !series.gpu.empty() && !series.changes.empty();
    for (const uint32_t pid : holders) add(pid, of_gpu ? Cat(gpu, " ", series.name) : series.name);
    if (of_gpu) add(GroupNamed(gpu, gpu), series.name);
  }
}

Timeline TimelineBuilder::State::Finish() {
  SampleChanged();
  for (const auto& [key, place] : unreturned_) {
    Event& event = timeline_.events[place];
    event.end_ns = latest_ns_;
    if (event.shape == kSlice && !warned_of_clock_) {
      JsonMembers(event.args).Number("duration_ns", event.end_ns - event.start_ns);
    }
  }
  for (const auto& [key, lane] : lanes_) FinishLane(lane);
  return std::move(timeline_);
}

TimelineBuilder::TimelineBuilder(const Catalog& catalog, Pipeline& pipeline, Filter filter,
                                 const std::function<void(const std::string&)>& warn)
    : state_(std::make_unique<State>(catalog, pipeline, std::move(filter), warn)) {
  pipeline.FollowObjects();
  pipeline.ObserveAll(*state_);
}

TimelineBuilder::~TimelineBuilder() = default;

void TimelineBuilder::AddAlert(const Record& record, uint64_t process) {
  state_->TakeAlert(record, process);
}
bool TimelineBuilder::is_full() const { return state_->size() >= kMaxEvents; }
Timeline TimelineBuilder::Finish() { return state_->Finish(); }

}  // namespace nvtap
