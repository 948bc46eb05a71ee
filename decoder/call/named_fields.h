#ifndef NVTAP_DECODER_CALL_NAMED_FIELDS_H_
#define NVTAP_DECODER_CALL_NAMED_FIELDS_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "base/memo.h"
#include "decoder/call/call.h"

namespace nvtap {

// A field's path as a literal, whose address can therefore stand for it.
struct FieldPath {
  consteval FieldPath(const char* literal) : text(literal) {}  // NOLINT(*-explicit-constructor)
  const char* text;
};

// Binds each path once for each layout.
class SlotCache {
 public:
  // `layout` may be null. The result is valid until the next call.
  const Slot& Find(const Layout* layout, FieldPath path) {
    return slots_.Find(path.text, reinterpret_cast<uintptr_t>(layout),
                       [=] { return Bind(layout, path.text); });
  }

 private:
  Memo<Slot, 10> slots_;
};

// One struct of a call, read by field name. Values are those at exit, or at entry where the exit's
// bytes are missing. A field that the version or the record lacks gives nothing.
class NamedFields {
 public:
  NamedFields(SlotCache& cache, const Payload& payload)
      : cache_(&cache), layout_(payload.layout), in_(payload.in), out_(payload.out) {}

  // For what only the driver writes, and for what it overwrites.
  NamedFields AtExit() const { return {cache_, layout_, {}, out_}; }
  NamedFields AtEntry() const { return {cache_, layout_, in_, {}}; }

  [[gnu::always_inline]] std::optional<uint64_t> Number(FieldPath path) const {
    const Value value = ValueOf(path);
    return value.is_known != 0 ? std::optional(value.number) : std::nullopt;
  }
  std::optional<uint64_t> Number(FieldPath array, uint64_t index) const {
    return Read(Find(array).At(index));
  }
  // Nothing for the null handle, too.
  [[gnu::always_inline]] std::optional<uint32_t> Handle(FieldPath path) const {
    return NonNull(Number(path));
  }
  [[gnu::always_inline]] std::optional<uint32_t> Handle(const Slot& slot) const {
    return NonNull(Read(slot));
  }
  std::optional<uint32_t> Handle(FieldPath array, uint64_t index) const {
    return NonNull(Number(array, index));
  }
  Bytes View(FieldPath path) const;
  uint32_t Capacity(FieldPath array) const { return Find(array).count(); }
  NamedFields Struct(FieldPath path) const { return Within(Find(path)); }
  NamedFields Struct(FieldPath array, uint64_t index) const {
    return Within(Find(array).At(index));
  }
  // For a request that takes an array of its struct.
  NamedFields Element(uint64_t index) const;

 private:
  // Unlike an optional, it comes back in registers.
  struct Value {
    uint64_t number;
    uint64_t is_known;
  };

  NamedFields(SlotCache* cache, const Layout* layout, Bytes in, Bytes out)
      : cache_(cache), layout_(layout), in_(in), out_(out) {}

  [[gnu::always_inline]] static std::optional<uint32_t> NonNull(std::optional<uint64_t> value) {
    return value.value_or(0) == 0 ? std::nullopt : std::optional<uint32_t>(*value);
  }
  const Slot& Find(FieldPath path) const { return cache_->Find(layout_, path); }
  [[gnu::always_inline]] std::optional<uint64_t> Read(const Slot& slot) const {
    return slot.Read(out_, in_);
  }
  Value ValueOf(FieldPath path) const;
  NamedFields Within(const Slot& slot) const;

  SlotCache* cache_;
  const Layout* layout_;
  Bytes in_;
  Bytes out_;
};

// The name of `value` in a family of macros, without the prefix. Empty if it has none.
std::string_view ValueName(const Abi& abi, std::string_view prefix, std::optional<uint64_t> value);
// One run of bits of a flags word, shifted down.
std::optional<uint64_t> FlagBits(const Abi& abi, std::string_view prefix, std::string_view range,
                                 std::optional<uint64_t> flags);
// The name of the value that the run holds. Empty if it has none.
std::string_view FlagName(const Abi& abi, std::string_view prefix, std::string_view range,
                          std::optional<uint64_t> flags);

// The class that deprecated/rmapi_deprecated_vidheapctrl.c picks for an allocation from the heap.
std::string_view HeapClassName(const Abi& abi, const NamedFields& request);

}  // namespace nvtap

#endif  // NVTAP_DECODER_CALL_NAMED_FIELDS_H_
