#ifndef NVTAP_DECODER_QUEUE_SCHEDULER_H_
#define NVTAP_DECODER_QUEUE_SCHEDULER_H_

#include <vector>

#include "decoder/queue/branches.h"

namespace nvtap::queue {

// Works out which QMDs the commands of one address space run. It remembers what they have written
// to the GPU, since a graph is sent once and from then on only its first node is named.
class Scheduler {
 public:
  using OnRun = absl::FunctionRef<void(const Qmd& qmd)>;

  // Pushbuffers and QMDs lie below it, and what programs allocate lies above.
  static constexpr uint64_t kLowAddresses = uint64_t{1} << 40;

  // Before a launch, libcuda sets a semaphore for each of its ends, whose QMD then raises it by 1.
  static bool ArmsSemaphore(const Command& command) {
    return command.kind == Command::Kind::kWrite && command.source == sizeof(uint32_t) &&
           command.amount == sizeof(uint32_t) && command.address < kLowAddresses;
  }

  // For a command of a push that launches.
  static bool WritesArguments(const Command& command) {
    return command.kind == Command::Kind::kWrite && command.address >= kLowAddresses;
  }

  // `launches` is the push's.
  void Take(const Command& command, bool launches, OnRun on_run);
  // Once all of a push's commands are taken. It runs what libcuda's own kernels start. Returns
  // false if the push may have run kernels that are not known.
  bool EndPush(std::span<const Command> commands, bool launches, OnRun on_run);
  // The semaphores that the last push armed, and that none of its QMDs releases. The GPU decides
  // what runs before them, as for the body of a conditional node.
  std::span<const uint64_t> open_ends() const { return open_ends_; }
  // How many QMDs may run from here on.
  void Refuel(size_t runs) { fuel_ = runs; }

  GpuMemory& memory() { return memory_; }
  const Branches& branches() const { return branches_; }

 private:
  using Block = GpuMemory::Block;
  struct Signal {
    enum Kind : uint8_t { kSubmit, kSchedule, kDecrement };
    uint64_t block;
    Kind kind;
    bool may_be_unwritten = false;
  };

  // Both return false for a block that is null or no QMD. Run follows the dependents too.
  bool Run(Block* first, Signal::Kind kind, OnRun on_run);
  bool Deliver(Block* block, Signal::Kind kind, OnRun on_run);
  bool RunBranches(std::span<const Command> commands, OnRun on_run);
  void NoteRun(const Qmd& qmd);
  void TakeWrite(const Command& write, bool launches);
  uint64_t SignatureOf(std::span<const Command> commands) const;

  GpuMemory memory_;
  Branches branches_;
  std::vector<Signal> signals_;
  // These three are of the push in hand.
  std::vector<uint64_t> released_;
  bool has_run_node_ = false;
  bool has_met_unknown_ = false;
  std::vector<uint64_t> open_ends_;
  uint64_t push_ = 1;
  size_t fuel_ = 0;
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_SCHEDULER_H_
