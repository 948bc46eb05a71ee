nvtap_library(nvtap_commands nvtap_decoder)
add_executable(nvtap main.cc)
target_link_libraries(nvtap nvtap_commands)
# CLI11 is large, runs once, and builds three times as fast unoptimised.
set_source_files_properties(main.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS NVTAP_VERSION="${PROJECT_VERSION}")
