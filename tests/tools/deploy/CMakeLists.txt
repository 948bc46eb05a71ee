nvtap_tests(deploy_test nvtap_calls)
add_dependencies(deploy_test installables failed_calls nvtap-workload)
set_source_files_properties(install_test.cc PROPERTIES
  COMPILE_DEFINITIONS NVTAP_SANITIZE="${NVTAP_SANITIZE}")
