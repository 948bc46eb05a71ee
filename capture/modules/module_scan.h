#ifndef NVTAP_CAPTURE_MODULES_MODULE_SCAN_H_
#define NVTAP_CAPTURE_MODULES_MODULE_SCAN_H_

#include <string>
#include <vector>

#include "decoder/image/gpu_image.h"

namespace nvtap {

struct ScanOptions {
  std::vector<std::string> paths;
  bool hash = true;
  unsigned jobs = 0;  // 0: one for each CPU that the process may use, up to 16.
};

struct ScannedImage {
  std::string_view path;
  uint64_t offset = 0;
  std::string_view section;
  GpuImage image;
  bool packed = false;
};

// Called by one thread at a time.
class ScanObserver {
 public:
  virtual ~ScanObserver() = default;

  // In order of file and offset, damaged images too. False ends the scan.
  virtual bool OnImage(const ScannedImage& scanned) = 0;
  // A file or folder could not be read.
  virtual void OnError(const absl::Status& error) = 0;
  // A file that the user named has no image.
  virtual void OnNothingIn(const std::string& /*path*/) {}
  virtual void OnProgress(std::string_view /*stage*/, uint64_t /*done*/, uint64_t /*total*/) {}
};

// Returns the number of files.
size_t ScanForImages(const ScanOptions& options, ScanObserver& observer);

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_MODULES_MODULE_SCAN_H_
