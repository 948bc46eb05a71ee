nvtap_tests(capture_test nvtap_capture)
add_dependencies(capture_test nvtap nvtap-scenario nvtap-standin nvtap-workload)
