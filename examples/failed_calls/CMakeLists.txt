cmake_minimum_required(VERSION 3.16)
project(failed_calls CXX)

find_package(nvtap 0.1 REQUIRED)
add_executable(failed_calls main.cc)
target_link_libraries(failed_calls nvtap::nvtap)
