#ifndef NVTAP_DECODER_QUEUE_PUSH_ORDER_H_
#define NVTAP_DECODER_QUEUE_PUSH_ORDER_H_

#include <deque>
#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "base/bounded_map.h"
#include "decoder/queue/branches.h"
#include "decoder/queue/push_parser.h"

namespace nvtap::queue {

// Channels are read one after another. But a stream can move to another channel, and a graph can be
// launched on one that it was not sent on. So a push is held until its semaphores show that those
// before it have been taken.
class PushOrder {
 public:
  struct Held {
    uint8_t channel = 0;
    ParsedPush push;
    uint64_t read_ns = 0;
    std::vector<Command> commands;
    std::vector<uint32_t> data;  // What the commands point to.
  };

  // Those that the taken pushes have uploaded.
  explicit PushOrder(const Branches& graphs) : graphs_(graphs) {}

  bool MayTake(uint8_t channel, std::span<const Command> commands) const {
    return !held_.contains(channel) && WaitOf(commands) == Wait::kNone;
  }
  void Hold(uint8_t channel, const ParsedPush& push, std::span<const Command> commands,
            uint64_t now_ns);
  // Hands on those whose turn has come. When none's has, and one was read before that time, it goes
  // on with the one that is least likely to wait for another of them.
  void HandOn(uint64_t overdue_before_ns, absl::FunctionRef<void(const Held&)> take);
  // Null if none is held.
  const Held* FirstOf(uint8_t channel) const;
  bool HoldsAny(absl::FunctionRef<bool(const Command&)> matches) const;
  bool empty() const { return held_.empty(); }
  bool is_full() const;

  // For each command that is taken, including a QMD's release.
  void Note(uint8_t channel, uint32_t push, const Command& command);
  // The semaphores that it released last, once it has ended.
  void Forget(uint8_t channel);
  // The channel that released it last, or 0.
  uint8_t ReleaserOf(uint64_t semaphore) const;
  // The number of that channel's push.
  uint32_t ReleasingPushOf(uint64_t semaphore) const;
  // The channel whose pushes, as far as they have been taken, will meet the wait, or 0.
  uint8_t WhoWillMeet(const Command& wait) const;

 private:
  struct Semaphore {
    uint8_t releaser = 0;  // 0: no push releases it.
    bool is_sum = false;   // Its value is not known.
    uint32_t push = 0;     // The releaser's.
    uint64_t value = 0;    // Once the pushes that have been taken are finished.
    uint64_t uploads = 0;  // Of all graphs, when it was armed.
  };

  // For another push. A suspected one may not exist.
  enum class Wait : uint8_t { kNone, kSuspected, kKnown };

  Wait WaitOf(std::span<const Command> commands) const;
  void CountUploads(const Held& held, int change);
  bool ReplaysHeldUpload(const Held& held) const;

  const Branches& graphs_;
  BoundedMap<uint64_t, Semaphore> semaphores_{1 << 16};
  std::map<uint8_t, std::deque<Held>> held_;         // None is empty.
  absl::flat_hash_map<uint64_t, int> held_uploads_;  // How many go to each address.
  size_t held_bytes_ = 0;
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_PUSH_ORDER_H_
