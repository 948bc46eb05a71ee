#include "ioctl-defs/version.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace nvtap {
namespace {

std::array<uint64_t, 3> Numbers(std::string_view version) {
  std::array<uint64_t, 3> numbers{};
  for (uint64_t& number : numbers) number = ParseNumber(TakeUntil(version, '.')).value_or(0);
  return numbers;
}

}  // namespace

bool IsDriverVersion(std::string_view text) {
  const size_t parts = std::ranges::count(text, '.') + 1;
  return text.size() <= 15 && (parts == 2 || parts == 3) && Split(text, '.').size() == parts &&
         text.find_first_not_of("0123456789.") == std::string_view::npos;
}

// The text breaks ties, as between 1.02 and 1.2.
bool VersionLess(std::string_view a, std::string_view b) {
  return std::pair(Numbers(a), a) < std::pair(Numbers(b), b);
}

}  // namespace nvtap
