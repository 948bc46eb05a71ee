#ifndef NVTAP_CAPTURE_EVENT_RECORDS_H_
#define NVTAP_CAPTURE_EVENT_RECORDS_H_

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <string_view>

#include "bpf/events/shared.h"
#include "trace/fact.h"
#include "trace/record.h"

namespace nvtap {

// How a call ended, or how far it has got.
struct CallEnd {
  uint32_t flags = 0;
  uint64_t duration_ns = 0;
  int64_t ret = 0;
  Bytes buffers;
};

// Turns kernel events into numbered records. Times are those of the kernel's clock.
class EventRecords {
 public:
  struct Options {
    uint64_t trace_id = 0;
    uint64_t epoch_offset_ns = 0;
    // The kernel leaves calls out. Every other sequence number is then skipped, so that a reader
    // takes the trace for the slice that it is.
    bool filtered = false;
  };

  static constexpr std::chrono::milliseconds kMaxHold{500};
  static constexpr size_t kMaxHeldBytes = 64 << 20;

  EventRecords(const Options& options, RecordSink& sink) : options_(options), sink_(sink) {}

  void SetDriver(std::string_view version) { SetText(header_.driver, version); }
  // `tap` sees each call, exit and exec at once, even while its record is held and has no number
  // yet. It must write no record.
  void Tap(std::function<void(const Record&)> tap) { tap_ = std::move(tap); }
  uint64_t KernelTimeOf(const Record& record) const {
    return record.header().time_ns - options_.epoch_offset_ns;
  }

  void Write(const Event& event, Bytes buffers, const CallEnd& end);
  // For records that belong to no process.
  void WriteNote(RecordType type, uint64_t time_ns, Bytes body, std::string_view text = "",
                 uint32_t flags = 0);
  // `task` and `tid` may be 0. `flags` are RecordFlags.
  void WriteFact(const FactBuilder& fact, uint64_t time_ns, const EventTask& task = {},
                 uint32_t tid = 0, uint32_t flags = 0);
  // For any other record of a process.
  void WriteOwned(RecordType type, uint64_t time_ns, const EventTask& task, uint32_t flags,
                  Bytes body, std::span<const Buffer> buffers = {});

  // For a fact that must precede the calls that it explains, but comes from another thread. The
  // later records wait for it here, so that the rings are still read.
  //
  // `step` is called once all before it have been written, and again until it returns true; what it
  // writes goes in its place. Its argument says that this call is the last, because `max_hold` has
  // passed or kMaxHeldBytes are waiting. It must not call InOrder.
  template <typename Step>
  void InOrder(Step step, std::chrono::milliseconds max_hold = kMaxHold) {
    if (!held_.empty() || !step(false)) Hold({std::move(step), Clock::now() + max_hold});
  }
  // Passes on what need not wait any longer. Steps run here, so not from within an extension's Take
  // or Tick.
  void Release() {
    if (!held_.empty()) ReleaseHeld();
  }
  // At the end: waits until nothing is held.
  void ReleaseAll();

  // Of the record written last, so that a later one can name it.
  uint64_t sequence() const { return header_.sequence; }
  // A call that has both an in-flight and a last record counts once.
  uint64_t ioctls() const { return ioctls_; }

 private:
  using Clock = std::chrono::steady_clock;
  // A step, or else a record that has no number yet.
  struct Held {
    std::function<bool(bool is_last)> step;
    Clock::time_point deadline;
    std::vector<uint8_t> record;

    // A step mostly holds a copy of its event.
    size_t size() const { return sizeof(Held) + (step ? 8192 : record.size()); }
  };

  bool holds() const { return !held_.empty() && !releasing_; }
  uint64_t NextSequence(RecordType type);
  void Send(const Record& record);
  void Hold(Held held);
  void ReleaseHeld();
  RecordHeader HeaderOf(const EventTask& task, uint32_t tid, uint32_t flags) const;
  void Start(RecordHeader header, RecordType type, uint64_t time_ns, Bytes body);
  void AddCopies(Bytes buffers);

  const Options options_;
  RecordSink& sink_;
  std::function<void(const Record&)> tap_;
  RecordBuilder builder_;
  RecordHeader header_;  // What all records have in common.
  std::vector<uint8_t> filled_;
  uint64_t ioctls_ = 0;
  std::deque<Held> held_;
  size_t held_bytes_ = 0;
  bool releasing_ = false;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_EVENT_RECORDS_H_
