find_package(yaml-cpp REQUIRED)
nvtap_library(nvtap_detect nvtap_decoder yaml-cpp Threads::Threads absl::time)

set_source_files_properties(policy_reader.cc PROPERTIES
  OBJECT_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/builtin-policy.yaml
  COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_SOURCE_DIR})
