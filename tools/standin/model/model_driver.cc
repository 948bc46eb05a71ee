#include "tools/standin/model/model_driver.h"

#include <cerrno>

#include "tools/standin/model/clocks.h"
#include "tools/standin/model/controls.h"
#include "tools/standin/model/gpu.h"
#include "tools/standin/model/process_lists.h"

namespace nvtap::standin {
namespace {

constexpr uint64_t kVersionQuery = '2';
constexpr uint64_t kVersionRelaxed = '1';

// NVOS32_FUNCTION_*.
constexpr uint64_t kHeapAllocSize = 2;
constexpr uint64_t kHeapFree = 3;
constexpr uint64_t kHeapAllocOsDescriptor = 27;
constexpr uint64_t kHeapFlagVirtual = 0x80000;
constexpr bool InVideoMemory(uint64_t attr) { return (attr >> 25 & 3) == 0; }

int CheckVersion(const Fields& args, std::string_view version) {
  const std::string_view theirs = args.GetText("versionString");
  const std::string_view branch = version.substr(0, version.find('.') + 1);
  const uint64_t command = args.Get("cmd");
  args.Set("reply", 1);
  if (command != kVersionQuery &&
      (command == kVersionRelaxed ? theirs.starts_with(branch) : theirs == version)) {
    return 0;
  }
  args.SetBytes("versionString", AsBytes(version));
  return command == kVersionQuery ? 0 : -EINVAL;
}

}  // namespace

std::vector<Device> ModelDriver::Devices() const {
  std::vector<Device> devices = {{Node::kControl}, {Node::kUvm}, {Node::kUvmTools}};
  for (uint32_t gpu = 0; gpu < gpus_; ++gpu) {
    devices.push_back({Node::kGpu, static_cast<uint16_t>(gpu)});
  }
  return devices;
}

void ModelDriver::Release(uint64_t file) {
  uvm_tools_.Release(file);
  control_files_.erase(file);
  exports_.erase(file);
  range_groups_.erase(file);
  std::erase_if(clients_, [&](const auto& entry) { return entry.second.file == file; });
}

int ModelDriver::Answer(Ioctl& call) {
  if (call.name() == "UVM_DEINITIALIZE") return 0;
  if (call.shape == nullptr) return -EINVAL;
  if (!call.device.is_uvm() && !call.name().starts_with("NV_ESC_RM_")) return AnswerFrontend(call);
  const Status status = call.device.is_uvm() ? AnswerUvm(call) : AnswerRm(call);
  call.SetStatus(status == kOk ? 0 : abi_.FindConstant(status).value_or(UINT32_MAX));
  return 0;
}

void ModelDriver::DoWork() {
  uvm_tools_.DoWork();
  has_channels_ = false;
  for (auto& [client_handle, client] : clients_) {
    for (auto& [handle, object] : client.objects) {
      if (!object.channel) continue;
      has_channels_ = true;
      const Object* userd = client.Find(object.channel->queue().userd_memory);
      if (userd == nullptr || userd->gpu_address == 0) continue;
      object.channel->Drain(userd->gpu_address, pushes_per_turn_, client.address_space);
    }
  }
}

int ModelDriver::AnswerFrontend(Ioctl& call) {
  const std::string_view name = call.name();
  const Fields args = call.Args();
  if (name == "NV_ESC_CHECK_VERSION_STR") return CheckVersion(args, version_);
  if (name == "NV_ESC_CARD_INFO") DescribeCards(call);
  if (name == "NV_ESC_NUMA_INFO") args.Set("nid", UINT32_MAX);
  if (name == "NV_ESC_REGISTER_FD") {
    const std::optional<uint64_t> control_file = call.caller.InodeOf(args.Get("ctl_fd"));
    if (!control_file) return -EINVAL;
    control_files_[call.file] = *control_file;
  }
  call.SetStatus(0);
  return 0;
}

void ModelDriver::DescribeCards(Ioctl& call) const {
  const Layout* layout = call.shape->layout;
  const MutableBytes cards = call.args.bytes();
  std::fill(cards.begin(), cards.end(), 0);
  for (uint32_t gpu = 0; gpu < gpus_ && gpu < cards.size() / layout->size; ++gpu) {
    const Fields card(layout, cards.subspan(gpu * layout->size, layout->size));
    card.Set("valid", 1);
    card.Set("pci_info.bus", PciBus(gpu));
    card.Set("pci_info.vendor_id", kPciVendor);
    card.Set("pci_info.device_id", kPciDevice);
    card.Set("gpu_id", GpuId(gpu));
    card.Set("minor_number", gpu);
  }
}

ModelDriver::Status ModelDriver::AnswerUvm(Ioctl& call) {
  const std::string_view name = call.name();
  const Fields args = call.Args();
  if (name == "UVM_CREATE_RANGE_GROUP") args.Set("rangeGroupId", ++range_groups_[call.file]);
  if (name == "UVM_REGISTER_GPU") args.Set("numaNodeId", UINT32_MAX);
  if (name == "UVM_MIGRATE" && args.Get("semaphoreAddress") != 0) {
    const uint32_t payload = args.Get("semaphorePayload");
    call.caller.Write(args.Get("semaphoreAddress"), BytesOf(payload));
  }
  if (name == "UVM_MAP_EXTERNAL_ALLOCATION") {
    const auto client = clients_.find(args.Get("hClient"));
    Object* memory = client == clients_.end() ? nullptr : client->second.Find(args.Get("hMemory"));
    if (memory == nullptr) return "NV_ERR_OBJECT_NOT_FOUND";
    if (memory->gpu_address == 0) memory->gpu_address = args.Get("base") - args.Get("offset");
    client->second.address_space.AddAlias(args.Get("base"), args.Get("length"),
                                          memory->gpu_address + args.Get("offset"));
  }
  return uvm_tools_.Answer(call);
}

ModelDriver::Status ModelDriver::AnswerRm(Ioctl& call) {
  const std::string_view name = call.name();
  const Fields args = call.Args();
  if (call.params_unreadable) return "NV_ERR_INVALID_ADDRESS";
  if (name == "NV_ESC_RM_CONTROL") return Control(call);
  if (name == "NV_ESC_RM_ALLOC" || name == "NV_ESC_RM_ALLOC_OBJECT") return Allocate(call, args);
  if (name == "NV_ESC_RM_ALLOC_MEMORY") return Allocate(call, args.Member("params"));
  if (name == "NV_ESC_RM_VID_HEAP_CONTROL") return ControlHeap(call);
  if (name == "NV_ESC_RM_DUP_OBJECT") return Duplicate(call);
  if (name == "NV_ESC_RM_FREE") return Free(call, args.Get("hRoot"), args.Get("hObjectOld"));
  return kOk;
}

ModelDriver::Status ModelDriver::Allocate(Ioctl& call, const Fields& args) {
  const Class* object_class = abi_.FindClass(args.Get("hClass"));
  if (object_class == nullptr) return "NV_ERR_INVALID_CLASS";
  if (object_class->resource == "RmClientResource") return AllocateClient(call);
  const uint32_t parent = args.Get("hObjectParent");
  return Insert(call, args.Get("hRoot"), {object_class, parent}, args, "hObjectNew");
}

ModelDriver::Status ModelDriver::AllocateClient(Ioctl& call) {
  const Fields args = call.Args();
  if (!args.Has("hObjectNew")) return "NV_ERR_INVALID_CLASS";
  uint32_t handle = args.Get("hObjectNew");
  if (clients_.contains(handle)) return "NV_ERR_INSERT_DUPLICATE_NAME";
  while (handle == 0 || clients_.contains(handle)) handle = next_client_++;
  const Class* root = abi_.FindClass("NV01_ROOT_CLIENT");
  clients_[handle] = {call.file, {{handle, Object{root}}}};
  clients_[handle].pid = call.caller.Process().tid();
  args.Set("hObjectNew", handle);
  args.Set("hClass", root->number);
  call.Params().Set("hClient", handle);
  call.Params().Set("value", handle);
  return kOk;
}

ModelDriver::Status ModelDriver::Insert(Ioctl& call, uint32_t client_handle, Object object,
                                        const Fields& holder, std::string_view handle_field) {
  Client* client = FindClient(call, client_handle);
  if (client == nullptr) return "NV_ERR_INVALID_CLIENT";
  const Object* parent = client->Find(object.parent);
  if (parent == nullptr) return "NV_ERR_OBJECT_NOT_FOUND";
  uint32_t handle = holder.Get(handle_field);
  if (client->objects.contains(handle)) return "NV_ERR_INSERT_DUPLICATE_NAME";
  object.gpu = parent->gpu;
  if (const Status status = Construct(call, object); status != kOk) return status;
  while (handle == 0 || client->objects.contains(handle)) handle = next_handle_++;
  client->objects.emplace(handle, object);
  holder.Set(handle_field, handle);
  return kOk;
}

ModelDriver::Status ModelDriver::Construct(Ioctl& call, Object& object) {
  const std::string_view resource = object.object_class->resource;
  const Fields params = call.Params();
  if (resource == "Device") {
    object.gpu = params.Get("deviceId");
    if (object.gpu >= gpus_) return "NV_ERR_INVALID_ARGUMENT";
  } else if (resource == "KernelChannel") {
    object.channel_id = next_channel_id_++;
    object.channel.emplace(
        call.caller.Process(),
        Channel::Queue{.entries_address = params.Get("gpFifoOffset"),
                       .entry_count = static_cast<uint32_t>(params.Get("gpFifoEntries")),
                       .userd_memory = static_cast<uint32_t>(params.Get("hUserdMemory[0]")),
                       .userd_offset = params.Get("userdOffset[0]")});
    has_channels_ = true;
  } else if (resource == "VideoMemory" || resource == "SystemMemory") {
    const bool from_heap = call.name() == "NV_ESC_RM_VID_HEAP_CONTROL";
    const Fields memory = from_heap ? call.Args().Member("data.AllocSize") : params;
    const uint64_t size = memory.Get("size");
    if (size != 0) object.size = size;
    if (resource == "VideoMemory") object.video_bytes = size;
    if (object.video_bytes > FreeVideoBytes(object.gpu)) return "NV_ERR_NO_MEMORY";
    memory.Set("limit", size - 1);
  }
  return kOk;
}

ModelDriver::Status ModelDriver::ControlHeap(Ioctl& call) {
  const Fields args = call.Args();
  const auto insert = [&](std::string_view class_name, const Fields& holder) {
    const uint32_t parent = args.Get("hObjectParent");
    return Insert(call, args.Get("hRoot"), {abi_.FindClass(class_name), parent}, holder, "hMemory");
  };
  switch (args.Get("function")) {
    case kHeapAllocSize: {
      const Fields memory = args.Member("data.AllocSize");
      return insert((memory.Get("flags") & kHeapFlagVirtual) != 0 ? "NV50_MEMORY_VIRTUAL"
                    : InVideoMemory(memory.Get("attr"))           ? "NV01_MEMORY_LOCAL_USER"
                                                                  : "NV01_MEMORY_SYSTEM",
                    memory);
    }
    case kHeapAllocOsDescriptor:
      return insert("NV01_MEMORY_SYSTEM_OS_DESCRIPTOR", args.Member("data.AllocOsDesc"));
    case kHeapFree:
      return Free(call, args.Get("hRoot"), args.Get("data.Free.hMemory"));
    default:
      return kOk;
  }
}

ModelDriver::Status ModelDriver::Duplicate(Ioctl& call) {
  const Fields args = call.Args();
  const auto owner = clients_.find(args.Get("hClientSrc"));
  if (owner == clients_.end()) return "NV_ERR_INVALID_CLIENT";
  const Object* source = owner->second.Find(args.Get("hObjectSrc"));
  if (source == nullptr) return "NV_ERR_OBJECT_NOT_FOUND";
  const uint32_t parent = args.Get("hParent");
  return Insert(call, args.Get("hClient"), {source->object_class, parent}, args, "hObject");
}

ModelDriver::Status ModelDriver::Control(Ioctl& call) {
  const Fields args = call.Args();
  Client* client = FindClient(call, args.Get("hClient"));
  if (client == nullptr) return "NV_ERR_INVALID_CLIENT";
  const Object* object = client->Find(args.Get("hObject"));
  if (object == nullptr) return "NV_ERR_OBJECT_NOT_FOUND";
  if (call.control == nullptr) {
    AnswerClockControl(args.Get("cmd"), call.params.bytes());
    return kOk;
  }
  // This check is what makes NVIDIA's libraries a witness for the tables.
  if (version_ == abi_.version() && call.control->privilege != Privilege::kUnknown &&
      call.params_layout != nullptr && call.params.bytes().size() != call.params_layout->size) {
    return "NV_ERR_INVALID_PARAM_STRUCT";
  }
  if (const std::optional<Status> status = PassObjects(call, *client)) return *status;
  if (ListProcesses(call.control->name, clients_, object->gpu, call.Params())) return kOk;
  return AnswerControl(call.control->name, {.version = version_,
                                            .abi = abi_,
                                            .gpus = gpus_,
                                            .model = model_,
                                            .free_video_bytes = FreeVideoBytes(object->gpu),
                                            .caller = call.caller,
                                            .client = *client,
                                            .object = *object,
                                            .params = call.Params()});
}

// As in the driver, freeing a handle that does not exist succeeds.
ModelDriver::Status ModelDriver::Free(Ioctl& call, uint32_t client_handle, uint32_t handle) {
  Client* client = FindClient(call, client_handle);
  if (client == nullptr) return "NV_ERR_INVALID_CLIENT";
  client->Free(handle);
  if (client->objects.empty()) clients_.erase(client_handle);
  return kOk;
}

Client* ModelDriver::FindClient(const Ioctl& call, uint32_t handle) {
  const auto client = clients_.find(handle);
  const auto link = control_files_.find(call.file);
  const uint64_t file = link == control_files_.end() ? call.file : link->second;
  return client != clients_.end() && client->second.file == file ? &client->second : nullptr;
}

uint64_t ModelDriver::FreeVideoBytes(uint32_t gpu) const {
  uint64_t free = kVideoMemorySize;
  for (const auto& [client_handle, client] : clients_) {
    for (const auto& [handle, object] : client.objects) {
      if (object.gpu == gpu) free -= object.video_bytes;
    }
  }
  return free;
}

}  // namespace nvtap::standin
