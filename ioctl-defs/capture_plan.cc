#include "ioctl-defs/capture_plan.h"

#include <algorithm>

#include "base/text.h"

namespace nvtap {
namespace {

bool Holds(const Layout& layout, Meaning meaning) {
  return std::ranges::any_of(layout.fields, [&](const Field& field) {
    return field.meaning == meaning || (field.layout != nullptr && Holds(*field.layout, meaning));
  });
}

// `place` is where `layout` lies, and is unbound for the outermost struct. `condition` holds the
// selector of the union around it, if there is one.
void Walk(const Layout& layout, const Slot& place, const PointerPlan& condition,
          CapturePlan& plan) {
  const auto within = [&](const Slot& slot) { return place.bound() ? place.Member(slot) : slot; };
  for (const Field& field : layout.fields) {
    if (field.count != 0) continue;
    const auto slot = [&] { return within(layout.Bind(field.name)); };
    if (field.pointee) {
      plan.pointers.push_back({slot(), within(field.pointee->count), &*field.pointee,
                               condition.selector, condition.selected_by});
    } else if (field.meaning == Meaning::kDescriptor) {
      if (!plan.descriptor.bound() && !condition.selector.bound()) plan.descriptor = slot();
    } else if (field.layout != nullptr && !field.layout->is_union) {
      Walk(*field.layout, slot(), condition, plan);
    } else if (!condition.selector.bound()) {
      for (const auto& [value, member] : field.cases) {
        if (member->layout == nullptr || member->layout->is_union || member->count != 0) continue;
        Walk(*member->layout, slot().Member(member->name),
             {.selector = within(field.selector), .selected_by = value}, plan);
      }
    }
  }
}

}  // namespace

CapturePlan PlanCapture(const Layout& layout) {
  CapturePlan plan{.points_to_workload_data = Holds(layout, Meaning::kWorkloadData),
                   .holds_secret = Holds(layout, Meaning::kSecret)};
  if (!layout.is_union) Walk(layout, {}, {}, plan);
  return plan;
}

}  // namespace nvtap
