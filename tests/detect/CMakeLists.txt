nvtap_tests(detect_test nvtap_detect)
target_sources(detect_test PRIVATE
  ../decoder/allocations.cc ../decoder/graph_script.cc ../decoder/typed_calls.cc)
# For ordinary_path_test.cc to count.
target_link_options(detect_test PRIVATE LINKER:--wrap=pthread_mutex_lock)
