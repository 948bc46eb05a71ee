#ifndef NVTAP_DECODER_QUEUE_CODE_PRINT_H_
#define NVTAP_DECODER_QUEUE_CODE_PRINT_H_

#include "base/bytes.h"
#include "trace/io/compression/xxh64.h"

namespace nvtap::queue {

// A hash of a kernel's code, by which it is known both in its cubin and on the GPU.
class CodePrint {
 public:
  // The loader writes addresses into a kernel that has relocations, as NCCL's do. Its print leaves
  // out every operand that can hold one, since an upload does not show which of them did.
  explicit CodePrint(bool is_relocated);

  // Whole instructions.
  void Add(Bytes code);
  uint64_t Digest() const { return hash_.Digest(); }

 private:
  const bool is_relocated_;
  Xxh64 hash_;
};

// On Blackwell the loader puts code of its own before a kernel that uses tensor memory, and
// launches that. Given what is at a launch's address, this returns where the kernel itself begins.
constexpr size_t kMaxPrologueSize = 2048;
size_t SizeOfPrologue(Bytes code);

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_CODE_PRINT_H_
