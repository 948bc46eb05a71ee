add_executable(nvtap-flooder main.cc)
set_target_properties(nvtap-flooder PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
# The sanitizers move variables off the stack.
target_compile_options(nvtap-flooder PRIVATE -fno-sanitize=all)
target_link_options(nvtap-flooder PRIVATE -fno-sanitize=all)
