#ifndef NVTAP_DECODER_QUEUE_GPU_MEMORY_H_
#define NVTAP_DECODER_QUEUE_GPU_MEMORY_H_

#include <array>
#include <optional>

#include "base/bounded_map.h"
#include "base/bytes.h"
#include "decoder/queue/qmd.h"

namespace nvtap::queue {

// What the commands of one address space have written to the GPU, which is code and QMDs.
class GpuMemory {
 public:
  static constexpr size_t kBlockSize = size_t{1} << kQmdShift;
  static constexpr size_t kMaxBlocks = 1 << 18;
  // Code is placed at multiples of this.
  static constexpr size_t kCodeUnit = 128;

  struct Block {
    std::array<uint32_t, kBlockSize / kCodeUnit> tags{};
    uint32_t dependences_met = 0;
    uint64_t ran_in_push = 0;  // 0: not since it was written.
    // It goes on with as much of the next block as a QMD needs, if one write covered both.
    std::array<uint32_t, kQmdWords> words{};
  };

  static std::optional<Qmd> QmdIn(const Block* block) {
    const QmdLayout* layout = block != nullptr ? QmdLayout::Of(block->words.data()) : nullptr;
    if (layout == nullptr) return std::nullopt;
    return Qmd{*layout, block->words.data()};
  }

  // By address, shifted by kQmdShift. Null if nothing was written there.
  Block* Find(uint64_t block) { return blocks_.FindCheaply(block); }
  const Block* Peek(uint64_t block) const { return blocks_.Peek(block); }

  void Write(uint64_t address, Bytes bytes);
  // Writes only the block that `address` lies in.
  Block& WriteBlock(uint64_t address, Bytes bytes);
  // For code that cannot be known. Zeros match no kernel, and do not pass for code still to come.
  void Blank(uint64_t address, uint64_t size);
  // kCodeUnit bytes, or none if they were never written.
  Bytes CodeAt(uint64_t address);
  // A number that the caller keeps with the code at `address`, and which a write resets to 0. Null
  // if nothing was written there.
  uint32_t* TagAt(uint64_t address) {
    Block* block = Find(address >> kQmdShift);
    return block == nullptr ? nullptr : &block->tags[address % kBlockSize / kCodeUnit];
  }

 private:
  BoundedMap<uint64_t, Block> blocks_{kMaxBlocks};
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_GPU_MEMORY_H_
