#ifndef NVTAP_DECODER_QUEUE_SCHEDULER_H_
#define NVTAP_DECODER_QUEUE_SCHEDULER_H_

#include <array>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/bounded_map.h"
#include "base/bytes.h"
#include "decoder/queue/formats.h"
#include "decoder/queue/push_parser.h"

namespace nvtap::queue {

// A view of one QMD.
struct Qmd {
  const QmdLayout& layout;
  const uint32_t* words;

  // The others only join and order kernels.
  bool is_kernel() const;
  uint64_t program() const;
  // In blocks, also where the QMD counts clusters.
  uint32_t grid(size_t axis) const;
  uint16_t block(size_t axis) const { return layout.block[axis].In(words); }
  // Without the kibibyte that GPUs reserve from the A100 on.
  uint32_t shared_bytes() const;
  std::optional<Command> release(size_t index) const;
  bool LeadsTo(uint64_t block) const;
};

// Works out which QMDs the commands of one address space run. It remembers what they have written
// to the GPU, since a graph is sent once and from then on only its first node is named.
class Scheduler {
 public:
  using OnRun = absl::FunctionRef<void(const Qmd& qmd)>;

  // Code is placed at multiples of this.
  static constexpr size_t kCodeUnit = 128;
  // Pushbuffers and QMDs lie below it, and what programs allocate lies above.
  static constexpr uint64_t kLowAddresses = uint64_t{1} << 40;

  // Before a launch, libcuda sets a semaphore for each of its ends, whose QMD then raises it by 1.
  static bool ArmsSemaphore(const Command& command) {
    return command.kind == Command::Kind::kWrite && command.source == sizeof(uint32_t) &&
           command.amount == sizeof(uint32_t) && command.address < kLowAddresses;
  }

  // `launches` is the push's. Returns false if the command leads to QMDs that are not known.
  bool Take(const Command& command, bool launches, OnRun on_run);
  // Once all of a push's commands are taken. It runs what libcuda's own kernels start, which they
  // do where a graph forks or joins in more ways than QMDs can. The result is as for Take.
  bool EndPush(std::span<const Command> commands, OnRun on_run);
  // How many QMDs may run from here on. A graph can have a cycle.
  void Refuel(size_t runs) { fuel_ = runs; }

  void Write(uint64_t address, Bytes bytes);
  void Forget(uint64_t address, uint64_t size);
  // kCodeUnit bytes, or none if they were never written.
  Bytes CodeAt(uint64_t address);
  // A number that the caller keeps with the code at `address`, and which a write resets to 0. Null
  // if nothing was written there.
  uint32_t* TagAt(uint64_t address);

 private:
  static constexpr size_t kBlockSize = size_t{1} << kQmdShift;
  static constexpr size_t kMaxBlocks = 1 << 18;

  struct Block {
    std::array<uint32_t, kQmdWords> words{};
    std::array<uint32_t, kBlockSize / kCodeUnit> tags{};
    uint32_t dependences_met = 0;
    uint64_t ran_in_push = 0;  // 0: not since it was written.
  };
  // One end of a graph, with what leads to it and is started by no signal.
  struct Branch {
    uint64_t end = 0;
    bool is_rewritten = false;  // Its end, since the last launch.
    uint64_t signature = 0;
    std::vector<uint64_t> nodes;  // In their order, from the first launch on.
  };
  struct Signal {
    enum Kind : uint8_t { kSubmit, kSchedule, kDecrement };
    uint64_t block;
    Kind kind;
    bool may_be_unwritten = false;
  };

  // Both return false for a block that is null or no QMD. Run follows the dependents too.
  bool Run(Block* first, Signal::Kind kind, OnRun on_run);
  bool Deliver(Block* block, Signal::Kind kind, OnRun on_run);
  static std::optional<Qmd> QmdIn(const Block* block);
  void NoteNode(uint64_t block, const Qmd& qmd);
  uint64_t SignatureOf(std::span<const Command> commands) const;
  void FindNodes(Branch& branch);

  BoundedMap<uint64_t, Block> blocks_{kMaxBlocks};
  BoundedMap<uint64_t, Branch> branches_{kMaxBlocks};  // By the semaphore of the end.
  BoundedMap<uint64_t, std::vector<uint64_t>> predecessors_{kMaxBlocks};  // Some may be stale.
  std::vector<Signal> signals_;
  uint64_t push_ = 1;
  size_t fuel_ = 0;
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_SCHEDULER_H_
