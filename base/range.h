#ifndef NVTAP_BASE_RANGE_H_
#define NVTAP_BASE_RANGE_H_

#include <cstdint>

namespace nvtap {

// Saturates, so that a lying length stays too long and no range wraps around.
constexpr uint64_t EndOf(uint64_t start, uint64_t size) {
  return size > UINT64_MAX - start ? UINT64_MAX : start + size;
}

}  // namespace nvtap

#endif  // NVTAP_BASE_RANGE_H_
