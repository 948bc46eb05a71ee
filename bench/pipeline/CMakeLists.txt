find_package(benchmark REQUIRED)
add_executable(nvtap-mix write_mix.cc)
add_executable(nvtap-bench-stages stages_bench.cc)
target_link_libraries(nvtap-mix nvtap_bench)
target_link_libraries(nvtap-bench-stages nvtap_bench benchmark::benchmark_main)
set_target_properties(nvtap-mix nvtap-bench-stages PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
