nvtap_library(nvtap_capture nvtap_bpf nvtap_decoder nvtap_host Threads::Threads)
