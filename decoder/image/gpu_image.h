#ifndef NVTAP_DECODER_IMAGE_GPU_IMAGE_H_
#define NVTAP_DECODER_IMAGE_GPU_IMAGE_H_

// Describes and hashes one image of GPU code. docs/gpu-code.md defines the digests. Every function
// takes untrusted bytes and may be called from any thread.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/status.h"

namespace nvtap {

// Only an entry of a fatbin can be kLtoIr.
enum class ImageFormat { kUnknown, kCubin, kFatbin, kPtx, kLtoIr, kTileIr };
enum class ImageCompression { kNone, kLz4, kZstd };

// "unknown", "cubin", "fatbin", "ptx", "lto-ir", "tile-ir".
std::string_view NameOf(ImageFormat format);
// "none", "lz4", "zstd".
std::string_view NameOf(ImageCompression compression);

inline constexpr uint64_t kMaxImageSize = uint64_t{1} << 30;
// Of one entry of a fatbin after decompression, and of all together.
inline constexpr uint64_t kMaxEntrySize = uint64_t{384} << 20;
inline constexpr uint64_t kMaxExpandedSize = uint64_t{8} << 30;
inline constexpr size_t kMaxFatbinEntries = 4096;
// Of the names kept for one image, all entries together.
inline constexpr size_t kMaxKernelNameBytes = size_t{16} << 20;

// What whole images and the entries of a fatbin have in common.
struct GpuCode {
  ImageFormat format = ImageFormat::kUnknown;
  uint64_t size = 0;               // After decompression; PTX without its NUL.
  std::vector<std::string> archs;  // As "sm_90a", for PTX too. Distinct; several only in a fatbin.
  std::vector<std::string> kernels;  // Mangled, sorted, distinct. The image's author chose them.
  bool kernels_cut = false;          // Some names did not fit in kMaxKernelNameBytes.
  // In a cubin, the CodePrint of each kernel. 0: it has no code.
  std::vector<uint64_t> kernel_prints;
  // In hex. Empty if unknown: a digest is never of other bytes than those it stands for.
  std::string sha256;
  std::string code_sha256;
  std::string error;  // Empty if nothing is wrong. Holds no text from the image.
};

struct FatbinEntry : GpuCode {
  uint64_t offset = 0;  // Of its header, in the fatbin.
  ImageCompression compression = ImageCompression::kNone;
};

// A fatbin with a damaged entry has `sha256` and `error`, but no `code_sha256`. An image that is
// cut short or of unknown format has neither digest.
struct GpuImage : GpuCode {
  std::vector<FatbinEntry> entries;
};

// By the first bytes: 64 are enough, but for PTX after long comments.
ImageFormat FormatOf(Bytes start);

// Of the image with which `bytes` begins; whatever follows it is ignored. PTX ends at a NUL or at
// the end of `bytes`. Allocates at most kMaxEntrySize, and the names.
GpuImage DescribeImage(Bytes bytes);
// The same in half the time, since a fatbin's cubins and PTX get no `sha256` of their own.
GpuImage DescribeLoadedImage(Bytes bytes);
// Only what the headers say: nothing is decompressed or hashed, and there are no kernel names.
GpuImage ListImage(Bytes bytes);

// Reads exactly the image that begins at `offset` of a regular file, with pread, so a file that
// shrinks meanwhile gives an error and no SIGBUS.
absl::StatusOr<std::string> ReadImageAt(int fd, uint64_t offset, uint64_t limit = kMaxImageSize);

// In hex, as sha256sum prints it.
std::string Sha256Hex(Bytes bytes);

}  // namespace nvtap

#endif  // NVTAP_DECODER_IMAGE_GPU_IMAGE_H_
