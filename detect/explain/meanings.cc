#include "detect/explain/meanings.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "trace/driver_error.h"
#include "trace/xid_codes.h"

namespace nvtap::explain {
namespace {

struct Entry {
  std::string_view names;
  std::string_view words;  // Empty: the name says it.
  std::string_view advice;
  bool is_grave = true;
};

constexpr std::string_view kLookInLog =
    "Run `dmesg | nvtap explain -` for the driver's own report. The GPU may need a reset.";
constexpr std::string_view kFindKernel =
    "The fault is in an earlier kernel. Run with CUDA_LAUNCH_BLOCKING=1 to find which, and under "
    "compute-sanitizer to find the line.";
constexpr std::string_view kMatchVersions =
    "Make the driver's libraries and its kernel module the same version: reboot after an upgrade, "
    "and take those libraries out of container images.";
constexpr std::string_view kCheckDevices =
    "Run `nvtap inspect` to see which devices the process may use, and check "
    "CUDA_VISIBLE_DEVICES.";
constexpr std::string_view kStartFabric =
    "Start nvidia-fabricmanager, of the same version as the driver.";
constexpr std::string_view kCompare =
    "Record a run that works, and let `nvtap diff` show where the two part.";

// The names lack "NV_ERR_" and "CUDA_ERROR_". The first entry that fits is taken.
constexpr Entry kEntries[] = {
    {"cuModuleGetFunction:NOT_FOUND cuLibraryGetKernel:NOT_FOUND",
     "there is no kernel of that name",
     "`nvtap modules -v` lists the names, which C++ mangles unless they are extern \"C\".", false},
    {"cuModuleGetGlobal:NOT_FOUND cuLibraryGetGlobal:NOT_FOUND cuLibraryGetManaged:NOT_FOUND",
     "there is no variable of that name",
     "Declare it `__device__` or `__constant__`, and mind that C++ mangles names in namespaces.",
     false},
    {"cuFuncSetAttribute:INVALID_VALUE cuKernelSetAttribute:INVALID_VALUE", "",
     "Most often, the kernel asks for more shared memory than this GPU gives to a block.", false},
    {"cuEventRecord:INVALID_HANDLE cuEventRecordWithFlags:INVALID_HANDLE", "",
     "Make the event on the GPU, and in the context, of the stream that records it.", false},
    {"cuMemFree:INVALID_VALUE cuMemFreeHost:INVALID_VALUE", "that is not a live allocation",
     "Look for a second free, or for a pointer that another allocator gave.", false},
    {"cuIpcOpenMemHandle:INVALID_CONTEXT", "the handle is the process's own, or it has no context",
     "Open a handle only in another process, and with a current context.", false},
    {"GF100_PROFILER:INSUFFICIENT_PERMISSIONS MAXWELL_PROFILER_DEVICE:INSUFFICIENT_PERMISSIONS "
     "MAXWELL_PROFILER_CONTEXT:INSUFFICIENT_PERMISSIONS",
     "the process may not use the GPU's performance counters", kPermitProfiling, false},
    // The driver's one answer to all that pin_user_pages refuses (os-mlock.c).
    {"NV01_MEMORY_SYSTEM_OS_DESCRIPTOR:INVALID_ADDRESS", "Linux refused to pin the memory",
     "All of it must be mapped, and writable unless it is registered as read-only. Copy a shared "
     "mapping of a file on disk into other memory first. The host may also be short of memory.",
     false},
    {"NO_MEMORY OUT_OF_MEMORY ENOMEM", "out of memory",
     "Ask for less, as with a smaller batch, or free memory first. `nvtap top` shows who holds "
     "it."},
    {"INSUFFICIENT_RESOURCES", "the GPU has run out of channels or another resource",
     "Run fewer processes or contexts on this GPU. `nvtap top` lists them."},
    {"GPU_IS_LOST CARD_NOT_PRESENT", "the GPU is no longer on the bus", kLookInLog},
    {"RESET_REQUIRED GPU_IN_FULLCHIP_RESET", "the GPU needs a reset", kLookInLog},
    {"TIMEOUT", "the GPU or its firmware did not answer in time", kLookInLog},
    {"RC_ERROR", "an earlier fault has stopped the GPU's work for this process", kLookInLog},
    {"ECC_ERROR ECC_UNCORRECTABLE MEMORY_ERROR", "the GPU's memory has an error", kLookInLog},
    {"NVLINK_UNCORRECTABLE FATAL_ERROR CONTAINED", "", kLookInLog},
    {"EIO", "the driver could not reach the GPU", kLookInLog, false},
    {"ENODEV ENXIO", "the driver has no such GPU, or could not start it", kLookInLog, false},
    {"LIB_RM_VERSION_MISMATCH SYSTEM_DRIVER_MISMATCH COMPAT_NOT_SUPPORTED_ON_DEVICE",
     "the library does not match the kernel module", kMatchVersions},
    {"SYSTEM_NOT_READY", "the NVLink fabric is not ready", kStartFabric},
    {"NVLINK_FABRIC_NOT_READY", "the NVLink fabric is not ready", kStartFabric, false},
    {"NO_DEVICE INVALID_DEVICE", "no such GPU is visible to the process", kCheckDevices, false},
    {"EPERM EACCES", "the process is not permitted to use the device", kCheckDevices, false},
    {"ENOENT", "the device file does not exist", kCheckDevices, false},
    {"EMFILE", "the process has too many open files",
     "Raise the limit with `ulimit -n`, or look for descriptors that leak.", false},
    {"STUB_LIBRARY", "this libcuda is the toolkit's stub, which is only for linking",
     "Take the `stubs` folder out of LD_LIBRARY_PATH."},
    {"MPS_CONNECTION_FAILED MPS_RPC_FAILURE MPS_SERVER_NOT_READY MPS_MAX_CLIENTS_REACHED "
     "MPS_MAX_CONNECTIONS_REACHED MPS_CLIENT_TERMINATED",
     "", "Read the MPS daemon's control.log and server.log, and check CUDA_MPS_PIPE_DIRECTORY."},
    {"NOT_INITIALIZED", "CUDA is not initialised in this process",
     "A process that was forked after CUDA had started cannot use it: start workers with `spawn`. "
     "Any other must begin with cuInit.",
     false},
    {"INVALID_CONTEXT CONTEXT_IS_DESTROYED", "the thread has no live context",
     "Make one current in this thread, as cudaSetDevice does.", false},
    {"STREAM_CAPTURE_UNSUPPORTED STREAM_CAPTURE_IMPLICIT STREAM_CAPTURE_INVALIDATED CAPTURED_EVENT",
     "it, or an earlier call, is not allowed while a graph is being captured",
     "Move allocations, synchronisation and reads of results out of the capture.", false},
    {"STREAM_CAPTURE_UNJOINED", "",
     "Make the capturing stream wait for each stream that it forked before the capture ends.",
     false},
    {"INVALID_VALUE INVALID_HANDLE NOT_FOUND COOPERATIVE_LAUNCH_TOO_LARGE INVALID_CLUSTER_SIZE", "",
     "Check the call's arguments: for a launch, its grid, block and shared memory; for a copy, its "
     "pointers and size. With CUDA_LOG_FILE=stderr, a recent libcuda often names the bad one.",
     false},
    {"PEER_ACCESS_UNSUPPORTED", "the two GPUs cannot reach each other",
     "Ask cudaDeviceCanAccessPeer first. `nvidia-smi topo -p2p r` shows which GPUs can.", false},
    {"HOST_MEMORY_ALREADY_REGISTERED HOST_MEMORY_NOT_REGISTERED", "",
     "Register each range once, and unregister it by the same pointer before it is freed.", false},
    {"INSUFFICIENT_PERMISSIONS NOT_PERMITTED", "the process lacks a privilege", kCompare, false},
    {"DEVICE_UNAVAILABLE", "the GPU is busy or unavailable",
     "Check the compute mode with `nvidia-smi -q`. `nvtap top` shows who is using the GPU."},
    {"ILLEGAL_ADDRESS MISALIGNED_ADDRESS INVALID_ADDRESS_SPACE",
     "a kernel used an address that it may not", kFindKernel},
    {"ASSERT", "an assertion failed in a kernel", kFindKernel},
    {"LAUNCH_FAILED ILLEGAL_INSTRUCTION INVALID_PC HARDWARE_STACK_ERROR", "a kernel crashed",
     kFindKernel},
    {"LAUNCH_TIMEOUT", "a kernel ran for longer than the display's watchdog allows",
     "Shorten the kernel, or use a GPU without a display."},
    {"LAUNCH_OUT_OF_RESOURCES", "the block needs more registers or shared memory than the GPU has",
     "Launch fewer threads in each block."},
    {"NO_BINARY_FOR_GPU", "there is no code for this GPU's architecture",
     "Build for this GPU, or install a build that supports it."},
    {"UNSUPPORTED_PTX_VERSION CALL_REQUIRES_NEWER_DRIVER",
     "the program was built with a newer CUDA than the driver supports",
     "Upgrade the driver, or build with an older CUDA."},
    {"INVALID_IMAGE INVALID_PTX INVALID_SOURCE", "libcuda cannot read the GPU code",
     "Check the file with `nvtap modules`, and that the driver is as new as the compiler."},
    {"JIT_COMPILER_NOT_FOUND", "libnvidia-ptxjitcompiler is missing",
     "Install all of the driver's libraries, or build for this GPU."},
    {"JIT_COMPILATION_DISABLED", "the code is PTX, which libcuda is told not to compile",
     "Unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT, or build for this GPU.", false},
    {"OPERATING_SYSTEM", "a system call failed",
     "Check the limits of open files and of threads: `ulimit -n -u`, and the container's pids.max. "
     "`strace -f -Z` lists the calls that fail."},
    {"FILE_NOT_FOUND", "", "Check the path, from the process's own folder and container.", false},
    {"UNKNOWN", "", kCompare},
    {"EINVAL", "the driver rejected the call as invalid", kCompare, false},
};

}  // namespace

Meaning MeaningOf(std::string_view result, std::string_view call) {
  for (const std::string_view prefix : {"NV_ERR_", "CUDA_ERROR_"}) {
    if (result.starts_with(prefix)) result.remove_prefix(prefix.size());
  }
  const std::string of_call = Cat(call, ":", result);
  const Entry* found = std::ranges::find_if(kEntries, [&](const Entry& entry) {
    const std::vector<std::string_view> names = Split(entry.names);
    return std::ranges::count(names, result) + std::ranges::count(names, of_call) != 0;
  });
  const Entry entry = found != std::end(kEntries) ? *found : Entry{"", "", kCompare, false};
  const bool is_errno = result.starts_with('E') && result.find('_') == std::string_view::npos;
  const std::string spelt =
      is_errno ? std::string(result)
               : absl::StrReplaceAll(absl::AsciiStrToLower(Absl(result)), {{"_", " "}});
  return {entry.words.empty() ? spelt : std::string(entry.words), entry.advice, entry.is_grave};
}

std::string_view AdviceForDriverReport(const Fact& fact) {
  const std::string_view kind = fact.Text("kind");
  const std::string_view fault = fact.Text("class");
  if (kind == kVersionMismatch) return kMatchVersions;
  if (kind == kInitFailed) {
    return "Power the node off and on. If the GPU still does not start, check its firmware files, "
           "the BAR settings in the BIOS, and the card.";
  }
  if (kind == kSwitchError) {
    return "Read nvidia-fabricmanager's log. After a fatal error, drain the node and reset all its "
           "GPUs and switches.";
  }
  if (fault == kApplicationFault) return kFindKernel;
  if (fault == kMemoryFault) {
    return "Drain and reset the GPU, and check `nvidia-smi -q -d ECC,ROW_REMAPPER`. Replace it if "
           "the errors return.";
  }
  if (fault == kHardwareFault) {
    return "Drain and restart the node. If it happens again, check the GPU's power, cooling and "
           "links.";
  }
  return "Reset the GPU or restart the node. If it happens again, try another driver version, and "
         "keep the output of nvidia-bug-report.sh.";
}

}  // namespace nvtap::explain
