#ifndef NVTAP_TOOLS_WORKLOAD_CUDA_H_
#define NVTAP_TOOLS_WORKLOAD_CUDA_H_

#include <cstddef>
#include <cstdint>

#include "base/status.h"

namespace nvtap::cuda {

using Handle = void*;      // A context, module, function or stream.
using Pointer = uint64_t;  // Host or device: addresses are unified.

inline constexpr int kCpu = -1;  // In place of a device.
inline constexpr unsigned kAttachGlobal = 1;

absl::Status LoadLibrary();
// Null if libcuda lacks the symbol.
void* FindSymbol(const char* symbol);
absl::Status CheckResult(const char* symbol, int result);

// A function of the CUDA driver API, declared here so that building needs no CUDA toolkit.
template <typename... Args>
struct Function {
  const char* symbol;

  absl::Status operator()(Args... args) const {
    auto* function = reinterpret_cast<int (*)(Args...)>(FindSymbol(symbol));
    if (function == nullptr) return Error("this libcuda has no ", symbol);
    return CheckResult(symbol, function(args...));
  }
};

inline constexpr Function<unsigned> kInit{"cuInit"};
inline constexpr Function<int*> kDeviceGetCount{"cuDeviceGetCount"};
inline constexpr Function<char*, int, int> kDeviceGetName{"cuDeviceGetName"};
inline constexpr Function<uint8_t*, int> kDeviceGetUuid{"cuDeviceGetUuid"};
inline constexpr Function<char*, int, int> kDeviceGetPciBusId{"cuDeviceGetPCIBusId"};
inline constexpr Function<size_t*, int> kDeviceTotalMem{"cuDeviceTotalMem_v2"};
inline constexpr Function<Handle*, int> kPrimaryCtxRetain{"cuDevicePrimaryCtxRetain"};
inline constexpr Function<int> kPrimaryCtxRelease{"cuDevicePrimaryCtxRelease_v2"};
inline constexpr Function<Handle*, unsigned, int> kCtxCreate{"cuCtxCreate_v2"};
inline constexpr Function<Handle> kCtxDestroy{"cuCtxDestroy_v2"};
inline constexpr Function<Handle> kCtxSetCurrent{"cuCtxSetCurrent"};
inline constexpr Function<> kCtxSynchronize{"cuCtxSynchronize"};
inline constexpr Function<Handle, unsigned> kCtxEnablePeerAccess{"cuCtxEnablePeerAccess"};
inline constexpr Function<Handle> kCtxDisablePeerAccess{"cuCtxDisablePeerAccess"};
inline constexpr Function<Pointer*, size_t> kMemAlloc{"cuMemAlloc_v2"};
inline constexpr Function<Pointer*, size_t> kMemAllocHost{"cuMemAllocHost_v2"};
inline constexpr Function<Pointer*, size_t, unsigned> kMemAllocManaged{"cuMemAllocManaged"};
inline constexpr Function<Pointer, size_t, unsigned> kMemHostRegister{"cuMemHostRegister_v2"};
inline constexpr Function<Pointer> kMemFree{"cuMemFree_v2"};
inline constexpr Function<Pointer> kMemFreeHost{"cuMemFreeHost"};
inline constexpr Function<Pointer> kMemHostUnregister{"cuMemHostUnregister"};
inline constexpr Function<size_t*, size_t*> kMemGetInfo{"cuMemGetInfo_v2"};
inline constexpr Function<Pointer, size_t, int, Handle> kMemPrefetchAsync{"cuMemPrefetchAsync"};
inline constexpr Function<Pointer, size_t, int, int> kMemAdvise{"cuMemAdvise"};
inline constexpr Function<Handle*, const void*> kModuleLoadData{"cuModuleLoadData"};
inline constexpr Function<Handle*, Handle, const char*> kModuleGetFunction{"cuModuleGetFunction"};
inline constexpr Function<Handle*, const char*> kModuleLoad{"cuModuleLoad"};
// After the image: two lists of options, each as names, values and their number.
inline constexpr Function<Handle*, const void*, int*, void**, unsigned, int*, void**, unsigned>
    kLibraryLoadData{"cuLibraryLoadData"};
inline constexpr Function<Handle> kLibraryUnload{"cuLibraryUnload"};
inline constexpr Function<unsigned, int*, void**, Handle*> kLinkCreate{"cuLinkCreate_v2"};
inline constexpr Function<Handle, int, const void*, size_t, const char*, unsigned, int*, void**>
    kLinkAddData{"cuLinkAddData_v2"};
inline constexpr Function<Handle, void**, size_t*> kLinkComplete{"cuLinkComplete"};
inline constexpr Function<Handle> kLinkDestroy{"cuLinkDestroy"};
inline constexpr Function<Pointer, const void*, size_t> kMemcpyHtoD{"cuMemcpyHtoD_v2"};
inline constexpr Function<void*, Pointer, size_t> kMemcpyDtoH{"cuMemcpyDtoH_v2"};
inline constexpr Function<Handle, void (*)(void*), void*> kLaunchHostFunc{"cuLaunchHostFunc"};
inline constexpr Function<Handle> kModuleUnload{"cuModuleUnload"};
// The function; grid and block in three dimensions; shared bytes; stream; parameters; extras.
inline constexpr Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                          unsigned, Handle, void**, void**>
    kLaunchKernel{"cuLaunchKernel"};

}  // namespace nvtap::cuda

#endif  // NVTAP_TOOLS_WORKLOAD_CUDA_H_
