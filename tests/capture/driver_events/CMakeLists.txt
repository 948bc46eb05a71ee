nvtap_tests(driver_events_test nvtap_capture)
add_dependencies(driver_events_test nvtap nvtap-standin nvtap-workload)
