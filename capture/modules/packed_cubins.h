#ifndef NVTAP_CAPTURE_MODULES_PACKED_CUBINS_H_
#define NVTAP_CAPTURE_MODULES_PACKED_CUBINS_H_

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/bounded_map.h"
#include "capture/modules/digest_store.h"
#include "capture/processes/process_file.h"
#include "decoder/image/gpu_image.h"

namespace nvtap {

// Finds the place in a library from which it unpacked a cubin (decoder/image/packed.h). Each
// library is searched once. For any thread; it may block.
class PackedCubins {
 public:
  // Searching reads much of the file, so it is only for libraries named like NVIDIA's own.
  static bool MayHoldAny(const ProcessFile& library);

  PackedCubins(const Uprobes& uprobes, DigestStore& store) : uprobes_(uprobes), store_(store) {}

  std::optional<uint64_t> Find(const ProcessFile& library, const GpuCode& cubin,
                               uint64_t cgroup_id);

 private:
  struct Library;
  std::shared_ptr<Library> Known(const ProcessFile& library);

  const Uprobes& uprobes_;
  DigestStore& store_;
  std::mutex mutex_;
  BoundedMap<std::string, std::shared_ptr<Library>> libraries_{64};
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_MODULES_PACKED_CUBINS_H_
