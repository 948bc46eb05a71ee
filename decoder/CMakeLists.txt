nvtap_library(nvtap_decoder nvtap_trace absl::time absl::flat_hash_map OpenSSL::Crypto
  PkgConfig::capstone PkgConfig::libelf PkgConfig::lz4 PkgConfig::zstd)
