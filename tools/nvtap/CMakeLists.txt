nvtap_library(nvtap_commands nvtap_capture nvtap_detect absl::time)
add_executable(nvtap main.cc)
target_link_libraries(nvtap nvtap_commands)
target_compile_definitions(nvtap PRIVATE NVTAP_VERSION="${PROJECT_VERSION}")
