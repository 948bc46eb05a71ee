nvtap_tests(queues_test nvtap_capture)
add_dependencies(queues_test nvtap nvtap-standin nvtap-workload)
