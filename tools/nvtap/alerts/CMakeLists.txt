find_package(CURL 7.85 REQUIRED)
nvtap_library(nvtap_alerts nvtap_detect CURL::libcurl)
