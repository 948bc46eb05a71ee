#ifndef NVTAP_BASE_BYTE_ORDER_MARK_H_
#define NVTAP_BASE_BYTE_ORDER_MARK_H_

#include <string_view>

namespace nvtap {

// An editor that takes the mark for text saves the file with two.
constexpr std::string_view WithoutByteOrderMark(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  while (text.starts_with(kMark)) text.remove_prefix(kMark.size());
  return text;
}

}  // namespace nvtap

#endif  // NVTAP_BASE_BYTE_ORDER_MARK_H_
