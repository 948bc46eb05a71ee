nvtap_tests(hooks_test)
add_dependencies(hooks_test nvtap nvtap-standin nvtap-workload)
