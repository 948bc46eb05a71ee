find_package(yaml-cpp REQUIRED)
nvtap_tests(deployed_test yaml-cpp)
add_dependencies(deployed_test installables nvtap-workload)
