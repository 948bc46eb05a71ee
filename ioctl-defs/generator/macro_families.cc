#include "ioctl-defs/generator/macro_families.h"

#include <algorithm>
#include <bit>

namespace nvtap {
namespace {

// NVIDIA writes a bit range as "high:low".
std::optional<uint64_t> RangeMask(std::string_view value) {
  const std::optional<uint64_t> high = ParseLiteral(TakeUntil(value, ':'));
  const std::optional<uint64_t> low = ParseLiteral(value);
  if (!high || !low || *low > *high || *high > 63) return std::nullopt;
  return (UINT64_MAX >> (63 - *high)) & (UINT64_MAX << *low);
}

// The range that `macro` is a value of. One range's name may start with another's.
const Define* RangeOf(const Define& macro, const std::vector<Define>& members) {
  const Define* longest = nullptr;
  for (const Define& range : members) {
    if (macro.name.size() > range.name.size() && macro.name.starts_with(range.name) &&
        macro.name[range.name.size()] == '_' && RangeMask(range.value) &&
        (longest == nullptr || range.name.size() > longest->name.size())) {
      longest = &range;
    }
  }
  return longest;
}

std::string ValuesBody(const std::vector<Define>& members, const Headers& headers) {
  std::string body;
  for (const Define& macro : members) {
    const std::optional<uint64_t> value = headers.Value(macro.name);
    if (value && RangeOf(macro, members) == nullptr) {
      body += Cat("\n  ", macro.name, " ", Hex(*value));
    }
  }
  return body;
}

std::string FlagsBody(std::string_view prefix, const std::vector<Define>& members,
                      const Headers& headers) {
  std::map<const Define*, std::string> range_values;
  std::set<std::string_view> in_ranges;
  for (const Define& macro : members) {
    const Define* range = RangeOf(macro, members);
    const std::optional<uint64_t> value = headers.Value(macro.name);
    if (range == nullptr || !value) continue;
    in_ranges.insert(macro.name);
    range_values[range] +=
        Cat("\n    ", macro.name.substr(range->name.size() + 1), " ", Hex(*value));
  }
  std::string body;
  for (const Define& macro : members) {
    std::optional<uint64_t> mask = RangeMask(macro.value);
    const uint64_t value = headers.Value(macro.name).value_or(0);
    if (std::has_single_bit(value) && !in_ranges.contains(macro.name)) mask = value;
    if (!mask) continue;
    body +=
        Cat("\n  ", macro.name.substr(prefix.size()), " mask ", Hex(*mask), range_values[&macro]);
  }
  return body;
}

}  // namespace

MacroFamilies::MacroFamilies(const Annotations& annotations, const std::vector<Define>& defines) {
  for (const Annotation& annotation : annotations.all()) {
    if ((annotation.verb != "values" && annotation.verb != "flags") || annotation.words.empty()) {
      continue;
    }
    Family& family = by_prefix_[annotation.words[0]];
    family.is_flags = annotation.verb == "flags";
    family.skipped.insert(family.skipped.end(), annotation.words.begin() + 1,
                          annotation.words.end());
  }
  for (auto& [prefix, family] : by_prefix_) {
    std::set<std::string_view> seen;
    for (const Define& macro : defines) {
      const auto matches = [&](std::string_view skip) { return MatchesPattern(skip, macro.name); };
      if (macro.name.size() > prefix.size() && macro.name.starts_with(prefix) &&
          std::ranges::none_of(family.skipped, matches) && seen.insert(macro.name).second) {
        family.members.push_back(macro);
      }
    }
  }
}

std::set<std::string> MacroFamilies::MacrosToEvaluate() const {
  std::set<std::string> names;
  for (const auto& [prefix, family] : by_prefix_) {
    for (const Define& macro : family.members) {
      if (!macro.value.empty() && !RangeMask(macro.value)) names.emplace(macro.name);
    }
  }
  return names;
}

void MacroFamilies::DefineAll(const Headers& headers, Definitions& out) const {
  for (const auto& [prefix, family] : by_prefix_) {
    std::string body = family.is_flags ? FlagsBody(prefix, family.members, headers)
                                       : ValuesBody(family.members, headers);
    if (body.empty() || out[kValues].contains(std::string(prefix))) continue;
    out[kValues].emplace(prefix, Definition{family.is_flags ? "flags" : "values", std::move(body)});
  }
}

}  // namespace nvtap
