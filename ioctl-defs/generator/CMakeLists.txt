file(GLOB llvm_folders /usr/lib/llvm-*)
find_path(LIBCLANG_INCLUDE_DIR clang-c/Index.h HINTS ${llvm_folders} PATH_SUFFIXES include REQUIRED)
find_library(LIBCLANG clang HINTS ${LIBCLANG_INCLUDE_DIR}/../lib REQUIRED)

nvtap_library(nvtap_defs_generator nvtap_defs ${LIBCLANG})
target_include_directories(nvtap_defs_generator SYSTEM PUBLIC ${LIBCLANG_INCLUDE_DIR})

add_executable(nvtap-defs-gen main.cc)
target_link_libraries(nvtap-defs-gen nvtap_defs_generator)
