add_subdirectory(alerts)
add_subdirectory(bench)
nvtap_library(nvtap_commands nvtap_alerts nvtap_capture nvtap_detect absl::time)
add_executable(nvtap main.cc)
target_link_libraries(nvtap_commands PUBLIC nvtap_bench)
target_link_libraries(nvtap nvtap_commands)
set_source_files_properties(command_line.cc manual_command.cc PROPERTIES
  COMPILE_DEFINITIONS NVTAP_VERSION="${PROJECT_VERSION}")
