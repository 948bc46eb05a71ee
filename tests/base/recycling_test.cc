#include "base/recycling.h"

#include <gtest/gtest.h>

#include <cstring>
#include <set>
#include <thread>
#include <vector>

namespace nvtap {
namespace {

constexpr size_t kBlockSize = 200;
constexpr size_t kBlocks = 50'000;  // Several huge pages, and many shelves.

std::vector<void*> TakeBlocks() {
  std::vector<void*> blocks(kBlocks);
  for (void*& block : blocks) block = recycling::Take(kBlockSize);
  return blocks;
}

void GiveBlocks(const std::vector<void*>& blocks) {
  for (void* block : blocks) recycling::Give(block, kBlockSize);
}

TEST(Recycling, BlocksOfEverySizeAreAlignedAndApart) {
  std::vector<std::pair<uint8_t*, size_t>> blocks;
  for (int round = 0; round < 20; ++round) {
    for (size_t size = 1; size < 2500; size += 7) {
      auto* block = static_cast<uint8_t*>(recycling::Take(size));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % alignof(std::max_align_t), 0U);
      std::memset(block, static_cast<uint8_t>(blocks.size()), size);
      blocks.emplace_back(block, size);
    }
  }
  for (size_t i = 0; i < blocks.size(); ++i) {
    const auto [block, size] = blocks[i];
    ASSERT_EQ(std::count(block, block + size, static_cast<uint8_t>(i)), size);
    recycling::Give(block, size);
  }
}

TEST(Recycling, MemoryStaysBoundedWhenAnotherThreadFrees) {
  std::set<void*> ever_taken;
  for (int round = 0; round < 10; ++round) {
    std::vector<void*> blocks;
    std::thread([&] { blocks = TakeBlocks(); }).join();
    ever_taken.insert(blocks.begin(), blocks.end());
    GiveBlocks(blocks);
  }
  EXPECT_GE(ever_taken.size(), kBlocks);
  if (recycling::kLargest == 0) return;  // Under ASan no block is recycled.
  EXPECT_LT(ever_taken.size(), kBlocks * 11 / 10);
}

}  // namespace
}  // namespace nvtap
