#include "tools/workload/known_work.h"

#include <sys/uio.h>

#include <atomic>
#include <cstring>
#include <ctime>
#include <string>

#include "base/file.h"
#include "tools/workload/cuda.h"
#include "tools/workload/images.h"

namespace nvtap {
namespace {

using cuda::Function;
using cuda::Handle;
using cuda::Pointer;

constexpr std::string_view kSecret = "SeCrEt!!";
constexpr unsigned kNonBlocking = 1;
constexpr unsigned kWithoutTiming = 2;

constexpr Function<Handle*, unsigned> kStreamCreate{"cuStreamCreate"};
constexpr Function<Handle*, unsigned> kEventCreate{"cuEventCreate"};
constexpr Function<Handle, Handle> kEventRecord{"cuEventRecord"};
constexpr Function<Handle, Handle, unsigned> kStreamWaitEvent{"cuStreamWaitEvent"};
constexpr Function<Handle, Pointer, uint32_t, unsigned> kStreamWaitValue{"cuStreamWaitValue32_v2"};
constexpr Function<Handle, int> kBeginCapture{"cuStreamBeginCapture_v2"};
constexpr Function<Handle, Handle*> kEndCapture{"cuStreamEndCapture"};
constexpr Function<Handle*, Handle, uint64_t> kInstantiate{"cuGraphInstantiateWithFlags"};
constexpr Function<Handle, Handle, void*> kGraphUpdate{"cuGraphExecUpdate_v2"};
constexpr Function<Handle, Handle> kGraphLaunch{"cuGraphLaunch"};

// The stores are never made, so it is safe on a real GPU.
std::string KernelText(std::string_view name, int first_value, int stores = 1) {
  std::string text = Cat(".visible .entry ", name, R"((.param .u64 argument) {
  .reg .u64 %at;
  .reg .pred %skip;
  ld.param.u64 %at, [argument];
  setp.ne.u64 %skip, %at, 0;
  @%skip ret;
)");
  for (int i = 0; i < stores; ++i) {
    text += Cat("  st.volatile.u32 [%at+", 4 * i, "], ", first_value + 7777 * i, ";\n");
  }
  return text + "  ret;\n}\n";
}

class Work {
 public:
  explicit Work(Handle module = nullptr) : module_(module) {}

  absl::Status Prepare(int large_stores = 1) {
    ASSIGN_OR_RETURN(module_, LoadKnownKernels(large_stores));
    RETURN_IF_ERROR(kStreamCreate(&first, kNonBlocking));
    RETURN_IF_ERROR(kStreamCreate(&second_, kNonBlocking));
    return kEventCreate(&event_, kWithoutTiming);
  }

  absl::Status LaunchAlpha(int64_t count, Handle stream = nullptr) {
    Handle kernel = nullptr;
    RETURN_IF_ERROR(cuda::kModuleGetFunction(&kernel, module_, "alpha"));
    // Looked up once, to leave the loop nothing but launches.
    auto* launch = reinterpret_cast<int (*)(Handle, unsigned, unsigned, unsigned, unsigned,
                                            unsigned, unsigned, unsigned, Handle, void**, void**)>(
        cuda::FindSymbol(cuda::kLaunchKernel.symbol));
    for (int64_t i = 0; i < count; ++i) {
      RETURN_IF_ERROR(
          cuda::CheckResult(cuda::kLaunchKernel.symbol,
                            launch(kernel, 2, 3, 4, 32, 2, 1, 512, stream, arguments_, nullptr)));
    }
    return absl::OkStatus();
  }

  absl::Status Launch(const char* name, unsigned grid, Handle stream = nullptr) {
    Handle kernel = nullptr;
    RETURN_IF_ERROR(cuda::kModuleGetFunction(&kernel, module_, name));
    return cuda::kLaunchKernel(kernel, grid, 1, 1, 32, 1, 1, 0, stream, arguments_, nullptr);
  }

  absl::Status LaunchInTwoStreams() {
    RETURN_IF_ERROR(Launch("beta", 5, first));
    RETURN_IF_ERROR(Order(first, second_));
    return Launch("beta", 6, second_);
  }

  absl::Status RunChain() {
    ASSIGN_OR_RETURN(const Handle chain, CaptureChain(101));
    ASSIGN_OR_RETURN(const Handle executable, RunThrice(chain));
    ASSIGN_OR_RETURN(const Handle changed, CaptureChain(201));
    uint64_t result[3] = {};
    RETURN_IF_ERROR(kGraphUpdate(executable, changed, result));
    return kGraphLaunch(executable, first);
  }

  absl::Status RunDiamond() {
    Handle graph = nullptr;
    RETURN_IF_ERROR(kBeginCapture(first, 0));
    RETURN_IF_ERROR(Launch("node", 11, first));
    RETURN_IF_ERROR(Order(first, second_));
    RETURN_IF_ERROR(Launch("node", 12, first));
    RETURN_IF_ERROR(Launch("node", 13, second_));
    RETURN_IF_ERROR(Order(second_, first));
    RETURN_IF_ERROR(Launch("node", 14, first));
    RETURN_IF_ERROR(kEndCapture(first, &graph));
    return RunThrice(graph).status();
  }

  Handle first = nullptr;

 private:
  absl::Status Order(Handle before, Handle after) {
    RETURN_IF_ERROR(kEventRecord(event_, before));
    return kStreamWaitEvent(after, event_, 0);
  }

  absl::StatusOr<Handle> CaptureChain(unsigned first_grid) {
    constexpr unsigned kNodes = 40;
    Handle graph = nullptr;
    RETURN_IF_ERROR(kBeginCapture(first, 0));
    for (unsigned i = 0; i < kNodes; ++i) RETURN_IF_ERROR(Launch("node", first_grid + i, first));
    RETURN_IF_ERROR(kEndCapture(first, &graph));
    return graph;
  }

  absl::StatusOr<Handle> RunThrice(Handle graph) {
    Handle executable = nullptr;
    RETURN_IF_ERROR(kInstantiate(&executable, graph, 0));
    for (int i = 0; i < 3; ++i) RETURN_IF_ERROR(kGraphLaunch(executable, first));
    RETURN_IF_ERROR(cuda::kCtxSynchronize());
    return executable;
  }

  Handle module_;
  Handle second_ = nullptr;
  Handle event_ = nullptr;
  void* arguments_[1] = {const_cast<char*>(kSecret.data())};
};

absl::Status Copy() {
  constexpr size_t kLargest = 1'500'000;
  std::string pageable;
  while (pageable.size() < kLargest) pageable += kSecret;
  Pointer device = 0;
  Pointer pinned = 0;
  RETURN_IF_ERROR(cuda::kMemAlloc(&device, kLargest));
  RETURN_IF_ERROR(cuda::kMemAllocHost(&pinned, kLargest));
  void* pinned_bytes = reinterpret_cast<void*>(pinned);
  std::memcpy(pinned_bytes, pageable.data(), kLargest);
  const std::pair<void*, size_t> copies[] = {{pageable.data(), 100},
                                             {pageable.data(), 3000},
                                             {pageable.data(), kLargest},
                                             {pinned_bytes, 104},
                                             {pinned_bytes, 70'000}};
  for (const auto& [host, size] : copies) {
    RETURN_IF_ERROR(cuda::kMemcpyHtoD(device, host, size));
    RETURN_IF_ERROR(cuda::kMemcpyDtoH(host, device, size));
  }
  return absl::OkStatus();
}

int64_t Now(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

absl::StatusOr<Handle> LoadKnownKernels(int large_stores) {
  return Link(Cat(".version 7.0\n.target sm_75\n.address_size 64\n", KernelText("alpha", 1),
                  KernelText("beta", 2), KernelText("node", 3), KernelText("twin_a", 4),
                  KernelText("twin_b", 4), KernelText("large", 5, large_stores)));
}

absl::Status DoKnownWork(int64_t count) {
  Work work;
  // Code of more than 64 KiB goes to the GPU through a staging buffer.
  RETURN_IF_ERROR(work.Prepare(2500));
  RETURN_IF_ERROR(work.LaunchAlpha(count));
  for (const char* twin : {"twin_a", "twin_b"}) RETURN_IF_ERROR(work.Launch(twin, 1));
  RETURN_IF_ERROR(work.LaunchInTwoStreams());
  RETURN_IF_ERROR(work.RunChain());
  RETURN_IF_ERROR(work.RunDiamond());
  RETURN_IF_ERROR(Copy());
  // Last, since a copy would overwrite the staging buffer from which its code is read.
  RETURN_IF_ERROR(work.Launch("large", 1));
  return cuda::kCtxSynchronize();
}

absl::Status BlockAStream(const std::function<void()>& pause) {
  Work work;
  Pointer word = 0;
  RETURN_IF_ERROR(work.Prepare());
  RETURN_IF_ERROR(cuda::kMemAllocHost(&word, sizeof(uint32_t)));
  const std::atomic_ref value(*reinterpret_cast<uint32_t*>(word));
  value = 0;
  // Loading a kernel can wait for all streams, so beta is loaded before one is blocked.
  RETURN_IF_ERROR(work.Launch("beta", 1, work.first));
  RETURN_IF_ERROR(work.LaunchAlpha(1, work.first));
  uint32_t awaited = 0;
  std::memcpy(&awaited, kSecret.data(), sizeof awaited);
  RETURN_IF_ERROR(kStreamWaitValue(work.first, word, awaited, 0));
  RETURN_IF_ERROR(work.Launch("beta", 1, work.first));
  pause();
  value = awaited;
  return cuda::kCtxSynchronize();
}

absl::StatusOr<LoopCost> LaunchInALoop(Handle known_kernels, int64_t count) {
  Work work(known_kernels);
  const LoopCost before{Now(CLOCK_MONOTONIC), Now(CLOCK_THREAD_CPUTIME_ID)};
  RETURN_IF_ERROR(work.LaunchAlpha(count));
  RETURN_IF_ERROR(cuda::kCtxSynchronize());
  return LoopCost{Now(CLOCK_MONOTONIC) - before.wall_ns,
                  Now(CLOCK_THREAD_CPUTIME_ID) - before.cpu_ns};
}

absl::StatusOr<LoopCost> LaunchInBursts(Handle known_kernels, int64_t count) {
  constexpr int64_t kBurst = 800;  // A queue holds 1,024.
  Work work(known_kernels);
  LoopCost cost;
  for (; count > 0; count -= kBurst) {
    const LoopCost before{Now(CLOCK_MONOTONIC), Now(CLOCK_THREAD_CPUTIME_ID)};
    RETURN_IF_ERROR(work.LaunchAlpha(std::min(count, kBurst)));
    cost.wall_ns += Now(CLOCK_MONOTONIC) - before.wall_ns;
    cost.cpu_ns += Now(CLOCK_THREAD_CPUTIME_ID) - before.cpu_ns;
    RETURN_IF_ERROR(cuda::kCtxSynchronize());
  }
  return cost;
}

absl::StatusOr<int64_t> MeasurePushbufferReads() {
  constexpr uint64_t kSize = 16 << 20;
  ASSIGN_OR_RETURN(const std::string maps, ReadFile("/proc/self/maps"));
  for (std::string_view line : Split(maps, '\n')) {
    const uint64_t start = ParseNumber(Cat("0x", TakeUntil(line, '-'))).value_or(0);
    const uint64_t end = ParseNumber(Cat("0x", TakeUntil(line, ' '))).value_or(0);
    if (line.find("/nvidiactl") == line.npos || end - start < kSize) continue;
    std::string copy(kSize, 1);
    const iovec ours{copy.data(), kSize};
    const iovec theirs{reinterpret_cast<void*>(start), kSize};
    // The first pass may have to fault pages in.
    int64_t took_ns = 0;
    for (int pass = 0; pass < 2; ++pass) {
      const int64_t began_ns = Now(CLOCK_MONOTONIC);
      if (process_vm_readv(getpid(), &ours, 1, &theirs, 1, 0) != kSize)
        return SystemError("cannot read the pushbuffers");
      took_ns = Now(CLOCK_MONOTONIC) - began_ns;
    }
    return static_cast<int64_t>(kSize) * 1'000'000'000 / took_ns;
  }
  return Error("no pushbuffers are mapped");
}

}  // namespace nvtap
