#include "capture/modules/cuda_functions.h"

#include <algorithm>
#include <vector>

#include "base/text.h"

namespace nvtap {
namespace {

std::vector<CudaFunction> MakeFunctions() {
  std::vector<CudaFunction> functions;
  const auto add = [&](std::string_view names, CudaFunction like) {
    for (const std::string_view name : Split(names)) {
      like.name = name;
      functions.push_back(like);
    }
  };
  add("cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary cuLibraryLoadData",
      {.role = kProbeLoadData});
  // The CUDA runtime loads through these before version 12.
  add("runtimeTable1 runtimeTable6", {.role = kProbeLoadData});
  add("runtimeTable8", {.role = kProbeLoadData, .takes_image_first = true});
  add("cuModuleLoad cuLibraryLoadFromFile", {.role = kProbeLoadFile});
  add("cuModuleUnload cuLibraryUnload", {.role = kProbeUnload});
  add("cuLinkAddData", {.role = kProbeLinkData});
  add("cuLinkAddFile", {.role = kProbeLinkFile});
  add("cuLinkComplete", {.role = kProbeLinkComplete, .output = ImageFormat::kCubin});
  add("nvrtcGetCUBIN nvJitLinkGetLinkedCubin",
      {.role = kProbeCompiled, .output = ImageFormat::kCubin});
  add("nvrtcGetPTX nvJitLinkGetLinkedPtx", {.role = kProbeCompiled, .output = ImageFormat::kPtx});
  add("nvrtcGetTileIR", {.role = kProbeCompiled, .output = ImageFormat::kTileIr});

  constexpr ProbeLevel kApi = ProbeLevel::kApi;
  add("cuInit cuCtxCreate cuCtxDestroy cuCtxSetLimit cuCtxEnablePeerAccess cuCtxDisablePeerAccess "
      "cuDevicePrimaryCtxRetain cuDevicePrimaryCtxRelease cuDevicePrimaryCtxReset "
      "cuGreenCtxCreate cuGreenCtxDestroy cuStreamCreate cuStreamCreateWithPriority "
      "cuStreamDestroy cuModuleGetFunction cuFuncLoad cuMemAllocPitch cuMemFree cuMemFreeHost "
      "cuMemHostUnregister cuMemGetInfo cuMemRelease cuMemPoolCreate cuMemPoolDestroy "
      "cuMemPoolTrimTo cuMemExportToShareableHandle cuMemImportFromShareableHandle cuArrayCreate "
      "cuArray3DCreate cuArrayDestroy cuIpcGetMemHandle cuIpcOpenMemHandle cuIpcCloseMemHandle "
      "cuIpcGetEventHandle cuIpcOpenEventHandle cuMemFreeAsync cuMemMapArrayAsync "
      "cuMemGetHandleForAddressRange cuMemRetainAllocationHandle cuMemPoolExportPointer "
      "cuMemPoolImportPointer cuMemPoolExportToShareableHandle cuMemPoolImportFromShareableHandle "
      "cuMemPoolSetAccess cuMemPrefetchBatchAsync cuMemDiscardBatchAsync "
      "cuMemDiscardAndPrefetchBatchAsync cuMipmappedArrayCreate cuMipmappedArrayDestroy "
      "cuMulticastCreate cuMulticastAddDevice cuMulticastBindAddr cuMulticastBindMem "
      "cuMulticastUnbind cuGreenCtxStreamCreate",
      {.level = kApi});
  add("cuDriverGetVersion", {.level = kApi, .role = kProbeVersion});
  // A library is compiled, and so refused, only when something in it is first asked for.
  add("cuLibraryGetKernel cuLibraryGetModule cuLibraryGetManaged cuLibraryGetUnifiedFunction "
      "cuLibraryGetKernelCount cuLibraryEnumerateKernels",
      {.level = kApi});
  // These mostly fail without asking the driver.
  add("cuDeviceGet cuModuleGetGlobal cuLibraryGetGlobal cuStreamBeginCapture cuStreamEndCapture "
      "cuStreamBeginCaptureToGraph cuGraphInstantiate cuGraphInstantiateWithFlags "
      "cuGraphInstantiateWithParams",
      {.level = kApi});
  add("cuMemAlloc cuMemAllocHost cuMemAllocManaged cuMemHostAlloc cuMemHostRegister cuMemCreate "
      "cuMemMap cuMemUnmap cuMemSetAccess cuMemAddressReserve cuMemAddressFree cuMemAdvise "
      "cuMemPrefetchAsync cuMemAllocAsync cuMemAllocFromPoolAsync",
      {.level = kApi, .size_argument = 1});

  constexpr ProbeLevel kLaunches = ProbeLevel::kLaunches;
  add("cuLaunchKernel cuLaunchKernelEx cuLaunchCooperativeKernel cuGraphLaunch cuCtxSynchronize "
      "cuStreamSynchronize cuEventSynchronize cuLaunch cuLaunchGrid cuLaunchGridAsync "
      "cuLaunchCooperativeKernelMultiDevice cuLaunchHostFunc cuGraphUpload "
      "cuMemBatchDecompressAsync cuMemsetD16 cuMemsetD16Async cuMemsetD32 cuMemsetD32Async "
      "cuMemsetD2D8 cuMemsetD2D8Async cuMemsetD2D16 cuMemsetD2D16Async cuMemsetD2D32 "
      "cuMemsetD2D32Async",
      {.level = kLaunches});
  // Programs make these around each launch.
  add("cuFuncSetAttribute cuKernelSetAttribute cuTensorMapEncodeTiled cuTensorMapEncodeIm2col "
      "cuEventRecord cuEventRecordWithFlags cuStreamWaitEvent cuKernelGetFunction "
      "cuEventElapsedTime cuTexObjectCreate cuSurfObjectCreate",
      {.level = kLaunches});
  add("cuMemsetD8 cuMemsetD8Async", {.level = kLaunches, .size_argument = 2});
  add("cuMemcpy cuMemcpyAsync cuMemcpyWithAttributesAsync",
      {.level = kLaunches, .role = kProbeCopy});
  add("cuMemcpyBatchAsync", {.level = kLaunches, .role = kProbeCopyBatch});
  add("cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned", {.level = kLaunches, .role = kProbeCopy2D});
  add("cuMemcpy3D cuMemcpy3DAsync cuMemcpy3DPeer cuMemcpy3DPeerAsync",
      {.level = kLaunches, .role = kProbeCopy3D});
  add("cuMemcpy3DWithAttributesAsync", {.level = kLaunches, .role = kProbeCopyOperation});
  add("cuMemcpy3DBatchAsync", {.level = kLaunches, .role = kProbeCopyOperations});
  const auto add_copies = [&](std::string_view names, uint8_t size, std::string_view direction) {
    add(names, {.level = kLaunches, .size_argument = size, .direction = direction});
  };
  add_copies("cuMemcpyHtoD cuMemcpyHtoDAsync", 2, "host-to-device");
  add_copies("cuMemcpyDtoH cuMemcpyDtoHAsync", 2, "device-to-host");
  add_copies("cuMemcpyDtoD cuMemcpyDtoDAsync", 2, "device-to-device");
  add_copies("cuMemcpyPeer cuMemcpyPeerAsync", 4, "peer");
  add_copies("cuMemcpyHtoA cuMemcpyHtoAAsync cuMemcpyDtoA", 3, "to-array");
  add_copies("cuMemcpyAtoH cuMemcpyAtoHAsync", 3, "device-to-host");
  add_copies("cuMemcpyAtoD", 3, "from-array");
  add_copies("cuMemcpyAtoA", 4, "from-array");
  std::ranges::sort(functions, {}, &CudaFunction::name);
  return functions;
}

}  // namespace

std::span<const CudaFunction> CudaFunctions() {
  static const auto* const functions = new std::vector(MakeFunctions());
  return *functions;
}

// No name has "_" in it, and nvJitLink's variants look like __nvJitLinkGetLinkedPtx_13_0.
std::optional<uint16_t> FindCudaFunction(std::string_view symbol) {
  if (symbol.starts_with("__nvJitLink")) symbol.remove_prefix(2);
  const std::string_view name = symbol.substr(0, symbol.find('_'));
  const std::span<const CudaFunction> functions = CudaFunctions();
  const auto found = std::ranges::lower_bound(functions, name, {}, &CudaFunction::name);
  if (found == functions.end() || found->name != name) return std::nullopt;
  return found - functions.begin();
}

}  // namespace nvtap
