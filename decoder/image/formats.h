#ifndef NVTAP_DECODER_IMAGE_FORMATS_H_
#define NVTAP_DECODER_IMAGE_FORMATS_H_

// The formats behind gpu_image.h.

#include "decoder/image/gpu_image.h"
#include "decoder/image/source.h"

namespace nvtap {

// How far into an image its format must be plain.
inline constexpr size_t kFormatWindow = 64 << 10;

struct ImageExtent {
  uint64_t size = 0;
  uint64_t largest_expansion = 0;  // What decompression will allocate.
};

// One reading of an image, all its entries together.
struct ImageReading {
  // Without it, only formats, sizes and architectures are wanted.
  bool hash = true;
  bool hashes_entry_bytes = true;
  size_t name_bytes_left = kMaxKernelNameBytes;

  void AddKernel(std::string_view name, GpuCode& code);
};

// Reads only headers, but for PTX.
absl::StatusOr<ImageExtent> Measure(ImageFormat format, ImageSource& source);
// For a cubin, PTX or Tile IR: fills in all of `code` but its format and error.
absl::Status DescribeCode(ImageFormat format, Bytes bytes, ImageReading& reading, GpuCode& code,
                          bool hashes_bytes);
void SortDistinct(std::vector<std::string>& names);

// The Describe functions take exactly the bytes that were measured, and add the architectures, the
// kernels and the code digest.

bool IsCubin(Bytes start);
absl::StatusOr<uint64_t> MeasureCubin(ImageSource& source);
absl::Status DescribeCubin(Bytes bytes, ImageReading& reading, GpuCode& code);

bool IsPtx(Bytes start);
// Empty unless `start` is PTX whose header names one.
std::string_view PtxTarget(Bytes start);
absl::StatusOr<uint64_t> MeasurePtx(ImageSource& source);
absl::Status DescribePtx(Bytes bytes, ImageReading& reading, GpuCode& code);

bool IsTileIr(Bytes start);
absl::StatusOr<uint64_t> MeasureTileIr(ImageSource& source);
absl::Status DescribeTileIr(Bytes bytes, ImageReading& reading, GpuCode& code);

bool IsFatbin(Bytes start);
// Stricter, for bytes that may hold the magic number by chance, as code that looks for it does.
bool IsFatbinWithEntry(Bytes start);
absl::StatusOr<ImageExtent> MeasureFatbin(ImageSource& source);
absl::Status DescribeFatbin(Bytes bytes, ImageReading& reading, GpuImage& image);

}  // namespace nvtap

#endif  // NVTAP_DECODER_IMAGE_FORMATS_H_
