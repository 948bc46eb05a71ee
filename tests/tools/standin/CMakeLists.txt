nvtap_tests(standin_test)
add_dependencies(standin_test nvtap-standin nvtap-workload)
