#ifndef NVTAP_DECODER_QUEUE_BRANCHES_H_
#define NVTAP_DECODER_QUEUE_BRANCHES_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "decoder/queue/gpu_memory.h"

namespace nvtap::queue {

// Where a graph forks or joins in more ways than QMDs can, libcuda's own kernels start its nodes.
// No push names those, but each launch arms a semaphore for each end, and they lead to one.
class Branches {
 public:
  bool empty() const { return branches_.empty(); }
  // Whether a node that releases `semaphore` has been written since its last launch.
  bool HasNewEnd(uint64_t semaphore) const;
  // For a QMD that has been written, and has not run.
  void NoteNode(uint64_t block, const Qmd& qmd);
  // Counts the pushes that wrote a graph's end and did not launch it.
  void EndPush(bool arms) { uploads_ += std::exchange(wrote_end_, false) && !arms ? 1 : 0; }
  uint64_t uploads() const { return uploads_; }
  // A signal reaches this end, or its semaphore has passed to it from a graph that is gone.
  void NoteSignalled(const Qmd& qmd);
  // The blocks of the nodes that lead to `semaphore`, in their order. `signature` tells the
  // launches of one graph from those of others. Each step of a search uses up one of `fuel`.
  std::span<const uint64_t> NodesBefore(uint64_t semaphore, const GpuMemory& memory,
                                        absl::FunctionRef<uint64_t()> signature, size_t& fuel);

 private:
  struct Branch {
    uint64_t end = 0;
    bool is_rewritten = false;  // Its end, since the last launch.
    uint64_t signature = 0;
    std::vector<uint64_t> nodes;  // From the first launch on.
  };

  void FindNodes(Branch& branch, const GpuMemory& memory, size_t& fuel) const;

  BoundedMap<uint64_t, Branch> branches_{GpuMemory::kMaxBlocks};  // By the semaphore of the end.
  // Some may be stale.
  BoundedMap<uint64_t, std::vector<uint64_t>> predecessors_{GpuMemory::kMaxBlocks};
  bool wrote_end_ = false;
  uint64_t uploads_ = 0;
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_BRANCHES_H_
