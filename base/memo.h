#ifndef NVTAP_BASE_MEMO_H_
#define NVTAP_BASE_MEMO_H_

#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace nvtap {

// Remembers what a function gave for each pair of words, for look-ups that every call makes. A
// small table stands in front of the map, since one multiplication costs a quarter of a search in
// that. `Value` is small, and keys beyond `kCapacity` are worked out anew.
template <typename Value, int kRecentBits = 9>
class Memo {
 public:
  static constexpr size_t kCapacity = 1 << 16;

  // `scope` is not null. The result is valid until the next call.
  template <typename Make>
  [[gnu::always_inline]] const Value& Find(const void* scope, uint64_t key, Make make) {
    const uint64_t mixed = (reinterpret_cast<uintptr_t>(scope) << 16 ^ key) * 0x9e3779b97f4a7c15;
    Recent& recent = recent_[mixed >> (64 - kRecentBits)];
    if (recent.scope != scope || recent.key != key) [[unlikely]] {
      return Recall(recent, scope, key, make);
    }
    return recent.value;
  }

 private:
  struct alignas(std::bit_ceil(16 + sizeof(Value))) Recent {  // Each in one cache line.
    const void* scope = nullptr;
    uint64_t key = 0;
    Value value{};
  };

  template <typename Make>
  [[gnu::noinline]] const Value& Recall(Recent& recent, const void* scope, uint64_t key,
                                        Make make) {
    const auto found = all_.find(std::pair(scope, key));
    const bool is_new = found == all_.end();
    recent = {scope, key, is_new ? make() : found->second};
    if (is_new && all_.size() < kCapacity) all_.emplace(std::pair(scope, key), recent.value);
    return recent.value;
  }

  std::array<Recent, 1 << kRecentBits> recent_;
  absl::flat_hash_map<std::pair<const void*, uint64_t>, Value> all_;
};

}  // namespace nvtap

#endif  // NVTAP_BASE_MEMO_H_
