#ifndef NVTAP_DECODER_PIPELINE_DISPATCHER_H_
#define NVTAP_DECODER_PIPELINE_DISPATCHER_H_

#include <memory>
#include <vector>

#include "decoder/pipeline/links.h"
#include "decoder/pipeline/process_table.h"

namespace nvtap {

// Decides whose each record is, and so which shard gets it. It alone sees all records in order, so
// it also keeps each trace's clock and gaps.
class Dispatcher {
 public:
  // `warn` hears of driver versions whose calls cannot be decoded exactly.
  Dispatcher(const Catalog& catalog, const graph::Limits& limits, ShardRunner& runner,
             std::function<void(const std::string&)> warn);
  ~Dispatcher();

  void FollowObjects() { follows_objects_ = true; }
  void Take(const Record& record);
  // The input has ended, perhaps in the middle of a snapshot.
  void Finish();

  ProcessTable& table() { return table_; }
  const ProcessTable& table() const { return table_; }
  const std::vector<std::unique_ptr<TraceEntry>>& traces() const { return traces_; }
  // The latest with this id, or null.
  const TraceEntry* FindTrace(uint64_t id) const;
  // Records of traces beyond kMaxTraces.
  uint64_t ignored_records() const { return ignored_records_; }

 private:
  // A snapshot that is being read.
  struct Restoration {
    TraceEntry* trace = nullptr;
    // By their numbers in the snapshot.
    absl::btree_map<uint64_t, ProcessEntry*> processes;
    absl::flat_hash_map<uint64_t, ProcessEntry*> memory_owners;
  };

  bool Continues(const Record& record);
  bool TakeOutOfStep(const Record& record);
  bool StartsAfresh(const Record& record) const;
  bool Enter(const Record& record);
  bool IsRepeat(const Record& record);
  void AdvanceSequence(const Record& record);
  void AdvanceClock(const Record& record);
  void Tick();
  void NoteGap(TraceEntry& trace, std::optional<uint64_t> end_ns = std::nullopt);
  void TakeCall(const Record& record);
  void TakeOther(const Record& record);
  void TakeStart(const Record& record);
  void TakeLoss(const Record& record);
  void TakeClose(const Record& record);
  void TakeFact(const Record& record, const Fact& fact);
  void TakeGpu(const Record& record, const Fact& fact);
  void TakeDriverReport(const Record& record);
  void TakeSnapshot(const Record& record, const Fact& fact);
  void Restore(const Fact& fact);
  void EndRestoration(std::optional<uint64_t> entries);
  void ChangeFacts(RoutedTrace facts);
  ProcessEntry& MakerOrCrowd();
  // Null if there is none, or its pid has gone to a process in another cgroup.
  ProcessEntry* KnownMaker(const Record& record) const;
  void SendToKnownMaker(const Record& record);

  ShardRunner& runner_;
  CallDecoder decoder_;
  bool follows_objects_ = false;
  std::vector<std::unique_ptr<TraceEntry>> traces_;
  absl::flat_hash_map<uint64_t, TraceEntry*> traces_by_id_;
  TraceEntry* trace_ = nullptr;  // Of the record in hand.
  ProcessTable table_;
  Links links_;
  std::optional<Restoration> restoration_;
  uint64_t ignored_records_ = 0;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_PIPELINE_DISPATCHER_H_
