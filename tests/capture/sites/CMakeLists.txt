# Programs and libraries whose call sites are known from their source.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/sites)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/sites)
add_compile_options(-fno-sanitize=all)
add_link_options(-fno-sanitize=all)

add_executable(site-client client.c)
add_executable(site-client-static client.c)
target_compile_definitions(site-client-static PRIVATE STATIC)
target_link_options(site-client-static PRIVATE -static)
add_executable(site-sentry client.c)
target_compile_definitions(site-sentry PRIVATE SENTRY)

add_library(site-plain MODULE library.c)
add_library(site-forged MODULE library.c)
target_link_options(site-forged PRIVATE -Wl,-soname,libcuda.so.1)

add_dependencies(capture_test site-client site-client-static site-sentry site-plain site-forged)
