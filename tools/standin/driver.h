#ifndef NVTAP_TOOLS_STANDIN_DRIVER_H_
#define NVTAP_TOOLS_STANDIN_DRIVER_H_

#include <vector>

#include "tools/standin/ioctl.h"

namespace nvtap::standin {

// What answers behind the devices. Results are as a syscall's: -errno on failure. Once the devices
// are served, only the driver thread calls it.
class Driver {
 public:
  virtual ~Driver() = default;

  virtual std::vector<Device> Devices() const = 0;
  // How many of the GPUs of gpu.h it has. A recording's GPUs are not those.
  virtual uint32_t ModelledGpus() const { return 0; }
  virtual int Open(Device /*device*/) { return 0; }
  // The last descriptor and the last mapping of a file have gone.
  virtual void Release(uint64_t /*file*/) {}
  virtual int Answer(Ioctl& call) = 0;
  // While this is true, DoWork is called about once a millisecond.
  virtual bool ExpectsWork() const { return false; }
  virtual void DoWork() {}
};

}  // namespace nvtap::standin

#endif  // NVTAP_TOOLS_STANDIN_DRIVER_H_
