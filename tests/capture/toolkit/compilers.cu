// Loads what NVRTC and nvJitLink make, and then text that neither made. It writes each image to
// the folder in its argument, under the number of its load.

#include <nvJitLink.h>
#include <nvrtc.h>

#include <fstream>
#include <string>
#include <vector>

#include "check.cuh"

template <typename Handle, typename GetSize, typename Get>
std::string Output(Handle handle, GetSize get_size, Get get) {
  size_t size = 0;
  CHECK(get_size(handle, &size));
  std::string bytes(size, '\0');
  CHECK(get(handle, bytes.data()));
  return bytes;
}

nvrtcProgram Compile(int factor, std::vector<const char*> options) {
  const std::string source =
      "extern \"C\" __global__ void times(int* n) { *n *= " + std::to_string(factor) + "; }";
  nvrtcProgram program = nullptr;
  CHECK(nvrtcCreateProgram(&program, source.c_str(), "times.cu", 0, nullptr, nullptr));
  CHECK(nvrtcCompileProgram(program, options.size(), options.data()));
  return program;
}

nvJitLinkHandle Link(int factor, std::vector<const char*> options) {
  const std::string input =
      Output(Compile(factor, {"-arch=sm_89", "-dlto"}), nvrtcGetLTOIRSize, nvrtcGetLTOIR);
  nvJitLinkHandle linker = nullptr;
  CHECK(nvJitLinkCreate(&linker, options.size(), options.data()));
  CHECK(nvJitLinkAddData(linker, NVJITLINK_INPUT_LTOIR, input.data(), input.size(), "input"));
  CHECK(nvJitLinkComplete(linker));
  return linker;
}

std::string WithoutNul(const std::string& ptx) { return ptx.c_str(); }

int main(int, char** arguments) {
  // As frameworks do, it compiles one before it has touched a GPU.
  std::vector<std::string> images = {
      WithoutNul(Output(Compile(3, {"-arch=compute_89"}), nvrtcGetPTXSize, nvrtcGetPTX))};
  CHECK(cudaFree(nullptr));
  images.push_back(Output(Compile(5, {"-arch=sm_89"}), nvrtcGetCUBINSize, nvrtcGetCUBIN));
  images.push_back(Output(Link(7, {"-arch=sm_89", "-lto"}), nvJitLinkGetLinkedCubinSize,
                          nvJitLinkGetLinkedCubin));
  images.push_back(WithoutNul(Output(Link(9, {"-arch=sm_89", "-lto", "-ptx"}),
                                     nvJitLinkGetLinkedPtxSize, nvJitLinkGetLinkedPtx)));
  images.push_back(images[0] + "// Changed.\n");
  for (size_t i = 0; i < images.size(); ++i) {
    std::ofstream(arguments[1] + ("/" + std::to_string(i))) << images[i];
    cudaLibrary_t library = nullptr;
    CHECK(
        cudaLibraryLoadData(&library, images[i].c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  }
}
