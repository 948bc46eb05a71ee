nvtap_tests(explain_test nvtap_detect)
add_dependencies(explain_test nvtap nvtap-standin nvtap-workload)

# Python, which loads it, has no sanitizer runtime.
add_library(stub-libcuda MODULE stub_libcuda.c)
target_compile_options(stub-libcuda PRIVATE -O0 -fno-sanitize=all)
set_target_properties(stub-libcuda PROPERTIES
  PREFIX "" OUTPUT_NAME libcuda SUFFIX .so.1 LINK_OPTIONS "")
add_dependencies(explain_test stub-libcuda)
