nvtap_tests(attribution_test nvtap_capture)
add_dependencies(attribution_test nvtap nvtap-standin nvtap-workload)
