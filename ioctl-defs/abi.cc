#include "ioctl-defs/abi.h"

#include <algorithm>

#include "base/text.h"

namespace nvtap {
namespace {

template <typename Map, typename Key>
typename Map::mapped_type Lookup(const Map& map, const Key& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : found->second;
}

template <typename Item>
const Item* Named(const std::vector<Item>& items, std::string_view name) {
  const auto found = std::ranges::find(items, name, &Item::name);
  return found == items.end() || name.empty() ? nullptr : &*found;
}

std::optional<uint64_t> FindInRanges(const ValueSet& set, std::string_view name) {
  if (!name.starts_with(set.name)) return std::nullopt;
  name.remove_prefix(set.name.size());
  if (const BitRange* range = Named(set.ranges, name)) return range->mask;
  for (const BitRange& range : set.ranges) {
    if (!name.starts_with(Cat(range.name, "_"))) continue;
    if (const NamedValue* value = Named(range.values, name.substr(range.name.size() + 1))) {
      return value->value;
    }
  }
  return std::nullopt;
}

}  // namespace

std::string_view PrivilegeName(Privilege privilege) {
  switch (privilege) {
    case Privilege::kUser:
      return "user";
    case Privilege::kAdmin:
      return "admin";
    case Privilege::kKernel:
      return "kernel";
    case Privilege::kInternal:
      return "internal";
    case Privilege::kUnknown:
      break;
  }
  return "unknown";
}

const ArgsShape* Request::ShapeOfSize(uint32_t size) const {
  for (const ArgsShape& shape : shapes) {
    const uint32_t unit = shape.layout->size;
    if (size == unit || (is_array && unit != 0 && size != 0 && size % unit == 0)) return &shape;
  }
  return nullptr;
}

const Request* Abi::FindRequest(Node node, uint32_t number) const {
  const RequestSpace space = node == Node::kUvm        ? RequestSpace::kUvm
                             : node == Node::kUvmTools ? RequestSpace::kUvmTools
                                                       : RequestSpace::kEscape;
  return Lookup(request_by_number_, RequestKey(space, number));
}

const Class* Abi::FindClass(uint32_t number) const { return Lookup(class_by_number_, number); }

const Control* Abi::FindControl(uint32_t number) const {
  return Lookup(control_by_number_, number);
}

std::string_view Abi::StatusName(uint32_t status) const {
  const NamedValue* named = Lookup(status_by_number_, status);
  return named == nullptr ? std::string_view() : named->name;
}

const Request* Abi::FindRequest(std::string_view name) const { return Named(requests_, name); }
const Class* Abi::FindClass(std::string_view name) const { return Named(classes_, name); }
const Control* Abi::FindControl(std::string_view name) const { return Named(controls_, name); }

const Layout* Abi::FindLayout(std::string_view name) const { return Lookup(layout_by_name_, name); }

const ValueSet* Abi::FindValueSet(std::string_view name) const {
  return Lookup(value_set_by_name_, name);
}

std::optional<uint64_t> Abi::FindConstant(std::string_view name) const {
  if (const NamedValue* status = Named(statuses_, name)) return status->value;
  for (const ValueSet& set : value_sets_) {
    if (const NamedValue* named = Named(set.values, name)) return named->value;
    if (const std::optional<uint64_t> value = FindInRanges(set, name)) return value;
  }
  return std::nullopt;
}

}  // namespace nvtap
