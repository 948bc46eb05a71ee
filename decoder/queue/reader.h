#ifndef NVTAP_DECODER_QUEUE_READER_H_
#define NVTAP_DECODER_QUEUE_READER_H_

#include <bitset>
#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/recycling.h"
#include "decoder/queue/push_order.h"
#include "decoder/queue/scheduler.h"
#include "decoder/queue/slice.h"
#include "trace/queue_events.h"

namespace nvtap::queue {

// An event, with what its reader cannot settle alone. Its time is when it was read, and a copy's
// duration is for how long it may have been finished by then.
struct Sighting {
  QueueEvent event;  // A copy's duration is how long it may have lain unread.
  // Of a copy, whose target is the event's address. 0: the push itself. For a wait, it is the other
  // channel's push, or 0.
  uint64_t source = 0;
  uint32_t code = 0;  // A Code's id, or 0.
  uint32_t push = 0;
};

// What was uploaded at a kernel's address. Its length is not known, so there is a CodePrint of
// either kind for each length that it could have.
struct Code {
  uint32_t id = 0;
  std::vector<uint64_t> prints;
};

// Follows the command queues of one process. Nothing that it reads is trusted.
class Reader {
 public:
  static constexpr size_t kMaxChannels = 255;

  struct Poll {
    uint64_t now_ns = 0;
    uint64_t looked_ns = 0;    // When the semaphores were read before.
    bool searches = false;     // For slices.
    bool probes = false;       // Also channels whose semaphores stand still.
    bool only_counts = false;  // The budget is spent.
    bool is_last = false;
    // The process ran before the capture, so what it had finished by then is not reported.
    bool joined = false;
  };

  struct News {
    std::vector<Sighting> sightings;
    std::vector<Code> codes;
    std::vector<Span> watched;       // To be read before the next poll.
    Window first_window;             // To be read after them, unless it is empty.
    std::vector<uint64_t> channels;  // Where each number's slice is, or 0.
    uint32_t channels_found = 0;     // Those that have ended too.
    bool wants_poll = false;         // Even if they have not changed.
    // How soon a channel, at its recent pace, may overwrite a push that has not been read.
    uint32_t safe_us = 0;
  };

  explicit Reader(ProcessMemory& memory) : memory_(memory) {}

  // All that can be read.
  void SetRegions(std::vector<Span> regions) { regions_ = std::move(regions); }
  // `watched` has the words of the last news's spans, with zeros where they were unreadable.
  // `first_words` may be those of its first window, which saves asking for them.
  const News& Take(const Poll& poll, Words watched, Words first_words = {});

 private:
  using Push = std::pair<uint8_t, uint32_t>;  // Its channel and number.
  static constexpr QueueEventKind kRetracted{};
  static constexpr int kPageShift = 21;  // libcuda keeps no program's data in a page of code.
  using PageBlocks = std::bitset<1 << (kPageShift - kQmdShift)>;

  struct Kernel {
    uint64_t address = 0;
    uint32_t code = 0;
  };
  // A push that the GPU has not finished.
  struct Unfinished {
    void AddWait(const Command& wait, Kernel kernel_before);

    uint32_t number = 0;
    Kernel last_kernel;
    Kernel kernel_before_waits;
    absl::InlinedVector<Command, 1> waits;  // That may hold it up.
  };
  struct Channel {
    Slice slice;
    Span pool;
    uint8_t number = 0;
    size_t semaphore_word = SIZE_MAX;  // These two are among the watched ones.
    size_t lap_mark_word = SIZE_MAX;
    bool on_copy_engine = false;
    uint32_t completed = 0;
    uint32_t accounted = 0;  // All pushes up to it are reported, or counted.
    uint64_t moved_ns = 0;
    bool is_stalled = false;
    uint64_t counted = 0;
    uint64_t counted_since_ns = 0;
    Kernel last_kernel;
    std::deque<Unfinished, RecyclingAllocator<Unfinished>> unfinished;
  };

  void DropEnded(Words watched);
  void Search();
  void AddChannel(Span pool, uint64_t start, uint64_t semaphore);
  void ListChannels();
  void SharePadding();
  void Advance(Channel& channel, Words watched, Words first_words);
  void NoteProgress(const Channel& channel);
  void TakeHeldPushes(bool takes_all);
  void Conclude(Channel& channel);
  void TakePush(Channel& channel, const ParsedPush& push, std::span<const Command> commands);
  void TakeQmd(Channel& channel, const Qmd& qmd);
  static bool MayBeCode(const Sighting& copy);
  void TakeUpload(const Channel& channel, std::span<const Command> commands);
  void FetchStagedCode();
  std::vector<const Sighting*> FindUploads();
  void FetchCode(const Sighting& copy);
  bool ReplacesCode(Span place);
  void DoubtLaunchesAround(const Sighting& upload);
  void Account(Channel& channel, uint32_t number, QueueLoss cause);
  void Count(Channel& channel, bool is_last);
  void NoteStall(Channel& channel);
  bool HasYetToRelease(const Channel& channel, uint64_t semaphore) const;
  void EndStall(Channel& channel);
  // Null unless it is a channel's own semaphore.
  const Channel* OwnerOf(uint64_t semaphore) const;
  // The channel whose work ends the wait, or 0.
  uint8_t ChannelBehind(const Command& wait) const;
  void DescribeWait(uint64_t address, uint8_t other_channel, QueueEvent& event) const;
  uint32_t CodeAt(uint64_t address);
  Sighting& Add(const Channel& channel, QueueEventKind kind);
  void Publish();
  bool CanRead(Span span) const;

  ProcessMemory& memory_;
  std::vector<Span> regions_;
  std::list<Channel> channels_;
  Scheduler scheduler_;
  PushOrder order_{scheduler_.branches()};
  uint64_t probed_ns_ = 0;  // Before this poll.
  std::vector<Push> invalidations_;
  std::vector<Push> staged_code_;  // The last copy before each.
  // The pages of code, and the blocks of each that have ever held some.
  BoundedMap<uint64_t, PageBlocks> code_pages_{1 << 13};
  Poll poll_;
  std::vector<Sighting> held_;
  Sighting unreported_;
  uint32_t push_ = 0;  // The number of the one in hand.
  bool is_silent_ = false;
  bool has_searched_ = false;
  bool has_missed_pushes_ = false;
  uint32_t codes_ = 0;
  size_t printed_units_ = 0;
  News news_;
};

}  // namespace nvtap::queue

#endif  // NVTAP_DECODER_QUEUE_READER_H_
