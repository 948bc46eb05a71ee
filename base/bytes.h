#ifndef NVTAP_BASE_BYTES_H_
#define NVTAP_BASE_BYTES_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

namespace nvtap {

static_assert(std::endian::native == std::endian::little,
              "Records and driver structs are read in place, and both are little-endian.");

using Bytes = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

// The caller has checked that sizeof(T) bytes are there; they need not be aligned.
template <typename T>
T Load(const uint8_t* at) {
  static_assert(std::is_trivially_copyable_v<T>);
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <typename T>
Bytes BytesOf(const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

inline Bytes AsBytes(std::string_view text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline std::string_view AsText(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The part of [offset, offset + size) that `bytes` holds.
inline Bytes Slice(Bytes bytes, size_t offset, size_t size = SIZE_MAX) {
  if (offset >= bytes.size()) return {};
  const size_t left = bytes.size() - offset;
  return bytes.subspan(offset, size < left ? size : left);
}

constexpr size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace nvtap

#endif  // NVTAP_BASE_BYTES_H_
