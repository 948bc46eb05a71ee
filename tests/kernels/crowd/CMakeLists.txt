# Not for ctest: it needs more pids than many machines allow, so capture-tests.sh runs it in a guest.
add_executable(crowd_test crowd_test.cc)
set_target_properties(crowd_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(crowd_test nvtap_test_support GTest::gtest_main)
add_dependencies(crowd_test nvtap nvtap-scenario nvtap-tenant)
