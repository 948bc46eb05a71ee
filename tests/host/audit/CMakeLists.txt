nvtap_tests(audit_test nvtap_host)
add_dependencies(audit_test nvtap nvtap-standin nvtap-workload)
