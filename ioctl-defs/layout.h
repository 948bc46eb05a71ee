#ifndef NVTAP_IOCTL_DEFS_LAYOUT_H_
#define NVTAP_IOCTL_DEFS_LAYOUT_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace nvtap {

struct Field;
struct Layout;

struct NamedValue {
  std::string_view name;
  uint64_t value = 0;
};

// A run of bits in a flags word. A lone flag is a one-bit range with no values.
struct BitRange {
  std::string_view name;
  uint64_t mask = 0;
  std::vector<NamedValue> values;  // Shifted down to bit 0.
};

// Names for a field's values: a C enum, or a family of macros with a common prefix.
struct ValueSet {
  std::string_view name;
  std::vector<NamedValue> values;  // Full names. Of two with one value the first is shown.
  std::vector<BitRange> ranges;    // For flags words; names lack the prefix.

  // Empty if the value has no name.
  std::string_view NameOf(uint64_t value) const;
};

enum class FieldKind : uint8_t {
  kUnsigned,
  kSigned,
  kBool,
  kChar,
  kFloat,
  kHandle,
  kPointer,
  kStruct,  // Or union.
};

// What annotations.txt says a field holds, beyond its C type.
enum class Meaning : uint8_t {
  kPlain,
  kString,
  kUuid,
  kStatus,
  kClass,
  kControl,
  kDescriptor,
  kWorkloadData,  // A pointer that must never be followed.
  kSecret,        // Keys or a workload's data in line: the whole struct stays out of traces.
};

// A place in a struct, bound by name once per driver version and then read without look-ups. A
// slot for something that the version lacks is unbound: reads give nothing and writes do nothing.
class Slot {
 public:
  Slot() = default;

  bool bound() const { return field_ != nullptr; }
  const Field* field() const { return field_; }
  uint32_t offset() const { return offset_; }
  uint32_t size() const { return size_; }  // Of the whole array, for an array.
  uint32_t count() const;                  // 0 unless this is an array.

  Slot At(uint64_t index) const;  // Unbound beyond the end.
  Slot Member(std::string_view path) const;
  // `member` was bound in the layout of this slot's own type; this needs no look-up.
  Slot Member(const Slot& member) const;

  // Zero-extended. Nothing if the slot is no scalar, or `bytes` ends before it does.
  // Out of line, GCC returns the optional through memory, and the load of it stalls.
  [[gnu::always_inline]] std::optional<uint64_t> Read(Bytes bytes) const {
    if (!FitsIn(bytes)) return std::nullopt;
    if (size_ == sizeof(uint32_t)) [[likely]] {
      return Load<uint32_t>(bytes.data() + offset_);
    }
    if (size_ == sizeof(uint64_t)) return Load<uint64_t>(bytes.data() + offset_);
    if (size_ - 1 >= sizeof(uint64_t)) return std::nullopt;
    return ReadNarrow(bytes.data());
  }
  // From `first`, or from `second` if `first` ends before the slot does.
  [[gnu::always_inline]] std::optional<uint64_t> Read(Bytes first, Bytes second) const {
    if (FitsIn(first) && size_ == sizeof(uint32_t)) [[likely]] {
      return Load<uint32_t>(first.data() + offset_);
    }
    return Read(FitsIn(first) ? first : second);
  }
  // Empty unless `bytes` holds all of the slot.
  Bytes View(Bytes bytes) const;
  // Both return whether the slot is bound and within `bytes`.
  bool Write(MutableBytes bytes, uint64_t value) const;
  bool WriteBytes(MutableBytes bytes, Bytes value) const;  // Cut or zero-filled to size().

 private:
  friend struct Layout;
  Slot(const Field* field, uint32_t offset, uint32_t size, bool array)
      : field_(field), size_(size), offset_(offset), array_(array) {}

  bool FitsIn(Bytes bytes) const { return size_t{offset_} + size_ <= bytes.size(); }
  [[gnu::noinline, gnu::pure]] uint64_t ReadNarrow(const uint8_t* bytes) const {
    uint64_t value = 0;
    std::memcpy(&value, bytes + offset_, size_);
    return value;
  }

  const Field* field_ = nullptr;
  uint32_t size_ = 0;
  uint32_t offset_ : 31 = 0;
  bool array_ : 1 = false;
};

// The memory behind a pointer that the driver follows, as an array.
struct Pointee {
  const Field* element = nullptr;  // Its type; the offset is 0.
  Slot count;                      // In the pointer's own struct. Unbound: `fixed_count`.
  uint32_t fixed_count = 1;
  bool squared = false;  // A matrix, count by count.
  bool read_by_driver = true;
  bool written_by_driver = true;
};

struct UnionCase {
  uint64_t selector = 0;
  const Field* member = nullptr;
};

struct Field {
  std::string_view name;
  std::string_view type;  // As the tables spell it: "u32", "NV2080_CTRL_FB_INFO[55]".
  FieldKind kind = FieldKind::kUnsigned;
  Meaning meaning = Meaning::kPlain;
  uint32_t offset = 0;
  uint32_t element_size = 0;
  uint32_t count = 0;      // Elements over all dimensions; 0 unless this is an array.
  uint32_t row_count = 0;  // Elements per row, if there are two or more dimensions.
  uint8_t bit_offset = 0;  // Both 0 unless this is a C bit-field.
  uint8_t bit_width = 0;
  const Layout* layout = nullptr;    // For kStruct.
  const ValueSet* values = nullptr;  // May be null.

  Slot used_count;  // For an array: the field of the same struct that says how much is in use.
  Slot selector;    // For a union: the field of the same struct that picks one of `cases`.
  std::vector<UnionCase> cases;
  std::optional<Pointee> pointee;

  uint32_t size() const { return count == 0 ? element_size : element_size * count; }
};

// A struct or union of one driver version. Every field lies within `size`.
struct Layout {
  std::string_view name;
  uint32_t size = 0;
  bool is_union = false;
  std::vector<Field> fields;

  const Field* Find(std::string_view field_name) const;
  // Takes paths such as "params.status" and "list[2].index".
  Slot Bind(std::string_view path) const;
};

// For layouts that a version may lack.
inline Slot Bind(const Layout* layout, std::string_view path) {
  return layout == nullptr ? Slot() : layout->Bind(path);
}

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_LAYOUT_H_
