nvtap_tests(defs_tests nvtap_defs)
add_dependencies(defs_tests nvtap-defs-gen)
