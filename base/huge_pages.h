#ifndef NVTAP_BASE_HUGE_PAGES_H_
#define NVTAP_BASE_HUGE_PAGES_H_

#include <sys/mman.h>

#include <memory>
#include <string>

namespace nvtap {

inline constexpr size_t kHugePage = 2 << 20;

// For memory that is about to be filled, where a fault for each small page costs more than hashing
// the page does.
inline void PreferHugePages(void* start, size_t size) {
  if (std::align(kHugePage, kHugePage, start, size) == nullptr) return;
  madvise(start, size / kHugePage * kHugePage, MADV_HUGEPAGE);
}

inline void ReserveToFill(std::string& bytes, size_t size) {
  if (size <= bytes.capacity()) return;
  bytes.reserve(size);
  PreferHugePages(bytes.data(), size);
}

}  // namespace nvtap

#endif  // NVTAP_BASE_HUGE_PAGES_H_
