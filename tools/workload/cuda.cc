#include "tools/workload/cuda.h"

#include <dlfcn.h>

namespace nvtap::cuda {
namespace {

void* library = nullptr;  // Set before any thread starts, and never closed.

}  // namespace

absl::Status LoadLibrary() {
  library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library != nullptr) return absl::OkStatus();
  return Error(dlerror(), "; install NVIDIA's driver, or set LD_LIBRARY_PATH to the folder that ",
               "`scripts/nvidia-libs.sh demo` prints");
}

void* FindSymbol(const char* symbol) { return dlsym(library, symbol); }

absl::Status CheckResult(const char* symbol, int result) {
  if (result == 0) return absl::OkStatus();
  const char* name = nullptr;
  auto* get_name = reinterpret_cast<int (*)(int, const char**)>(FindSymbol("cuGetErrorName"));
  if (get_name == nullptr || get_name(result, &name) != 0) name = "an unknown error";
  return Error(symbol, " gave ", name, " (", result, ")");
}

}  // namespace nvtap::cuda
