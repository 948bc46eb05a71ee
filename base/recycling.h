#ifndef NVTAP_BASE_RECYCLING_H_
#define NVTAP_BASE_RECYCLING_H_

// Memory for small objects that come and go all the time. Each thread keeps the blocks that it
// frees, so a steady load takes no lock. A block may be freed on any thread. Blocks lie in huge
// pages where the kernel has them, and are kept for reuse until the program ends.

#include <array>
#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <new>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "base/prefetch.h"

namespace nvtap {
namespace recycling {

inline constexpr size_t kUnit = 16;
#ifdef __SANITIZE_ADDRESS__
inline constexpr size_t kLargest = 0;  // ASan must see each free.
#else
inline constexpr size_t kLargest = 4608;  // A hash table of 255 handles.
#endif
inline constexpr size_t kSizes = kLargest / kUnit + 1;
// A block of whole cache lines begins at one.
inline constexpr std::align_val_t kLineAlignment{kCacheLine};

struct Block {
  Block* next;
};
struct Shelf {
  Block* first = nullptr;
  size_t room = 0;  // In blocks. 0 until the thread first uses it.
};
extern constinit thread_local std::array<Shelf, kSizes> shelves;

// For an empty shelf, and for a full one. Shelves pass their surplus to other threads.
void Stock(size_t units);
void MakeRoom(size_t units);

constexpr size_t UnitsOf(size_t size) { return (size + kUnit - 1) / kUnit; }

inline void* Take(size_t size) {
  if (size > kLargest) return ::operator new(size, kLineAlignment);
  Shelf& shelf = shelves[UnitsOf(size)];
  if (shelf.first == nullptr) Stock(UnitsOf(size));
  Block* block = shelf.first;
  shelf.first = block->next;
  __builtin_prefetch(shelf.first);
  ++shelf.room;
  return block;
}

inline void Give(void* memory, size_t size) {
  if (size > kLargest) return ::operator delete(memory, kLineAlignment);
  Shelf& shelf = shelves[UnitsOf(size)];
  if (shelf.room == 0) MakeRoom(UnitsOf(size));
  shelf.first = new (memory) Block{shelf.first};
  --shelf.room;
}

}  // namespace recycling

template <typename T>
struct RecyclingAllocator {
  static_assert(alignof(T) <= recycling::kUnit);
  using value_type = T;

  RecyclingAllocator() = default;
  template <typename Other>
  RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) {}  // NOLINT(*-explicit-*)

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  T* allocate(size_t count) { return static_cast<T*>(recycling::Take(count * sizeof(T))); }
  void deallocate(T* memory, size_t count) {
    recycling::Give(static_cast<void*>(memory), count * sizeof(T));
  }
  // NOLINTEND(bugprone-sizeof-expression)
  bool operator==(const RecyclingAllocator& /*other*/) const { return true; }
};

template <typename T, typename... Arguments>
std::shared_ptr<T> MakeRecycled(Arguments&&... arguments) {
  return std::allocate_shared<T>(RecyclingAllocator<T>(), std::forward<Arguments>(arguments)...);
}

template <typename Key, typename Value>
using RecyclingMap =
    std::map<Key, Value, std::less<>, RecyclingAllocator<std::pair<const Key, Value>>>;

template <typename Value>
using RecyclingList = std::list<Value, RecyclingAllocator<Value>>;
template <typename Value>
using RecyclingVector = std::vector<Value, RecyclingAllocator<Value>>;

// For small values, which it moves.
template <typename Key, typename Value>
using RecyclingTree =
    absl::btree_map<Key, Value, std::less<Key>, RecyclingAllocator<std::pair<const Key, Value>>>;
template <typename Key>
using RecyclingSet = absl::btree_set<Key, std::less<Key>, RecyclingAllocator<Key>>;
template <typename Key, typename Value>
using RecyclingHashMap = absl::flat_hash_map<Key, Value, absl::Hash<Key>, std::equal_to<Key>,
                                             RecyclingAllocator<std::pair<const Key, Value>>>;

// Inside a class, to make `new` and `delete` recycle it.
#define NVTAP_RECYCLED                                                     \
  static void* operator new(size_t size) { return recycling::Take(size); } \
  static void operator delete(void* memory, size_t size) { recycling::Give(memory, size); }

}  // namespace nvtap

#endif  // NVTAP_BASE_RECYCLING_H_
