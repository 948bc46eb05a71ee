#ifndef NVTAP_HOST_CUDA_PROBE_CUDA_H_
#define NVTAP_HOST_CUDA_PROBE_CUDA_H_

// The calls of CUDA's driver API that the probe makes. Each returns a CUresult.
int cuInit(unsigned flags);
int cuDeviceGetCount(int* count);
int cuDeviceGet(int* device, int index);
int cuDeviceGetName(char* name, int size, int device);
int cuDeviceGetPCIBusId(char* address, int size, int device);

#endif  // NVTAP_HOST_CUDA_PROBE_CUDA_H_
