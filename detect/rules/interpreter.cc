#include "detect/rules/interpreter.h"

#include "decoder/graph/object_graph.h"
#include "detect/rules/call_signs.h"
#include "trace/driver_error.h"
#include "trace/sources.h"

namespace nvtap::detect {
namespace {

using enum EventKind;

constexpr size_t kMaxGpusOfProcess = 128;
constexpr size_t kMaxUuidSize = 64;
// From here on, the ids name the whole GPU (clc637.h).
constexpr uint64_t kFirstSpecialInstance = 0xfffffff0;
// UvmEventMigrationCauseUser, in every version. The request has been counted already.
constexpr uint8_t kMigratedOnRequest = 1;

// As a capture's start record names them.
constexpr std::pair<std::string_view, uint32_t> kSources[] = {
    {"calls", kNeedsPayloads},  {"attribution", kNeedsAttribution},
    {"modules", kNeedsModules}, {"call-sites", kNeedsCallSites},
    {"hooks", kNeedsHooks},     {"xids", kNeedsXids},
    {"queues", kNeedsQueues},   {"api", kNeedsCudaCalls},
};

uint64_t ObjectKey(std::optional<uint64_t> client, std::optional<uint64_t> handle) {
  return client.value_or(0) << 32 | handle.value_or(0);
}

// Bytes that the fact shows going from a GPU to the host.
uint64_t BytesReadBack(const Fact& fact) {
  const bool copied = fact.kind() == "cuda.call" && fact.Text("direction") == "device-to-host" &&
                      fact.Number("result") == 0;
  return copied ? fact.Number("bytes").value_or(0) : 0;
}

// What a fact of this kind proves the trace to have; nothing if no rule reads it.
std::optional<uint32_t> InputOf(std::string_view kind) {
  if (kind == "module.load" || kind == "module.link" || kind == "module.kernels" ||
      kind == "libcuda") {
    return kNeedsModules;
  }
  if (kind == "call_site") return kNeedsCallSites;
  if (kind == "device.mknod" || kind.starts_with("hook.")) return kNeedsHooks;
  if (kind == "health") return 0;
  return std::nullopt;
}

// Each takes in other tenants: everyone, whoever has the GPU, and whoever has the same user id.
bool IsWideScope(std::string_view scope) {
  return scope == "ALL" || scope == "GPU" || scope == "OS_SECURITY_TOKEN";
}

Gpu Completed(const TraceFacts& trace, const Gpu& gpu) {
  const auto known = gpu.pci.empty() ? std::ranges::find(trace.gpus, gpu.uuid, &Gpu::uuid)
                                     : std::ranges::find(trace.gpus, gpu.pci, &Gpu::pci);
  return known != trace.gpus.end() ? *known : gpu;
}

bool IsUvmTools(const Call& call) {
  return call.body.call.device.is_uvm() && call.request_name().starts_with("UVM_TOOLS_");
}

bool IsMigSubscription(const Call& call) {
  return call.object_class != nullptr &&
         call.object_class->resource.ends_with("InstanceSubscription");
}

// The trace lacks some of what it did, which may have been the end of any context of its own.
void Blind(Process& process) {
  process.blind = true;
  DropContexts(process);
}

}  // namespace

void Interpreter::SetPolicy(std::shared_ptr<const Policy> policy) {
  policy_ = std::move(policy);
  ++policy_version_;
}

// When the group is next heard of.
void Interpreter::ApplyPolicy(Group& group) const {
  group.policy_version = policy_version_;
  MatchProfiles(*policy_, group);
  group.custom_counts.clear();
  for (const auto& [serial, member] : group.processes) member->custom_counts.clear();
}

void Interpreter::Post(Process& process, Event&& event) {
  const Record& record = seen_->record;
  event.record = &record;
  event.call = seen_->call;
  event.trace = &seen_->trace;
  event.stand_in = seen_->trace.stand_in || record.Has(kStandIn);
  event.gaps = seen_->gaps;
  event.sequence = record.sequence();
  event.time_ns = record.Has(kNoTime) ? 0 : record.time_ns();
  event.clock_ns = seen_->clock_ns;
  if (event.kind == kHeld) {
    process.held_gpu = process.blind = true;
    Adopt(process);
  } else if (event.kind == kContextCreate) {
    AddContext(process, {event.object, &process, event.gpu, event.gaps});
  }
  Take(event, process);
}

uint8_t Interpreter::NumberGpu(Process& process, const GpuName& name) const {
  if (name.uuid.empty() && name.pci.empty()) return kNoGpu;
  auto& names = process.gpu_names;
  const std::pair<graph::UuidName, graph::PciName> key(name.uuid, name.pci);
  if (const auto* known = std::ranges::find(names, key); known != names.end())
    return known - names.begin();
  if (names.size() == kMaxGpusOfProcess) return kNoGpu;
  names.push_back(key);
  process.gpus.push_back(Completed(seen_->trace, {std::string(name.uuid), std::string(name.pci)}));
  return names.size() - 1;
}

void Interpreter::OnChange(const Observation& seen, Change change) {
  seen_ = &seen;
  switch (change) {
    case Change::kProcessBegins:
      return Begin(seen);
    case Change::kNewIdentity:
      return Rename(seen);
    case Change::kNewContainer:
      return TakeContainer(seen);
    case Change::kRestored:
      return TakeRestored(seen, StateOf(seen.process));
    case Change::kProcessEnds:
      StateOf(seen.process).ended = true;
      return DropContexts(StateOf(seen.process));
    case Change::kProcessRetires:
      DropContexts(StateOf(seen.process));
      StateOf(seen.process).group->processes.erase(seen.maker.serial);
      return;
    case Change::kNoRoom:
      return Post(StateOf(seen.process), {.kind = kLoss,
                                          .amount = 1,
                                          .name = "too-many-processes",
                                          .note = "too many processes are using the GPUs"});
    default:
      return;
  }
}

void Interpreter::Begin(const Observation& seen) {
  graph::Group& shared = *seen.process.group;
  Group& group = shared.attachments.Get<Group>();
  if (group.id == 0) {
    group.id = shared.serial;
    group.container = shared.container;
    group.policy_version = policy_version_;
  }
  Process& process = seen.process.attachments.Get<Process>();
  process = {.group = &group,
             .own_profile = policy_->FindProfile(seen.maker),
             .gaps = seen.gaps,
             .identity = seen.process.identity};
  group.processes[seen.maker.serial] = &process;
}

void Interpreter::Rename(const Observation& seen) {
  Process& process = StateOf(seen.process);
  const ProcessFacts& old = *process.identity;
  if (old.attributed && (old.exe != seen.maker.exe || old.script != seen.maker.script)) {
    DropContexts(process);
    return Begin(seen);  // Another program is judged afresh.
  }
  process.identity = seen.process.identity;
  process.own_profile = policy_->FindProfile(seen.maker);
}

// A container's GPUs and MIG instances may become known only after it has begun to use them.
void Interpreter::TakeContainer(const Observation& seen) {
  Group& group = *StateOf(seen.process).group;
  const bool was_known = group.container->gpus.has_value();
  group.container = seen.process.group->container;
  MatchProfiles(*policy_, group);
  for (const auto& [serial, process] : group.processes) {
    for (const auto& [instance, compute] : std::exchange(process->unjudged_mig_uses, {})) {
      Post(*process, {.kind = kMigUse, .object = instance, .amount = compute});
    }
    for (size_t gpu = 0; !was_known && gpu < process->gpus.size(); ++gpu) {
      if (process->gpus_used[gpu]) Post(*process, {kAssignment, static_cast<uint8_t>(gpu)});
    }
  }
}

// A snapshot says what a process holds, but not what it has done.
void Interpreter::TakeRestored(const Observation& seen, Process& process) {
  const Fact fact = *Fact::Of(seen.record);
  const std::string_view kind = fact.kind();
  if (kind == "snapshot.process") {
    process.carried = process.blind = true;
  } else if (kind == "snapshot.file") {
    const bool is_uvm = fact.Number("node") == static_cast<uint64_t>(Node::kUvm);
    if (is_uvm && fact.Number("seen_opened") != 1) Post(process, {kHeld});
  } else if (kind == "snapshot.context" && !process.ended) {
    if (fact.Number("stale") == 1) return Post(process, {kHeld});
    const std::string uuid = BoundedText(fact, "gpu_uuid");
    const std::string pci = BoundedText(fact, "gpu_pci");
    AddContext(process, {fact.Number("context").value_or(0), &process,
                         NumberGpu(process, {uuid, pci}), seen.gaps});
  }
}

template <typename Item>
void Interpreter::MatchCustomRules(const Item& item, Process& process) {
  const std::vector<CustomRule>& rules = policy_->custom_rules;
  for (size_t i = 0; i < rules.size(); ++i) {
    const CustomRule& rule = rules[i];
    bool matches = false;
    const Operation* operation = nullptr;
    if constexpr (std::is_same_v<Item, Operation>) {
      matches = rule.on_operations && rule.filter.Matches(item);
      operation = &item;
    } else {
      matches = !rule.on_operations && rule.filter.Matches(item, seen_->who());
    }
    if (matches) Post(process, {.kind = kCustomMatch, .object = i, .operation = operation});
  }
}

// A filter sees these with and without --ops, so only a field of calls rules them out.
void Interpreter::MatchStoredOperation(const Observation& seen, const Record& operation,
                                       Process& process) {
  const std::vector<CustomRule>& rules = policy_->custom_rules;
  const ProcessFacts* other = seen.maker.serial != process.identity->serial ? &seen.maker : nullptr;
  for (size_t i = 0; i < rules.size(); ++i) {
    const Filter& filter = rules[i].filter;
    if (filter.call_only_field().empty() && filter.Matches(operation, seen.who())) {
      const std::optional<Fact> fact = Fact::Of(operation);
      Post(process,
           {.kind = kCustomMatch, .object = i, .other = other, .fact = fact ? &*fact : nullptr});
    }
  }
}

void Interpreter::OnRecord(const Observation& seen) {
  seen_ = &seen;
  if (seen.clock_ns != 0) inputs_ |= kNeedsClock;
  if (seen.call == nullptr) return TakeOtherRecord(seen, StateOf(seen.process));
  // If a call ever returns, another record follows.
  if (seen.record.Has(kInFlight) || seen.process.is_crowd) return;
  if (policy_->custom_rules.empty() && IsRoutine(*seen.call)) {
    inputs_ |= kNeedsPayloads;
    return;
  }
  TakeCall(seen, StateOf(seen.process));
}

// Whether TakeCall would find nothing in it. For a call that went well, that depends only on its
// kind.
inline bool Interpreter::IsRoutine(const Call& call) {
  if ((call.marks & ~(kUnknownName | kOpaque)) != 0 || call.shape == nullptr ||
      call.args.in.empty() || call.body.call.ret < 0 || call.status.value_or(0) != 0 ||
      !call.has_result()) {
    return false;
  }
  return routine_.Find(call, [&call] {
    return PrivilegeOf(call).empty() && DisguiseOf(call).empty() && !IsUvmTools(call) &&
           !IsMigSubscription(call);
  });
}

[[gnu::noinline]] void Interpreter::TakeOtherRecord(const Observation& seen, Process& process) {
  const Record& record = seen.record;
  switch (record.type()) {
    case RecordType::kStart:
      return TakeStart(record);
    case RecordType::kLoss:
      return TakeLoss(record, process);
    case RecordType::kFact:
    case RecordType::kOperation:
      if (const std::optional<Fact> fact = Fact::Of(record)) TakeFact(seen, *fact, process);
      if (record.type() == RecordType::kOperation) MatchStoredOperation(seen, record, process);
      return;
    case RecordType::kUvmEvents:
      return TakeUvmEvents(seen, process);
    case RecordType::kQueues:
      return TakeQueueEvents(seen, process);
    default:
      break;
  }
  if (!record.is_call() || record.type() == RecordType::kClose || record.Has(kInFlight)) return;
  if (seen.process.is_crowd) return;
  if (record.type() == RecordType::kOpen && record.Has(kFound)) {
    if (record.body<CallBody>().device.node == Node::kUvm) {
      Post(process, {kHeld});
    } else if (!process.carried) {
      Blind(process);
    }
  }
  MatchCustomRules(record, process);
}

void Interpreter::TakeStart(const Record& record) {
  for (const auto& [name, input] : kSources) inputs_ |= HasSource(record, name) ? input : 0;
}

void Interpreter::TakeLoss(const Record& record, Process& process) {
  const auto loss = record.body<LossBody>();
  const auto post = [&](std::string_view cause, std::string_view words) {
    Post(process, {.kind = kLoss, .amount = loss.count, .name = cause, .note = words});
  };
  switch (loss.cause) {
    case LossCause::kFlood:
      Blind(process);
      return post("overload", "their container flooded the capture");
    case LossCause::kRingFull:
    case LossCause::kExitLost:
    case LossCause::kShed:
      return post("overload", "the capture could not keep up");
    case LossCause::kHookMissed:
      return post("hook-missed", "the kernel skipped a hook");
    case LossCause::kBadInput:
      return post("bad-input", "part of the input could not be read");
    default:
      return post("other", "its source dropped them");
  }
}

void Interpreter::TakeFact(const Observation& seen, const Fact& fact, Process& process) {
  const std::string_view kind = fact.kind();
  if (kind == "process") {
    inputs_ |= kNeedsAttribution;
    if (!seen.process.is_crowd) process.ancestors = BoundedTexts(fact, "ancestors");
  } else if (IsDriverReport(kind)) {
    inputs_ |= kNeedsXids;
    const Gpu gpu =
        Completed(seen.trace, {BoundedText(fact, "gpu_uuid"), BoundedText(fact, "gpu_pci")});
    Post(process, {.kind = kDriverReport, .other = &seen.maker, .named_gpu = &gpu, .fact = &fact});
  } else if (const std::optional<uint32_t> input = InputOf(kind)) {
    inputs_ |= *input;
    if (!seen.process.is_crowd) Post(process, {.kind = kFact, .fact = &fact});
  } else if (const uint64_t bytes = BytesReadBack(fact); bytes != 0 && !seen.process.is_crowd) {
    TakeCopies(process, process.probed_readback, bytes);
  }
}

// The probes and the queues show mostly the same copies, but only the probes those of managed
// memory, and only the queues those of graphs. So the larger total counts.
void Interpreter::TakeCopies(Process& process, uint64_t& total, uint64_t bytes) {
  const uint64_t counted = std::max(process.probed_readback, process.queued_readback);
  total += bytes;
  if (total > counted) Post(process, {.kind = kReadback, .amount = total - counted});
}

void Interpreter::TakeUvmEvents(const Observation& seen, Process& process) {
  if (seen.process.is_crowd) return;
  const UvmBatch batch(seen.record);
  uint64_t bytes = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    const UvmEvent event = batch[i];
    if (event.kind == UvmEventKind::kMigration && event.target == kUvmCpu &&
        event.cause != kMigratedOnRequest) {
      bytes += event.size;
    }
    if (event.kind != UvmEventKind::kFatalFault) continue;
    const graph::UuidName uuid = graph::NameOfUuid(batch.UuidOf(event.processor));
    Post(process, {kFatalFault, NumberGpu(process, {uuid}), event.address});
  }
  if (bytes != 0) Post(process, {.kind = kReadback, .amount = bytes});
  if (policy_->custom_rules.empty()) return;
  uvm_lines_.Expand(seen.record, [&](const UvmEvent& /*event*/, const Record& line) {
    MatchStoredOperation(seen, line, process);
  });
}

void Interpreter::TakeQueueEvents(const Observation& seen, Process& process) {
  if (seen.process.is_crowd) return;
  inputs_ |= kNeedsQueues;
  const QueueBatch batch(seen.record);
  uint64_t bytes = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    const QueueEvent event = batch[i];
    if (event.kind == QueueEventKind::kCopy &&
        CopyDirection{event.detail} == CopyDirection::kDeviceToHost)
      bytes += event.amount;
  }
  TakeCopies(process, process.queued_readback, bytes);
  Post(process, {.kind = kQueued,
                 .gpu = NumberGpu(process, {batch.gpu_uuid().substr(0, kMaxUuidSize)}),
                 .batch = &batch});
  if (policy_->custom_rules.empty()) return;
  queue_lines_.Expand(seen.record, [&](const QueueEvent& /*event*/, const Record& line) {
    MatchStoredOperation(seen, line, process);
  });
}

// Valid until the next.
std::string_view Interpreter::NameOfCall(const Call& call) {
  return !call.name().empty() ? call.name() : made_up_name_ = NameOf(call);
}

void Interpreter::TakeCall(const Observation& seen, Process& caller) {
  const Call& call = *seen.call;
  MatchCustomRules(call, caller);
  const bool readable = call.shape != nullptr && !(call.args.in.empty() && call.args.out.empty());
  if (readable) inputs_ |= kNeedsPayloads;
  const bool failed = call.failed();
  if (!(readable && call.has_result()) && !failed && call.request_name() == "NV_ESC_RM_FREE") {
    Blind(caller);
  }
  const auto post = [&](EventKind kind, std::string_view note) {
    if (note.empty()) return;
    Post(caller,
         {.kind = kind, .amount = failed ? 1U : 0U, .name = NameOfCall(call), .note = note});
  };
  post(kOddCall, OddityOf(call));
  post(kDisguisedCall, DisguiseOf(call));
  if (!readable || !call.has_result()) return;
  post(kPrivilegedCall, PrivilegeOf(call));
  if (failed) return;
  if (IsMigSubscription(call)) TakeMigSubscription(call, caller);
  if (IsUvmTools(call)) TakeUvmTools(seen, caller);
}

// The driver asks only that the caller has the target's UVM file (uvm_tools.c).
void Interpreter::TakeUvmTools(const Observation& seen, Process& caller) {
  const Call& call = *seen.call;
  const bool reaches_memory = call.request_name().ends_with("_PROCESS_MEMORY");
  const uint64_t file_id = reaches_memory ? call.body.call.file_id : call.body.linked_file_id;
  const graph::File* file = seen.process.group->graph->files().Find({file_id, nullptr});
  if (file == nullptr || !file->descriptor || file->device.node != Node::kUvm) return;
  PostAccess(caller, reaches_memory ? "uvm.memory" : "uvm.events",
             *file->reservation.owner().identity, kNoGpu);
}

void Interpreter::TakeMigSubscription(const Call& call, Process& caller) {
  const NamedFields args(slots_, call.args);
  const NamedFields params(slots_, call.params);
  if (const std::optional<uint64_t> instance = params.Number("swizzId")) {
    if (*instance >= kFirstSpecialInstance) return;
    caller.mig_handle = ObjectKey(args.Number("hRoot"), args.Number("hObjectNew"));
    caller.mig_instance = *instance;
    Post(caller, {.kind = kMigUse, .object = *instance});
  } else if (const std::optional<uint64_t> compute = params.Number("execPartitionId")) {
    if (caller.mig_handle != ObjectKey(args.Number("hRoot"), args.Number("hObjectParent"))) return;
    Post(caller, {.kind = kMigUse, .object = caller.mig_instance, .amount = *compute + 1});
  }
}

void Interpreter::PostAccess(Process& actor, std::string_view access, const ProcessFacts& target,
                             uint8_t gpu) {
  if (target.serial == actor.identity->serial) return;
  Post(actor, {.kind = kAccess, .gpu = gpu, .name = access, .other = &target});
}

void Interpreter::TakeAccess(const Operation& operation, Process& actor) {
  if (operation.other == nullptr) return;
  PostAccess(actor, OperationName(operation.kind), *operation.other,
             NumberGpu(actor, operation.gpu));
}

void Interpreter::OnOperation(const Observation& seen, const Operation& operation,
                              graph::Process& owner) {
  seen_ = &seen;
  if (operation.kind == OperationKind::kContextDestroy) {
    // It was counted for whoever made it, who need not own the client.
    for (graph::Process* user : {&owner, &seen.process}) {
      DropContext(*StateOf(*user).group, operation.context.value_or(0));
    }
  }
  // An ending may name the owner of what ended, and not whoever made the record.
  const bool by_owner = seen.record.type() == RecordType::kClose || operation.cause == "unseen";
  graph::Process& doer = by_owner ? owner : seen.process;
  if (doer.is_crowd || doer.is_retired) return;
  Process& process = StateOf(doer);
  MatchCustomRules(operation, process);

  const auto gpu = [&] { return NumberGpu(process, operation.gpu); };
  const auto is_video = [&] { return operation.memory_kind == "video"; };
  const uint64_t size = operation.size.value_or(0);
  const uint64_t object = ObjectKey(operation.client, operation.handle);
  switch (operation.kind) {
    case OperationKind::kContextCreate:
      return Post(process, {kContextCreate, gpu(), operation.context.value_or(0),
                            seen.call != nullptr ? seen.call->body.site : 0});
    case OperationKind::kMemoryAlloc:
      if (is_video()) return Post(process, {kVideoAlloc, gpu()});
      if (operation.memory_kind == "pinned") Post(process, {.kind = kReadback, .amount = size});
      return;
    case OperationKind::kMemoryMap:
      if (is_video() && operation.space == "cpu") Post(process, {kVideoMap, gpu(), object, size});
      return TakeAccess(operation, process);
    case OperationKind::kMemoryFree:
      if (is_video()) Post(process, {.kind = kVideoFree, .object = object});
      return;
    case OperationKind::kMemoryMigrate:
      if (operation.space == "cpu") Post(process, {.kind = kReadback, .amount = size});
      return;
    case OperationKind::kMigChange:
      return Post(process, {.kind = kMigChange, .gpu = gpu(), .name = operation.action});
    case OperationKind::kObjectShare:
      if (operation.action != "allow") return;
      if (!IsWideScope(operation.scope)) return TakeAccess(operation, process);
      return Post(process, {.kind = kWideShare,
                            .gpu = gpu(),
                            .amount = operation.handle == operation.client ? 1U : 0U,
                            .name = operation.class_name,
                            .note = operation.scope});
    case OperationKind::kObjectDuplicate:
    case OperationKind::kObjectImport:
    case OperationKind::kDebuggerAttach:
    case OperationKind::kProfilerAttach:
      return TakeAccess(operation, process);
    default:
      return;
  }
}

}  // namespace nvtap::detect
