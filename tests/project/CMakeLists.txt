nvtap_tests(project_test)
add_dependencies(project_test nvtap nvtap-standin nvtap-workload)
