nvtap_tests(hostile_test nvtap_decoder)
add_dependencies(hostile_test nvtap nvtap-standin nvtap-tenant nvtap-workload)
