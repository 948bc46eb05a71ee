#ifndef NVTAP_TESTS_SUPPORT_FIXTURES_H_
#define NVTAP_TESTS_SUPPORT_FIXTURES_H_

#include <string>
#include <string_view>

namespace nvtap {

// An image that NVIDIA's compiler made of tests/fixtures/kernels.cu; make.sh there says how. Each
// has the kernel "scale" and one more. Those that an sm_89 GPU takes:
//   with drivers from 595: kernels.cubin, kernels.ptx, plain.fatbin, lz4.fatbin, zstd.fatbin
//   with any driver:       cuda12.cubin, cuda12.ptx
std::string FixturePath(std::string_view name);
std::string Fixture(std::string_view name);

// What the sha256sum program prints for these bytes.
std::string Sha256Sum(std::string_view bytes);

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_FIXTURES_H_
