#ifndef NVTAP_DECODER_QUEUE_SLICE_H_
#define NVTAP_DECODER_QUEUE_SLICE_H_

#include <array>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "decoder/queue/process_memory.h"

namespace nvtap::queue {

// libcuda gives each channel a slice of one pool, fills it with pushes, and starts again from the
// slice's beginning when it is full or the channel is idle. No call names the slices, and the ring
// that points to the pushes lies in video memory, so they are followed by their numbers alone.
class Slice {
 public:
  static constexpr uint64_t kAlignment = 1 << 20;

  using OnPush = absl::FunctionRef<void(const ParsedPush& push, std::span<const Command> commands)>;

  // The semaphore of the pushes that begin at `rest`, or 0.
  static uint64_t FindSemaphore(ProcessMemory& memory, Span rest);

  Slice(Span place, uint64_t semaphore_address) : span(place), semaphore(semaphore_address) {}

  // Hands on the pushes that are new, in order. Their numbers skip those that were overwritten.
  // `completed` is the semaphore's value from before the call. Unless that shows work to be
  // missing, the slice's beginning is tried only if `may_have_lapped`. `first_words` may be those
  // of FirstWindow, if they were read after `completed` and after what showed a new lap.
  void Follow(ProcessMemory& memory, uint64_t now_ns, uint32_t completed, bool may_have_lapped,
              Words first_words, OnPush on_push);
  // The semaphore had not moved by then. A rest must not make the burst after it look slow.
  void NoteStandstill(uint64_t until_ns);
  // What is worth reading before the next Follow, if the channel stays busy.
  Window FirstWindow() const;
  // Old bytes can look like the start of a very long push, so for a while after they have, such a
  // push is read only once it is known to be there. This ends that while.
  void GuessAgain() { next_guess_ns_ = 0; }
  // The commands of the next few pushes, which Follow has yet to hand on. They may be half written.
  std::span<const Command> LookAhead(ProcessMemory& memory);
  uint64_t followed_ns() const { return followed_ns_; }
  // A push was seen that could not be trusted yet.
  bool has_more() const { return has_more_; }
  // The writer had passed the cursor again when it was last read.
  bool was_overtaken() const { return was_overtaken_; }

  // How soon libcuda, at the GPU's fastest pace of late, may overwrite a push that has not been
  // read. Nothing if the GPU has finished none of late.
  std::optional<uint64_t> SafeNs(uint64_t now_ns) const;
  // The end of the lap's first push, which a new lap changes long before the semaphore shows it.
  // Nothing if the channel is too slow for it to be worth watching.
  std::optional<Span> LapMark() const;
  bool HasLapMark(Words words) const;

  static bool IsAfter(uint32_t number, uint32_t other) {
    return static_cast<int32_t>(number - other) > 0;
  }

  Span span;
  const uint64_t semaphore;
  // Its pushes are aligned, as on Blackwell. Only a push that is known to be whole can show that.
  bool pads = false;

 private:
  using Tail = std::array<uint32_t, 6>;  // Of a push. It holds the number.
  struct Found {
    ParsedPush push;
    size_t end = 0;  // In words of the window.
    size_t commands_end = 0;
  };

  // Unless it `is_needed`, a long first push is a guess.
  bool BeginLap(ProcessMemory& memory, uint32_t completed, bool is_needed, OnPush on_push);
  // The pushes up to `known` have been written, and those up to `certain` are in this lap. Returns
  // false if it left what may be a long push unread.
  bool ReadOn(ProcessMemory& memory, uint32_t known, uint32_t certain, OnPush on_push);
  uint64_t Guess() const;
  uint64_t LargestRead() const;
  Window WindowAtCursor(uint64_t size) const;
  uint64_t WindowFor(uint64_t expected_bytes) const;
  bool MayEndLap(uint32_t push) const;
  bool may_guess() const { return followed_ns_ >= next_guess_ns_; }
  void NoteWaste(uint64_t bytes);
  void NotePace(uint32_t completed);
  // Fills found_, and returns whether the pushes may go on after the window.
  bool Parse(Words window);
  // Of the push at the slice's beginning.
  std::optional<uint32_t> FirstNumber(ProcessMemory& memory, bool is_needed);

  uint64_t cursor_ = 0;
  uint64_t previous_end_ = 0;  // Of a lap.
  uint32_t last_ = 0;          // The number of the push that ends at the cursor.
  uint32_t before_lap_ = 0;
  bool follows_full_lap_ = false;
  uint32_t written_ = 0;  // The highest that was whole before the next read.
  bool is_new_ = true;
  bool has_more_ = false;
  bool was_overtaken_ = false;
  uint64_t followed_ns_ = 0;
  uint64_t next_guess_ns_ = 0;
  uint64_t paced_ns_ = 0;        // When the pace was last noted,
  uint32_t paced_push_ = 0;      // and up to which push.
  uint64_t least_push_ns_ = 0;   // Of late,
  uint64_t fastest_ns_ = 0;      // which was then.
  uint64_t push_size_ = 0;       // Of late.
  uint64_t possible_bytes_ = 0;  // That this pace could have added since the last poll.
  Words first_words_;
  Tail before_cursor_{};
  Tail first_tail_{};
  uint64_t first_end_ = 0;
  std::vector<Found> found_;
  std::vector<Command> commands_;
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_SLICE_H_
