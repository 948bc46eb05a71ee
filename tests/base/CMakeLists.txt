nvtap_tests(base_test)
