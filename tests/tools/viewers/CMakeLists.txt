nvtap_tests(viewers_test nvtap_diff nvtap_export)
add_dependencies(viewers_test nvtap nvtap-dissector nvtap-standin nvtap-workload)
