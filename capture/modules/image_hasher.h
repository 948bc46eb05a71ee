#ifndef NVTAP_CAPTURE_MODULES_IMAGE_HASHER_H_
#define NVTAP_CAPTURE_MODULES_IMAGE_HASHER_H_

#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/worker_pool.h"
#include "capture/modules/image_copies.h"
#include "capture/options.h"
#include "capture/processes/process_file.h"
#include "capture/queues/kernel_names.h"
#include "decoder/image/gpu_image.h"

namespace nvtap {

// What a probe found out about an image, and so where its bytes can be had.
struct ImageRequest {
  static ImageRequest Of(const ImageEvent& event);
  // For a function that takes a path.
  static ImageRequest Of(const FileEvent& event);

  uint32_t pid = 0;
  uint64_t cgroup_id = 0;
  uint64_t copy = 0;  // For ImageCopies. 0: none was begun.
  uint8_t outcome = kImageLeftInFile;
  uint8_t origin = kOriginUnknown;
  uint64_t size = 0;  // 0: unknown.
  std::optional<ProcessFile> file;
  uint64_t offset = 0;
  uint64_t room = kMaxImageSize;  // From `offset` to the end of the mapping.
  bool reads_file = false;
  bool may_cache = false;
  bool is_device_linked = false;
  uint64_t address = 0;
  // Files that an image in anonymous memory may have been read from.
  std::vector<ProcessFile> lookalikes;
  std::vector<ProcessFile> libraries;  // Or unpacked from.
};

struct HashedImage {
  std::shared_ptr<const GpuCode> code;  // Null: the bytes could not be had, for `reason`.
  std::string_view reason;
  std::string_view read_from;
  std::optional<ProcessFile> twin;  // The file of the request that has the same bytes.
  std::string save_error;
  uint64_t twin_offset = 0;
  std::shared_ptr<const ImageKernels> all_kernels;  // Only if there are KernelNames.
  std::vector<std::string> ptx_archs;               // Those that a later GPU can compile.
};

// Gets and hashes images on threads of its own, at which cgroups take turns. Those in libraries
// come by the thousand, so they have a pool of their own that is as wide as the machine.
class ImageHasher {
 public:
  // `kernel_names` may be null.
  ImageHasher(std::shared_ptr<const Uprobes> uprobes, std::shared_ptr<ImageCopies> copies,
              const CaptureOptions& options, std::shared_ptr<KernelNames> kernel_names);

  std::future<HashedImage> Hash(ImageRequest request);

 private:
  class Shared;
  std::shared_ptr<KernelNames> kernel_names_;
  std::shared_ptr<Shared> shared_;
  // Two stages, so that a file is opened while its process lives, however long hashing takes.
  std::shared_ptr<WorkerPool> hashing_;
  std::shared_ptr<WorkerPool> hashing_libraries_;
  uint64_t requests_ = 0;
  WorkerPool opening_;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_MODULES_IMAGE_HASHER_H_
