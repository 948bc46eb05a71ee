// The commands of nvidia-uvm.

#include <algorithm>
#include <string>
#include <utility>

#include "decoder/graph/handlers/handler.h"

namespace nvtap::graph {
namespace {

using RangeKind = UvmSpace::RangeKind;

// NV_PROCESSOR_UUID_CPU_DEFAULT, as NameOfUuid writes it.
constexpr std::string_view kCpuUuid = "GPU-a65e0f4e-d7d4-7ba2-5047-412c142a7773";

UvmSpace& SpaceOf(const Step& step) { return step.files.UvmOf(step.file); }
UuidName Uuid(const NamedFields& fields, FieldPath path) { return NameOfUuid(fields.View(path)); }

void RegisterGpu(const Step& step) {
  SpaceOf(step).Register(step.caller, {RegistrationKind::kGpu, Uuid(step.args, "gpu_uuid")});
}

void UnregisterGpu(const Step& step) {
  SpaceOf(step).Unregister(step.caller, {RegistrationKind::kGpu, Uuid(step.args, "gpu_uuid")});
}

void RegisterVaSpace(const Step& step) {
  const Registration registration{.kind = RegistrationKind::kVaSpace,
                                  .gpu = Uuid(step.args, "gpuUuid"),
                                  .client = step.args.Handle("hClient"),
                                  .handle = step.args.Handle("hVaSpace")};
  // In a log without parameters, this alone ties a device to its UUID.
  const Object* object = step.objects.Find(registration.client, registration.handle);
  if (object != nullptr && &object->reservation.owner() == &step.caller && object->gpu != nullptr &&
      object->gpu->uuid.empty()) {
    object->gpu->uuid = registration.gpu;
  }
  SpaceOf(step).Register(step.caller, registration);
}

void UnregisterVaSpace(const Step& step) {
  SpaceOf(step).Unregister(step.caller, {RegistrationKind::kVaSpace, Uuid(step.args, "gpuUuid")});
}

Registration ChannelOf(const NamedFields& args) {
  return {.kind = RegistrationKind::kChannel,
          .gpu = Uuid(args, "gpuUuid"),
          .client = args.Handle("hClient"),
          .handle = args.Handle("hChannel")};
}

void RegisterChannel(const Step& step) {
  SpaceOf(step).Register(step.caller, ChannelOf(step.args));
}

void UnregisterChannel(const Step& step) {
  SpaceOf(step).Unregister(step.caller, ChannelOf(step.args));
}

Registration PeersOf(const NamedFields& args) {
  return {RegistrationKind::kPeer, Uuid(args, "gpuUuidA"), Uuid(args, "gpuUuidB")};
}

void EnablePeers(const Step& step) { SpaceOf(step).Register(step.caller, PeersOf(step.args)); }
void DisablePeers(const Step& step) { SpaceOf(step).Unregister(step.caller, PeersOf(step.args)); }

template <RangeKind kKind>
void AddRange(const Step& step) {
  const std::optional<uint64_t> address = step.args.Number("base");
  const std::optional<uint64_t> size = step.args.Number("length");
  if (!address || !size) return step.GiveUp();
  SpaceOf(step).AddRange(step.caller, kKind, *address, *size);
}

void FreeRange(const Step& step) {
  const std::optional<uint64_t> address = step.args.Number("base");
  if (!address) return step.GiveUp();
  SpaceOf(step).FreeRange(step.caller, *address, step.args.Number("length"));
}

void MapExternal(const Step& step) {
  const NamedFields& args = step.args;
  const std::optional<uint64_t> address = args.Number("base");
  const std::optional<uint64_t> size = args.Number("length");
  if (!address || !size) return step.GiveUp();
  const std::optional<uint32_t> client = args.Handle("hClient");
  const std::optional<uint32_t> handle = args.Handle("hMemory");
  // UVM duplicates the handle, so the memory outlives it (nvidia-uvm/uvm_map_external.c).
  MappingSpec spec{*address, *size, step.objects.SourceOf(client, handle),
                   step.objects.MemoryOf(client, handle)};
  // Only the share policy keeps a process from naming any client here.
  const Process* maker = step.objects.MakerOf(client);
  const Process* lender = maker != &step.caller ? maker : nullptr;
  spec.source.offset = args.Number("offset");

  // The count comes last, and is lost where a recorder cut the struct short.
  const uint64_t count = std::min<uint64_t>(args.Number("gpuAttributesCount").value_or(UINT64_MAX),
                                            args.Capacity("perGpuAttributes"));
  for (uint64_t i = 0; i < count; ++i) {
    const UuidName gpu = Uuid(args.Struct("perGpuAttributes", i), "gpuUuid");
    if (gpu.empty()) break;
    SpaceOf(step).Map(step.caller, gpu, MappingSpec(spec), lender);
  }
  step.shared.Release(std::move(spec.held), Cause::kUnseen, true);
}

void UnmapOnGpu(const Step& step, Cause cause) {
  const std::optional<uint64_t> address = step.args.Number("base");
  const std::optional<uint64_t> size = step.args.Number("length");
  if (!address || !size) return step.GiveUp();
  SpaceOf(step).Unmap(Uuid(step.args, "gpuUuid"), *address, *size, cause);
}

void UnmapExternal(const Step& step) { UnmapOnGpu(step, Cause::kCall); }
void MapSparse(const Step& step) { UnmapOnGpu(step, Cause::kReplaced); }

void ReportHint(const Step& step, OperationKind kind, std::string_view action,
                std::optional<uint64_t> address, const UuidName& processor = {}) {
  Operation operation{.action = action, .address = address, .size = step.args.Number("length")};
  if (processor == kCpuUuid) {
    operation.space = "cpu";
  } else if (!processor.empty()) {
    operation.space = "gpu";
    operation.gpu = step.caller.gpus.NameOfUuid(processor);
  }
  step.Emit(kind, std::move(operation));
}

// A range group has no one address.
void Migrate(const Step& step) {
  ReportHint(step, OperationKind::kMemoryMigrate, "", step.args.Number("base"),
             Uuid(step.args, "destinationUuid"));
}

void Advise(const Step& step, std::string_view action, const UuidName& processor = {}) {
  ReportHint(step, OperationKind::kMemoryAdvise, action, step.args.Number("requestedBase"),
             processor);
}

constexpr CallHandler kUvmHandlers[] = {
    {"UVM_REGISTER_GPU", RegisterGpu},
    {"UVM_UNREGISTER_GPU", UnregisterGpu},
    {"UVM_REGISTER_GPU_VASPACE", RegisterVaSpace},
    {"UVM_UNREGISTER_GPU_VASPACE", UnregisterVaSpace},
    {"UVM_REGISTER_CHANNEL", RegisterChannel},
    {"UVM_UNREGISTER_CHANNEL", UnregisterChannel},
    {"UVM_ENABLE_PEER_ACCESS", EnablePeers},
    {"UVM_DISABLE_PEER_ACCESS", DisablePeers},
    {"UVM_CREATE_EXTERNAL_RANGE", AddRange<RangeKind::kExternal>},
    {"UVM_MAP_DYNAMIC_PARALLELISM_REGION", AddRange<RangeKind::kExternal>},
    {"UVM_ALLOC_SEMAPHORE_POOL", AddRange<RangeKind::kSemaphorePool>},
    {"UVM_ALLOC_DEVICE_P2P", AddRange<RangeKind::kDeviceMemory>},
    {"UVM_FREE", FreeRange, true},
    {"UVM_MAP_EXTERNAL_ALLOCATION", MapExternal},
    {"UVM_MAP_EXTERNAL_SPARSE", MapSparse},
    {"UVM_UNMAP_EXTERNAL", UnmapExternal, true},
    {"UVM_MIGRATE", Migrate},
    {"UVM_MIGRATE_RANGE_GROUP", Migrate},
    {"UVM_SET_PREFERRED_LOCATION",
     [](const Step& step) {
       Advise(step, "set-preferred-location", Uuid(step.args, "preferredLocation"));
     }},
    {"UVM_UNSET_PREFERRED_LOCATION",
     [](const Step& step) { Advise(step, "unset-preferred-location"); }},
    {"UVM_SET_ACCESSED_BY",
     [](const Step& step) { Advise(step, "set-accessed-by", Uuid(step.args, "accessedByUuid")); }},
    {"UVM_UNSET_ACCESSED_BY",
     [](const Step& step) {
       Advise(step, "unset-accessed-by", Uuid(step.args, "accessedByUuid"));
     }},
    {"UVM_ENABLE_READ_DUPLICATION", [](const Step& step) { Advise(step, "set-read-mostly"); }},
    {"UVM_DISABLE_READ_DUPLICATION", [](const Step& step) { Advise(step, "unset-read-mostly"); }},
    {"UVM_DISCARD",
     [](const Step& step) {
       ReportHint(step, OperationKind::kMemoryAdvise, "discard", step.args.Number("base"));
     }},
};

}  // namespace

std::span<const CallHandler> UvmHandlers() { return kUvmHandlers; }

}  // namespace nvtap::graph
