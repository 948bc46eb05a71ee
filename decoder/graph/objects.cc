#include "decoder/graph/objects.h"

#include <algorithm>
#include <vector>

#include "base/prefetch.h"

namespace nvtap::graph {
namespace {

using enum ObjectKind;

std::optional<MemoryKind> MemoryKindOf(ObjectKind kind) {
  if (kind == kVideoMemory) return MemoryKind::kVideo;
  if (kind == kSystemMemory) return MemoryKind::kSystem;
  if (kind == kPinnedMemory) return MemoryKind::kPinned;
  return std::nullopt;
}

struct Lifetime {
  OperationKind start;
  OperationKind end;
};

std::optional<Lifetime> LifetimeOf(const Object& object) {
  using enum OperationKind;
  if (object.is_copy) return std::nullopt;
  switch (object.kind) {
    case kChannel:
      return Lifetime{kChannelCreate, kChannelDestroy};
    case kDebugger:
      return Lifetime{kDebuggerAttach, kDebuggerDetach};
    case kProfiler:
      return Lifetime{kProfilerAttach, kProfilerDetach};
    case kPeerLink:
      return Lifetime{kPeerEnable, kPeerDisable};
    default:
      return std::nullopt;
  }
}

// The memory of such an object keeps its size and address.
bool HasDetails(const ObjectSpec& spec) {
  return spec.needs_unknown || spec.device_instance || !spec.engine.empty() || spec.target_client ||
         spec.target_handle || ((spec.size || spec.address) && !MemoryKindOf(spec.kind));
}

std::unique_ptr<Object> MakeObject(Shared& shared, Process& owner, const ObjectSpec& spec) {
  // NOLINTNEXTLINE(modernize-make-unique): that would build it twice.
  std::unique_ptr<Object> object(new Object{.reservation = Reservation(owner),
                                            .handle = spec.handle,
                                            .kind = spec.kind,
                                            .class_name = spec.class_name,
                                            .sequence = shared.reporter.sequence()});
  if (HasDetails(spec)) object->ChangeDetails().spec = spec;
  return object;
}

// Null if the handle has ended, or names an object that does not need `needed`.
Object* Dependant(const Client& client, const Object& needed, uint32_t handle) {
  Object* object = client.Find(handle);
  return object != nullptr && std::ranges::count(object->needs, &needed) != 0 ? object : nullptr;
}

// Leaves the live ones, each once, in ascending order.
void TidyDependants(const Client& client, Object& object) {
  auto& handles = object.dependants;
  std::ranges::sort(handles);
  const auto has_ended = [&](uint32_t handle) {
    return Dependant(client, object, handle) == nullptr;
  };
  handles.erase(
      std::remove_if(handles.begin(), std::unique(handles.begin(), handles.end()), has_ended),
      handles.end());
  object.dependants_are_sorted = true;
}

void AddNeed(const Client& client, Object& object, Object& needed) {
  constexpr size_t kSlack = 8;
  if (needed.dependants.size() > 2 * needed.live_dependants + kSlack)
    TidyDependants(client, needed);
  object.needs.push_back(&needed);
  needed.dependants.push_back(object.handle);
  needed.dependants_are_sorted = false;
  ++needed.live_dependants;
}

// The one with the highest handle. There must be one.
Object& LastDependant(const Client& client, Object& object) {
  if (!std::exchange(object.dependants_are_sorted, true)) std::ranges::sort(object.dependants);
  for (;; object.dependants.pop_back()) {
    if (Object* last = Dependant(client, object, object.dependants.back())) return *last;
  }
}

}  // namespace

const Object::Details& Object::details() const {
  static const Details none;
  return own_details != nullptr ? *own_details : none;
}

Object::Details& Object::ChangeDetails() {
  if (own_details == nullptr) own_details = std::make_unique<Details>();
  return *own_details;
}

ObjectSpec Object::Spec() const {
  ObjectSpec spec = details().spec;
  spec.kind = kind;
  spec.class_name = class_name;
  spec.handle = handle;
  spec.needs.clear();
  for (const Object* need : needs) spec.needs.push_back(need->handle);
  if (!needs.empty()) {
    spec.parent = spec.needs.back();
    spec.needs.pop_back();
  }
  if (memory != nullptr && !is_copy) {
    spec.size = memory->spec.size;
    spec.address = memory->spec.address;
  }
  return spec;
}

void RmObjects::MarkPartial(Client& client) {
  client.partial = true;
  client.owner.MarkPartial();
}

bool RmObjects::IsPartial(const Client& client) const {
  return client.partial || client.gaps != shared_.ledger.gaps(client.owner);
}

void RmObjects::Absorb(RmObjects& other) {
  for (auto& [handle, client] : other.clients_) {
    client->gpu_mappings.MoveTo(shared_);
    // A handle is in use only once, so one of the two has ended unseen.
    if (Client* ours = FindClient(handle)) {
      MarkPartial(*ours);
      client->owner.MarkPartial();
      continue;
    }
    clients_by_file_.emplace(client->file, handle);
    clients_.emplace(handle, std::move(client));
  }
  other.clients_.clear();
}

Client& RmObjects::MakeClient(Process& caller, FileKey file, uint32_t handle,
                              std::string_view class_name) {
  Client& client = *(clients_[handle] = std::make_unique<Client>(shared_, caller));
  client.handle = handle;
  client.file = file;
  client.gaps = shared_.ledger.gaps(caller);
  client.objects[handle] =
      MakeObject(shared_, caller, {.kind = kClient, .class_name = class_name, .handle = handle});
  clients_by_file_.emplace(file, handle);
  return client;
}

void RmObjects::AddClient(Process& caller, FileKey file, uint32_t handle,
                          std::string_view class_name) {
  if (Client* stale = FindClient(handle)) {
    MarkPartial(*stale);
    Free(*stale, handle, Cause::kUnseen);
  }
  if (shared_.ledger.HasRoom(caller)) MakeClient(caller, file, handle, class_name).seen_made = true;
}

Client* RmObjects::Search(uint32_t handle) const {
  const auto found = clients_.find(handle);
  return found == clients_.end() ? nullptr : last_found_ = found->second.get();
}

Client* RmObjects::UseUnseenClient(Process& caller, const CallBody& call, uint32_t handle) {
  Client* client = FindClient(handle);
  if (client == nullptr) {
    if (!shared_.ledger.HasRoom(caller)) return nullptr;
    client = &MakeClient(caller, {0, &caller}, handle, "");
    MarkPartial(*client);
  }
  // A call on another device need not use the client's own file.
  if (client->file.first == 0 && call.device.node == Node::kControl && call.file_id != 0) {
    clients_by_file_.erase({client->file, handle});
    client->file = {call.file_id, nullptr};
    clients_by_file_.emplace(client->file, handle);
  }
  return client;
}

Object& RmObjects::Link(Client& client, const ObjectSpec& spec) {
  Object& parent = FindOrAddUnseen(client, spec.parent);
  // In the table first, so that it counts as a live dependant.
  Object& object =
      *client.objects.emplace(spec.handle, MakeObject(shared_, client.owner, spec)).first->second;
  object.gpu = parent.gpu;
  for (const uint32_t need : spec.needs) AddNeed(client, object, FindOrAddUnseen(client, need));
  AddNeed(client, object, parent);
  return object;
}

Object& RmObjects::FindOrAddUnseen(Client& client, uint32_t handle) {
  if (Object* object = client.Find(handle)) return *object;
  MarkPartial(client);
  return Link(client, {.handle = handle, .parent = client.handle});
}

Object* RmObjects::Insert(Client& client, const ObjectSpec& spec) {
  // Since an object only ever needs older ones, a free cannot go round in a circle.
  if (spec.handle == client.handle || spec.handle == spec.parent ||
      std::count(spec.needs.begin(), spec.needs.end(), spec.handle) != 0) {
    MarkPartial(client);
    return nullptr;
  }
  if (client.Find(spec.handle) != nullptr) {
    MarkPartial(client);
    Free(client, spec.handle, Cause::kUnseen);
  }
  if (!shared_.ledger.HasRoom(client.owner)) {
    MarkPartial(client);
    return nullptr;
  }
  client.needs_unknown |= spec.needs_unknown;
  return &Link(client, spec);
}

void RmObjects::Add(Client& client, const ObjectSpec& spec) {
  Object* object = Insert(client, spec);
  if (object == nullptr) return;
  const Object& parent = *object->parent();

  // It may be memory, unless it is a channel's engine.
  if (spec.kind == kUnknownClass && parent.kind != kChannel) client.owner.MarkPartial();
  if (spec.kind == kDevice) object->gpu = client.owner.gpus.ForDevice(spec.device_instance);
  // The driver gives a channel its group's engine (fifo/kernel_channel.c).
  if (spec.kind == kChannel && !parent.details().spec.engine.empty()) {
    object->ChangeDetails().spec.engine = parent.details().spec.engine;
  }
  if (spec.kind == kCompute && parent.kind == kChannel) StartContext(client, *object->parent());
  // Such a profiler sees only what it hangs from (rmapi/resource_list.h).
  if (spec.kind == kProfiler && (parent.kind == kGroup || parent.kind == kChannel)) {
    object->ChangeDetails().spec.target_client = client.handle;
    object->ChangeDetails().spec.target_handle = spec.parent;
  }
  if (spec.kind == kDebugger || spec.kind == kProfiler) AimTool(*object);
  if (spec.kind == kPeerLink && spec.needs.size() == 2) {
    object->gpu = object->needs[0]->gpu;
    object->ChangeDetails().peer = object->needs[1]->gpu;
  }
  if (const std::optional<MemoryKind> kind = MemoryKindOf(spec.kind)) {
    object->memory = shared_.Allocate(
        client.owner,
        {*kind, spec.size, spec.address, object->gpu, spec.class_name, client.handle, spec.handle},
        IsPartial(client));
  }
  if (const std::optional<Lifetime> lifetime = LifetimeOf(*object)) {
    Operation operation = Describe(client, *object);
    NameOther(MakerOf(object->details().spec.target_client), operation);
    shared_.reporter.Emit(lifetime->start, std::move(operation), client.owner);
  }
}

void RmObjects::AimTool(Object& tool) const {
  Object::Details& details = tool.ChangeDetails();
  if (const Process* maker = MakerOf(details.spec.target_client)) details.target_pid = maker->pid;
  const Object* target = Find(details.spec.target_client, details.spec.target_handle);
  if (tool.gpu != nullptr || target == nullptr || target->gpu == nullptr) return;
  // A debugger hangs from its client, so only its target says which GPU it is on.
  GpuDirectory& own_gpus = tool.reservation.owner().gpus;
  if (&target->reservation.owner() == &tool.reservation.owner()) {
    tool.gpu = target->gpu;
  } else if (target->gpu->instance) {
    tool.gpu = own_gpus.ForDevice(target->gpu->instance);
    if (tool.gpu != nullptr && tool.gpu->uuid.empty()) tool.gpu->uuid = target->gpu->uuid;
    if (tool.gpu != nullptr && tool.gpu->pci.empty()) tool.gpu->pci = target->gpu->pci;
  }
}

void RmObjects::StartContext(Client& client, Object& channel) {
  Object& above = *channel.parent();
  // Such a group may have had a compute object all along.
  if (above.kind == kUnseen && !above.is_copy) return;
  // An MPS client puts its channels into a copy of the server's group.
  Object& holder = above.kind == kGroup || above.kind == kUnseen ? above : channel;
  std::optional<Object::Context>& context = holder.ChangeDetails().context;
  if (context) return;
  context = {++shared_.ledger.Totals().contexts_made, Charge(client.owner, holder.gpu),
             shared_.ledger.gaps(client.owner)};
  context->charge.AddContext();
  Operation operation = Describe(client, holder);
  operation.calls = {holder.sequence, channel.sequence};
  shared_.reporter.Emit(OperationKind::kContextCreate, std::move(operation), client.owner);
}

void RmObjects::AddCopy(Client& client, uint32_t parent, uint32_t handle, ObjectCopy copy,
                        OperationKind kind) {
  Object* object = Insert(
      client,
      {.kind = copy.kind, .class_name = copy.class_name, .handle = handle, .parent = parent});
  if (object == nullptr) {
    if (copy.memory != nullptr) copy.memory->escaped = true;
    shared_.Release(std::move(copy.memory), Cause::kUnseen, true);
    return;
  }
  object->is_copy = true;
  object->memory = std::move(copy.memory);
  Operation operation = Describe(client, *object);
  operation.address.reset();
  operation.partial |= copy.partial;
  operation.other = copy.maker.get();
  operation.other_pid = copy.pid;
  operation.other_client = copy.client;
  operation.other_handle = copy.handle;
  if (copy.export_call) operation.calls.push_back(*copy.export_call);
  shared_.reporter.Emit(kind, std::move(operation), client.owner);
}

void RmObjects::MapForGpu(Client& client, uint32_t space, MappingSpec spec) {
  if (!shared_.ledger.HasRoom(client.owner)) return MarkPartial(client);
  // The mapping ends with either object, so both have to be in the graph.
  FindOrAddUnseen(client, space);
  if (spec.source.handle) FindOrAddUnseen(client, *spec.source.handle);
  spec.source.partial |= IsPartial(client);
  client.gpu_mappings.Map(client.owner, space, std::move(spec));
}

void RmObjects::Free(Client& client, uint32_t handle, Cause cause) {
  Object* first = client.Find(handle);
  // The driver accepts a handle that names nothing, and libcuda frees such handles.
  if (first == nullptr) return;
  Prefetch<sizeof(Object)>(first);
  if (first->kind == kVaSpace && client.needs_unknown) MarkPartial(client);

  // Without recursion, since the trace decides the depth.
  absl::InlinedVector<Object*, 8> path = {first};
  while (!path.empty()) {
    Object& object = *path.back();
    if (object.live_dependants != 0) {
      path.push_back(&LastDependant(client, object));
      continue;
    }
    Destroy(client, object, path.size() == 1 ? cause : CauseForDependants(cause));
    path.pop_back();
  }
  if (client.objects.empty()) {
    clients_by_file_.erase({client.file, handle});
    last_found_ = nullptr;
    clients_.erase(handle);
  }
}

void RmObjects::Destroy(Client& client, Object& object, Cause cause) {
  const uint32_t handle = object.handle;
  // They are misses, and can overlap.
  if (object.memory != nullptr) Prefetch<sizeof(Memory)>(object.memory.get());
  if (object.own_details != nullptr) Prefetch<sizeof(Object::Details)>(object.own_details.get());
  for (Object* need : object.needs) --need->live_dependants;
  if (!client.gpu_mappings.empty()) {
    client.gpu_mappings.UnmapSpace(handle, CauseForDependants(cause));
    client.gpu_mappings.UnmapHandle(handle, CauseForDependants(cause));
  }
  if (const std::optional<Lifetime> lifetime = LifetimeOf(object)) {
    shared_.reporter.Emit(lifetime->end, Describe(client, object), client.owner, cause);
  }
  if (object.own_details != nullptr && object.own_details->context) {
    object.own_details->context->charge.RemoveContext();
    Operation operation = Describe(client, object);
    operation.loads = client.owner.loads;
    shared_.reporter.Emit(OperationKind::kContextDestroy, std::move(operation), client.owner,
                          cause);
  }
  if (object.memory != nullptr) shared_.Release(std::move(object.memory), cause, IsPartial(client));
  client.objects.erase(handle);
}

void RmObjects::Close(FileKey file, Cause cause) {
  for (;;) {
    const auto next = clients_by_file_.lower_bound({file, 0});
    if (next == clients_by_file_.end() || next->first != file) return;
    Free(*FindClient(next->second), next->second, cause);
  }
}

Operation RmObjects::Describe(const Client& client, const Object& object) const {
  Operation operation =
      object.memory != nullptr ? graph::Describe(object.memory->spec) : Operation{};
  if (object.memory == nullptr) operation.gpu = NameOf(object.gpu);
  operation.partial = IsPartial(client) || object.kind == kUnseen;
  operation.class_name = object.class_name;
  operation.client = client.handle;
  operation.handle = object.handle;
  if (const Object::Details* details = object.own_details.get()) {
    if (details->context) operation.context = details->context->number;
    operation.engine = details->spec.engine;
    operation.peer = NameOf(details->peer);
    operation.other_pid = details->target_pid;
    operation.other_client = details->spec.target_client;
    operation.other_handle = details->spec.target_handle;
  }
  return operation;
}

Operation RmObjects::Describe(std::optional<uint32_t> client,
                              std::optional<uint32_t> handle) const {
  const Object* object = Find(client, handle);
  if (object == nullptr) return {.partial = true, .client = client, .handle = handle};
  return Describe(*FindClient(client), *object);
}

const Process* RmObjects::MakerOf(std::optional<uint32_t> client) const {
  const Client* known = FindClient(client);
  return known != nullptr && known->seen_made ? &known->owner : nullptr;
}

MemoryRef RmObjects::MemoryOf(std::optional<uint32_t> client,
                              std::optional<uint32_t> handle) const {
  const Object* object = Find(client, handle);
  return object == nullptr ? nullptr : object->memory;
}

ObjectCopy RmObjects::CopyOf(std::optional<uint32_t> client, std::optional<uint32_t> handle) const {
  ObjectCopy copy{.client = client, .handle = handle};
  if (const Process* maker = MakerOf(client)) {
    copy.maker = maker->identity;
    copy.pid = maker->pid;
  }
  if (const Object* object = Find(client, handle)) {
    copy.kind = object->kind == kClient ? kOther : object->kind;
    copy.class_name = object->class_name;
    copy.memory = object->memory;
    copy.partial = IsPartial(*FindClient(client)) || copy.kind == kUnseen;
  }
  return copy;
}

MappingSource RmObjects::SourceOf(std::optional<uint32_t> client,
                                  std::optional<uint32_t> handle) const {
  MappingSource source{.client = client, .handle = handle, .partial = true};
  const Object* object = Find(client, handle);
  if (object == nullptr) return source;
  source.class_name = object->class_name;
  source.partial = IsPartial(*FindClient(client)) || object->kind == kUnseen;
  if (object->memory != nullptr) source.memory_kind = MemoryKindName(object->memory->spec.kind);
  source.SetGpu(NameOf(object->memory != nullptr ? object->memory->spec.gpu : object->gpu));
  return source;
}

void RmObjects::Visit(FileKey file, int depth, const TreeVisitor& visitor) const {
  for (auto next = clients_by_file_.lower_bound({file, 0});
       next != clients_by_file_.end() && next->first == file; ++next) {
    Client& client = *FindClient(next->second);
    std::vector<std::pair<Object*, int>> pending = {{client.Find(client.handle), depth}};
    while (!pending.empty()) {
      const auto [object, object_depth] = pending.back();
      pending.pop_back();
      TreeNode node{.what = "object",
                    .depth = object_depth,
                    .owner = &client.owner,
                    .facts = Describe(client, *object)};
      const bool seen_made = object->kind == kClient ? client.seen_made : object->kind != kUnseen;
      if (seen_made || object->is_copy) node.facts.calls.push_back(object->sequence);
      if (!node.facts.calls.empty() && object->parent() != nullptr) {
        node.parent = object->parent()->handle;
      }
      visitor(std::move(node));
      client.gpu_mappings.Visit(object->handle, object_depth + 1, visitor);
      TidyDependants(client, *object);
      for (auto child = object->dependants.rbegin(); child != object->dependants.rend(); ++child) {
        Object* dependant = client.Find(*child);
        if (dependant->parent() == object) pending.emplace_back(dependant, object_depth + 1);
      }
    }
  }
}

}  // namespace nvtap::graph
