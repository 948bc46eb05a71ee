# The probe runs on a container's libraries, where there is no sanitizer runtime.
set_directory_properties(PROPERTIES LINK_OPTIONS "")
add_compile_options(-fno-sanitize=all -fno-stack-protector -U_FORTIFY_SOURCE -g0)

add_library(nvtap_cuda_link_stub SHARED link_stub.c)
set_target_properties(nvtap_cuda_link_stub PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_executable(nvtap_cuda_probe probe.c)
target_link_libraries(nvtap_cuda_probe nvtap_cuda_link_stub)
target_link_options(nvtap_cuda_probe PRIVATE -nostartfiles -s)
set_target_properties(nvtap_cuda_probe PROPERTIES
  SKIP_BUILD_RPATH ON
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
