#ifndef NVTAP_BASE_TYPED_TEXT_H_
#define NVTAP_BASE_TYPED_TEXT_H_

#include <string>

#include "absl/strings/str_replace.h"
#include "base/byte_order_mark.h"
#include "base/text.h"

namespace nvtap {

// For files that people write. A web page leaves no-break spaces in what is pasted from it, and
// some editors end lines with CR alone.
inline std::string WithPlainBlanks(std::string_view text) {
  const char* carriage_return = text.find('\n') == std::string_view::npos ? "\n" : "\r";
  return absl::StrReplaceAll(Absl(WithoutByteOrderMark(text)),
                             {{"\u00a0", " "}, {"\u202f", " "}, {"\r", carriage_return}});
}

}  // namespace nvtap

#endif  // NVTAP_BASE_TYPED_TEXT_H_
