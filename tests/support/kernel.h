#ifndef NVTAP_TESTS_SUPPORT_KERNEL_H_
#define NVTAP_TESTS_SUPPORT_KERNEL_H_

#include "base/file.h"
#include "ioctl-defs/version.h"

namespace nvtap {

inline bool KernelIsBefore(std::string_view release) {
  return VersionLess(ReadFile("/proc/sys/kernel/osrelease").value_or(""), release);
}

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_KERNEL_H_
