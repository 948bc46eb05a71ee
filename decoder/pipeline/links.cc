#include "decoder/pipeline/links.h"

namespace nvtap {
namespace {

constexpr uint32_t kNoTrace = UINT32_MAX;

// The fields that the graph takes clients from.
constexpr FieldPath kOwnClient[] = {"hClient", "hRoot", "params.hClient", "params.hRoot"};
constexpr FieldPath kOtherClientInArgs[] = {"hClientSrc", "sharePolicy.target"};
constexpr FieldPath kOtherClientInParams[] = {"hAppClient", "hClientTarget", "sharePolicy.target"};
// Its "parent" is the client.
constexpr std::string_view kContextDma = "NV_ESC_RM_ALLOC_CONTEXT_DMA2";

bool HasAny(const Layout* layout, std::span<const FieldPath> paths) {
  return std::ranges::any_of(paths,
                             [&](FieldPath path) { return Bind(layout, path.text).bound(); });
}

bool IsClientClass(const Class* object_class) {
  return object_class != nullptr && object_class->resource == "RmClientResource";
}

// The controls or classes that make a client or name another's.
std::vector<uint32_t> IdsToDecode(const Abi& abi, ParamsLink::Kind kind) {
  std::vector<uint32_t> ids;
  if (kind == ParamsLink::Kind::kControl) {
    for (const char* name : {"NV0000_CTRL_CMD_CLIENT_SHARE_OBJECT",
                             "NV0000_CTRL_CMD_CLIENT_SET_INHERITED_SHARE_POLICY"}) {
      if (const Control* control = abi.FindControl(name)) ids.push_back(control->number);
    }
  } else if (kind == ParamsLink::Kind::kClass) {
    for (const Class& made : abi.classes()) {
      if (IsClientClass(&made) || HasAny(made.params, kOtherClientInParams))
        ids.push_back(made.number);
    }
  }
  return ids;
}

constexpr uint64_t BitOf(uint32_t id) { return uint64_t{1} << (id * 0x9e3779b1 >> 26); }
inline bool HasWord(Bytes bytes, size_t offset) {
  return offset + sizeof(uint32_t) <= bytes.size();
}

}  // namespace

void Links::Follow(const Record& record, const Abi* abi, ProcessEntry& caller) {
  if (record.type() != RecordType::kIoctl) {
    const auto body = record.body<CallBody>();
    const bool uses_file = record.type() != RecordType::kMunmap && !record.Has(kExitLost);
    if (uses_file && body.ret >= 0) UseFile(caller, body.file_id);
    return;
  }
  const auto body = record.body<IoctlBody>();
  UseFile(caller, body.call.file_id);
  if (body.linked_file_id != 0) {
    ProcessEntry* owner = OwnerOfFile(*caller.trace, body.linked_file_id);
    if (owner != nullptr) table_.Join(caller, *owner);
  }
  if (abi != nullptr && !IsOrdinary(record, *abi, body, caller)) FollowDecoded(record, caller);
}

// Whether it names no client, or only one that is in the caller's cluster already.
[[gnu::always_inline]] inline bool Links::IsOrdinary(const Record& record, const Abi& abi,
                                                     const IoctlBody& body, ProcessEntry& caller) {
  if (record.has_wrapper()) return false;
  const uint64_t request = static_cast<uint64_t>(body.call.device.node) << 32 | body.request;
  const Plan& plan = plans_.Find(&abi, request, [this, &record] { return MakePlan(record); });
  if (plan.needs_decoding) return false;
  if (plan.client_offset == Plan::kAbsent) return true;

  const Bytes in = record.StructBuffer(Role::kArgs, false).data;
  const Bytes out = record.StructBuffer(Role::kArgs, true).data;
  if (plan.id_offset != Plan::kAbsent) {
    if (!HasWord(in, plan.id_offset)) return false;
    const auto id = Load<uint32_t>(&in[plan.id_offset]);
    if ((plan.id_bits & BitOf(id)) != 0 && std::ranges::count(*plan.ids_to_decode, id) != 0) {
      return false;
    }
  }
  // As NamedFields does.
  const auto read = [&](uint32_t offset) -> uint32_t {
    if (HasWord(out, offset)) return Load<uint32_t>(&out[offset]);
    return HasWord(in, offset) ? Load<uint32_t>(&in[offset]) : 0;
  };
  const uint32_t handle = read(plan.client_offset);
  if (handle == 0) return true;
  if (read(plan.freed_offset) == handle) return false;
  return handle == caller.recent_client || IsInCluster(handle, caller);
}

bool Links::IsInCluster(uint32_t handle, ProcessEntry& caller) {
  const Client* client = FindClient(caller, handle);
  if (client == nullptr || client->owner->graph != caller.graph) return false;
  if (client->owner == &caller) caller.recent_client = handle;
  return true;
}

Links::Plan Links::MakePlan(const Record& record) {
  const Call call = decoder_.Decode(record);
  const Layout* layout = call.args.layout;
  Plan plan{HasAny(layout, kOtherClientInArgs) || call.request_name() == kContextDma};
  if (layout == nullptr) return plan;
  const auto place = [&plan](const Slot& slot, uint32_t& offset) {
    if (!slot.bound() || offset != Plan::kAbsent) return;
    offset = slot.offset();
    plan.needs_decoding |= slot.size() != sizeof(uint32_t);
  };
  for (const FieldPath path : kOwnClient) place(layout->Bind(path.text), plan.client_offset);
  place(layout->Bind("hObjectOld"), plan.freed_offset);
  place(call.shape->params.id, plan.id_offset);
  const auto [ids, is_new] = id_lists_.try_emplace({call.abi, call.shape->params.kind});
  if (is_new) ids->second = IdsToDecode(*call.abi, call.shape->params.kind);
  plan.ids_to_decode = &ids->second;
  for (const uint32_t id : *plan.ids_to_decode) plan.id_bits |= BitOf(id);
  return plan;
}

void Links::FollowDecoded(const Record& record, ProcessEntry& caller) {
  const Call call = decoder_.Decode(record);
  if (call.shape == nullptr || call.failed()) return;
  const NamedFields args(slots_, call.args);
  const CallBody& body = call.body.call;
  const uint64_t file_id = body.device.node == Node::kControl ? body.file_id : 0;
  const uint32_t trace = caller.key.first;
  const auto join = [&](std::optional<uint32_t> handle) {
    const Client* client = handle ? FindClient(caller, *handle) : nullptr;
    if (client != nullptr) table_.Join(caller, *client->owner);
  };

  if (IsClientClass(call.object_class)) {
    const std::optional<uint32_t> made = args.Handle("hObjectNew");
    if (!made) return;
    // An earlier client with this handle has ended unseen, which its graph must hear of.
    join(made);
    if (call.has_result()) ForgetClient(trace, *made);
    return UseClient(caller, *made, body.file_id);
  }
  const NamedFields params(slots_, call.params);
  for (const FieldPath path : kOtherClientInArgs) join(args.Handle(path));
  for (const FieldPath path : kOtherClientInParams) join(params.Handle(path));

  std::optional<uint32_t> own;
  if (call.request_name() == kContextDma) own = args.Handle("hObjectParent");
  for (const FieldPath path : kOwnClient) own = own ? own : args.Handle(path);
  if (!own) return;
  if (body.device.is_uvm()) return join(own);
  UseClient(caller, *own, file_id);
  const Client* client = FindClient(caller, *own);
  if (args.Handle("hObjectOld") == own && call.status && client != nullptr &&
      client->owner == &caller) {
    ForgetClient(trace, *own);
  }
}

// The graph has the same limits, and counts more against them.
bool Links::HasRoom(const ProcessEntry& process) const {
  return process.links < limits_.entries_promised ||
         (process.links < limits_.entries_per_process &&
          files_.size() + clients_.size() < limits_.entries_to_lend);
}

ProcessEntry* Links::OwnerOfFile(const TraceEntry& trace, uint64_t file_id) const {
  const FileKey key(trace.number, file_id);
  files_.prefetch(key);
  const auto found = files_.find(key);
  return found == files_.end() ? nullptr : found->second.owner;
}

void Links::UseOtherFile(ProcessEntry& user, uint64_t file_id) {
  if (file_id == 0) return;
  uint64_t& recent = RecentFile(user, file_id);
  if (ProcessEntry* owner = OwnerOfFile(*user.trace, file_id)) {
    if (owner == &user) recent = file_id;
    return table_.Join(user, *owner);
  }
  if (!HasRoom(user)) return;
  files_[{user.key.first, file_id}].owner = &user;
  recent = file_id;
  ++user.links;
  table_.Hold(user);
}

Links::Client* Links::FindClient(const ProcessEntry& user, uint32_t handle) {
  const auto found = clients_.find(ClientKey(user.key.first, handle));
  return found == clients_.end() ? nullptr : &found->second;
}

void Links::UseClient(ProcessEntry& user, uint32_t handle, uint64_t file_id) {
  if (const Client* known = FindClient(user, handle)) return table_.Join(user, *known->owner);
  if (!HasRoom(user)) return;
  FileKey file(user.key.first, file_id);
  if (!files_.contains(file)) file = {kNoTrace, user.identity->serial};
  ++files_[file].clients;
  clients_by_file_.emplace(file, handle);
  clients_[ClientKey(user.key.first, handle)] = {&user, file};
  ++user.links;
  if (file.first != kNoTrace) table_.Hold(user);
}

void Links::ForgetClient(uint32_t trace, uint32_t handle) {
  const auto client = clients_.extract(ClientKey(trace, handle));
  if (client.empty()) return;
  const auto& [owner, file] = client.mapped();
  owner->recent_client = 0;
  clients_by_file_.erase({file, handle});
  if (const auto found = files_.find(file); found != files_.end()) --found->second.clients;
  --owner->links;
  if (file.first != kNoTrace) table_.Release(*owner);
}

void Links::Forget(FileKey key, uint32_t trace) {
  const auto file = files_.extract(key);
  if (file.empty()) return;
  // In a fixed order, since it decides the order in which ended processes go.
  for (size_t left = file.mapped().clients; left != 0; --left) {
    ForgetClient(trace, clients_by_file_.lower_bound({key, 0})->second);
  }
  if (ProcessEntry* owner = file.mapped().owner) {
    if (uint64_t& recent = RecentFile(*owner, key.second); recent == key.second) recent = 0;
    --owner->links;
    table_.Release(*owner);
  }
}

void Links::CloseFile(const TraceEntry& trace, uint64_t file_id) {
  Forget({trace.number, file_id}, trace.number);
}

void Links::EndProcess(ProcessEntry& process) {
  Forget({kNoTrace, process.identity->serial}, process.key.first);
}

}  // namespace nvtap
