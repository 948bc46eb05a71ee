#ifndef NVTAP_IOCTL_DEFS_ANNOTATIONS_H_
#define NVTAP_IOCTL_DEFS_ANNOTATIONS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace nvtap {

// One line of annotations.txt, which explains the words.
struct Annotation {
  uint32_t line = 0;
  std::string_view layout;  // Both may hold "*".
  std::string_view field;
  std::string_view verb;
  std::vector<std::string_view> words;
};

class Annotations {
 public:
  // `text` must outlive the result. Lines are checked only as they are applied.
  explicit Annotations(std::string_view text);
  static const Annotations& BuiltIn();

  const std::vector<Annotation>& all() const { return all_; }
  // In the order of the file, so that a later line overrides an earlier one.
  std::vector<const Annotation*> Matching(std::string_view layout, std::string_view field) const;

 private:
  std::vector<Annotation> all_;
  absl::flat_hash_map<std::string_view, std::vector<size_t>> by_field_;
  std::vector<size_t> with_field_pattern_;
};

// "*" stands for any run of characters.
bool MatchesPattern(std::string_view pattern, std::string_view text);

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_ANNOTATIONS_H_
