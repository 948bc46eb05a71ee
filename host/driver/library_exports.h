#ifndef NVTAP_HOST_DRIVER_LIBRARY_EXPORTS_H_
#define NVTAP_HOST_DRIVER_LIBRARY_EXPORTS_H_

// Finds the functions in a tenant's copy of one of NVIDIA's libraries, so only for a sandbox.

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"

namespace nvtap {

// Calls `take` with each function that a library for this machine exports, and its offset in the
// file. Those in libcuda's private table for the CUDA runtime are named "runtimeTable1" and so on.
void ForEachExport(int file, absl::FunctionRef<void(std::string_view, uint64_t)> take);

// Up to driver 555, libcuda's exports for x86-64 only jump to bodies that have no symbol.
struct ExportBody {
  uint64_t export_address = 0;
  uint64_t address = 0;
  uint64_t size = 0;
};
std::vector<ExportBody> FindExportBodies(int file);

}  // namespace nvtap

#endif  // NVTAP_HOST_DRIVER_LIBRARY_EXPORTS_H_
