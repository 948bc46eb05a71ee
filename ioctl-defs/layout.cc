#include "ioctl-defs/layout.h"

#include <algorithm>

#include "base/text.h"

namespace nvtap {

std::string_view ValueSet::NameOf(uint64_t value) const {
  for (const NamedValue& named : values) {
    if (named.value == value) return named.name;
  }
  return {};
}

uint32_t Slot::count() const { return array_ ? field_->count : 0; }

Slot Slot::At(uint64_t index) const {
  if (index >= count()) return {};
  const uint32_t stride = field_->element_size;
  return {field_, offset_ + static_cast<uint32_t>(index) * stride, stride, false};
}

Slot Slot::Member(std::string_view path) const {
  return bound() ? Member(Bind(field_->layout, path)) : Slot();
}

Slot Slot::Member(const Slot& member) const {
  if (!bound() || array_ || !member.bound()) return {};
  return {member.field_, offset() + member.offset(), member.size_, member.array_};
}

Bytes Slot::View(Bytes bytes) const {
  const Bytes view = Slice(bytes, offset_, size_);
  return view.size() == size_ ? view : Bytes();
}

bool Slot::Write(MutableBytes bytes, uint64_t value) const {
  return size_ <= sizeof value && WriteBytes(bytes, BytesOf(value));
}

bool Slot::WriteBytes(MutableBytes bytes, Bytes value) const {
  if (View(bytes).empty()) return false;
  const MutableBytes target = bytes.subspan(offset_, size_);
  const auto end =
      std::copy_n(value.begin(), std::min(value.size(), target.size()), target.begin());
  std::fill(end, target.end(), 0);
  return true;
}

const Field* Layout::Find(std::string_view field_name) const {
  for (const Field& field : fields) {
    if (field.name == field_name) return &field;
  }
  return nullptr;
}

Slot Layout::Bind(std::string_view path) const {
  std::string_view step = TakeUntil(path, '.');
  const Field* field = Find(TakeUntil(step, '['));
  if (field == nullptr) return {};
  Slot slot(field, field->offset, field->size(), field->count != 0);
  if (!step.empty()) slot = slot.At(ParseNumber(TakeUntil(step, ']')).value_or(UINT64_MAX));
  return path.empty() ? slot : slot.Member(path);
}

}  // namespace nvtap
