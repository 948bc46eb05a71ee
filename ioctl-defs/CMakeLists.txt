nvtap_library(nvtap_defs nvtap_base)

file(GLOB embedded annotations.txt tables/*.txt)
set_source_files_properties(embedded.cc PROPERTIES
  OBJECT_DEPENDS "${embedded}"
  COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_SOURCE_DIR})

add_subdirectory(generator)
