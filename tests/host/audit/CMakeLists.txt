nvtap_tests(audit_test nvtap_host)
