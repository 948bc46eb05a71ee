#include "decoder/image/packed.h"

#include <zstd.h>

#include <memory>

#include "base/huge_pages.h"

namespace nvtap {
namespace {

constexpr size_t kFirstBlockEnd = kPackedHeaderSize + ZSTD_BLOCKSIZE_MAX;
// Of a frame with no stated size and a window of one block.
constexpr uint8_t kModestHeader[] = {0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x38};

// RFC 8878, 3.1.1.1.
size_t FrameHeaderSize(uint8_t descriptor) {
  const bool single_segment = (descriptor & 0x20) != 0;
  const size_t dictionary_size = (1 << (descriptor & 3)) / 2;
  const size_t content_size = descriptor >> 6 != 0 ? 1 << (descriptor >> 6)
                              : single_segment     ? 1
                                                   : 0;
  return 5 + (single_segment ? 0 : 1) + dictionary_size + content_size;
}

// Steps from block to block (RFC 8878), since the library wants the whole frame in memory.
absl::StatusOr<uint64_t> MeasureFrame(uint8_t descriptor, uint64_t content_size,
                                      ImageSource& source) {
  constexpr uint64_t kDictionaryBytes[] = {0, 1, 2, 4};
  constexpr uint64_t kBlockHeaderSize = 3;
  constexpr uint32_t kRunOfOneByte = 1;
  const bool one_segment = (descriptor & 0x20) != 0;
  const bool has_checksum = (descriptor & 0x04) != 0;
  uint64_t end = 5 + (one_segment ? 0 : 1) + kDictionaryBytes[descriptor & 3] +
                 (uint64_t{1} << (descriptor >> 6));
  // No compressor makes blocks as small as this allows, and each costs a read.
  for (uint64_t blocks_left = 16 + content_size / 1024; blocks_left != 0; --blocks_left) {
    ASSIGN_OR_RETURN(const Bytes bytes, source.At(end, kBlockHeaderSize));
    const uint32_t header = bytes[0] | bytes[1] << 8 | bytes[2] << 16;
    end += kBlockHeaderSize + ((header >> 1 & 3) == kRunOfOneByte ? 1 : header >> 3);
    if ((header & 1) == 0) continue;
    end += has_checksum ? sizeof(uint32_t) : 0;
    RETURN_IF_ERROR(source.Expect(end));
    return end;
  }
  return Error("its zstd frame has too many blocks");
}

size_t UnpackedSize(Bytes frame) {
  return std::min<uint64_t>(ZSTD_getFrameContentSize(frame.data(), frame.size()), kMaxEntrySize);
}

}  // namespace

bool IsZstdFrame(Bytes start) {
  return start.size() >= sizeof(uint32_t) && Load<uint32_t>(start.data()) == ZSTD_MAGICNUMBER;
}

bool IsPackedCubin(ImageSource& source) {
  const Bytes frame = source.UpTo(0, kFirstBlockEnd).value_or(Bytes());
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> stream(ZSTD_createDCtx(),
                                                                    ZSTD_freeDCtx);
  if (stream == nullptr || !IsZstdFrame(frame) || frame.size() == sizeof(uint32_t)) return false;
  // The library allocates whatever window a header claims, and the first block needs none.
  const Bytes blocks = Slice(frame, FrameHeaderSize(frame[sizeof(uint32_t)]));
  uint8_t start[64];
  ZSTD_inBuffer header{kModestHeader, sizeof kModestHeader, 0};
  ZSTD_inBuffer in{blocks.data(), blocks.size(), 0};
  ZSTD_outBuffer out{start, sizeof start, 0};
  ZSTD_decompressStream(stream.get(), &out, &header);
  ZSTD_decompressStream(stream.get(), &out, &in);
  return IsCubin({start, out.pos});
}

absl::StatusOr<ImageExtent> MeasurePackedCubin(ImageSource& source) {
  ASSIGN_OR_RETURN(const Bytes start, source.UpTo(0, kPackedHeaderSize));
  const uint64_t content_size = ZSTD_getFrameContentSize(start.data(), start.size());
  if (content_size >= ZSTD_CONTENTSIZE_ERROR) return Error("its zstd frame states no size");
  if (content_size > kMaxEntrySize) {
    return Error("too large: it claims to expand to ", content_size, " bytes, and the limit is ",
                 kMaxEntrySize);
  }
  ASSIGN_OR_RETURN(const uint64_t size,
                   MeasureFrame(start[sizeof(uint32_t)], content_size, source));
  return ImageExtent{size, content_size};
}

absl::StatusOr<std::string> Unpack(Bytes frame) {
  const size_t room = UnpackedSize(frame);
  std::string cubin;
  ReserveToFill(cubin, room);
  cubin.resize(room);
  const size_t size = ZSTD_decompress(cubin.data(), room, frame.data(), frame.size());
  if (ZSTD_isError(size) != 0) return Error("the zstd data is damaged: ", ZSTD_getErrorName(size));
  cubin.resize(size);
  return cubin;
}

GpuImage DescribeFoundImage(Bytes bytes, bool hash) {
  if (!IsZstdFrame(bytes)) return hash ? DescribeImage(bytes) : ListImage(bytes);
  GpuImage image;
  image.format = ImageFormat::kCubin;
  image.size = UnpackedSize(bytes);
  if (!hash) return image;
  const absl::StatusOr<std::string> cubin = Unpack(bytes);
  if (cubin.ok()) return DescribeImage(AsBytes(*cubin));
  image.error = Message(cubin.status());
  return image;
}

}  // namespace nvtap
