#include "decoder/queue/code_print.h"

#include <algorithm>
#include <array>

namespace nvtap::queue {
namespace {

using Instruction = std::array<uint8_t, 16>;

// NVIDIA does not publish the encoding. These are all the instructions that NCCL 2.32's cubins
// relocate, from sm_75 to sm_121. A kernel that relocates another gets no name.
struct AddressOperand {
  uint16_t opcode;
  uint8_t first_byte;
  uint8_t size;
};
constexpr uint16_t kOpcodeBits = 0xfff;
constexpr AddressOperand kAddressOperands[] = {
    {0x802, 4, 4},  // MOV
    {0x882, 4, 4},  // UMOV
    {0x943, 2, 9},  // CALL.ABS
};

}  // namespace

CodePrint::CodePrint(bool is_relocated) : is_relocated_(is_relocated) {
  // So that it cannot match a kernel without relocations whose operands are all zero.
  if (is_relocated) hash_.Add(AsBytes("relocated"));
}

void CodePrint::Add(Bytes code) {
  if (!is_relocated_) return hash_.Add(code);
  for (; code.size() >= sizeof(Instruction); code = code.subspan(sizeof(Instruction))) {
    auto instruction = Load<Instruction>(code.data());
    const uint16_t opcode = Load<uint16_t>(code.data()) & kOpcodeBits;
    for (const AddressOperand& operand : kAddressOperands) {
      if (operand.opcode == opcode) std::fill_n(&instruction[operand.first_byte], operand.size, 0);
    }
    hash_.Add(instruction);
  }
}

}  // namespace nvtap::queue
