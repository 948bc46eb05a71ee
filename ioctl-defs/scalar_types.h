#ifndef NVTAP_IOCTL_DEFS_SCALAR_TYPES_H_
#define NVTAP_IOCTL_DEFS_SCALAR_TYPES_H_

#include <string_view>

#include "ioctl-defs/abi.h"

namespace nvtap {

struct ScalarType {
  std::string_view name;
  FieldKind kind;
  uint32_t size;
};

inline constexpr ScalarType kScalarTypes[] = {
    {"u32", FieldKind::kUnsigned, 4}, {"u64", FieldKind::kUnsigned, 8},
    {"u8", FieldKind::kUnsigned, 1},  {"u16", FieldKind::kUnsigned, 2},
    {"bool", FieldKind::kBool, 1},    {"handle", FieldKind::kHandle, 4},
    {"ptr", FieldKind::kPointer, 8},  {"char", FieldKind::kChar, 1},
    {"s8", FieldKind::kSigned, 1},    {"s16", FieldKind::kSigned, 2},
    {"s32", FieldKind::kSigned, 4},   {"s64", FieldKind::kSigned, 8},
    {"f32", FieldKind::kFloat, 4},    {"f64", FieldKind::kFloat, 8},
};

// False if `name` is neither a scalar nor a struct of `abi`.
inline bool SetElementType(const Abi& abi, std::string_view name, Field& field) {
  for (const ScalarType& scalar : kScalarTypes) {
    if (scalar.name != name) continue;
    field.kind = scalar.kind;
    field.element_size = scalar.size;
    return true;
  }
  field.kind = FieldKind::kStruct;
  field.layout = abi.FindLayout(name);
  field.element_size = field.layout == nullptr ? 0 : field.layout->size;
  return field.layout != nullptr;
}

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_SCALAR_TYPES_H_
