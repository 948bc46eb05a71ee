add_executable(nvtap-forms main.cc)
set_target_properties(nvtap-forms PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
