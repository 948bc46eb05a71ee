nvtap_library(nvtap_base absl::status absl::statusor absl::strings absl::str_format
              absl::flat_hash_map absl::flat_hash_set absl::btree Threads::Threads)
target_include_directories(nvtap_base PUBLIC ${PROJECT_SOURCE_DIR})
