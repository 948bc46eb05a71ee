#include "ioctl-defs/annotations.h"

#include <algorithm>

#include "base/text.h"
#include "ioctl-defs/embedded.h"

namespace nvtap {

bool MatchesPattern(std::string_view pattern, std::string_view text) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == text;
  if (!text.starts_with(pattern.substr(0, star))) return false;
  text.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  while (pattern.find('*') != std::string_view::npos) {
    const std::string_view piece = TakeUntil(pattern, '*');
    const size_t at = text.find(piece);
    if (at == std::string_view::npos) return false;
    text.remove_prefix(at + piece.size());
  }
  return text.ends_with(pattern);
}

Annotations::Annotations(std::string_view text) {
  for (uint32_t number = 1; !text.empty(); ++number) {
    std::string_view line = TakeUntil(text, '\n');
    line = TakeUntil(line, '#');
    Annotation annotation{number, TakeWord(line), TakeWord(line), TakeWord(line), Split(line)};
    if (annotation.layout.empty()) continue;
    const bool is_pattern = annotation.field.find('*') != std::string_view::npos;
    (is_pattern ? with_field_pattern_ : by_field_[annotation.field]).push_back(all_.size());
    all_.push_back(std::move(annotation));
  }
}

const Annotations& Annotations::BuiltIn() {
  static const Annotations built_in(EmbeddedAnnotations());
  return built_in;
}

std::vector<const Annotation*> Annotations::Matching(std::string_view layout,
                                                     std::string_view field) const {
  std::vector<const Annotation*> matching;
  const auto add = [&](const std::vector<size_t>& positions) {
    for (const size_t position : positions) {
      const Annotation& annotation = all_[position];
      if (MatchesPattern(annotation.field, field) && MatchesPattern(annotation.layout, layout)) {
        matching.push_back(&annotation);
      }
    }
  };
  if (const auto found = by_field_.find(field); found != by_field_.end()) add(found->second);
  add(with_field_pattern_);
  std::ranges::sort(matching);
  return matching;
}

}  // namespace nvtap
