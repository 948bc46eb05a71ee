nvtap_library(nvtap_decoder nvtap_trace absl::time)
