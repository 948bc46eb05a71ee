#include "base/text.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

namespace nvtap {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdef";

template <int kBase, typename T>
[[gnu::flatten]] void AppendInteger(std::string& out, T value) {
  char digits[24];
  out.append(digits, std::to_chars(digits, digits + sizeof digits, value, kBase).ptr - digits);
}

constexpr auto kIsPlainInJson = [](uint8_t byte) {
  return byte >= 0x20 && byte < 0x7f && byte != '"' && byte != '\\';
};

// Length of the well-formed multi-byte sequence that starts `text`, or 0.
size_t Utf8SequenceLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (text.size() < length) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  const bool surrogate = code >= 0xd800 && code < 0xe000;
  return overlong || surrogate || code > 0x10ffff ? 0 : length;
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const bool same =
          std::tolower(static_cast<uint8_t>(letter)) == std::tolower(static_cast<uint8_t>(b[j]));
      const size_t best = std::min({diagonal + (same ? 0 : 1), row[j] + 1, row[j + 1] + 1});
      diagonal = row[j + 1];
      row[j + 1] = best;
    }
  }
  return row.back();
}

}  // namespace

std::optional<uint64_t> ParseNumber(std::string_view text) {
  const bool hex = text.starts_with("0x") || text.starts_with("0X");
  if (hex) text.remove_prefix(2);
  uint64_t value = 0;
  const char* end = text.data() + text.size();
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `end` bounds it.
  const auto result = std::from_chars(text.data(), end, value, hex ? 16 : 10);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

std::string_view TakeUntil(std::string_view& text, char separator) {
  const std::string_view piece = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), piece.size() + 1));
  return piece;
}

std::vector<std::string_view> Split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const std::string_view piece = TakeUntil(text, separator);
    if (!piece.empty()) pieces.push_back(piece);
  }
  return pieces;
}

void AppendDecimal(std::string& out, uint64_t value) { AppendInteger<10>(out, value); }
void AppendSigned(std::string& out, int64_t value) { AppendInteger<10>(out, value); }

void AppendHex(std::string& out, uint64_t value) {
  out += "0x";
  AppendInteger<16>(out, value);
}

std::string Hex(uint64_t value) {
  std::string out;
  AppendHex(out, value);
  return out;
}

void AppendHexBytes(std::string& out, Bytes bytes) {
  size_t at = out.size();
  out.resize(at + 2 * bytes.size());
  for (const uint8_t byte : bytes) {
    out[at++] = kHexDigits[byte >> 4];
    out[at++] = kHexDigits[byte & 15];
  }
}

void AppendDuration(std::string& out, uint64_t ns) {
  if (ns < 1000) {
    AppendDecimal(out, ns);
    out += "ns";
    return;
  }
  const uint64_t unit = ns < 1'000'000 ? 1000 : ns < 1'000'000'000 ? 1'000'000 : 1'000'000'000;
  const uint64_t whole = ns / unit;
  const uint64_t hundredths = ns % unit / (unit / 100);
  AppendDecimal(out, whole);
  if (whole < 100) {
    out += '.';
    out += kHexDigits[hundredths / 10];
    if (whole < 10) out += kHexDigits[hundredths % 10];
  }
  out += unit == 1000 ? "us" : unit == 1'000'000 ? "ms" : "s";
}

void AppendPrintable(std::string& out, std::string_view text) {
  for (const char letter : text) {
    const auto byte = static_cast<uint8_t>(letter);
    if (letter == '\\' || letter == '"') {
      out += '\\';
      out += letter;
    } else if (byte >= 0x20 && byte < 0x7f) {
      out += letter;
    } else {
      out += "\\x";
      AppendHexBytes(out, {&byte, 1});
    }
  }
}

std::string Printable(std::string_view text) {
  std::string out;
  AppendPrintable(out, text);
  return out;
}

[[gnu::flatten]] void AppendJsonString(std::string& out, std::string_view text) {
  out += '"';
  while (true) {
    const size_t plain = std::ranges::find_if_not(text, kIsPlainInJson) - text.begin();
    out += text.substr(0, plain);
    text.remove_prefix(plain);
    if (text.empty()) break;
    const auto byte = static_cast<uint8_t>(text[0]);
    size_t used = 1;
    if (byte == '\\' || byte == '"') {
      out += '\\';
      out += text[0];
    } else if (byte < 0x20 || byte == 0x7f) {
      out += "\\u00";
      AppendHexBytes(out, {&byte, 1});
    } else if (const size_t length = Utf8SequenceLength(text); length == 0) {
      out += "\\ufffd";
    } else if (byte == 0xc2 && static_cast<uint8_t>(text[1]) < 0xa0) {
      // C1 controls steer a terminal just as escape sequences do.
      out += "\\u00";
      AppendHexBytes(out, AsBytes(text.substr(1, 1)));
      used = length;
    } else {
      out += text.substr(0, length);
      used = length;
    }
    text.remove_prefix(used);
  }
  out += '"';
}

std::string_view NearestWord(std::string_view word, std::span<const std::string_view> candidates) {
  std::string_view nearest;
  size_t least = std::max<size_t>(2, word.size() / 3) + 1;
  for (const std::string_view candidate : candidates) {
    const size_t distance = EditDistance(word, candidate);
    if (distance < least) {
      least = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace nvtap
