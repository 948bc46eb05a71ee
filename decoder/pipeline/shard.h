#ifndef NVTAP_DECODER_PIPELINE_SHARD_H_
#define NVTAP_DECODER_PIPELINE_SHARD_H_

#include <memory>
#include <vector>

#include "base/prefetch.h"
#include "decoder/call/call_decoder.h"
#include "decoder/graph/object_graph.h"
#include "decoder/graph/snapshot/snapshot.h"
#include "decoder/pipeline/observer.h"

namespace nvtap {

// The parts of a trace that its shards change, each in its turn.
struct SharedTrace {
  graph::TraceTotals totals;
  graph::SnapshotReader snapshot;
};

// A TraceFacts as the dispatcher hands it out.
struct RoutedTrace : TraceFacts {
  SharedTrace* shared = nullptr;
};

// What the dispatcher has worked out about a record. All that it points to stays alive until the
// record's outputs have been merged.
struct Route {
  graph::Process* process = nullptr;  // With kProcessBegins, the shard takes it over.
  ObjectGraph* graph = nullptr;
  const ProcessFacts* maker = nullptr;
  const RoutedTrace* trace = nullptr;
  graph::Gaps gaps;
  uint64_t clock_ns = 0;
  uint64_t position = 0;  // Of the record in the input, from 1.
  Change change = Change::kNone;
  bool ends_group = false;  // With kProcessRetires.
};

// Decodes the records of some groups, applies them to their graphs, and shows both to its
// observers. What it makes of one graph never depends on its others.
class Shard final : private graph::OperationSink, private graph::TotalsInTurn {
 public:
  // `await_turn` returns once all earlier records are done, whichever shards they went to.
  Shard(const Catalog& catalog, std::function<void()> await_turn)
      : decoder_(catalog), await_turn_(std::move(await_turn)) {}

  void FollowObjects() { follows_objects_ = true; }
  void Add(Observer& observer) { observers_.push_back(&observer); }

  void Take(const Record& record, const Route& route);
  // Brings into the cache what any record of the process needs.
  static void Expect(const graph::Process& process, const ObjectGraph& graph) {
    Prefetch<2 * kCacheLine>(&process);
    Prefetch<sizeof graph>(&graph);
  }

 private:
  void Take(const Operation& operation, graph::Process& owner) override;
  graph::TraceTotals& Totals() override;
  void TakeRecord(const Observation& seen, const Route& route);
  void TakeChange(const Observation& seen, const Route& route);

  CallDecoder decoder_;
  graph::Bindings bindings_;
  std::vector<Observer*> observers_;
  const std::function<void()> await_turn_;
  bool follows_objects_ = false;
  // Both only during Take.
  const Observation* seen_ = nullptr;
  SharedTrace* trace_ = nullptr;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_PIPELINE_SHARD_H_
