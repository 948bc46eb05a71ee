#ifndef NVTAP_DECODER_CALL_CUDA_RESULTS_H_
#define NVTAP_DECODER_CALL_CUDA_RESULTS_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "trace/fact.h"

namespace nvtap {

// "CUDA_ERROR_OUT_OF_MEMORY" for 2. Empty if unknown.
std::string_view CudaResultName(int64_t result);
// For the field "result" of a call to libcuda. The compilers' libraries have other numbers.
std::string_view CudaResultName(const Fact& fact);

// By a fact's field "function".
bool LoadsModule(std::string_view function);

// Nothing unless the fact is a call, and one whose result is known.
std::optional<bool> HasFailed(const Fact& fact);

}  // namespace nvtap

#endif  // NVTAP_DECODER_CALL_CUDA_RESULTS_H_
