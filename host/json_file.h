#ifndef NVTAP_HOST_JSON_FILE_H_
#define NVTAP_HOST_JSON_FILE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace nvtap {

// A value in a JSON file that may have any shape. Whatever is malformed, missing or of another type
// reads as empty, so a chain of look-ups needs no checks.
class JsonValue {
 public:
  static JsonValue Parse(std::string_view text);

  JsonValue() = default;
  bool exists() const { return place_ != nullptr; }
  JsonValue operator[](std::string_view key) const;
  std::string Text() const;
  std::optional<uint64_t> Number() const;
  std::vector<JsonValue> Items() const;
  // The items that are strings.
  std::vector<std::string> Texts() const;
  std::vector<std::pair<std::string, JsonValue>> Members() const;

 private:
  struct Place;  // Keeps simdjson, which is slow to compile, out of this header.
  explicit JsonValue(Place place);

  std::shared_ptr<const Place> place_;
};

}  // namespace nvtap

#endif  // NVTAP_HOST_JSON_FILE_H_
