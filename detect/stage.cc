#include "detect/stage.h"

#include <algorithm>

#include "detect/shard.h"

namespace nvtap::detect {

struct Stage::Lane {
  explicit Lane(const Options& options)
      : events(options.make_queue(options.event_capacity)), alerts(options.alert_capacity) {}

  std::unique_ptr<EventQueue> events;
  std::thread thread;
  Ring<std::unique_ptr<Alert>> alerts;  // Null answers a Sync.
  Doorbell has_room;
  AlertTotals totals;  // The shard's own until it has ended.
};

Stage::Stage(const Options& options, std::vector<AlertSink*> sinks)
    : live_(options.live), sinks_(std::move(sinks)) {
  for (size_t i = 0; i < options.shards; ++i) lanes_.push_back(std::make_unique<Lane>(options));
  for (const auto& lane : lanes_)
    lane->thread = std::thread(&Stage::RunShard, this, std::ref(*lane));
  output_ = std::thread(&Stage::RunOutput, this);
}

Stage::~Stage() {
  if (output_.joinable()) Stop();
}

void Stage::Post(uint64_t group, const Event& event) {
  // Groups are numbered in turn, so the low bits spread them evenly, and divide faster.
  const auto shards = static_cast<uint32_t>(lanes_.size());
  lanes_[shards == 1 ? 0 : static_cast<uint32_t>(group) % shards]->events->Push(event);
}

void Stage::Broadcast(const Event& event, const std::shared_ptr<const Policy>& policy) {
  for (const auto& lane : lanes_) {
    Event copy = event;
    if (policy != nullptr) copy.detail = new Detail{.policy = policy};
    lane->events->Push(copy);
    lane->events->Flush();
  }
}

void Stage::Flush() {
  for (const auto& lane : lanes_) lane->events->Flush();
}

void Stage::Sync() {
  syncs_asked_ += lanes_.size();
  Broadcast({.kind = EventKind::kSync}, nullptr);
  synced_.SleepUntil([this] { return syncs_done_.load() == syncs_asked_; });
}

AlertTotals Stage::Stop() {
  Broadcast({.kind = EventKind::kStop}, nullptr);
  AlertTotals totals;
  for (const auto& lane : lanes_) {
    lane->thread.join();
    for (size_t i = 0; i < totals.alerts.size(); ++i) totals.alerts[i] += lane->totals.alerts[i];
  }
  stopping_.store(true);
  has_alerts_.Ring();
  output_.join();
  totals.dropped = dropped_.load();
  return totals;
}

Stage::Backlog Stage::Measure() const {
  Backlog backlog{.dropped_alerts = dropped_.load()};
  for (const auto& lane : lanes_) {
    backlog.events = std::max(backlog.events, lane->events->fill());
    backlog.alerts = std::max(backlog.alerts, lane->alerts.fill());
  }
  return backlog;
}

void Stage::RunShard(Lane& lane) {
  bool stopping = false;
  Shard shard([&](Alert alert) {
    if (alert.count == 1) ++lane.totals.alerts[static_cast<size_t>(alert.severity)];
    Send(lane, std::make_unique<Alert>(std::move(alert)), live_ && !stopping);
  });
  while (!stopping) {
    for (const Event& event : lane.events->Take()) {
      if (event.kind == EventKind::kSync) Send(lane, nullptr, false);
      if (event.kind == EventKind::kStop) stopping = true;
      shard.Take(event);
    }
  }
}

void Stage::Send(Lane& lane, std::unique_ptr<Alert> alert, bool may_drop) {
  if (may_drop && !lane.alerts.HasRoom()) {
    ++dropped_;
  } else {
    lane.has_room.SleepUntil([&] { return lane.alerts.HasRoom(); });
    lane.alerts.Push(std::move(alert));
    lane.alerts.Publish();
  }
  has_alerts_.Ring();
}

void Stage::RunOutput() {
  const auto has_work = [this] {
    return dropped_.load() != drops_reported_ || std::ranges::any_of(lanes_, [](const auto& lane) {
             return !lane->alerts.Peek().empty();
           });
  };
  for (;;) {
    has_alerts_.SleepUntil([&] { return stopping_.load() || has_work(); });
    // Once stopping, no more work can come.
    if (!has_work()) return;
    for (const auto& lane : lanes_) WriteAlerts(*lane);
    ReportDrops();
    for (AlertSink* sink : sinks_) sink->Flush();
  }
}

void Stage::WriteAlerts(Lane& lane) {
  for (std::unique_ptr<Alert>& slot : lane.alerts.Peek()) {
    const std::unique_ptr<Alert> alert = std::move(slot);
    lane.alerts.Release(1);
    lane.has_room.Ring();
    if (alert != nullptr) {
      Write(*alert);
      last_written_ = std::move(*alert);
    } else {
      ++syncs_done_;
      synced_.Ring();
    }
  }
}

void Stage::ReportDrops() {
  const uint64_t count = dropped_.load() - drops_reported_;
  if (count == 0) return;
  drops_reported_ += count;
  Write({.rule = std::string(InfoOf(Rule::kEventsLost).name),
         .severity = Severity::kWarning,
         .sentence = Cat(count, count == 1 ? " alert was" : " alerts were",
                         " dropped because an output was too slow."),
         .time_ns = last_written_.time_ns,
         .first_time_ns = last_written_.time_ns,
         .id = Cat(absl::Hex(last_written_.trace_id + drops_reported_, absl::kZeroPad16)),
         .node = last_written_.node,
         .evidence = {{"cause", "slow-output"}, {"events", count}},
         .trace_id = last_written_.trace_id});
}

void Stage::Write(const Alert& alert) {
  for (AlertSink* sink : sinks_) sink->Write(alert);
}

}  // namespace nvtap::detect
