#ifndef NVTAP_TOOLS_WORKLOAD_KNOWN_WORK_H_
#define NVTAP_TOOLS_WORKLOAD_KNOWN_WORK_H_

#include <cstdint>
#include <functional>

#include "base/status.h"
#include "tools/workload/cuda.h"

namespace nvtap {

// Work whose every launch and copy is known, for checking what is read from the command queues.
// Its kernels are compiled to a cubin first, so that they have names on any GPU. All that it hands
// to the GPU, as arguments and as data, is the text "SeCrEt!!".

// Into the current context. The kernel named large has that many stores.
absl::StatusOr<cuda::Handle> LoadKnownKernels(int large_stores = 1);

// - `count` of alpha, with a grid of 2x3x4, a block of 32x2x1 and 512 bytes of shared memory
// - one each of twin_a and twin_b, which have the same code
// - to the GPU and back: 100, 3,000 and 1,500,000 bytes from pageable memory, and 104 and 70,000
//   from pinned memory
// - beta with a grid of 5 in one stream, and with a grid of 6 in another that waits for the first
// - three times a graph of 40 node, with grids of 101 to 140, and after an update once more, with
//   201 to 240
// - three times a graph that forks and joins, of 4 node with grids of 11 to 14
// - last of all, one of large
absl::Status DoKnownWork(int64_t count);

// Launches alpha, makes its stream wait for a word of memory, and launches beta. The word is
// written when `pause` returns.
absl::Status BlockAStream(const std::function<void()>& pause);

struct LoopCost {
  int64_t wall_ns = 0;
  int64_t cpu_ns = 0;  // Of the launching thread.
};
// Launches alpha `count` times, as fast as it can. Only a module's first launch adds other pushes.
absl::StatusOr<LoopCost> LaunchInALoop(cuda::Handle known_kernels, int64_t count);
// The same, but it lets the queue drain after every few hundred, and times only the launches.
absl::StatusOr<LoopCost> LaunchInBursts(cuda::Handle known_kernels, int64_t count);

// How many bytes a second process_vm_readv gets from this process's pushbuffers, which a real
// driver maps uncached.
absl::StatusOr<int64_t> MeasurePushbufferReads();

}  // namespace nvtap

#endif  // NVTAP_TOOLS_WORKLOAD_KNOWN_WORK_H_
