// A program as nvcc makes it by default: its kernels and the CUDA runtime are inside it.

#include "../../fixtures/kernels.cu"
#include "check.cuh"

int main() {
  int* values = nullptr;
  CHECK(cudaMalloc(&values, 32 * sizeof(int)));
  scale<<<1, 32>>>(values);
  CHECK(cudaGetLastError());
  CHECK(cudaDeviceSynchronize());
}
