#include "decoder/image/gpu_image.h"

#include <sys/stat.h>

#include <algorithm>

#include "decoder/image/formats.h"
#include "decoder/image/sha256.h"

namespace nvtap {
namespace {

absl::Status ReadFatbin(Bytes bytes, ImageReading& reading, GpuImage& image) {
  ImageSource source(bytes);
  ASSIGN_OR_RETURN(const ImageExtent extent, MeasureFatbin(source));
  bytes = bytes.first(extent.size);
  image.size = extent.size;
  if (reading.hash) image.sha256 = Sha256Hex(bytes);
  return DescribeFatbin(bytes, reading, image);
}

GpuImage Read(Bytes bytes, ImageReading reading) {
  GpuImage image;
  image.format = FormatOf(bytes);
  image.error = Message(image.format == ImageFormat::kFatbin
                            ? ReadFatbin(bytes, reading, image)
                            : DescribeCode(image.format, bytes, reading, image, true));
  return image;
}

}  // namespace

std::string_view NameOf(ImageFormat format) {
  constexpr std::string_view kNames[] = {"unknown", "cubin", "fatbin", "ptx", "lto-ir", "tile-ir"};
  return kNames[static_cast<int>(format)];
}

std::string_view NameOf(ImageCompression compression) {
  constexpr std::string_view kNames[] = {"none", "lz4", "zstd"};
  return kNames[static_cast<int>(compression)];
}

void ImageReading::AddKernel(std::string_view name, GpuCode& code) {
  const size_t cost = name.size() + sizeof(std::string);
  if (cost > name_bytes_left) {
    name_bytes_left = 0;
    code.kernels_cut = true;
    return;
  }
  name_bytes_left -= cost;
  code.kernels.emplace_back(name);
}

void SortDistinct(std::vector<std::string>& names) {
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
}

ImageFormat FormatOf(Bytes start) {
  if (IsFatbin(start)) return ImageFormat::kFatbin;
  if (IsCubin(start)) return ImageFormat::kCubin;
  if (IsTileIr(start)) return ImageFormat::kTileIr;
  return IsPtx(Slice(start, 0, kFormatWindow)) ? ImageFormat::kPtx : ImageFormat::kUnknown;
}

absl::StatusOr<ImageExtent> Measure(ImageFormat format, ImageSource& source) {
  if (format == ImageFormat::kFatbin) return MeasureFatbin(source);
  if (format == ImageFormat::kUnknown || format == ImageFormat::kLtoIr) {
    return Error("not a cubin, a fatbin or PTX, nor Tile IR");
  }
  ASSIGN_OR_RETURN(const uint64_t size, format == ImageFormat::kCubin ? MeasureCubin(source)
                                        : format == ImageFormat::kPtx ? MeasurePtx(source)
                                                                      : MeasureTileIr(source));
  return ImageExtent{size};
}

absl::Status DescribeCode(ImageFormat format, Bytes bytes, ImageReading& reading, GpuCode& code,
                          bool hashes_bytes) {
  ImageSource source(bytes);
  ASSIGN_OR_RETURN(const ImageExtent extent, Measure(format, source));
  bytes = bytes.first(extent.size);
  code.size = extent.size;
  if (reading.hash && hashes_bytes) code.sha256 = Sha256Hex(bytes);
  absl::Status status = format == ImageFormat::kCubin ? DescribeCubin(bytes, reading, code)
                        : format == ImageFormat::kPtx ? DescribePtx(bytes, reading, code)
                                                      : DescribeTileIr(bytes, reading, code);
  SortDistinct(code.kernels);
  return status;
}

GpuImage DescribeImage(Bytes bytes) { return Read(bytes, {.hash = true}); }

GpuImage DescribeLoadedImage(Bytes bytes) { return Read(bytes, {.hashes_entry_bytes = false}); }

GpuImage ListImage(Bytes bytes) { return Read(bytes, {.hash = false}); }

absl::StatusOr<std::string> ReadImageAt(int fd, uint64_t offset, uint64_t limit) {
  struct stat file;
  if (fstat(fd, &file) != 0) return SystemError("cannot read");
  const uint64_t file_size = file.st_size;
  ImageSource source(fd, offset, file_size - std::min(offset, file_size));
  ASSIGN_OR_RETURN(const Bytes start, source.UpTo(0, kFormatWindow));
  ASSIGN_OR_RETURN(const ImageExtent extent, Measure(FormatOf(start), source));
  if (extent.size > limit) {
    return Error("too large: ", extent.size, " bytes, and the limit is ", limit);
  }
  std::string bytes;
  RETURN_IF_ERROR(ReadAt(fd, offset, extent.size, bytes));
  return bytes;
}

std::string Sha256Hex(Bytes bytes) { return Sha256().Add(bytes).FinishHex(); }

}  // namespace nvtap
