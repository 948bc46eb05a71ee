#include "decoder/pipeline/shard.h"

#include "trace/snapshot.h"

namespace nvtap {
namespace {

// A close is the work of whoever happens to let go last.
inline bool IsOwnCall(const Record& record) {
  if (record.type() == RecordType::kLoss) return record.body<LossBody>().cause == LossCause::kFlood;
  return record.is_call() && record.type() != RecordType::kClose;
}

}  // namespace

void Shard::Take(const Record& record, const Route& route) {
  graph::Process& process = *route.process;
  graph::Ledger& ledger = route.graph->ledger();
  ledger.CatchUp(route.gaps);
  ledger.SetTurn(*this);
  trace_ = route.trace->shared;

  const auto observe = [&](const Call* call) {
    return Observation{
        {record, call, *route.maker, *route.trace, route.clock_ns}, process, route.gaps.count};
  };
  if (route.change != Change::kNone) return TakeChange(observe(nullptr), route);
  DecoderMemory& memory = process.group->decoder_memory;
  if (record.type() == RecordType::kIoctl) {
    route.graph->ExpectCall();
    const Call call = decoder_.Decode(record, memory);
    return TakeRecord(observe(&call), route);
  }
  if (record.type() == RecordType::kFact) memory.sites.Observe(record);
  TakeRecord(observe(nullptr), route);
}

[[gnu::always_inline]] inline void Shard::TakeRecord(const Observation& seen, const Route& route) {
  const Record& record = seen.record;
  graph::Process& process = seen.process;
  ObjectGraph& graph = *route.graph;
  if (IsOwnCall(record)) {
    if (process.first_call == 0) graph.ledger().Enlist(process, record, route.position);
    // Other threads have names of their own.
    if (record.tid() == process.pid) {
      process.comm_letters =
          Load<decltype(process.comm_letters)>(&record.bytes()[offsetof(RecordHeader, comm)]);
    }
  }
  for (Observer* observer : observers_) observer->OnRecord(seen);
  if (!follows_objects_) return;
  seen_ = &seen;
  graph.reporter().Begin(record, seen.maker, *this);
  if (seen.call != nullptr) {
    graph.ObserveIoctl(*seen.call, process, seen.trace.source, bindings_);
  } else {
    graph.Observe(record, process);
  }
  seen_ = nullptr;
}

[[gnu::noinline]] void Shard::TakeChange(const Observation& seen, const Route& route) {
  graph::Process& process = seen.process;
  ObjectGraph& graph = *route.graph;
  const Record& record = seen.record;
  seen_ = &seen;
  graph.reporter().Begin(record, seen.maker, *this);
  switch (route.change) {
    case Change::kProcessBegins:
      graph.ledger().Adopt(std::unique_ptr<graph::Process>(&process));
      break;
    case Change::kNewIdentity:
      process.identity = seen.maker.shared_from_this();
      break;
    case Change::kNewContainer:
      process.group->container = seen.maker.container;
      break;
    case Change::kRestored:
      if (process.first_call == 0) graph.ledger().Enlist(process, record, route.position);
      trace_->snapshot.Take(record, *Fact::Of(record), process);
      break;
    case Change::kProcessEnds:
      if (!IsSnapshotEntry(record)) {
        const bool is_exit = record.type() == RecordType::kExit;
        graph.End(process, is_exit ? graph::Cause::kExit : graph::Cause::kUnseen);
      }
      process.exited = true;
      break;
    case Change::kGroupMisses:
      process.group->partial = true;
      break;
    default:
      break;
  }
  seen_ = nullptr;
  for (Observer* observer : observers_) observer->OnChange(seen, route.change);
  if (route.change != Change::kProcessRetires) return;
  if (route.ends_group) {
    for (Observer* observer : observers_) observer->OnChange(seen, Change::kGroupEnds);
  }
  graph.ledger().Retire(process, route.ends_group);
}

void Shard::Take(const Operation& operation, graph::Process& owner) {
  for (Observer* observer : observers_) observer->OnOperation(*seen_, operation, owner);
}

graph::TraceTotals& Shard::Totals() {
  await_turn_();
  return trace_->totals;
}

}  // namespace nvtap
