cmake_minimum_required(VERSION 3.22)

project(nvtap VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Werror)
set(NVTAP_SANITIZE "" CACHE STRING "Value of -fsanitize, or empty")
if(NVTAP_SANITIZE)
  # GCC's flow warnings misfire on instrumented code.
  add_compile_options(-fsanitize=${NVTAP_SANITIZE} -fno-sanitize-recover=all -Wno-maybe-uninitialized)
  add_link_options(-fsanitize=${NVTAP_SANITIZE})
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 reports overlapping copies inside std::string that cannot happen (GCC bug 105329).
  add_compile_options(-Wno-restrict)
  # It takes the sources of a unity build for headers.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    # It would clear each call and operation with `rep stos`, which is slow to start.
    add_compile_options(-mmemset-strategy=vector_loop:512:noalign,libcall:-1:noalign)
    # Otherwise a prefetch for writing only reads. Older processors ignore the instruction.
    add_compile_options(-mprfchw)
  endif()
endif()

find_package(absl REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(simdjson REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(capstone REQUIRED IMPORTED_TARGET capstone)
pkg_check_modules(libbpf REQUIRED IMPORTED_TARGET libbpf)
pkg_check_modules(libelf REQUIRED IMPORTED_TARGET libelf)
pkg_check_modules(lz4 REQUIRED IMPORTED_TARGET liblz4)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME runtime)

# Parsing these for each file would take half of the build.
set(common_headers
  <algorithm> <array> <atomic> <chrono> <condition_variable> <deque> <filesystem> <functional> <list>
  <map> <memory> <mutex> <optional> <set> <span> <string> <thread> <tuple> <variant> <vector>
  <absl/container/btree_map.h> <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
  <absl/container/node_hash_map.h> <absl/status/statusor.h> <absl/strings/str_cat.h>)

# Precompiles the headers in ARGN for the libraries of this folder and of those below it.
macro(nvtap_precompile name)
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "")
  add_library(${name} OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
  target_precompile_headers(${name} PRIVATE ${ARGN})
  set(NVTAP_COMMON_HEADERS ${name})
endmacro()
nvtap_precompile(nvtap_common_headers ${common_headers})

# Compiles each folder's sources as one unit. That builds three times as fast, and lets the compiler
# inline across files. So the files of one folder cannot reuse a name in their unnamed namespaces.
function(nvtap_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    string(MAKE_C_IDENTIFIER ${group} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# One library of every .cc file in and below the folder, less the folders that build themselves.
function(nvtap_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  file(GLOB separate RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
  list(TRANSFORM separate REPLACE "CMakeLists.txt$" "")
  foreach(folder IN LISTS separate)
    file(GLOB_RECURSE theirs ${folder}*.cc)
    list(REMOVE_ITEM sources ${theirs})
  endforeach()
  add_library(${name} STATIC ${sources})
  nvtap_unite(${name} ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
  target_precompile_headers(${name} REUSE_FROM ${NVTAP_COMMON_HEADERS})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt tools/*/CMakeLists.txt)
list(TRANSFORM folders REPLACE "/CMakeLists.txt$" "")
list(REMOVE_ITEM folders ${PROJECT_SOURCE_DIR}/bench ${PROJECT_SOURCE_DIR}/tests)
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(bench)
include(tools/deploy/install.cmake)

include(CTest)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
