#include "decoder/queue/code_print.h"

#include <algorithm>
#include <array>

namespace nvtap::queue {
namespace {

// NVIDIA does not publish the encoding. These facts come from comparing the cubins of its libraries
// with their uploads, from sm_75 to sm_121. A kernel that is changed in another way gets no name.
struct Instruction {
  uint64_t low;
  uint64_t high;
};
constexpr uint64_t kOpcodeBits = 0xfff;
constexpr uint64_t kPredicateBits = 0xf000;
constexpr uint64_t kSchedulingBits = ~uint64_t{0} << 41;
constexpr uint64_t kSystemScopeBits = 0x3000;
enum Opcode : uint64_t {
  kSetExitHandler = 0x357,
  kMove = 0x802,
  kUniformMove = 0x882,
  kNothing = 0x918,
  kCallAbsolute = 0x943,
  kBranch = 0x947,
  kJump = 0x94a,
  kExit = 0x94d,
  kMemoryBarrier = 0x992,
  kUniformSetExitHandler = 0xd57,
};

// The loader works around hardware faults. Up to Ada it replaces a system-wide barrier with a
// branch or jump to code of its own, and on Hopper it reschedules the barriers of older cubins.
Instruction WithoutWorkarounds(Instruction code) {
  const uint64_t opcode = code.low & kOpcodeBits;
  if (opcode == kBranch || opcode == kJump ||
      (opcode == kMemoryBarrier && (code.high & kSystemScopeBits) == kSystemScopeBits))
    return {(code.low & kPredicateBits) | kBranch, 0};
  return {code.low, code.high & ~kSchedulingBits};
}

Instruction WithoutAddresses(Instruction code) {
  const uint64_t opcode = code.low & kOpcodeBits;
  if (opcode == kMove || opcode == kUniformMove) return {code.low & 0xffff'ffff, code.high};
  if (opcode == kCallAbsolute) return {code.low & 0xffff, code.high >> 24 << 24};
  return code;
}

}  // namespace

CodePrint::CodePrint(bool is_relocated) : is_relocated_(is_relocated) {
  // So that it cannot match a kernel without relocations whose operands are all zero.
  if (is_relocated) hash_.Add(AsBytes("relocated"));
}

void CodePrint::Add(Bytes code) {
  std::array<Instruction, 64> batch;
  while (const size_t count = std::min(batch.size(), code.size() / sizeof(Instruction))) {
    for (size_t i = 0; i < count; ++i, code = code.subspan(sizeof(Instruction))) {
      batch[i] = WithoutWorkarounds(Load<Instruction>(code.data()));
      if (is_relocated_) batch[i] = WithoutAddresses(batch[i]);
    }
    hash_.Add(BytesOf(batch).first(count * sizeof(Instruction)));
  }
}

// A prologue sets the exit handler, and is then padded up to the kernel.
size_t SizeOfPrologue(Bytes code) {
  bool is_padding = false;
  for (size_t at = 0; at + sizeof(Instruction) <= code.size(); at += sizeof(Instruction)) {
    const uint64_t opcode = Load<Instruction>(&code[at]).low & kOpcodeBits;
    if (is_padding && opcode != kNothing) return at;
    if (!is_padding && (opcode == kNothing || opcode == kExit)) break;
    is_padding |= opcode == kSetExitHandler || opcode == kUniformSetExitHandler;
  }
  return 0;
}

}  // namespace nvtap::queue
