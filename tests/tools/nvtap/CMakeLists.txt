nvtap_tests(nvtap_test)
add_dependencies(nvtap_test nvtap nvtap-standin nvtap-workload)
