#ifndef NVTAP_BPF_PROGRAMS_COPIES_BPF_H_
#define NVTAP_BPF_PROGRAMS_COPIES_BPF_H_

// How many bytes a copy moves in each direction, where the function's name does not say.

#include "bpf/programs/images.bpf.h"

enum { kMaxBatch = 1 << 16 };
// CUmemorytype, and CUmemcpy3DOperandType.
enum { kMemoryHost = 1, kMemoryUnified = 4, kOperandPointer = 1 };

// In CUDA_MEMCPY2D and CUDA_MEMCPY3D; the latter has its places in common with CUDA_MEMCPY3D_PEER.
enum { k2DSource = 16, k2DTarget = 72, k2DExtent = 112 };
enum { k3DSource = 32, k3DTarget = 120, k3DExtent = 176 };
// In CUDA_MEMCPY3D_BATCH_OP.
enum { kOperationTarget = 40, kOperationExtent = 80, kOperationSize = 112 };

static __always_inline __u64 UserWord(__u64 address) {
  __u64 word = 0;
  ReadUser(&word, sizeof word, address);
  return word;
}

// In place of an address, where a type says all.
static const __u64 kOnGpu = 0, kOnHost = ~0ULL;

// libcuda reserves a GPU's addresses with an inaccessible mapping, and managed memory is a mapping
// of nvidia-uvm. Reading from the address would make that migrate.
static __noinline int IsOnGpu(__u64 address) {
  enum { kReadOrWrite = 3 };
  if (address == kOnGpu || address == kOnHost) return address == kOnGpu;
  struct AreaSearch search = {address};
  FindArea(&search);
  // Without the lock, a read that may not fault still knows the host's resident pages.
  char byte;
  if (search.area.end == 0) return bpf_probe_read_user(&byte, 1, (void*)address) != 0;
  return !(search.area.flags & kReadOrWrite) ||
         NamePart(search.area.file, false) == 0x6e76696469612d75;  // "nvidia-u"
}

// The type is followed by an address for the host, and then by one for the other types.
static __noinline __u64 AddressOfSide(__u64 side) {
  const __u32 type = UserWord(side);
  return type == kMemoryUnified ? UserWord(side + 16) : type == kMemoryHost ? kOnHost : kOnGpu;
}

static __noinline __u64 AddressOfOperand(__u64 operand) {
  return (__u32)UserWord(operand) == kOperandPointer ? UserWord(operand + 8) : kOnGpu;
}

static __noinline __u64 VolumeAt(__u64 extent, bool has_depth) {
  return UserWord(extent) * UserWord(extent + 8) * (has_depth ? UserWord(extent + 16) : 1);
}

struct Batch {
  struct CopyEvent* copy;
  __u64 role;
};

LOOP_STEP(AddCopy, struct Batch* batch) {
  struct CopyEvent* copy = batch->copy;
  const __u64* arguments = copy->call.values;
  const __u32 role = batch->role;
  const __u64 item = (__u32)index;
  __u64 bytes = 0;
  __u64 from = 0;
  __u64 to = 0;
  if (role == kProbeCopy || role == kProbeCopyBatch) {
    const bool listed = role == kProbeCopyBatch;
    to = listed ? UserWord(arguments[0] + 8 * item) : arguments[0];
    from = listed ? UserWord(arguments[1] + 8 * item) : arguments[1];
    bytes = listed ? UserWord(arguments[2] + 8 * item) : arguments[2];
  } else if (role == kProbeCopy2D || role == kProbeCopy3D) {
    const bool deep = role == kProbeCopy3D;
    to = AddressOfSide(arguments[0] + (deep ? k3DTarget : k2DTarget));
    from = AddressOfSide(arguments[0] + (deep ? k3DSource : k2DSource));
    bytes = VolumeAt(arguments[0] + (deep ? k3DExtent : k2DExtent), deep);
  } else {
    const __u64 operation =
        role == kProbeCopyOperation ? arguments[0] : arguments[1] + item * kOperationSize;
    to = AddressOfOperand(operation + kOperationTarget);
    from = AddressOfOperand(operation);
    bytes = VolumeAt(operation + kOperationExtent, true);
  }
  __u64 direction = (IsOnGpu(from) & 1) * kCopyFromGpu + (IsOnGpu(to) & 1) * kCopyToGpu;
  asm volatile("" : "+r"(direction));  // Keeps the mask, which the verifier needs.
  copy->bytes[direction & (kCopyDirections - 1)] += bytes;
  return 0;
}

static __always_inline void MeasureCopy(struct CopyEvent* copy, __u8 role) {
  const __u64 count = role == kProbeCopyBatch        ? copy->call.values[3]
                      : role == kProbeCopyOperations ? copy->call.values[0]
                                                     : 1;
  __builtin_memset(copy->bytes, 0, sizeof copy->bytes);
  struct Batch batch = {copy, role};
  LOOP(AtMost(count, kMaxBatch), AddCopy, &batch);
}

#endif  // NVTAP_BPF_PROGRAMS_COPIES_BPF_H_
