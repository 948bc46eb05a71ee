#ifndef NVTAP_BASE_TEXT_H_
#define NVTAP_BASE_TEXT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/bytes.h"

namespace nvtap {

// Debian builds Abseil with a string_view of its own; these two bridge it.
inline absl::string_view Absl(std::string_view text) { return {text.data(), text.size()}; }
template <typename T>
requires(!std::is_same_v<T, std::string_view>) const T& Absl(const T& value) { return value; }

template <typename... Parts>
std::string Cat(const Parts&... parts) {
  return absl::StrCat(Absl(parts)...);
}

// Decimal, or hexadecimal after "0x". The whole of `text` must be the number.
std::optional<uint64_t> ParseNumber(std::string_view text);
// Empty pieces are left out.
std::vector<std::string_view> Split(std::string_view text, char separator = ' ');
// Removes and returns what precedes the first separator, or all of `text`.
std::string_view TakeUntil(std::string_view& text, char separator);
// Up to the first NUL, for fixed-size character arrays.
inline std::string_view UpToNul(std::string_view text) { return text.substr(0, text.find('\0')); }

void AppendDecimal(std::string& out, uint64_t value);
void AppendSigned(std::string& out, int64_t value);
void AppendHex(std::string& out, uint64_t value);  // With "0x".
void AppendHexBytes(std::string& out, Bytes bytes);
// Three significant digits and a unit: "812ns", "41.0ms".
void AppendDuration(std::string& out, uint64_t ns);
std::string Hex(uint64_t value);

// For text that a traced process controls. Everything but printable ASCII is escaped, so it can
// neither steer a terminal nor start a line.
void AppendPrintable(std::string& out, std::string_view text);
std::string Printable(std::string_view text);
// Quoted. Valid UTF-8 is kept, and any other byte becomes U+FFFD.
void AppendJsonString(std::string& out, std::string_view text);

// The candidate most like `word`, for "did you mean"; empty if none is close.
std::string_view NearestWord(std::string_view word, std::span<const std::string_view> candidates);

}  // namespace nvtap

#endif  // NVTAP_BASE_TEXT_H_
