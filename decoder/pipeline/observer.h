#ifndef NVTAP_DECODER_PIPELINE_OBSERVER_H_
#define NVTAP_DECODER_PIPELINE_OBSERVER_H_

// What the pipeline shows to the rules, printers, summaries and metrics.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "decoder/call/call.h"
#include "decoder/graph/ledger.h"
#include "decoder/graph/operation.h"

namespace nvtap {

// Traces that are joined or merged in one input each have processes of their own.
inline constexpr size_t kMaxTraces = 4096;

// What a trace has said of its node so far. Like an identity, it never changes.
struct TraceFacts {
  struct Gpu {
    std::string uuid;
    std::string pci;
  };

  uint64_t id = 0;
  uint32_t number = 0;  // From 0, in order of appearance.
  // A file that was sliced has lost its start record. Most are captures.
  Source source = Source::kCapture;
  bool stand_in = false;
  bool probes_calls = false;
  bool probes_launches = false;
  bool reads_queues = false;
  std::string node;
  std::vector<Gpu> gpus;
};

// A record with what is known of it that any thread may read.
struct SeenRecord {
  const Record& record;
  const Call* call;  // Null unless it is an ioctl.
  const ProcessFacts& maker;
  const TraceFacts& trace;
  uint64_t clock_ns;  // The latest time in the trace so far. 0 if there is none.

  const ProcessFacts* who() const { return maker.if_attributed(); }
};

struct Observation : SeenRecord {
  // Mostly the maker. For a close it is the file's first user, and for an Xid, a loss of anyone's
  // records or a fact about the machine, a process that stands for the node.
  graph::Process& process;
  uint64_t gaps;  // How often records of any process have gone missing so far.
};

// What happens to the state of a process because of the record in hand.
enum class Change : uint8_t {
  kNone,  // The record itself.
  kProcessBegins,
  kNewIdentity,   // It runs another program, or its container has been described anew.
  kNewContainer,  // Of its group, after all the group's processes have had kNewIdentity.
  kRestored,      // The record is an entry of a snapshot, and is now in the graph.
  kProcessEnds,
  kProcessRetires,  // Nothing more will come of it.
  kGroupEnds,       // After the last of its processes has retired.
  kGroupMisses,     // Another process of its group found no room.
  // These three are of the node.
  kCut,     // By its sequence number, records are missing before this one.
  kNoRoom,  // The maker of the record found no room.
  kTick,    // The trace's clock has gone on by a second or more.
};

// Where one shard's observers put what must come out in the order of the records.
class Output {
 public:
  // For lines to print.
  virtual std::string& text() = 0;
  // Has `work` run on the pipeline's own thread, after all that earlier records gave.
  virtual void InOrder(std::function<void()> work) = 0;
  // The same for work that takes the record in hand. Its call lacks `site` by then.
  template <typename Work>
  void InOrder(const SeenRecord& seen, Work work) {
    InOrder([work = std::move(work), kept = &Keep(seen)] { work(*kept); });
  }

 protected:
  ~Output() = default;

 private:
  virtual const SeenRecord& Keep(const SeenRecord& seen) = 0;
};

// Each shard has its own. It sees the records of some groups, in order, and which groups those are
// may change. So for its output to be the same with any number of shards, it keeps its state in
// attachments, in sums, or in work that it hands to Output.
class Observer {
 public:
  virtual ~Observer() = default;

  // Before the graph has the record.
  virtual void OnRecord(const Observation& /*seen*/) {}
  // `owner` is the process whose state it changed.
  virtual void OnOperation(const Observation& /*seen*/, const Operation& /*operation*/,
                           graph::Process& /*owner*/) {}
  virtual void OnChange(const Observation& /*seen*/, Change /*change*/) {}
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_PIPELINE_OBSERVER_H_
