#ifndef NVTAP_BASE_PREFETCH_H_
#define NVTAP_BASE_PREFETCH_H_

#include <cstddef>
#include <cstdint>

namespace nvtap {

inline constexpr size_t kCacheLine = 64;

enum class PrefetchFor : uint8_t { kReading, kWriting };

// Asks for `kSize` bytes from `offset` beyond `start`, which need not exist.
template <size_t kSize, PrefetchFor kPurpose = PrefetchFor::kReading>
[[gnu::always_inline]] inline void Prefetch(const void* start, size_t offset = 0) {
#pragma GCC unroll 16
  for (size_t at = 0; at < kSize; at += kCacheLine) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(start) + offset + at;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its object.
    __builtin_prefetch(reinterpret_cast<const void*>(address),
                       kPurpose == PrefetchFor::kWriting ? 1 : 0);
  }
}

}  // namespace nvtap

#endif  // NVTAP_BASE_PREFETCH_H_
