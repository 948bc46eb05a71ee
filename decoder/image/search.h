#ifndef NVTAP_DECODER_IMAGE_SEARCH_H_
#define NVTAP_DECODER_IMAGE_SEARCH_H_

#include <functional>
#include <string>
#include <vector>

#include "decoder/image/formats.h"

namespace nvtap {

struct FoundImage {
  uint64_t offset = 0;
  ImageFormat format = ImageFormat::kUnknown;
  ImageExtent extent;
  std::string section;  // If the file is an executable, a library or an object.
  std::string error;    // If the image's end cannot be found.

  // See decoder/image/packed.h.
  bool is_packed() const { return format == ImageFormat::kCubin && extent.largest_expansion != 0; }
};

// Finds images by their contents, at any offset of any regular file, since NVIDIA's libraries keep
// them in all kinds of sections. After a failure `found` has those up to there. `advance` is told
// of each further run of bytes searched.
absl::Status FindImages(int fd, uint64_t file_size, const std::function<void(uint64_t)>& advance,
                        std::vector<FoundImage>& found);
// Finds the zstd frames that may be packed cubins, in a fraction of the time: it unpacks nothing,
// and passes over a library's machine code and its section of fatbins.
absl::Status FindPackedCubins(int fd, uint64_t file_size, std::vector<FoundImage>& found);

}  // namespace nvtap

#endif  // NVTAP_DECODER_IMAGE_SEARCH_H_
