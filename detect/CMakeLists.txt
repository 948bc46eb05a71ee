find_package(yaml-cpp REQUIRED)
nvtap_library(nvtap_detect nvtap_decoder yaml-cpp Threads::Threads absl::flat_hash_map absl::time)
