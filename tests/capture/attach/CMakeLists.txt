nvtap_tests(attach_test nvtap_bpf)
add_dependencies(attach_test nvtap nvtap-scenario)
