nvtap_library(nvtap_trace nvtap_defs simdjson::simdjson PkgConfig::zstd ZLIB::ZLIB)
