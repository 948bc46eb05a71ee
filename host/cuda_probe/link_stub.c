// Gives the linker the names that the container's libcuda.so.1 will define. It is never run.

void cuInit(void) {}
void cuDeviceGetCount(void) {}
void cuDeviceGet(void) {}
void cuDeviceGetName(void) {}
void cuDeviceGetPCIBusId(void) {}
