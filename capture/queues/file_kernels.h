#ifndef NVTAP_CAPTURE_QUEUES_FILE_KERNELS_H_
#define NVTAP_CAPTURE_QUEUES_FILE_KERNELS_H_

#include <memory>

#include "base/worker_pool.h"
#include "capture/processes/process_file.h"
#include "capture/queues/kernel_names.h"

namespace nvtap {

// Finds the machine code that passes none of libcuda's load functions, on threads of its own, and
// adds its kernels to those of the file's process.
class FileKernels {
 public:
  FileKernels(std::shared_ptr<const Uprobes> uprobes, std::shared_ptr<KernelNames> names);

  // It has the kernels that fill and copy memory. The process may have inherited its mapping.
  void AddLibcudaOf(uint32_t pid, uint64_t cgroup_id);
  // libcuda keeps there what it has compiled from PTX. It may be about to write the file.
  void AddJitCacheFile(const ProcessFile& file, uint64_t cgroup_id);

 private:
  class Searcher;

  template <typename Search>
  void Add(uint32_t pid, uint64_t cgroup_id, Search search);

  const std::shared_ptr<KernelNames> names_;
  const std::shared_ptr<Searcher> searcher_;
  WorkerPool searching_;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_QUEUES_FILE_KERNELS_H_
