add_executable(nvtap-scenario main.cc)
set_target_properties(nvtap-scenario PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(nvtap-scenario Threads::Threads)
# It passes bad pointers on purpose, and the sanitizers make syscalls of their own.
target_compile_options(nvtap-scenario PRIVATE -fno-sanitize=all)
target_link_options(nvtap-scenario PRIVATE -fno-sanitize=all)
