#ifndef NVTAP_CAPTURE_QUEUES_QUEUE_WATCH_H_
#define NVTAP_CAPTURE_QUEUES_QUEUE_WATCH_H_

#include <memory>

#include "capture/extension.h"
#include "capture/queues/kernel_names.h"
#include "host/driver/gpus.h"

namespace nvtap {

// Reads launches, copies and waits from the command queues of the traced processes.
std::unique_ptr<Extension> MakeQueueWatch(const CaptureOptions& options,
                                          std::shared_ptr<KernelNames> names,
                                          std::shared_ptr<const std::vector<Gpu>> gpus);

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_QUEUES_QUEUE_WATCH_H_
