// The escapes that make, free and map the resource manager's objects.

#include <utility>

#include "decoder/graph/handlers/handler.h"

namespace nvtap::graph {
namespace {

using enum ObjectKind;

constexpr std::pair<std::string_view, ObjectKind> kKindOfResource[] = {
    {"RmClientResource", kClient},
    {"Device", kDevice},
    {"VideoMemory", kVideoMemory},
    {"SystemMemory", kSystemMemory},
    {"OsDescMemory", kPinnedMemory},
    {"VirtualMemory", kVirtualMemory},
    {"VirtualMemoryRange", kVirtualMemory},
    {"VaSpaceApi", kVaSpace},
    {"KernelCtxShareApi", kContextShare},
    {"KernelChannelGroupApi", kGroup},
    {"KernelChannel", kChannel},
    {"KernelSMDebuggerSession", kDebugger},
    {"Profiler", kProfiler},
    {"ProfilerCtx", kProfiler},
    {"ProfilerDev", kProfiler},
    {"P2PApi", kPeerLink},
};

// The last byte of a class number is the same in every GPU generation. It tells compute objects
// from 3D ones, and covers the GPUs that the tables lack: those before Turing, and the newest.
ObjectKind KindOfNumber(uint32_t number) {
  if (number <= 0xff) return kOther;
  return (number & 0xff) == 0xc0 ? kCompute : (number & 0xff) == 0x6f ? kChannel : kOther;
}

ObjectKind KindOf(const Class& object_class) {
  for (const auto& [name, kind] : kKindOfResource) {
    if (object_class.resource == name) return kind;
  }
  const bool undecided =
      object_class.resource.empty() || object_class.resource == "KernelGraphicsObject";
  return undecided ? KindOfNumber(object_class.number) : kOther;
}

std::optional<uint64_t> SizeFromLimit(std::optional<uint64_t> limit) {
  return limit ? std::optional(*limit + 1) : std::nullopt;
}

void AddNeed(ObjectSpec& spec, std::optional<uint32_t> handle) {
  if (handle) spec.needs.push_back(*handle);
}

void ReadPinnedPages(const Abi& abi, const NamedFields& fields, ObjectSpec& spec) {
  spec.size = SizeFromLimit(fields.Number("limit"));
  // The driver replaces the descriptor with its own list of pages.
  const NamedFields given = fields.AtEntry();
  if (ValueName(abi, "NVOS32_DESCRIPTOR_TYPE_", given.Number("descriptorType")) ==
      "VIRTUAL_ADDRESS") {
    spec.address = given.Number("descriptor");
  }
}

// The needs are those that the driver declares with refAddDependant.
void ReadClassParams(const Abi& abi, const NamedFields& params, ObjectSpec& spec) {
  switch (spec.kind) {
    case kDevice:
      spec.device_instance = params.Number("deviceId");
      break;
    case kVideoMemory:
    case kSystemMemory:
      spec.size = params.Number("size");
      break;
    case kPinnedMemory:
      ReadPinnedPages(abi, params, spec);
      break;
    case kChannel:
      AddNeed(spec, params.Handle("hContextShare"));
      AddNeed(spec, params.Handle("hUserdMemory", 0));
      [[fallthrough]];
    case kGroup:
      if (const std::optional<uint32_t> engine = params.Handle("engineType")) {
        spec.engine = ValueName(abi, "NV2080_ENGINE_TYPE_", engine);
      }
      [[fallthrough]];
    case kContextShare:
      spec.needs_unknown = !params.Number("hVASpace");
      AddNeed(spec, params.Handle("hVASpace"));
      break;
    case kVirtualMemory:
      // All ones asks for the device's own VA space (mem_mgr/virt_mem_range.c).
      if (params.Handle("hVASpace") != UINT32_MAX) AddNeed(spec, params.Handle("hVASpace"));
      break;
    case kDebugger:
      spec.target_client = params.Handle("hAppClient");
      spec.target_handle = params.Handle("hClass3dObject");
      break;
    case kProfiler:
      spec.target_client = params.Handle("hClientTarget");
      spec.target_handle = params.Handle("hContextTarget");
      break;
    case kPeerLink:
      AddNeed(spec, params.Handle("hSubDevice"));
      AddNeed(spec, params.Handle("hPeerSubDevice"));
      break;
    default:
      break;
  }
}

ObjectSpec SpecOfClass(const Step& step, const Class* object_class) {
  if (object_class == nullptr) {
    const ObjectKind kind = KindOfNumber(step.call.id.value_or(0));
    return {.kind = kind == kOther ? kUnknownClass : kind};
  }
  const auto find = [object_class] { return KindOf(*object_class); };
  return {.kind = object_class == step.call.object_class ? step.object_kinds.Find(step.call, find)
                                                         : find(),
          .class_name = object_class->name};
}

void AddObject(const Step& step, std::optional<uint32_t> client_handle,
               std::optional<uint32_t> parent, std::optional<uint32_t> handle, ObjectSpec&& spec) {
  Client* client = step.UseClient(client_handle);
  if (client == nullptr || !handle) return step.GiveUp(client);
  spec.handle = *handle;
  spec.parent = parent.value_or(client->handle);
  step.objects.Add(*client, spec);
}

void FreeObject(const Step& step, std::optional<uint32_t> client_handle,
                std::optional<uint32_t> handle) {
  Client* client = step.UseClient(client_handle);
  if (client != nullptr && handle) step.objects.Free(*client, *handle, Cause::kCall);
}

// The address comes with the mmap of the file that the call names, where the trace has mmaps.
void PrepareCpuMapping(const Step& step, std::optional<uint32_t> client,
                       std::optional<uint32_t> handle, std::optional<uint64_t> offset,
                       std::optional<uint64_t> size) {
  MappingSource source = step.objects.SourceOf(client, handle);
  source.offset = offset;
  if (!step.trace_has_mmaps) {
    Operation operation = Describe(source, "cpu");
    operation.size = size;
    return step.Emit(OperationKind::kMemoryMap, std::move(operation));
  }
  source.earlier_call = step.shared.reporter.sequence();
  source.partial |= step.shared.reporter.doubtful();
  if (File* file = step.files.FindLinked(step.caller, step.call.body, step.args.Number("fd"))) {
    file->armed = std::make_unique<MappingSource>(source);
  }
}

void Alloc(const Step& step) {
  const NamedFields& args = step.args;
  ObjectSpec spec = SpecOfClass(step, step.call.object_class);
  const std::optional<uint32_t> handle = step.changed();
  if (spec.kind == kClient) {
    if (!handle) return step.GiveUp();
    return step.objects.AddClient(step.caller, Files::KeyOf(step.call.body.call, step.caller),
                                  *handle, spec.class_name);
  }
  ReadClassParams(*step.call.abi, step.params, spec);
  AddObject(step, step.client(), args.Handle("hObjectParent"), handle, std::move(spec));
}

void AllocMemory(const Step& step) {
  const Abi& abi = *step.call.abi;
  const NamedFields args = step.args.Struct("params");
  const std::optional<uint32_t> client = args.Handle("hRoot");
  const std::optional<uint32_t> handle = args.Handle("hObjectNew");
  ObjectSpec spec = SpecOfClass(step, step.call.object_class);
  if (spec.kind == kClient) return step.GiveUp();
  spec.size = SizeFromLimit(args.Number("limit"));
  if (spec.kind == kPinnedMemory) spec.address = args.Number("pMemory");
  AddObject(step, client, args.Handle("hObjectParent"), handle, ObjectSpec(spec));

  // The conditions of unix/src/escape.c.
  const std::optional<uint64_t> flags = args.Number("flags");
  if (spec.kind == kSystemMemory && FlagName(abi, "NVOS02_FLAGS_", "ALLOC", flags) != "NONE" &&
      FlagName(abi, "NVOS02_FLAGS_", "MAPPING", flags) != "NO_MAP") {
    PrepareCpuMapping(step, client, handle, 0, spec.size);
  }
}

void AllocContextDma(const Step& step) {
  // This struct's "parent" is the client; the object hangs from the device of its memory.
  const std::optional<uint32_t> client_handle = step.args.Handle("hObjectParent");
  const std::optional<uint32_t> memory_handle = step.args.Handle("hMemory");
  Client* client = step.UseClient(client_handle);
  const Object* memory = client == nullptr ? nullptr : client->Find(memory_handle);
  const Class* object_class = step.call.abi->FindClass(step.args.Number("hClass").value_or(0));
  ObjectSpec spec{.kind = kOther, .class_name = object_class != nullptr ? object_class->name : ""};
  AddNeed(spec, memory_handle);
  AddObject(step, client_handle,
            memory != nullptr && memory->parent() != nullptr
                ? std::optional(memory->parent()->handle)
                : std::nullopt,
            step.args.Handle("hObjectNew"), std::move(spec));
}

void VidHeapControl(const Step& step) {
  const Abi& abi = *step.call.abi;
  const std::optional<uint32_t> client = step.args.Handle("hRoot");
  const NamedFields data = step.args.Struct("data");
  const auto add = [&](ObjectSpec spec, std::optional<uint32_t> handle) {
    AddObject(step, client, step.args.Handle("hObjectParent"), handle, std::move(spec));
  };
  const auto allocate = [&](const NamedFields& request) {
    if (!request.Number("attr")) return step.GiveUp(step.UseClient(client));
    ObjectSpec spec = SpecOfClass(step, abi.FindClass(HeapClassName(abi, request)));
    spec.size = request.Number("size");
    if (spec.kind == kVirtualMemory) AddNeed(spec, step.args.Handle("hVASpace"));
    add(std::move(spec), request.Handle("hMemory"));
  };

  const std::string_view function =
      ValueName(abi, "NVOS32_FUNCTION_", step.args.Number("function"));
  if (function == "ALLOC_SIZE") {
    allocate(data.Struct("AllocSize"));
  } else if (function == "ALLOC_SIZE_RANGE") {
    allocate(data.Struct("AllocSizeRange"));
  } else if (function == "ALLOC_TILED_PITCH_HEIGHT") {
    allocate(data.Struct("AllocTiledPitchHeight"));
  } else if (function == "ALLOC_DEPTH_WIDTH_HEIGHT") {
    allocate(data.Struct("AllocDepthWidthHeight"));
  } else if (function == "ALLOC_OS_DESCRIPTOR") {
    ObjectSpec spec = SpecOfClass(step, abi.FindClass("NV01_MEMORY_SYSTEM_OS_DESCRIPTOR"));
    ReadPinnedPages(abi, data.Struct("AllocOsDesc"), spec);
    add(std::move(spec), data.Handle("AllocOsDesc.hMemory"));
  } else if (function == "HW_ALLOC") {
    add(SpecOfClass(step, abi.FindClass("NV01_MEMORY_HW_RESOURCES")),
        data.Handle("HwAlloc.hResourceHandle"));
  } else if (function == "FREE") {
    FreeObject(step, client, data.Handle("Free.hMemory"));
  } else if (function == "HW_FREE") {
    FreeObject(step, client, data.Handle("HwFree.hResourceHandle"));
  }
}

void Free(const Step& step) { FreeObject(step, step.client(), step.changed()); }

void Duplicate(const Step& step) {
  const NamedFields& args = step.args;
  Client* client = step.UseClient(args.Handle("hClient"));
  const std::optional<uint32_t> handle = args.Handle("hObject");
  if (client == nullptr || !handle) return step.GiveUp(client);
  step.objects.AddCopy(*client, args.Handle("hParent").value_or(client->handle), *handle,
                       step.objects.CopyOf(args.Handle("hClientSrc"), args.Handle("hObjectSrc")),
                       OperationKind::kObjectDuplicate);
}

void Share(const Step& step) {
  ReportShare(step, step.args.Handle("hObject"), step.args.Struct("sharePolicy"));
}

void MapForCpu(const Step& step) {
  const NamedFields args = step.args.Struct("params");
  step.UseClient(args.Handle("hClient"));
  PrepareCpuMapping(step, args.Handle("hClient"), args.Handle("hMemory"), args.Number("offset"),
                    args.Number("length"));
}

void UnmapForCpu(const Step& step) {
  // The addresses stay in the process until its munmap.
  if (step.trace_has_mmaps) return;
  const MappingSource source =
      step.objects.SourceOf(step.args.Handle("hClient"), step.args.Handle("hMemory"));
  step.Emit(OperationKind::kMemoryUnmap, Describe(source, "cpu"), Cause::kCall);
}

void MapForGpu(const Step& step) {
  const NamedFields& args = step.args;
  Client* client = step.UseClient(args.Handle("hClient"));
  const std::optional<uint32_t> space = args.Handle("hDma");
  const std::optional<uint64_t> address = args.AtExit().Number("dmaOffset");
  if (client == nullptr || !space || !address) return;
  MappingSpec spec{.address = *address,
                   .size = args.Number("length").value_or(0),
                   .source = step.objects.SourceOf(client->handle, args.Handle("hMemory"))};
  spec.source.offset = args.Number("offset");
  const Object* device = client->Find(args.Handle("hDevice"));
  spec.source.SetGpu(NameOf(device != nullptr ? device->gpu : nullptr));
  step.objects.MapForGpu(*client, *space, std::move(spec));
}

void UnmapForGpu(const Step& step) {
  const NamedFields& args = step.args;
  Client* client = step.UseClient(args.Handle("hClient"));
  const std::optional<uint32_t> space = args.Handle("hDma");
  const std::optional<uint64_t> address = args.Number("dmaOffset");
  if (client == nullptr || !space || !address) return;
  // Without a size, which older drivers do not take, the whole mapping goes.
  if (const uint64_t size = args.Number("size").value_or(0); size != 0) {
    client->gpu_mappings.Unmap(*space, *address, size, Cause::kCall);
  } else if (!client->gpu_mappings.UnmapStartingAt(*space, *address, Cause::kCall)) {
    step.Emit(OperationKind::kMemoryUnmap,
              {.partial = true,
               .space = "gpu",
               .address = address,
               .client = client->handle,
               .handle = args.Handle("hMemory")},
              Cause::kCall);
  }
}

void ExportToDmaBuf(const Step& step) {
  const std::optional<uint32_t> client = step.args.Handle("hClient");
  const uint64_t count =
      std::min<uint64_t>(step.args.Number("numObjects").value_or(0), step.args.Capacity("handles"));
  for (uint64_t i = 0; i < count; ++i) {
    const std::optional<uint32_t> handle = step.args.Handle("handles", i);
    // A dma-buf is no GPU file, so its close is not in the trace.
    if (const MemoryRef memory = step.objects.MemoryOf(client, handle)) memory->escaped = true;
    Operation operation = step.objects.Describe(client, handle);
    operation.action = "dma-buf";
    step.Emit(OperationKind::kObjectExport, std::move(operation));
  }
}

void CardInfo(const Step& step) {
  for (uint64_t i = 0;; ++i) {
    const NamedFields card = step.args.AtExit().Element(i);
    if (card.Number("valid") == 0) continue;
    const std::optional<uint64_t> id = card.Number("gpu_id");
    if (!id) return;
    const NamedFields pci = card.Struct("pci_info");
    step.caller.gpus.LearnPci(
        *id, NameOfPci(pci.Number("domain").value_or(0), pci.Number("bus").value_or(0),
                       pci.Number("slot").value_or(0), pci.Number("function").value_or(0)));
  }
}

constexpr CallHandler kEscapeHandlers[] = {
    {"NV_ESC_RM_ALLOC", Alloc, true},
    {"NV_ESC_RM_ALLOC_OBJECT", Alloc, true},
    {"NV_ESC_RM_ALLOC_MEMORY", AllocMemory, true},
    {"NV_ESC_RM_ALLOC_CONTEXT_DMA2", AllocContextDma},
    {"NV_ESC_RM_VID_HEAP_CONTROL", VidHeapControl, true},
    {"NV_ESC_RM_FREE", Free, true},
    {"NV_ESC_RM_DUP_OBJECT", Duplicate, true},
    {"NV_ESC_RM_SHARE", Share},
    {"NV_ESC_RM_MAP_MEMORY", MapForCpu},
    {"NV_ESC_RM_UNMAP_MEMORY", UnmapForCpu},
    {"NV_ESC_RM_MAP_MEMORY_DMA", MapForGpu},
    {"NV_ESC_RM_UNMAP_MEMORY_DMA", UnmapForGpu},
    {"NV_ESC_EXPORT_TO_DMABUF_FD", ExportToDmaBuf, true},
    {"NV_ESC_CARD_INFO", CardInfo},
};

}  // namespace

std::span<const CallHandler> EscapeHandlers() { return kEscapeHandlers; }

}  // namespace nvtap::graph
