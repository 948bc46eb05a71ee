#include "service/state/resume.h"

#include <tuple>

#include "base/range.h"
#include "trace/snapshot.h"

namespace nvtap {
namespace {

using Descriptor = std::tuple<uint64_t, uint64_t, uint64_t>;  // With its device's node and minor.

// What a capture found a process to hold.
struct Holdings {
  std::optional<uint64_t> age_ns;  // Of the machine, when the process started.
  std::string exe;
  std::map<Descriptor, uint64_t> files;
  std::map<uint64_t, uint64_t> mappings;  // From start to end.

  void Identify(const Fact& process, uint64_t boot_ns) {
    if (const auto start_ns = process.Number("start_ns")) age_ns = *start_ns - boot_ns;
    exe = process.Text("exe");
  }
};
using Processes = std::map<uint64_t, Holdings>;  // By PidKey.

Processes Survey(const RecordList& records, uint64_t boot_ns) {
  Processes processes;
  records.Visit([&](const Record& record) {
    const uint64_t pid = PidKey(record);
    if (const std::optional<Fact> fact = Fact::Of(record); fact && fact->kind() == "process") {
      if (!processes[pid].age_ns) processes[pid].Identify(*fact, boot_ns);
    } else if (record.type() == RecordType::kOpen && record.Has(kFound)) {
      const auto body = record.body<CallBody>();
      processes[pid].files.try_emplace(
          {body.fd, static_cast<uint64_t>(body.device.node), body.device.minor}, body.file_id);
    } else if (record.type() == RecordType::kMmap && record.Has(kFound)) {
      const auto body = record.body<MapBody>();
      processes[pid].mappings[body.address] = EndOf(body.address, body.length);
    }
  });
  return processes;
}

// Tells the old graph, with made-up records, of what has ended since it was saved.
class Reconciler {
 public:
  Reconciler(const Catalog& catalog, const SavedState& saved, Processes found)
      : before_(Survey(saved.records, saved.boot_ns)),
        found_(std::move(found)),
        pipeline_(catalog) {
    pipeline_.FollowObjects();
    saved.records.Visit([this](const Record& record) {
      if (record.type() != RecordType::kIoctl) pipeline_.Write(record);
    });
    saved.records.Visit([this](const Record& record) {
      if (IsSnapshotEntry(record)) Take(record, Fact::Of(record));
    });
    for (const auto& [id, header] : files_) {
      if (!restart.file_ids.contains(id)) Tell(header, RecordType::kClose, CallBody{.file_id = id});
    }
  }

  Pipeline& pipeline() { return pipeline_; }

  Restart restart;
  Resumption result;

 private:
  void Take(const Record& record, const std::optional<Fact>& fact) {
    if (!fact) return;
    if (fact->kind() == "snapshot.process") TakeProcess(record, *fact);
    const auto carried = carried_.find(fact->Number("process").value_or(0));
    Holdings* const now = carried != carried_.end() ? carried->second : nullptr;
    if (const uint64_t id = fact->Number("file_id").value_or(0); id != 0) {
      files_.try_emplace(id, record.header());
      if (now != nullptr && fact->kind() == "snapshot.file") TakeFile(*fact, id, *now);
    }
    if (now != nullptr && fact->Text("table") == "cpu") TakeMapping(record, *fact, *now);
  }

  // A pid alone may have gone to another process, and an exec closes libcuda's files.
  void TakeProcess(const Record& record, const Fact& fact) {
    if (fact.Number("exited") == 1) return;
    const Holdings& before = before_[PidKey(record)];
    Holdings& now = found_[PidKey(record)];
    if (before.age_ns && before.age_ns == now.age_ns && before.exe == now.exe) {
      carried_[fact.Number("process").value_or(0)] = &now;
      ++result.carried;
    } else {
      Tell(record.header(), RecordType::kExit, ExitBody{});
      ++result.ended;
    }
  }

  // Of the files that have had one descriptor, the last has it now. The others live on in mappings.
  void TakeFile(const Fact& fact, uint64_t id, const Holdings& now) {
    const auto found =
        now.files.find({fact.Number("fd").value_or(UINT64_MAX), fact.Number("node").value_or(0),
                        fact.Number("minor").value_or(0)});
    if (found == now.files.end()) return;
    restart.file_ids.erase(std::exchange(old_ids_[found->second], id));
    restart.file_ids[id] = found->second;
  }

  // Unmaps the parts that were not found.
  void TakeMapping(const Record& record, const Fact& fact, const Holdings& now) {
    uint64_t address = fact.Number("address").value_or(0);
    const uint64_t end = EndOf(address, fact.Number("size").value_or(0));
    auto next = now.mappings.upper_bound(address);
    if (next != now.mappings.begin()) --next;
    for (; address < end; ++next) {
      const bool is_last = next == now.mappings.end();
      if (const uint64_t hole_end = is_last ? end : std::min(next->first, end);
          address < hole_end) {
        Tell(record.header(), RecordType::kMunmap,
             MapBody{.address = address, .length = hole_end - address});
        restart.changed_pids.insert(record.header().pid);
      }
      if (is_last) return;
      address = std::max(address, next->second);
    }
  }

  template <typename Body>
  void Tell(RecordHeader header, RecordType type, const Body& body) {
    header.type = type;
    builder_.Start(header, BytesOf(body));
    pipeline_.Write(builder_.Finish());
  }

  Processes before_;
  Processes found_;
  Pipeline pipeline_;
  RecordBuilder builder_;
  std::map<uint64_t, Holdings*> carried_;   // By their numbers in the snapshot.
  std::map<uint64_t, RecordHeader> files_;  // By old id.
  std::map<uint64_t, uint64_t> old_ids_;
};

}  // namespace

Resumption Resume(const Catalog& catalog, const SavedState& saved, const RecordList& opening,
                  uint64_t boot_ns, RecordSink& sink) {
  Reconciler reconciler(catalog, saved, Survey(opening, boot_ns));
  Pipeline found(catalog);
  TraceContext context(found);
  opening.Visit([&](const Record& record) {
    if (!record.is_call()) found.Write(record);
  });
  opening.Visit([&](const Record& record) {
    if (record.type() != RecordType::kStart) return sink.Write(record);
    // By the machine's age, since the clock may have been set in between.
    const uint64_t began_ns = saved.time_ns - saved.boot_ns;
    const uint64_t gap_ns = std::max(record.header().time_ns - boot_ns, began_ns) - began_ns;
    reconciler.result.gap_ns = reconciler.restart.gap_ns = gap_ns;
    context.SetTime(record.header().time_ns);
    ContextWriter context_writer(context, sink);
    context_writer.Resume(reconciler.pipeline(), reconciler.restart);
    std::string message = "nvtap was restarted, and saw nothing for ";
    AppendDuration(message, gap_ns);
    context_writer.Write(HealthFact("state", "restart", message));
  });
  return reconciler.result;
}

}  // namespace nvtap
