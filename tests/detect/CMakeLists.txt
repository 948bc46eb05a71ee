nvtap_tests(detect_test nvtap_detect)
target_sources(detect_test PRIVATE ../decoder/graph_script.cc ../decoder/typed_calls.cc)
