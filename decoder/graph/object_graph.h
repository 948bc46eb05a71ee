#ifndef NVTAP_DECODER_GRAPH_OBJECT_GRAPH_H_
#define NVTAP_DECODER_GRAPH_OBJECT_GRAPH_H_

#include "absl/container/flat_hash_map.h"
#include "decoder/call/call.h"
#include "decoder/call/named_fields.h"
#include "decoder/graph/files.h"

namespace nvtap {
namespace graph {

struct CallHandler;
struct Step;
class SnapshotReader;
class SnapshotWriter;

// What the graphs of one shard look up by name, bound once for each driver version.
class Bindings {
 public:
  // Null if the call changes nothing that the graph holds.
  const CallHandler* HandlerOf(const Call& call);

  SlotCache slots;
  KindMemo<ObjectKind> object_kinds;

 private:
  KindMemo<const CallHandler*> handlers_;
};

}  // namespace graph

// Follows the driver's files, objects and mappings of one group, or of groups that have shared
// some, and says what the calls did. It is a function of the records alone.
class ObjectGraph {
 public:
  explicit ObjectGraph(const graph::Limits& limits) : shared_{graph::Ledger(limits)} {}

  graph::Ledger& ledger() { return shared_.ledger; }
  graph::Reporter& reporter() { return shared_.reporter; }
  const graph::Files& files() const { return files_; }

  // Asks for what the next call will probably need, so that it arrives during the decoding.
  void ExpectCall() const {
    __builtin_prefetch(files_.last_used());
    __builtin_prefetch(objects_.last_found());
  }
  // Each takes a record of the process, after the reporter has begun it.
  void ObserveIoctl(const Call& call, graph::Process& caller, Source source,
                    graph::Bindings& bindings);
  void Observe(const Record& record, graph::Process& process);
  // `cause` is kExit, or kUnseen if the exit is not in the trace.
  void End(graph::Process& process, graph::Cause cause);

  // Takes over all that `other` holds. Both have caught up with the same gaps.
  void Absorb(ObjectGraph& other);

  // The GPU of the object that an ioctl names, before the call is observed. Empty if unknown.
  GpuName GpuOf(const Call& call, const graph::Process& caller, SlotCache& slots) const;

 private:
  friend class graph::SnapshotReader;
  friend class graph::SnapshotWriter;

  void Apply(const graph::CallHandler& handler, const graph::Step& step);

  graph::Shared shared_;
  graph::RmObjects objects_{shared_};
  graph::Files files_{shared_, objects_};
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_GRAPH_OBJECT_GRAPH_H_
