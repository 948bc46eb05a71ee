add_executable(nvtap-raw-client main.cc)
set_target_properties(nvtap-raw-client PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(nvtap-raw-client nvtap_standin)
