#ifndef NVTAP_TRACE_XID_CODES_H_
#define NVTAP_TRACE_XID_CODES_H_

#include <cstdint>
#include <string_view>

namespace nvtap {

// Both are empty for a code that nvtap does not know.
struct XidMeaning {
  std::string_view class_name;  // "application", "driver", "hardware" or "memory".
  std::string_view text;
};

XidMeaning ExplainXid(uint32_t code);

}  // namespace nvtap

#endif  // NVTAP_TRACE_XID_CODES_H_
