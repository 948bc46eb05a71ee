nvtap_tests(privileges_test nvtap_capture)
add_dependencies(privileges_test nvtap nvtap-standin nvtap-workload)
