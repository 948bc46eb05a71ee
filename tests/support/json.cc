#include "tests/support/json.h"

#include <gtest/gtest.h>
#include <simdjson.h>

#include "base/text.h"

namespace nvtap {
namespace {

void Flatten(simdjson::dom::element element, const std::string& path,
             std::map<std::string, std::string>& values) {
  const std::string prefix = path.empty() ? "" : path + ".";
  values[path] =
      element.is_string() ? std::string(element.get_string().value()) : simdjson::minify(element);
  if (element.is_object()) {
    const simdjson::dom::object members = element.get_object().value();
    for (const auto member : members) Flatten(member.value, Cat(prefix, member.key), values);
  } else if (element.is_array()) {
    const simdjson::dom::array items = element.get_array().value();
    size_t index = 0;
    for (const auto item : items) Flatten(item, Cat(prefix, index++), values);
  }
}

}  // namespace

Json::Json(std::string_view text) : text_(text) {
  simdjson::dom::parser parser;
  simdjson::dom::element root;
  if (parser.parse(text_).get(root) != simdjson::SUCCESS) {
    ADD_FAILURE() << "not JSON: " << text_;
    return;
  }
  Flatten(root, "", values_);
}

std::string Json::operator[](const std::string& path) const {
  const auto found = values_.find(path);
  return found == values_.end() ? "absent" : found->second;
}

uint64_t Json::Number(const std::string& path) const {
  const std::optional<uint64_t> number = ParseNumber((*this)[path]);
  EXPECT_TRUE(number.has_value()) << path << " is no number in " << text_;
  return number.value_or(0);
}

bool Json::HasMark(std::string_view mark) const {
  return (*this)["marks"].find(Cat("\"", mark, "\"")) != std::string::npos;
}

std::vector<Json> JsonLines(std::string_view text) {
  std::vector<Json> lines;
  for (const std::string_view line : Split(text, '\n')) lines.emplace_back(line);
  return lines;
}

std::vector<Json> Where(const std::vector<Json>& lines, const std::string& path,
                        std::string_view value) {
  std::vector<Json> chosen;
  for (const Json& line : lines) {
    if (line[path] == value) chosen.push_back(line);
  }
  return chosen;
}

std::vector<std::string> Column(const std::vector<Json>& lines, const std::string& path) {
  std::vector<std::string> column;
  column.reserve(lines.size());
  for (const Json& line : lines) column.push_back(line[path]);
  return column;
}

}  // namespace nvtap
