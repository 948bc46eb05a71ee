find_package(yaml-cpp REQUIRED)
nvtap_library(nvtap_host nvtap_trace yaml-cpp PkgConfig::libelf Threads::Threads)
