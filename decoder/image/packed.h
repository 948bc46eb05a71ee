#ifndef NVTAP_DECODER_IMAGE_PACKED_H_
#define NVTAP_DECODER_IMAGE_PACKED_H_

// A packed cubin is a bare zstd frame, in no fatbin. cuBLASLt keeps its matrix kernels so, and
// unpacks them itself before it loads them.

#include "decoder/image/formats.h"

namespace nvtap {

// Enough to list one, and to reach the data of its first block.
inline constexpr size_t kPackedHeaderSize = 32;

bool IsZstdFrame(Bytes start);
bool IsPackedCubin(ImageSource& source);
// `size` is the frame's, and `largest_expansion` the cubin's.
absl::StatusOr<ImageExtent> MeasurePackedCubin(ImageSource& source);
// For the bytes of an image that FindImages found: DescribeImage, or without `hash` ListImage, but
// a packed cubin is described as it is once unpacked.
GpuImage DescribeFoundImage(Bytes bytes, bool hash);
absl::StatusOr<std::string> Unpack(Bytes frame);

}  // namespace nvtap

#endif  // NVTAP_DECODER_IMAGE_PACKED_H_
