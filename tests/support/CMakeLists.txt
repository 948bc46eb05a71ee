nvtap_library(nvtap_test_support nvtap_trace GTest::gmock rapidcheck)
target_compile_definitions(nvtap_test_support PRIVATE
  NVTAP_SOURCE_DIR="${PROJECT_SOURCE_DIR}" NVTAP_BINARY_DIR="${PROJECT_BINARY_DIR}")
