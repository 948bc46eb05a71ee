nvtap_tests(alerts_test nvtap_alerts OpenSSL::SSL)
add_dependencies(alerts_test nvtap nvtap-standin nvtap-workload)
