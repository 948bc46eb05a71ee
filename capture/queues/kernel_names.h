#ifndef NVTAP_CAPTURE_QUEUES_KERNEL_NAMES_H_
#define NVTAP_CAPTURE_QUEUES_KERNEL_NAMES_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "base/bounded_map.h"
#include "decoder/image/gpu_image.h"

namespace nvtap {

// The kernels in the cubins of one image, each with the print of its code.
struct ImageKernels {
  ImageKernels() = default;
  explicit ImageKernels(const GpuImage& image);

  std::vector<std::pair<uint64_t, std::string>> kernels;
  size_t bytes = 0;  // An estimate of what it holds.
};

// The kernels that one process has loaded. Any thread may use it.
class ProcessKernels {
 public:
  void Add(const std::shared_ptr<const ImageKernels>& image);
  // The kernels that have any of these prints, with spaces between them.
  std::string Find(std::span<const uint64_t> prints) const;

  // The images that are still being read.
  std::atomic<size_t> awaited = 0;

 private:
  mutable std::mutex mutex_;
  absl::flat_hash_map<uint64_t, absl::InlinedVector<const std::string*, 1>> names_;
  absl::flat_hash_set<std::shared_ptr<const ImageKernels>> images_;
  size_t bytes_ = 0;
};

// Carries names from the module probes to the queues. For the capture's thread.
class KernelNames {
 public:
  std::shared_ptr<ProcessKernels> Of(uint32_t pid);
  // The same, and it counts as awaited until the result is dropped.
  std::shared_ptr<ProcessKernels> Await(uint32_t pid);
  void Forget(uint32_t pid) { processes_.Erase(pid); }

 private:
  BoundedMap<uint32_t, std::shared_ptr<ProcessKernels>> processes_{4096};
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_QUEUES_KERNEL_NAMES_H_
