// Answers what NCCL asks of NVML about two stand-in GPUs. The real library is to be had only for a
// driver that is too old for --queues.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// NOLINTBEGIN(readability-identifier-naming)
enum { kNotSupported = 3 };

#define ANSWER(name, result) \
  int name(void) { return result; }

ANSWER(nvmlInit_v2, 0)
ANSWER(nvmlShutdown, 0)
ANSWER(nvmlSystemGetConfComputeState, 0)
ANSWER(nvmlDeviceGetP2PStatus, 0)
ANSWER(nvmlDeviceGetName, 0)
ANSWER(nvmlSystemGetDriverVersion, 0)
ANSWER(nvmlDeviceGetCurrPcieLinkGeneration, kNotSupported)
ANSWER(nvmlDeviceGetCurrPcieLinkWidth, kNotSupported)
ANSWER(nvmlDeviceGetFieldValues, kNotSupported)
ANSWER(nvmlDeviceGetMemoryErrorCounter, kNotSupported)
ANSWER(nvmlDeviceGetNvLinkCapability, kNotSupported)
ANSWER(nvmlDeviceGetNvLinkState, kNotSupported)
ANSWER(nvmlDeviceGetPciInfo_v3, kNotSupported)
ANSWER(nvmlDeviceGetPcieLinkMaxSpeed, kNotSupported)
ANSWER(nvmlDeviceGetPlatformInfo, kNotSupported)

const char* nvmlErrorString(void) { return "not supported"; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 2;
  return 0;
}

// A GPU's handle is its PCI bus, which counts from 1.
int nvmlDeviceGetHandleByIndex(unsigned index, uintptr_t* gpu) {
  *gpu = index + 1;
  return 0;
}

int nvmlDeviceGetHandleByPciBusId(const char* address, uintptr_t* gpu) {
  *gpu = strtoul(strchr(address, ':') + 1, NULL, 16);
  return 0;
}

int nvmlDeviceGetIndex(uintptr_t gpu, unsigned* index) {
  *index = gpu - 1;
  return 0;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t gpu, int* major, int* minor) {
  (void)gpu;
  *major = 8;
  *minor = 9;
  return 0;
}
// NOLINTEND(readability-identifier-naming)
