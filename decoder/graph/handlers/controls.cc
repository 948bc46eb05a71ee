// The controls that name GPUs, pass objects between processes, and change MIG partitions.

#include <algorithm>
#include <utility>

#include "decoder/call/field_values.h"
#include "decoder/graph/handlers/handler.h"

namespace nvtap::graph {
namespace {

// Flags that the tables have no names for; they are the same in every release.
constexpr uint64_t kTextUuid = 0;  // Of both controls that give a UUID.
constexpr uint64_t kBinaryUuid = 2;
constexpr uint64_t kEmptyExport = 1;  // NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_FLAGS_EMPTY_FD.
constexpr uint64_t kRevokeShare = 1;  // RS_SHARE_ACTION_FLAG_*.
constexpr uint64_t kRequireShare = 2;

constexpr size_t kUuidTextSize = 40;

// Other flags ask for something else, such as the UUID of half a GPU.
UuidName UuidInReply(std::optional<uint64_t> flags, Bytes data) {
  if (flags == kBinaryUuid) return NameOfUuid(Slice(data, 0, kUuidSize));
  const std::string_view text = UpToNul(AsText(data));
  const bool well_formed = text.size() == kUuidTextSize && text.starts_with("GPU-") &&
                           text.find_first_not_of("0123456789abcdef-", 4) == std::string_view::npos;
  return flags == kTextUuid && well_formed ? UuidName(text) : UuidName();
}

Client* ClientOf(const Step& step) { return step.UseClient(step.args.Handle("hClient")); }

// Null unless the GPU of the control's object is known.
Gpu* GpuOf(const Step& step, Client* client) {
  const Object* object = client == nullptr ? nullptr : client->Find(step.args.Handle("hObject"));
  return object == nullptr ? nullptr : object->gpu;
}

void IdInfo(const Step& step) {
  const NamedFields reply = step.params.AtExit();
  const std::optional<uint64_t> id = reply.Number("gpuId");
  const std::optional<uint64_t> instance = reply.Number("deviceInstance");
  if (!id || !instance) return;
  GpuDirectory& gpus = step.caller.gpus;
  if (Gpu* gpu = gpus.ForDevice(*instance)) gpus.LearnId(*gpu, *id);
}

void SubdeviceId(const Step& step) {
  Client* client = ClientOf(step);
  Gpu* gpu = GpuOf(step, client);
  const std::optional<uint32_t> id = step.params.AtExit().Handle("gpuId");
  if (gpu != nullptr && id) client->owner.gpus.LearnId(*gpu, *id);
}

void SubdeviceUuid(const Step& step) {
  const NamedFields reply = step.params.AtExit();
  const UuidName uuid = UuidInReply(reply.Number("flags"), reply.View("data"));
  Gpu* gpu = GpuOf(step, ClientOf(step));
  if (gpu != nullptr && !uuid.empty()) gpu->uuid = uuid;
}

void UuidOfId(const Step& step) {
  const NamedFields reply = step.params.AtExit();
  const UuidName uuid = UuidInReply(reply.Number("flags"), reply.View("gpuUuid"));
  const std::optional<uint64_t> id = reply.Number("gpuId");
  if (id && !uuid.empty()) step.caller.gpus.LearnUuid(*id, uuid);
}

void ShareObject(const Step& step) {
  ReportShare(step, step.params.Handle("hObject"), step.params.Struct("sharePolicy"));
}

void ShareByDefault(const Step& step) {
  ReportShare(step, step.args.Handle("hClient"), step.params.Struct("sharePolicy"));
}

File* LinkedFile(const Step& step) {
  return step.files.FindLinked(step.caller, step.call.body, step.params.Number("fd"));
}

// The null handle empties the place (os/unix/rmobjexportimport.c holds a duplicate in each).
void Export(const Step& step, uint32_t index, std::optional<uint32_t> handle) {
  const std::optional<uint32_t> client = step.args.Handle("hClient");
  File* file = LinkedFile(step);
  if (file != nullptr) {
    if (auto old = file->exports.extract(index)) {
      step.shared.Release(std::move(old.mapped().object.memory), Cause::kReplaced, false);
    }
  }
  if (!handle) return;
  ObjectCopy copy = step.objects.CopyOf(client, handle);
  copy.export_call = step.shared.reporter.sequence();
  if (file != nullptr && step.shared.ledger.HasRoom(step.caller)) {
    file->exports.emplace(index, File::Export{Reservation(step.caller), std::move(copy)});
  } else if (copy.memory != nullptr) {
    copy.memory->escaped = true;
  }
  Operation operation = step.objects.Describe(client, handle);
  operation.action = "fd";
  step.Emit(OperationKind::kObjectExport, std::move(operation));
}

void Import(const Step& step, uint32_t index, std::optional<uint32_t> parent,
            std::optional<uint32_t> handle) {
  Client* client = ClientOf(step);
  if (client == nullptr || !handle) return step.GiveUp(client);
  ObjectCopy copy;
  if (File* file = LinkedFile(step)) {
    const auto found = file->exports.find(index);
    if (found != file->exports.end()) copy = found->second.object;
  }
  step.objects.AddCopy(*client, parent.value_or(client->handle), *handle, std::move(copy),
                       OperationKind::kObjectImport);
}

// For a log without parameters: the call happened, but on which objects is unknown.
bool ReportIfUnreadable(const Step& step, OperationKind kind) {
  if (step.params.Number("fd")) return false;
  step.GiveUp(ClientOf(step));
  step.Emit(kind, {.partial = true,
                   .action = kind == OperationKind::kObjectExport ? "fd" : "",
                   .client = step.args.Handle("hClient")});
  return true;
}

void ExportOne(const Step& step) {
  if (ReportIfUnreadable(step, OperationKind::kObjectExport)) return;
  if ((step.params.Number("flags").value_or(0) & kEmptyExport) != 0) return;
  Export(step, 0, step.params.Handle("object.data.rmObject.hObject"));
}

void ImportOne(const Step& step) {
  if (ReportIfUnreadable(step, OperationKind::kObjectImport)) return;
  const NamedFields object = step.params.Struct("object.data.rmObject");
  Import(step, 0, object.Handle("hParent"), object.Handle("hObject"));
}

uint32_t CountInUse(const NamedFields& params, FieldPath count, FieldPath array) {
  return std::min<uint64_t>(params.Number(count).value_or(0), params.Capacity(array));
}

void ExportMany(const Step& step) {
  if (ReportIfUnreadable(step, OperationKind::kObjectExport)) return;
  const NamedFields& params = step.params;
  if (!params.Number("index")) return step.GiveUp();
  for (uint32_t i = 0; i < CountInUse(params, "numObjects", "objects"); ++i) {
    Export(step, params.Number("index").value_or(0) + i, params.Handle("objects", i));
  }
}

void ImportMany(const Step& step) {
  if (ReportIfUnreadable(step, OperationKind::kObjectImport)) return;
  const NamedFields& params = step.params;
  if (!params.Number("index")) return step.GiveUp(ClientOf(step));
  for (uint32_t i = 0; i < CountInUse(params, "numObjects", "objects"); ++i) {
    // The driver passes over an empty place, and says so with type 0.
    if (params.AtExit().Number("objectTypes", i) == 0) continue;
    Import(step, params.Number("index").value_or(0) + i, params.Handle("hParent"),
           params.Handle("objects", i));
  }
}

void ReportMigChange(const Step& step, std::string_view action) {
  Operation operation =
      step.objects.Describe(step.args.Handle("hClient"), step.args.Handle("hObject"));
  operation.action = action;
  step.Emit(OperationKind::kMigChange, std::move(operation));
}

void SetMigMode(const Step& step) { ReportMigChange(step, "set-mode"); }

void SetGpuInstances(const Step& step) {
  const NamedFields& params = step.params;
  if (!params.Number("partitionCount")) return ReportMigChange(step, "");
  for (uint32_t i = 0; i < CountInUse(params, "partitionCount", "partitionInfo"); ++i) {
    const std::optional<uint64_t> valid = params.Struct("partitionInfo", i).Number("bValid");
    ReportMigChange(step, !valid        ? ""
                          : *valid != 0 ? "create-gpu-instance"
                                        : "destroy-gpu-instance");
  }
}

void ReportComputeInstances(const Step& step, std::string_view action) {
  const uint32_t count = step.params.Number("execPartCount")
                             ? CountInUse(step.params, "execPartCount", "execPartId")
                             : 1;
  for (uint32_t i = 0; i < count; ++i) ReportMigChange(step, action);
}

void CreateComputeInstances(const Step& step) {
  if (step.params.Number("bQuery").value_or(0) != 0) return;
  ReportComputeInstances(step, "create-compute-instance");
}

void DestroyComputeInstances(const Step& step) {
  ReportComputeInstances(step, "destroy-compute-instance");
}

constexpr CallHandler kControlHandlers[] = {
    {"NV0000_CTRL_CMD_GPU_GET_ID_INFO", IdInfo},
    {"NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2", IdInfo},
    {"NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID", UuidOfId},
    {"NV2080_CTRL_CMD_GPU_GET_ID", SubdeviceId},
    {"NV2080_CTRL_CMD_GPU_GET_GID_INFO", SubdeviceUuid},
    {"NV0000_CTRL_CMD_CLIENT_SHARE_OBJECT", ShareObject},
    {"NV0000_CTRL_CMD_CLIENT_SET_INHERITED_SHARE_POLICY", ShareByDefault},
    {"NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD", ExportOne, true},
    {"NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD", ExportMany, true},
    {"NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD", ImportOne, true},
    {"NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD", ImportMany, true},
    {"NV2080_CTRL_CMD_GPU_SET_PARTITIONING_MODE", SetMigMode},
    {"NV2080_CTRL_CMD_GPU_SET_PARTITIONS", SetGpuInstances},
    {"NVC637_CTRL_CMD_EXEC_PARTITIONS_CREATE", CreateComputeInstances},
    {"NVC637_CTRL_CMD_EXEC_PARTITIONS_DELETE", DestroyComputeInstances},
};

}  // namespace

std::span<const CallHandler> ControlHandlers() { return kControlHandlers; }

void ReportShare(const Step& step, std::optional<uint32_t> handle, const NamedFields& policy) {
  const std::optional<uint32_t> client = step.args.Handle("hClient");
  step.UseClient(client);
  const Operation object = step.objects.Describe(client, handle);
  Operation operation{.partial = object.partial,
                      .gpu = object.gpu,
                      .class_name = object.class_name,
                      .client = client,
                      .handle = handle};
  if (const std::optional<uint64_t> action = policy.Number("action")) {
    operation.action = (*action & kRevokeShare) != 0    ? "revoke"
                       : (*action & kRequireShare) != 0 ? "require"
                                                        : "allow";
  }
  operation.scope = ValueName(*step.call.abi, "RS_SHARE_TYPE_", policy.Number("type"));
  if (operation.scope == "CLIENT") {
    operation.other_client = policy.Handle("target");
    NameOther(step.objects.MakerOf(operation.other_client), operation);
  }
  step.Emit(OperationKind::kObjectShare, std::move(operation));
}

}  // namespace nvtap::graph
