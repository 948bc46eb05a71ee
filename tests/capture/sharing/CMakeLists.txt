nvtap_tests(sharing_test)
add_dependencies(sharing_test nvtap nvtap-standin cuda-client)
