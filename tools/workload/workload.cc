#include "tools/workload/workload.h"

#include <sys/mman.h>

#include <chrono>
#include <cstdio>
#include <map>
#include <thread>

#include "base/file.h"
#include "base/json_writer.h"
#include "tools/workload/copies.h"
#include "tools/workload/cuda.h"
#include "tools/workload/images.h"
#include "tools/workload/known_work.h"

namespace nvtap {
namespace {

// Old enough for every supported driver to compile, for any GPU from Turing on.
constexpr char kModuleText[] = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry nothing() { ret; }
)";

// Block N writes to page N.
constexpr char kTouchText[] = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry touch(.param .u64 start) {
  .reg .u32 %page;
  .reg .u64 %at;
  ld.param.u64 %at, [start];
  mov.u32 %page, %ctaid.x;
  mad.wide.u32 %at, %page, 4096, %at;
  st.u32 [%at], %page;
  ret;
}
)";

// CUmem_advise.
constexpr int kSetReadMostly = 1;
constexpr int kSetPreferredLocation = 3;
constexpr int kSetAccessedBy = 5;

class Line {
 public:
  explicit Line(std::string_view type) {
    Text("type", type).Number("pid", getpid()).Number("tid", gettid());
  }

  Line& Number(std::string_view key, int64_t value) {
    JsonMembers(members_).Signed(key, value);
    return *this;
  }
  Line& Text(std::string_view key, std::string_view value) {
    JsonMembers(members_).Key(key).Text(value);
    return *this;
  }
  // In one write, so that the lines of several threads or processes do not mix.
  absl::Status Print() const {
    if (WriteAll(STDOUT_FILENO, AsBytes(Cat("{", members_, "}\n")))) return absl::OkStatus();
    return SystemError("cannot write to standard output");
  }

 private:
  std::string members_;
};

absl::Status PrintGpu(int gpu) {
  char name[256] = {};
  char pci[32] = {};
  uint8_t uuid[16] = {};
  size_t memory = 0;
  RETURN_IF_ERROR(cuda::kDeviceGetName(name, sizeof name - 1, gpu));
  RETURN_IF_ERROR(cuda::kDeviceGetPciBusId(pci, sizeof pci - 1, gpu));
  RETURN_IF_ERROR(cuda::kDeviceGetUuid(uuid, gpu));
  RETURN_IF_ERROR(cuda::kDeviceTotalMem(&memory, gpu));
  std::string uuid_text;
  AppendHexBytes(uuid_text, uuid);
  for (const size_t dash : {20, 16, 12, 8}) uuid_text.insert(dash, "-");
  return Line("gpu")
      .Number("gpu", gpu)
      .Text("name", name)
      .Text("uuid", "GPU-" + uuid_text)
      .Text("pci", pci)
      .Number("memory", memory)
      .Print();
}

absl::Status Wait(const std::string& path) {
  RETURN_IF_ERROR(Line("wait").Text("file", path).Print());
  if (path.empty()) {
    for (int c = 0; c != '\n' && c != EOF;) c = std::getchar();
    return absl::OkStatus();
  }
  constexpr std::chrono::minutes kTimeout(10);
  const auto deadline = std::chrono::steady_clock::now() + kTimeout;
  while (access(path.c_str(), F_OK) != 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      return Error(path, " did not appear within ", kTimeout.count(), " minutes");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return absl::OkStatus();
}

absl::Status TouchFromBothSides(cuda::Pointer start, size_t size) {
  std::memset(reinterpret_cast<void*>(start), 1, size);
  cuda::Handle module = nullptr;
  cuda::Handle kernel = nullptr;
  void* arguments[] = {&start};
  RETURN_IF_ERROR(cuda::kModuleLoadData(&module, kTouchText));
  RETURN_IF_ERROR(cuda::kModuleGetFunction(&kernel, module, "touch"));
  RETURN_IF_ERROR(
      cuda::kLaunchKernel(kernel, size / 4096, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  RETURN_IF_ERROR(cuda::kCtxSynchronize());
  return cuda::kModuleUnload(module);
}

// Contexts and allocations are each numbered from 0 in the order in which they were made.
class Workload {
 public:
  absl::Status Run(const Step& step);
  absl::Status TearDown();

 private:
  struct Context {
    cuda::Handle handle = nullptr;
    int gpu = 0;
    bool primary = false;
    cuda::Handle module = nullptr;
    cuda::Handle known_kernels = nullptr;
  };
  struct Allocation {
    Action action{};
    int64_t context = 0;
    int gpu = 0;
    cuda::Pointer pointer = 0;
    size_t size = 0;
  };

  absl::Status RunInContext(const Step& step, Context& context);
  absl::StatusOr<Context*> FindContext(int64_t index);
  absl::Status Use(int64_t index);
  absl::Status Create(int gpu, bool primary);
  absl::Status Destroy(int64_t index);
  absl::Status Allocate(Action action, size_t size, int gpu);
  absl::Status Free(int64_t index);
  absl::Status Steer(Action action, int place);
  static Line Describe(std::string_view type, int64_t index, const Allocation& allocation);

  std::map<int64_t, Context> contexts_;
  std::map<int64_t, Allocation> allocations_;
  int64_t contexts_made_ = 0;
  int64_t allocations_made_ = 0;
  int64_t current_ = -1;
};

absl::Status Workload::Run(const Step& step) {
  switch (step.action) {
    case Action::kContext:
    case Action::kPrimary:
      return Create(step.number.value_or(0), step.action == Action::kPrimary);
    case Action::kUse:
      return Use(step.number.value_or(0));
    case Action::kDestroy:
      return Destroy(step.number.value_or(current_));
    case Action::kFree:
      if (allocations_.empty()) return Error("there is no allocation to free");
      return Free(step.number.value_or(allocations_.rbegin()->first));
    case Action::kWait:
      return Wait(step.path);
    case Action::kExit:
      RETURN_IF_ERROR(Line("exit").Print());
      _exit(0);
    default:
      ASSIGN_OR_RETURN(Context * context, FindContext(current_));
      return RunInContext(step, *context);
  }
}

absl::Status Workload::RunInContext(const Step& step, Context& context) {
  const int64_t number = step.number.value_or(0);
  Line line(ActionName(step.action));
  line.Number("context", current_).Number("gpu", context.gpu);
  switch (step.action) {
    case Action::kAlloc:
    case Action::kPinned:
    case Action::kRegister:
    case Action::kManaged:
      return Allocate(step.action, number, context.gpu);
    case Action::kMemInfo: {
      size_t free = 0;
      size_t total = 0;
      RETURN_IF_ERROR(cuda::kMemGetInfo(&free, &total));
      return line.Number("free", free).Number("total", total).Print();
    }
    case Action::kPeer:
    case Action::kUnpeer: {
      ASSIGN_OR_RETURN(const Context* peer, FindContext(number));
      RETURN_IF_ERROR(step.action == Action::kPeer ? cuda::kCtxEnablePeerAccess(peer->handle, 0)
                                                   : cuda::kCtxDisablePeerAccess(peer->handle));
      return line.Number("peer_gpu", peer->gpu).Print();
    }
    case Action::kModule:
      RETURN_IF_ERROR(cuda::kModuleLoadData(&context.module, kModuleText));
      return line.Print();
    case Action::kLaunch: {
      if (context.module == nullptr) return Error("launch needs a module step in its context");
      cuda::Handle kernel = nullptr;
      RETURN_IF_ERROR(cuda::kModuleGetFunction(&kernel, context.module, "nothing"));
      for (int64_t i = 0; i < step.number.value_or(1); ++i) {
        RETURN_IF_ERROR(
            cuda::kLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, nullptr, nullptr, nullptr));
      }
      RETURN_IF_ERROR(cuda::kCtxSynchronize());
      return line.Print();
    }
    case Action::kUnload:
      if (context.module == nullptr) return Error("there is no module to unload");
      RETURN_IF_ERROR(cuda::kModuleUnload(std::exchange(context.module, nullptr)));
      return line.Print();
    case Action::kCopy:
      RETURN_IF_ERROR(CopyBothWays(number));
      return line.Print();
    case Action::kReadBack:
      RETURN_IF_ERROR(ReadBackIndirectly(number));
      return line.Print();
    case Action::kKnown:
      RETURN_IF_ERROR(DoKnownWork(number));
      return line.Print();
    case Action::kLoop:
    case Action::kBursts: {
      if (context.known_kernels == nullptr) {
        ASSIGN_OR_RETURN(context.known_kernels, LoadKnownKernels());
      }
      const auto launch = step.action == Action::kLoop ? LaunchInALoop : LaunchInBursts;
      ASSIGN_OR_RETURN(const LoopCost cost, launch(context.known_kernels, number));
      return line.Number("wall_ns", cost.wall_ns).Number("cpu_ns", cost.cpu_ns).Print();
    }
    case Action::kReadSpeed: {
      ASSIGN_OR_RETURN(const int64_t speed, MeasurePushbufferReads());
      return line.Number("bytes_per_second", speed).Print();
    }
    case Action::kBlock:
      RETURN_IF_ERROR(BlockAStream([&] { Wait(step.path).IgnoreError(); }));
      return line.Print();
    case Action::kStall:
      RETURN_IF_ERROR(cuda::kLaunchHostFunc(
          nullptr, [](void* path) { Wait(static_cast<const char*>(path)).IgnoreError(); },
          const_cast<char*>(step.path.c_str())));
      RETURN_IF_ERROR(cuda::kCtxSynchronize());
      return line.Print();
    case Action::kLoad:
    case Action::kLoadMapped:
    case Action::kLoadPatched:
    case Action::kLoadPath:
    case Action::kLoadWrapped:
    case Action::kLoadSlowly:
    case Action::kLoadRuntime:
    case Action::kLoadCupy:
    case Action::kLink: {
      const auto pause = [&] { Wait(step.path + ".go").IgnoreError(); };
      ASSIGN_OR_RETURN(context.module, LoadImage(step.action, step.path, pause));
      return line.Text("file", step.path).Print();
    }
    default:
      return Steer(step.action, number);
  }
}

absl::Status Workload::TearDown() {
  while (!allocations_.empty()) {
    RETURN_IF_ERROR(Use(allocations_.rbegin()->second.context));
    RETURN_IF_ERROR(Free(allocations_.rbegin()->first));
  }
  while (!contexts_.empty()) RETURN_IF_ERROR(Destroy(contexts_.rbegin()->first));
  return Line("done").Print();
}

absl::StatusOr<Workload::Context*> Workload::FindContext(int64_t index) {
  if (index < 0) return Error("there is no current context; put a context step first");
  const auto found = contexts_.find(index);
  if (found == contexts_.end()) return Error("there is no context ", index);
  return &found->second;
}

absl::Status Workload::Use(int64_t index) {
  ASSIGN_OR_RETURN(const Context* context, FindContext(index));
  current_ = index;
  return cuda::kCtxSetCurrent(context->handle);
}

absl::Status Workload::Create(int gpu, bool primary) {
  Context context{.gpu = gpu, .primary = primary};
  RETURN_IF_ERROR(primary ? cuda::kPrimaryCtxRetain(&context.handle, gpu)
                          : cuda::kCtxCreate(&context.handle, 0, gpu));
  contexts_[contexts_made_] = context;
  RETURN_IF_ERROR(Use(contexts_made_++));
  return Line("context")
      .Number("context", current_)
      .Number("gpu", gpu)
      .Text("kind", primary ? "primary" : "own")
      .Print();
}

absl::Status Workload::Destroy(int64_t index) {
  ASSIGN_OR_RETURN(const Context* context, FindContext(index));
  const int64_t previous = current_;
  RETURN_IF_ERROR(Use(index));
  if (context->module != nullptr) RETURN_IF_ERROR(cuda::kModuleUnload(context->module));
  RETURN_IF_ERROR(context->primary ? cuda::kPrimaryCtxRelease(context->gpu)
                                   : cuda::kCtxDestroy(context->handle));
  RETURN_IF_ERROR(Line("destroy").Number("context", index).Number("gpu", context->gpu).Print());
  std::erase_if(allocations_, [&](const auto& entry) { return entry.second.context == index; });
  contexts_.erase(index);
  current_ = -1;
  if (contexts_.empty()) return absl::OkStatus();
  return Use(contexts_.contains(previous) ? previous : contexts_.rbegin()->first);
}

absl::Status Workload::Allocate(Action action, size_t size, int gpu) {
  cuda::Pointer pointer = 0;
  if (action == Action::kAlloc) {
    RETURN_IF_ERROR(cuda::kMemAlloc(&pointer, size));
  } else if (action == Action::kPinned) {
    RETURN_IF_ERROR(cuda::kMemAllocHost(&pointer, size));
  } else if (action == Action::kManaged) {
    RETURN_IF_ERROR(cuda::kMemAllocManaged(&pointer, size, cuda::kAttachGlobal));
  } else {
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return SystemError("cannot map ", size, " bytes");
    pointer = reinterpret_cast<cuda::Pointer>(pages);
    RETURN_IF_ERROR(cuda::kMemHostRegister(pointer, size, 0));
  }
  const int64_t index = allocations_made_++;
  allocations_[index] = {action, current_, gpu, pointer, size};
  return Describe("alloc", index, allocations_[index]).Print();
}

absl::Status Workload::Free(int64_t index) {
  const auto entry = allocations_.extract(index);
  if (entry.empty()) return Error("there is no allocation ", index);
  const Allocation& allocation = entry.mapped();
  if (allocation.action == Action::kPinned) {
    RETURN_IF_ERROR(cuda::kMemFreeHost(allocation.pointer));
  } else if (allocation.action == Action::kRegister) {
    RETURN_IF_ERROR(cuda::kMemHostUnregister(allocation.pointer));
    munmap(reinterpret_cast<void*>(allocation.pointer), allocation.size);
  } else {
    RETURN_IF_ERROR(cuda::kMemFree(allocation.pointer));
  }
  return Describe("free", index, allocation).Print();
}

absl::Status Workload::Steer(Action action, int place) {
  auto newest = allocations_.rbegin();
  while (newest != allocations_.rend() && newest->second.action != Action::kManaged) ++newest;
  if (newest == allocations_.rend()) {
    return Error(ActionName(action), " needs a managed step first");
  }
  const auto& [index, allocation] = *newest;
  if (action == Action::kTouch) {
    RETURN_IF_ERROR(TouchFromBothSides(allocation.pointer, allocation.size));
    return Describe("touch", index, allocation).Print();
  }
  if (action == Action::kPrefetch) {
    RETURN_IF_ERROR(cuda::kMemPrefetchAsync(allocation.pointer, allocation.size, place, nullptr));
    RETURN_IF_ERROR(cuda::kCtxSynchronize());
  } else {
    const int advice = action == Action::kReadMostly ? kSetReadMostly
                       : action == Action::kPrefer   ? kSetPreferredLocation
                                                     : kSetAccessedBy;
    RETURN_IF_ERROR(cuda::kMemAdvise(allocation.pointer, allocation.size, advice, place));
  }
  Line line = Describe(ActionName(action), index, allocation);
  if (action != Action::kReadMostly) line.Text("place", place == cuda::kCpu ? "cpu" : Cat(place));
  return line.Print();
}

Line Workload::Describe(std::string_view type, int64_t index, const Allocation& allocation) {
  const std::string_view kind = allocation.action == Action::kAlloc ? "device"
                                : allocation.action == Action::kRegister
                                    ? "registered"
                                    : ActionName(allocation.action);
  return Line(type)
      .Number("allocation", index)
      .Text("kind", kind)
      .Number("size", allocation.size)
      .Text("pointer", Hex(allocation.pointer))
      .Number("context", allocation.context)
      .Number("gpu", allocation.gpu);
}

}  // namespace

absl::Status StartCuda() {
  RETURN_IF_ERROR(cuda::LoadLibrary());
  RETURN_IF_ERROR(cuda::kInit(0));
  int gpus = 0;
  RETURN_IF_ERROR(cuda::kDeviceGetCount(&gpus));
  for (int gpu = 0; gpu < gpus; ++gpu) RETURN_IF_ERROR(PrintGpu(gpu));
  return absl::OkStatus();
}

absl::Status RunScript(std::span<const Step> steps) {
  Workload workload;
  for (const Step& step : steps) RETURN_IF_ERROR(workload.Run(step));
  return workload.TearDown();
}

}  // namespace nvtap
