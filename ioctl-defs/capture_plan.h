#ifndef NVTAP_IOCTL_DEFS_CAPTURE_PLAN_H_
#define NVTAP_IOCTL_DEFS_CAPTURE_PLAN_H_

#include <vector>

#include "ioctl-defs/layout.h"

namespace nvtap {

struct PointerPlan {
  Slot pointer;
  Slot count;  // Unbound: the pointee's fixed count.
  const Pointee* pointee = nullptr;
  // For a pointer inside a union: it is there only while `selector` holds `selected_by`.
  Slot selector;
  uint64_t selected_by = 0;
};

// What lies behind one struct, with every slot relative to the start of that struct. Fields in
// arrays are left out.
struct CapturePlan {
  std::vector<PointerPlan> pointers;
  Slot descriptor;  // Names another open file of the caller.
  bool points_to_workload_data = false;
  bool holds_secret = false;
};

CapturePlan PlanCapture(const Layout& layout);

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_CAPTURE_PLAN_H_
