// Has cuBLAS add vectors and multiply matrices, so that it loads code for both.

#include <cublas_v2.h>

#include "check.cuh"

int main() {
  constexpr int kSide = 256;
  float* data = nullptr;
  CHECK(cudaMalloc(&data, 3 * kSide * kSide * sizeof(float)));
  cublasHandle_t handle = nullptr;
  CHECK(cublasCreate(&handle));
  const float one = 1;
  CHECK(cublasSaxpy(handle, kSide, &one, data, 1, data + kSide, 1));
  CHECK(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, kSide, kSide, kSide, &one, data, kSide,
                    data + kSide * kSide, kSide, &one, data + 2 * kSide * kSide, kSide));
  CHECK(cudaDeviceSynchronize());
  CHECK(cublasDestroy(handle));
}
