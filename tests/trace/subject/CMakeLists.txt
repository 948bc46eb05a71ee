add_executable(strace_subject main.cc)
set_target_properties(strace_subject PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(strace_subject Threads::Threads)
add_dependencies(trace_test strace_subject)
