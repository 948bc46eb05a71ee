#include "decoder/image_packed.h"

#include <zstd.h>

#include <memory>

namespace nvtap {
namespace {

constexpr size_t kLongestHeader = 32;  // With the first block's own.
constexpr size_t kFirstBlockEnd = kLongestHeader + ZSTD_BLOCKSIZE_MAX;
constexpr int kLargestWindowLog = 29;
static_assert(kMaxEntrySize <= uint64_t{1} << kLargestWindowLog);

}  // namespace

bool IsZstdFrame(Bytes start) {
  return start.size() >= sizeof(uint32_t) && Load<uint32_t>(start.data()) == ZSTD_MAGICNUMBER;
}

bool IsPackedCubin(ImageSource& source) {
  const Bytes frame = source.UpTo(0, kFirstBlockEnd).value_or(Bytes());
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> stream(ZSTD_createDCtx(),
                                                                    ZSTD_freeDCtx);
  if (stream == nullptr) return false;
  ZSTD_DCtx_setParameter(stream.get(), ZSTD_d_windowLogMax, kLargestWindowLog);
  uint8_t start[64];
  ZSTD_inBuffer in{frame.data(), frame.size(), 0};
  ZSTD_outBuffer out{start, sizeof start, 0};
  return ZSTD_isError(ZSTD_decompressStream(stream.get(), &out, &in)) == 0 &&
         IsCubin({start, out.pos});
}

absl::StatusOr<ImageExtent> MeasurePackedCubin(ImageSource& source) {
  ASSIGN_OR_RETURN(const Bytes start, source.UpTo(0, kLongestHeader));
  const uint64_t content_size = ZSTD_getFrameContentSize(start.data(), start.size());
  if (content_size >= ZSTD_CONTENTSIZE_ERROR) return Error("its zstd frame states no size");
  if (content_size > kMaxEntrySize) {
    return Error("too large: it claims to expand to ", content_size, " bytes, and the limit is ",
                 kMaxEntrySize);
  }
  // The library finds a frame's end only in bytes that hold all of it, so this reads ever more.
  const uint64_t most = std::min<uint64_t>(source.size(), ZSTD_compressBound(content_size));
  for (uint64_t wanted = kFirstBlockEnd;; wanted *= 2) {
    ASSIGN_OR_RETURN(const Bytes bytes, source.At(0, std::min(wanted, most)));
    const size_t size = ZSTD_findFrameCompressedSize(bytes.data(), bytes.size());
    if (ZSTD_isError(size) == 0) return ImageExtent{size, content_size};
    if (wanted >= most) return Error("its zstd frame is cut short or damaged");
  }
}

GpuImage DescribeFoundImage(Bytes bytes, bool hash) {
  if (!IsZstdFrame(bytes)) return hash ? DescribeImage(bytes) : ListImage(bytes);
  GpuImage image;
  image.format = ImageFormat::kCubin;
  image.size =
      std::min<uint64_t>(ZSTD_getFrameContentSize(bytes.data(), bytes.size()), kMaxEntrySize);
  if (!hash) return image;
  const auto cubin = std::make_unique_for_overwrite<uint8_t[]>(image.size);
  const size_t size = ZSTD_decompress(cubin.get(), image.size, bytes.data(), bytes.size());
  if (ZSTD_isError(size) == 0) return DescribeImage({cubin.get(), size});
  image.error = Cat("the zstd data is damaged: ", ZSTD_getErrorName(size));
  return image;
}

}  // namespace nvtap
