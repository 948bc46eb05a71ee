nvtap_tests(detect_live_test)
add_dependencies(detect_live_test cuda-client nvtap nvtap-raw-client nvtap-standin nvtap-workload)
