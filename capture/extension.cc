#include "capture/extension.h"

namespace nvtap {

absl::StatusOr<Extensions> MakeExtensions(const CaptureOptions& /*options*/) {
  Extensions extensions;
  return extensions;
}

}  // namespace nvtap
