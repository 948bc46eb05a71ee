// Lists the GPUs that libcuda sees. It runs in other people's containers, so it takes only the
// oldest symbols from the C library, and has its own entry point: the usual one needs glibc 2.34.

#include <stdio.h>
#include <unistd.h>

#include "cuda.h"

static int List(void) {
  int count = 0;
  int error = cuInit(0);
  if (error == 0) error = cuDeviceGetCount(&count);
  for (int i = 0; i < count && error == 0; ++i) {
    int device = 0;
    char name[256] = "", address[32] = "";
    error = cuDeviceGet(&device, i);
    if (error == 0) error = cuDeviceGetName(name, sizeof name - 1, device);
    if (error == 0) error = cuDeviceGetPCIBusId(address, sizeof address - 1, device);
    if (error == 0) dprintf(STDOUT_FILENO, "gpu %s %s\n", address, name);
  }
  return error;
}

#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
void _start(void) {
  dprintf(STDOUT_FILENO, "result %d\n", List());
  _exit(0);
}
