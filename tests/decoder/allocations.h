#ifndef NVTAP_TESTS_DECODER_ALLOCATIONS_H_
#define NVTAP_TESTS_DECODER_ALLOCATIONS_H_

// Counts the calls of operator new in a test program that is linked with allocations.cc.

#include <cstddef>

namespace nvtap {

size_t AllocationsOfThisThread();
size_t AllocationsOfOtherThreads();

}  // namespace nvtap

#endif  // NVTAP_TESTS_DECODER_ALLOCATIONS_H_
