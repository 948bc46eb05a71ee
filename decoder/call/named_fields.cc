#include "decoder/call/named_fields.h"

#include <bit>

namespace nvtap {
namespace {

const BitRange* FindRange(const Abi& abi, std::string_view prefix, std::string_view name) {
  const ValueSet* set = abi.FindValueSet(prefix);
  if (set == nullptr) return nullptr;
  for (const BitRange& range : set->ranges) {
    if (range.name == name && range.mask != 0) return &range;
  }
  return nullptr;
}

uint64_t BitsOf(const BitRange& range, uint64_t flags) {
  return (flags & range.mask) >> std::countr_zero(range.mask);
}

}  // namespace

[[gnu::flatten]] NamedFields::Value NamedFields::ValueOf(FieldPath path) const {
  const std::optional<uint64_t> number = Read(Find(path));
  return {number.value_or(0), number ? 1U : 0U};
}

Bytes NamedFields::View(FieldPath path) const {
  const Slot slot = Find(path);
  const Bytes bytes = slot.View(out_);
  return bytes.empty() ? slot.View(in_) : bytes;
}

NamedFields NamedFields::Within(const Slot& slot) const {
  return {cache_, slot.bound() ? slot.field()->layout : nullptr,
          Slice(in_, slot.offset(), slot.size()), Slice(out_, slot.offset(), slot.size())};
}

NamedFields NamedFields::Element(uint64_t index) const {
  const size_t size = layout_ == nullptr ? 0 : layout_->size;
  return {cache_, layout_, Slice(in_, index * size, size), Slice(out_, index * size, size)};
}

std::string_view ValueName(const Abi& abi, std::string_view prefix, std::optional<uint64_t> value) {
  const ValueSet* set = abi.FindValueSet(prefix);
  if (set == nullptr || !value) return {};
  const std::string_view name = set->NameOf(*value);
  return name.starts_with(prefix) ? name.substr(prefix.size()) : name;
}

std::optional<uint64_t> FlagBits(const Abi& abi, std::string_view prefix, std::string_view range,
                                 std::optional<uint64_t> flags) {
  const BitRange* bits = FindRange(abi, prefix, range);
  if (bits == nullptr || !flags) return std::nullopt;
  return BitsOf(*bits, *flags);
}

std::string_view FlagName(const Abi& abi, std::string_view prefix, std::string_view range,
                          std::optional<uint64_t> flags) {
  const BitRange* bits = FindRange(abi, prefix, range);
  if (bits == nullptr || !flags) return {};
  for (const NamedValue& named : bits->values) {
    if (named.value == BitsOf(*bits, *flags)) return named.name;
  }
  return {};
}

std::string_view HeapClassName(const Abi& abi, const NamedFields& request) {
  if (FlagBits(abi, "NVOS32_ALLOC_FLAGS_", "VIRTUAL", request.Number("flags")) == 1) {
    return "NV50_MEMORY_VIRTUAL";
  }
  const NamedFields given = request.AtEntry().Number("attr") ? request.AtEntry() : request;
  return FlagName(abi, "NVOS32_ATTR_", "LOCATION", given.Number("attr")) == "VIDMEM"
             ? "NV01_MEMORY_LOCAL_USER"
             : "NV01_MEMORY_SYSTEM";
}

}  // namespace nvtap
