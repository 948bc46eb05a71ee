#ifndef NVTAP_TESTS_CAPTURE_TOOLKIT_CHECK_CUH_
#define NVTAP_TESTS_CAPTURE_TOOLKIT_CHECK_CUH_

#include <cstdio>
#include <cstdlib>

// Every one of NVIDIA's libraries returns 0 for success.
#define CHECK(call)                                      \
  if (const int result = (call); result != 0) {          \
    std::fprintf(stderr, "%s gave %d\n", #call, result); \
    std::exit(1);                                        \
  }

#endif  // NVTAP_TESTS_CAPTURE_TOOLKIT_CHECK_CUH_
