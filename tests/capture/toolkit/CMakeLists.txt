# Programs made with NVIDIA's own toolkit, where one of CUDA 13 is installed. They need the newest
# libcuda, which scripts/nvidia-libs.sh gets with micromamba.
find_package(CUDAToolkit 13 EXACT QUIET)
find_program(MICROMAMBA micromamba)
if(NOT (MICROMAMBA AND TARGET CUDA::cublas AND TARGET CUDA::nvrtc))
  if("$ENV{CI}" STREQUAL "true")
    message(FATAL_ERROR "CI needs micromamba, and a CUDA 13 toolkit with cuBLAS and NVRTC.")
  endif()
  return()
endif()

nvtap_tests(toolkit_test)
target_compile_definitions(toolkit_test PRIVATE TOOLKIT_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
add_dependencies(toolkit_test nvtap nvtap-standin)

function(cuda_program name)
  set(program ${PROJECT_BINARY_DIR}/tests/toolkit-${name})
  add_custom_command(OUTPUT ${program}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -arch=sm_89 -MD -MF ${name}.d -o ${program}
      ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu ${ARGN}
    DEPENDS ${name}.cu
    DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/${name}.d)
  target_sources(toolkit_test PRIVATE ${program})
endfunction()

cuda_program(runtime -cudart static)
cuda_program(compilers -lnvrtc -lnvJitLink)
cuda_program(blas -lcublas)
