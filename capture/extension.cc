#include "capture/extension.h"

#include "capture/module_watch.h"
#include "capture/xid_watch.h"

namespace nvtap {

absl::StatusOr<Extensions> MakeExtensions(const CaptureOptions& options) {
  Extensions extensions;
  if (options.xids != "off") extensions.push_back(MakeXidWatch(options));
  if (options.modules) {
    ASSIGN_OR_RETURN(extensions.emplace_back(), MakeModuleWatch(options));
  }
  return extensions;
}

}  // namespace nvtap
