#include "capture/extension.h"

#include "capture/xid_watch.h"

namespace nvtap {

absl::StatusOr<Extensions> MakeExtensions(const CaptureOptions& options) {
  Extensions extensions;
  if (options.xids != "off") extensions.push_back(MakeXidWatch(options));
  return extensions;
}

}  // namespace nvtap
