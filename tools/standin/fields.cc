#include "tools/standin/fields.h"

#include "base/text.h"

namespace nvtap::standin {

uint64_t Fields::Get(std::string_view path) const {
  return Bind(layout_, path).Read(bytes_).value_or(0);
}

std::string_view Fields::GetText(std::string_view path) const {
  return UpToNul(AsText(Bind(layout_, path).View(bytes_)));
}

void Fields::Set(std::string_view path, uint64_t value) const {
  Bind(layout_, path).Write(bytes_, value);
}

void Fields::SetBytes(std::string_view path, Bytes value) const {
  Bind(layout_, path).WriteBytes(bytes_, value);
}

void Fields::SetList(std::string_view path, const std::vector<uint32_t>& values,
                     uint32_t filler) const {
  const Slot array = Bind(layout_, path);
  for (size_t i = 0; i < array.count(); ++i) {
    array.At(i).Write(bytes_, i < values.size() ? values[i] : filler);
  }
}

uint32_t Fields::RowLengthOf(std::string_view array) const {
  const Slot slot = Bind(layout_, array);
  return slot.bound() ? slot.field()->row_count : 0;
}

Fields Fields::Member(std::string_view path) const {
  const Slot slot = Bind(layout_, path);
  if (slot.View(bytes_).empty()) return {nullptr, {}};
  return {slot.field()->layout, bytes_.subspan(slot.offset(), slot.size())};
}

Fields Fields::Element(std::string_view array, size_t index) const {
  return Member(Cat(array, "[", index, "]"));
}

}  // namespace nvtap::standin
