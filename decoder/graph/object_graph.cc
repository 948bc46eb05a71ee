#include "decoder/graph/object_graph.h"

#include "decoder/graph/handlers/handler.h"
#include "trace/fact.h"

namespace nvtap {
namespace {

using graph::Cause;
using graph::Client;
using graph::Process;

// A module.load waits for its digest, so it may follow the end of its context.
void NoteLoads(const Record& record, Process& process) {
  const std::string_view kind = record.text();
  if (kind == "first_load" || kind == "module.load") process.loads = "seen";
  if (kind == "libcuda" && process.loads.empty()) process.loads = "none";
}

// False for a call in flight. If that ever returns, another record follows.
inline bool NoteReturnedCall(const Record& record, Process& process) {
  process.stand_in |= record.Has(kStandIn);
  if (record.Has(kFound | kNoEntry)) process.MarkPartial();
  return !record.Has(kInFlight);
}

// The driver takes a client only through the file that made it (rmclientValidate in
// rmapi/client.c). The status lies in the caller's memory, so it does not outweigh that.
bool IsOfAnotherFile(const Client* client, const Call& call, const Process& caller, bool doubtful) {
  const CallBody& body = call.body.call;
  return client != nullptr && client->file.first != body.file_id && client->seen_made &&
         client->file.first != 0 && body.file_id != 0 && body.device.node == Node::kControl &&
         &client->owner != &caller && (doubtful || client->owner.group != caller.group);
}

}  // namespace

inline const graph::CallHandler* graph::Bindings::HandlerOf(const Call& call) {
  if (call.request == nullptr) return nullptr;
  return handlers_.Find(call, [&call] {
    const std::string_view name = call.control != nullptr ? call.control->name : call.request->name;
    const std::span<const CallHandler> all = call.control != nullptr ? ControlHandlers()
                                             : call.request->space == RequestSpace::kEscape
                                                 ? EscapeHandlers()
                                                 : UvmHandlers();
    const auto found = std::ranges::find(all, name, &CallHandler::name);
    return found != all.end() ? &*found : nullptr;
  });
}

void ObjectGraph::Observe(const Record& record, Process& process) {
  switch (record.type()) {
    case RecordType::kLoss:
      if (record.body<LossBody>().cause != LossCause::kFlood) return;
      ++process.own_gaps;
      return process.MarkPartial();
    case RecordType::kClose:
      if (const uint64_t file = record.body<CallBody>().file_id; file != 0) {
        files_.Close({file, nullptr}, Cause::kClose);
      }
      return;
    case RecordType::kFact:
    case RecordType::kOperation:
      return NoteLoads(record, process);
    case RecordType::kExec:
      return files_.UnmapAll(process, Cause::kExec);
    default:
      if (!record.is_call()) return;
  }
  if (!NoteReturnedCall(record, process)) return;
  const auto body = record.body<CallBody>();
  if (record.Has(kExitLost)) return process.MarkPartial();
  if (body.ret < 0) return;
  if (record.type() == RecordType::kOpen) files_.Open(process, body, record.Has(kFound));
  if (record.type() == RecordType::kMmap) files_.Mmap(process, record);
  if (record.type() == RecordType::kMunmap) files_.Munmap(process, record);
}

void ObjectGraph::End(Process& process, Cause cause) {
  if (cause == Cause::kUnseen && process.entries != 0) process.MarkPartial();
  files_.UnmapAll(process, cause);
  // A file with an id ends with its close record, since another process may share it.
  files_.Close({0, &process}, cause);
}

void ObjectGraph::ObserveIoctl(const Call& call, Process& caller, Source source,
                               graph::Bindings& bindings) {
  if (!NoteReturnedCall(*call.record, caller)) return;
  graph::File* file = files_.Use(caller, call.body.call);
  if (file == nullptr) return;
  // A call log need not have opens; there, only an unknown handle shows that calls are missing.
  if (!file->seen_opened && source != Source::kCallLog) caller.MarkPartial();
  if (call.failed()) return;

  const graph::CallHandler* handler = bindings.HandlerOf(call);
  const bool readable = call.shape != nullptr && (!call.args.in.empty() || !call.args.out.empty());
  if (!readable) {
    if (handler != nullptr || call.request == nullptr) {
      file->has_unreadable_calls = true;
      caller.MarkPartial();
    }
    return;
  }
  if (handler != nullptr) {
    return Apply(*handler, {call,
                            {bindings.slots, call.args},
                            {bindings.slots, call.params},
                            caller,
                            *file,
                            shared_,
                            objects_,
                            files_,
                            bindings.object_kinds,
                            source != Source::kCallLog});
  }
  // Any control may be all that shows a client from before the trace.
  if (call.shape->params.kind != ParamsLink::Kind::kControl || !call.status) return;
  const uint32_t handle = call.shape->client.Read(call.args.out, call.args.in).value_or(0);
  if (handle != 0) objects_.UseClient(caller, call.body.call, handle);
}

void ObjectGraph::Apply(const graph::CallHandler& handler, const graph::Step& step) {
  const Call& call = step.call;
  const Process& caller = step.caller;
  const std::optional<uint32_t> handle = step.client();
  Client* client = objects_.FindClient(handle);
  // The syscall succeeded, but the driver's verdict is missing. Nearly always it was success.
  const bool doubtful = call.shape->status.bound() && !call.status;
  // A new client has its own handle as its root.
  if (IsOfAnotherFile(client, call, caller, doubtful) && handle != step.args.Handle("hObjectNew")) {
    return;
  }
  if (!call.has_result()) return step.GiveUp(client);
  if (doubtful) {
    if (handler.bears_on_totals) step.GiveUp(client);
    shared_.reporter.Doubt();
  }
  handler.apply(step);
}

void ObjectGraph::Absorb(ObjectGraph& other) {
  other.ledger().VisitProcesses([this](const Process& process) { process.group->graph = this; });
  files_.Absorb(other.files_);
  objects_.Absorb(other.objects_);
  shared_.ledger.Absorb(other.ledger());
}

GpuName ObjectGraph::GpuOf(const Call& call, const Process& caller, SlotCache& slots) const {
  const NamedFields args = NamedFields(slots, call.args).AtEntry();
  for (const Bytes uuid :
       {args.View("gpu_uuid"), args.View("gpuUuid"), args.View("destinationUuid")}) {
    for (const graph::Gpu& gpu : caller.gpus.gpus()) {
      if (!gpu.uuid.empty() && graph::NameOfUuid(uuid) == gpu.uuid) return NameOf(&gpu);
    }
  }
  for (const NamedFields& fields : {args, args.Struct("params")}) {
    const std::optional<uint32_t> client = fields.Handle("hClient");
    for (const std::optional<uint32_t> handle :
         {fields.Handle("hObject"), fields.Handle("hObjectOld"), fields.Handle("hObjectParent"),
          fields.Handle("hDevice")}) {
      if (handle) return objects_.Describe(client ? client : fields.Handle("hRoot"), handle).gpu;
    }
  }
  return {};
}

}  // namespace nvtap
