find_package(yaml-cpp REQUIRED)
nvtap_tests(kubernetes_test yaml-cpp)
add_dependencies(kubernetes_test nvtap nvtap-standin nvtap-workload)
