// Like the toolkit's stubs/libcuda.so, whose every function returns CUDA_ERROR_STUB_LIBRARY.

enum { kStubLibrary = 34 };

int cuDriverGetVersion(void) { return kStubLibrary; }
int cuModuleLoadData(void) { return kStubLibrary; }
