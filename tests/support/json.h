#ifndef NVTAP_TESTS_SUPPORT_JSON_H_
#define NVTAP_TESTS_SUPPORT_JSON_H_

#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace nvtap {

// One JSON object, flattened to paths such as "args.in.hClient" and "marks.0".
class Json {
 public:
  // Fails the test unless `text` is valid JSON.
  explicit Json(std::string_view text);

  // A string without its quotes, or any other value as JSON; "absent" if there is none.
  std::string operator[](const std::string& path) const;
  // Numbers and "0x..." strings. Fails the test on anything else.
  uint64_t Number(const std::string& path) const;
  bool HasMark(std::string_view mark) const;

  friend std::ostream& operator<<(std::ostream& stream, const Json& json) {
    return stream << json.text_;
  }

 private:
  std::string text_;
  std::map<std::string, std::string> values_;
};

std::vector<Json> JsonLines(std::string_view text);
// For output that is still being written.
inline std::vector<Json> WholeJsonLines(std::string_view text) {
  return JsonLines(text.substr(0, text.rfind('\n') + 1));
}
std::vector<Json> Where(const std::vector<Json>& lines, const std::string& path,
                        std::string_view value);
std::vector<std::string> Column(const std::vector<Json>& lines, const std::string& path);

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_JSON_H_
