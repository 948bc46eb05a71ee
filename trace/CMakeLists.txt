nvtap_library(nvtap_trace nvtap_defs absl::time simdjson::simdjson PkgConfig::zstd ZLIB::ZLIB)
