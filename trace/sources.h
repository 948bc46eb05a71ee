#ifndef NVTAP_TRACE_SOURCES_H_
#define NVTAP_TRACE_SOURCES_H_

#include <algorithm>

#include "base/text.h"
#include "trace/record.h"

namespace nvtap {

// Whether a start record says that its capture recorded `source`, such as "modules" or "api".
inline bool HasSource(const Record& start, std::string_view source) {
  return std::ranges::count(Split(start.TextValue("sources"), ','), source) != 0;
}

}  // namespace nvtap

#endif  // NVTAP_TRACE_SOURCES_H_
