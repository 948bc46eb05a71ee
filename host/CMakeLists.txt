nvtap_library(nvtap_host nvtap_trace)
