add_executable(nvtap-cuse-driver main.cc)
set_target_properties(nvtap-cuse-driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_compile_definitions(nvtap-cuse-driver PRIVATE FUSE_USE_VERSION=35)
target_link_libraries(nvtap-cuse-driver nvtap_standin)
