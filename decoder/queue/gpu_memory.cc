#include "decoder/queue/gpu_memory.h"

#include <algorithm>
#include <cstring>

namespace nvtap::queue {

GpuMemory::Block& GpuMemory::WriteBlock(uint64_t address, Bytes bytes) {
  Block& block = blocks_.FindCheaplyOrAdd(address >> kQmdShift);
  const size_t offset = address % kBlockSize;
  auto* target = reinterpret_cast<uint8_t*>(block.words.data()) + offset;
  // Not memcpy, which the compiler turns into a slow string instruction for so small a size.
  std::memmove(target, bytes.data(), std::min(bytes.size(), sizeof block.words - offset));
  block.tags = {};
  block.ran_in_push = 0;
  return block;
}

void GpuMemory::Write(uint64_t address, Bytes bytes) {
  while (!bytes.empty()) {
    WriteBlock(address, bytes);
    const size_t size = std::min(bytes.size(), kBlockSize - address % kBlockSize);
    address += size;
    bytes = bytes.subspan(size);
  }
}

void GpuMemory::Blank(uint64_t address, uint64_t size) {
  static constexpr std::array<uint8_t, kBlockSize> kZeros{};
  for (uint64_t at = 0; at < size; at += kZeros.size())
    Write(address + at, Slice(kZeros, 0, size - at));
}

Bytes GpuMemory::CodeAt(uint64_t address) {
  const Block* block = address % kCodeUnit == 0 ? Find(address >> kQmdShift) : nullptr;
  return block == nullptr ? Bytes()
                          : BytesOf(block->words).subspan(address % kBlockSize, kCodeUnit);
}

}  // namespace nvtap::queue
