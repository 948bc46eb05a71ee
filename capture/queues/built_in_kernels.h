#ifndef NVTAP_CAPTURE_QUEUES_BUILT_IN_KERNELS_H_
#define NVTAP_CAPTURE_QUEUES_BUILT_IN_KERNELS_H_

#include <memory>

#include "base/worker_pool.h"
#include "capture/processes/process_file.h"
#include "capture/queues/kernel_names.h"

namespace nvtap {

// Finds the kernels with which libcuda fills and copies memory. They pass none of its load
// functions, so each copy of the library is searched, once and on a thread of its own.
class BuiltInKernels {
 public:
  BuiltInKernels(std::shared_ptr<const Uprobes> uprobes, std::shared_ptr<KernelNames> names);

  // Adds them to the kernels of the process that has mapped the library.
  void Add(const ProcessFile& libcuda, uint64_t cgroup_id);

 private:
  class Libraries;

  const std::shared_ptr<KernelNames> names_;
  const std::shared_ptr<Libraries> libraries_;
  WorkerPool searching_;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_QUEUES_BUILT_IN_KERNELS_H_
