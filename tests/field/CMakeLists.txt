# For ./run field, and so not known to CTest. Each file in environments/ lists the conda-forge
# packages of one environment, which is installed as build/field/NAME.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(field_test ${sources})
set_target_properties(field_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(field_test nvtap_test_support GTest::gtest_main)
target_precompile_headers(field_test REUSE_FROM nvtap_test_headers)
add_dependencies(field_test nvtap nvtap-fleet-day nvtap-standin nvtap-workload)

add_library(field-nvml MODULE nvml.c)
set_target_properties(field-nvml PROPERTIES PREFIX "" OUTPUT_NAME libnvidia-ml SUFFIX .so.1)
add_dependencies(field_test field-nvml)
target_compile_definitions(field_test PRIVATE NVML_FOLDER="$<TARGET_FILE_DIR:field-nvml>")
