#include "base/recycling.h"

#include <mutex>
#include <utility>
#include <vector>

#include "base/huge_pages.h"

namespace nvtap::recycling {
namespace {

constexpr size_t kSlabBytes = 16 << 10;    // What an empty shelf is given of new memory.
constexpr size_t kShelfBytes = 128 << 10;  // What a shelf holds at most.

size_t CapacityOf(size_t units) { return kShelfBytes / (units * kUnit); }

// What no thread holds.
class Depot {
 public:
  // Never destroyed, since blocks may be freed while the program ends.
  static Depot& Get() {
    static Depot& depot = *new Depot;
    return depot;
  }

  Shelf Take(size_t units) {
    const std::lock_guard lock(mutex_);
    std::vector<Shelf>& spare = spare_[units];
    if (spare.empty()) return Carve(units);
    const Shelf shelf = spare.back();
    spare.pop_back();
    return shelf;
  }

  void Give(size_t units, Shelf shelf) {
    if (shelf.first == nullptr) return;
    const std::lock_guard lock(mutex_);
    spare_[units].push_back(shelf);
  }

 private:
  Shelf Carve(size_t units) {
    if (unused_ == 0) {
      // A quiet node never fills the first, small one.
      unused_ = page_ == nullptr ? kHugePage / 4 : kHugePage;
      page_ = static_cast<std::byte*>(::operator new (unused_, std::align_val_t{unused_}));
      PreferHugePages(page_, unused_);
    }
    std::byte* const slab = page_ + (unused_ -= kSlabBytes);
    Shelf shelf{.room = CapacityOf(units)};
    for (size_t i = kSlabBytes / (units * kUnit); i-- > 0; --shelf.room) {
      shelf.first = new (slab + i * units * kUnit) Block{shelf.first};
    }
    return shelf;
  }

  std::mutex mutex_;
  std::array<std::vector<Shelf>, kSizes> spare_;
  std::byte* page_ = nullptr;
  size_t unused_ = 0;
};

// A full shelf of each size, so that a load which hovers around one does not keep going to the
// depot. Apart from the shelves, whose every use would otherwise check that they are constructed.
struct Reserve {
  ~Reserve() {
    for (size_t units = 0; units < kSizes; ++units) {
      Depot::Get().Give(units, std::exchange(shelves[units], {}));
      Depot::Get().Give(units, std::exchange(full[units], {}));
    }
  }

  std::array<Shelf, kSizes> full;
};
thread_local Reserve reserve;

}  // namespace

constinit thread_local std::array<Shelf, kSizes> shelves;

void Stock(size_t units) {
  const Shelf full = std::exchange(reserve.full[units], {});
  shelves[units] = full.first != nullptr ? full : Depot::Get().Take(units);
}

void MakeRoom(size_t units) {
  const Shelf full = std::exchange(shelves[units], {.room = CapacityOf(units)});
  Depot::Get().Give(units, std::exchange(reserve.full[units], full));
}

}  // namespace nvtap::recycling
