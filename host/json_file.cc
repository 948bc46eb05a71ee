#include "host/json_file.h"

#include <simdjson.h>

#include "base/byte_order_mark.h"

namespace nvtap {

struct JsonValue::Place {
  std::shared_ptr<simdjson::dom::parser> owner;
  simdjson::dom::element element;
};

JsonValue::JsonValue(Place place) : place_(std::make_shared<Place>(std::move(place))) {}

JsonValue JsonValue::Parse(std::string_view text) {
  text = WithoutByteOrderMark(text);
  if (text.empty()) return {};
  Place place{std::make_shared<simdjson::dom::parser>()};
  if (place.owner->parse(text.data(), text.size()).get(place.element) != simdjson::SUCCESS)
    return {};
  return JsonValue(std::move(place));
}

JsonValue JsonValue::operator[](std::string_view key) const {
  simdjson::dom::element member;
  if (!exists() || place_->element[key].get(member) != simdjson::SUCCESS) return {};
  return JsonValue({place_->owner, member});
}

std::string JsonValue::Text() const {
  std::string_view text;
  return exists() && place_->element.get(text) == simdjson::SUCCESS ? std::string(text) : "";
}

std::optional<uint64_t> JsonValue::Number() const {
  uint64_t number = 0;
  if (!exists() || place_->element.get(number) != simdjson::SUCCESS) return std::nullopt;
  return number;
}

std::vector<JsonValue> JsonValue::Items() const {
  std::vector<JsonValue> items;
  simdjson::dom::array array;
  if (!exists() || place_->element.get(array) != simdjson::SUCCESS) return items;
  for (const simdjson::dom::element item : array) items.push_back(JsonValue({place_->owner, item}));
  return items;
}

std::vector<std::string> JsonValue::Texts() const {
  std::vector<std::string> texts;
  for (const JsonValue& item : Items()) {
    if (item.place_->element.is_string()) texts.push_back(item.Text());
  }
  return texts;
}

std::vector<std::pair<std::string, JsonValue>> JsonValue::Members() const {
  std::vector<std::pair<std::string, JsonValue>> members;
  simdjson::dom::object object;
  if (!exists() || place_->element.get(object) != simdjson::SUCCESS) return members;
  for (const auto member : object) {
    members.emplace_back(member.key, JsonValue({place_->owner, member.value}));
  }
  return members;
}

}  // namespace nvtap
