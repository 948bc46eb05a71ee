add_executable(cuda-client main.cc ${PROJECT_SOURCE_DIR}/tools/workload/cuda.cc)
set_target_properties(cuda-client PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(cuda-client nvtap_plain_base ${CMAKE_DL_LIBS})
