nvtap_tests(overload_test nvtap_trace)
add_dependencies(overload_test nvtap nvtap-flooder nvtap-standin nvtap-workload)
