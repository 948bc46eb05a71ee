nvtap_library(nvtap_defs nvtap_base)
