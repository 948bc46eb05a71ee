#include "bpf/loader/plans.h"

#include <algorithm>

#include "ioctl-defs/capture_plan.h"

namespace nvtap {
namespace {

PlanField ToField(const Slot& slot) {
  if (slot.size() > sizeof(uint64_t) || slot.offset() >= kMaxCopiedBytes) return {};
  return {slot.offset() & 0xffffff, slot.size() & 0xff};
}

PlanPointer ToPointer(const PointerPlan& plan) {
  const Pointee& pointee = *plan.pointee;
  return {.pointer = ToField(plan.pointer),
          .count = ToField(plan.count),
          .selector = ToField(plan.selector),
          .selected_by = static_cast<uint32_t>(plan.selected_by),
          .element_size = pointee.element->size() * (plan.count.bound() ? 1 : pointee.fixed_count),
          .squared = pointee.squared,
          .at_entry = pointee.read_by_driver,
          .at_exit = pointee.written_by_driver};
}

// The headers do not say which controls change nothing, but their names do. One that needs an
// administrator is never passed over as such, since a rule looks for it.
bool IsReadOnly(const Control& control) {
  const auto has = [&](std::string_view word) {
    return control.name.find(word) != std::string_view::npos;
  };
  return (has("_GET_") || has("_QUERY_")) && !has("_SET_") && !has("_AND_") &&
         control.privilege != Privilege::kAdmin;
}

// Only for a struct whose array is most of it, and that points to nothing.
SparsePlan PlanSparse(const Layout& layout) {
  constexpr uint32_t kLeastArraySize = 2048;
  const CapturePlan capture = PlanCapture(layout);
  for (const Field& array : layout.fields) {
    const uint32_t end = array.offset + array.size();
    const auto is_in_tail = [&](const Slot& slot) {
      return slot.offset() >= end && slot.size() >= 4;
    };
    if (array.size() >= kLeastArraySize && end <= UINT16_MAX &&
        layout.size - end <= kMaxSparseTail && is_in_tail(array.used_count) &&
        capture.pointers.empty() &&
        (!capture.descriptor.bound() || is_in_tail(capture.descriptor))) {
      return {ToField(array.used_count), ToField(capture.descriptor),
              static_cast<uint16_t>(array.offset), static_cast<uint16_t>(end),
              static_cast<uint16_t>(array.element_size)};
    }
  }
  return {};
}

bool IsPlainControl(const ShapePlan& shape) {
  const auto is_at = [](PlanField field, size_t offset, size_t size) {
    return field.offset == offset && field.size == size;
  };
  return shape.link == kLinkControl && shape.struct_plan == 0 &&
         shape.size == sizeof(PlainControl) &&
         is_at(shape.id, offsetof(PlainControl, command), sizeof PlainControl::command) &&
         is_at(shape.pointer, offsetof(PlainControl, params), sizeof PlainControl::params) &&
         is_at(shape.params_size, offsetof(PlainControl, params_size),
               sizeof PlainControl::params_size);
}

class Planner {
 public:
  Planner(const Resolution& tables, const CommandFilter& filter,
          std::span<const std::string_view> object_controls, Plans& plans)
      : abi_(*tables.abi), filter_(filter), object_controls_(object_controls), plans_(plans) {
    plans.driver.trust_stated_size = tables.match != Match::kExact;
    plans.driver.only_wanted_names = filter.wants_name && !filter.wants_name("");
  }

  absl::Status Run() {
    for (auto& space : plans_.requests) {
      for (RequestPlan& plan : space) plan.unwanted = !WantsRequest("", false);
    }
    for (const Request& request : abi_.requests()) AddRequest(request);
    for (const Control& control : abi_.controls()) AddControl(control);
    for (const Class& item : abi_.classes()) {
      // A class that the open driver only names may have parameters of any size.
      const ParamsPlan plan = PlanParams(item.params, WantsClass(item));
      if (!item.resource.empty() || plan.wanted != 0) {
        const uint64_t key = uint64_t{kLinkClass} << 32 | item.number;
        plans_.params[key] = plan;
        plans_.has_params[PlaceOfParams(key)] = 1;
      }
    }
    if (overflow_ || plans_.structs.size() > kMaxStructPlans) {
      return Error("the tables of ", abi_.version(), " have more pointers than nvtap can follow");
    }
    return absl::OkStatus();
  }

 private:
  bool WantsName(std::string_view name) const {
    return plans_.driver.only_wanted_names != 0 && filter_.wants_name(name);
  }

  // The decoder shows the three root classes as one, and needs the binary API objects to tell which
  // controls are opaque.
  bool WantsClass(const Class& item) const {
    return WantsName(item.name) || item.resource.starts_with("BinaryApi") ||
           (item.name.starts_with("NV01_ROOT") && WantsName("NV01_ROOT_CLIENT"));
  }

  bool WantsRequest(std::string_view name, bool has_names) const {
    return (!filter_.wants_request || filter_.wants_request(name)) &&
           (has_names || plans_.driver.only_wanted_names == 0);
  }

  uint16_t AddStruct(const CapturePlan& capture) {
    if (capture.pointers.empty() && !capture.descriptor.bound()) return 0;
    overflow_ |= capture.pointers.size() > kMaxPlanPointers;
    StructPlan& plan = plans_.structs.emplace_back();
    plan.descriptor = ToField(capture.descriptor);
    plan.pointer_count = std::min<size_t>(capture.pointers.size(), kMaxPlanPointers);
    std::transform(capture.pointers.begin(), capture.pointers.begin() + plan.pointer_count,
                   plan.pointers, ToPointer);
    return plans_.structs.size() - 1;
  }

  ParamsPlan PlanParams(const Layout* layout, bool wanted) {
    if (layout == nullptr) return {.wanted = wanted};
    const CapturePlan capture = PlanCapture(*layout);
    const uint8_t withhold = capture.holds_secret              ? kWithholdAlways
                             : capture.points_to_workload_data ? kWithholdIfSerialized
                                                               : kWithholdNever;
    return {layout->size, AddStruct(capture), withhold, wanted};
  }

  void AddControl(const Control& control) {
    const uint64_t key = uint64_t{kLinkControl} << 32 | control.number;
    ParamsPlan plan = PlanParams(control.params, WantsName(control.name));
    plan.worth = std::ranges::count(object_controls_, control.name) != 0 ? kWorthObjects
                 : IsReadOnly(control)                                   ? kWorthReadOnly
                                                                         : kWorthOrdinary;
    const bool bears_on_copying =
        plan.struct_plan != 0 || plan.withhold != kWithholdNever || plan.wanted != 0;
    if (bears_on_copying) plans_.has_params[PlaceOfParams(key)] = 1;
    if (bears_on_copying || plan.worth != kWorthOrdinary) plans_.params[key] = plan;
  }

  void AddRequest(const Request& request) {
    const uint32_t index =
        request.space == RequestSpace::kEscape ? request.number : UvmPlanIndex(request.number);
    if (index >= kRequestsPerSpace) return;
    RequestPlan& plan = plans_.requests[static_cast<size_t>(request.space)][index];
    for (size_t i = 0; i < std::min(request.shapes.size(), std::size(plan.shapes)); ++i) {
      const ArgsShape& shape = request.shapes[i];
      const ParamsLink& link = shape.params;
      plan.shapes[i] = {.size = shape.layout->size,
                        .struct_plan = AddStruct(PlanCapture(*shape.layout)),
                        .link = static_cast<uint16_t>(link.kind),
                        .id = ToField(link.id),
                        .pointer = ToField(link.pointer),
                        .params_size = ToField(link.size),
                        .flags = ToField(link.flags),
                        .serialized_flag = static_cast<uint32_t>(link.serialized_flag)};
    }
    // With the tables of another version, the count might be looked for in the wrong place.
    if (request.space == RequestSpace::kUvm && !request.shapes.empty() &&
        plans_.driver.trust_stated_size == 0) {
      plan.sparse = PlanSparse(*request.shapes[0].layout);
    }
    plan.unwanted = !WantsRequest(request.name, plan.shapes[0].link != kLinkNone);
    if (request.space == RequestSpace::kEscape && IsPlainControl(plan.shapes[0]) &&
        plan.unwanted == 0 && plans_.driver.only_wanted_names == 0) {
      plans_.driver.plain_control = EscapeRequest(request.number, sizeof(PlainControl));
    }
    if (request.name == "NV_ESC_IOCTL_XFER_CMD" && !request.shapes.empty()) {
      const Layout& wrapper = *request.shapes[0].layout;
      plans_.driver.xfer_number = request.number;
      plans_.driver.xfer_size = wrapper.size;
      plans_.driver.xfer_command = ToField(wrapper.Bind("cmd"));
      plans_.driver.xfer_inner_size = ToField(wrapper.Bind("size"));
      plans_.driver.xfer_pointer = ToField(wrapper.Bind("ptr"));
    }
  }

  const Abi& abi_;
  const CommandFilter& filter_;
  const std::span<const std::string_view> object_controls_;
  Plans& plans_;
  bool overflow_ = false;
};

static_assert(kLinkControl == static_cast<int>(ParamsLink::Kind::kControl) &&
              kLinkClass == static_cast<int>(ParamsLink::Kind::kClass));

}  // namespace

absl::StatusOr<std::unique_ptr<Plans>> MakePlans(
    const Resolution& tables, const CommandFilter& filter,
    std::span<const std::string_view> object_controls) {
  auto plans = std::make_unique<Plans>();
  RETURN_IF_ERROR(Planner(tables, filter, object_controls, *plans).Run());
  return plans;
}

}  // namespace nvtap
