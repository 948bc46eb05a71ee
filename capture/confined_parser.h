#ifndef NVTAP_CAPTURE_CONFINED_PARSER_H_
#define NVTAP_CAPTURE_CONFINED_PARSER_H_

#include <string>
#include <string_view>
#include <vector>

#include "capture/call_sites/site_report.h"
#include "capture/modules/probes/quiet_sites.h"
#include "decoder/image/gpu_image.h"
#include "decoder/image/search.h"
#include "host/sandbox/sandbox.h"

namespace nvtap {

struct Export {
  std::string name;
  uint64_t offset = 0;
  std::vector<QuietSite> quiet_sites;
};

// The parsers of GPU images, ELF files and machine code, run in a sandbox. An error means that the
// parser failed; what is wrong with an image is in its `error`. One is for one tenant's input, so
// that a parser which has been taken over cannot lie about another's.
class ConfinedParser {
 public:
  // No other thread may exist yet.
  static absl::Status Start();

  static constexpr uint32_t kCpuSeconds = 300;
  explicit ConfinedParser(Sandbox::Options options = {kCpuSeconds}) : sandbox_(options) {}

  // DescribeLoadedImage.
  absl::StatusOr<GpuImage> Describe(std::string_view bytes);
  // Of what ReadImageAt gives. If that fails, the size is 0.
  absl::StatusOr<GpuImage> DescribeAt(int file, uint64_t offset, uint64_t limit);
  // The size of what ReadImageAt gives, or 0.
  absl::StatusOr<uint64_t> MeasureAt(int file, uint64_t offset, uint64_t limit);
  // DescribeImage, or without `hash` ListImage.
  absl::StatusOr<GpuImage> DescribeFound(int file, const FoundImage& found, bool hash);
  // FindImages, whose errors it passes on.
  absl::Status Find(int file, uint64_t size, const Sandbox::Progress& advance,
                    std::vector<FoundImage>& found);
  // FindPackedCubins.
  absl::StatusOr<std::vector<FoundImage>> FindPacked(int file, uint64_t size);
  // The SHA-256 of what one of those unpacks to. Empty if it is damaged.
  absl::StatusOr<std::string> HashPacked(int file, const FoundImage& found);

  // ForEachExport, for the functions that FindCudaFunction knows.
  absl::StatusOr<std::vector<Export>> CudaExports(int file);
  // CudaLibrariesInCache.
  absl::StatusOr<std::vector<std::string>> CachedLibraries(int file);
  // ReadSiteCode.
  absl::StatusOr<SiteCode> ReadCode(const SiteEvent& event);
  // ReadSiteFile.
  absl::StatusOr<SiteFile> ReadSite(int file, uint64_t offset);

 private:
  Sandbox sandbox_;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_CONFINED_PARSER_H_
