#ifndef NVTAP_IOCTL_DEFS_VERSION_H_
#define NVTAP_IOCTL_DEFS_VERSION_H_

#include <string_view>

namespace nvtap {

// Two or three numbers joined by dots, in at most 15 characters.
bool IsDriverVersion(std::string_view text);
bool VersionLess(std::string_view a, std::string_view b);

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_VERSION_H_
