#ifndef NVTAP_IOCTL_DEFS_EMBEDDED_H_
#define NVTAP_IOCTL_DEFS_EMBEDDED_H_

#include <string_view>

#include "ioctl-defs/table_set.h"

namespace nvtap {

// The files of ioctl-defs/ as they were when the program was built.
TableTexts EmbeddedTables();
std::string_view EmbeddedAnnotations();

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_EMBEDDED_H_
