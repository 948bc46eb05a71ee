nvtap_tests(module_loads_test nvtap_capture)
add_dependencies(module_loads_test nvtap nvtap-standin nvtap-workload)
