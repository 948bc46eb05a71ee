#ifndef NVTAP_DECODER_SUMMARY_WAITS_H_
#define NVTAP_DECODER_SUMMARY_WAITS_H_

#include <cerrno>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "decoder/summary/call_note.h"

namespace nvtap {

// How far each trace of an input has got.
class TraceClocks {
 public:
  TraceClocks() = default;
  TraceClocks(const TraceClocks&) = delete;

  void Advance(const Record& record);
  void Merge(const TraceClocks& other);
  // The latest moment that a record tells of. 0 if there is none.
  uint64_t Of(uint64_t trace_id) const;

 private:
  std::map<uint64_t, uint64_t> ends_ns_;
  std::pair<const uint64_t, uint64_t>* current_ = nullptr;
};

// What one thread is waiting for.
struct Wait {
  enum class Place : uint8_t {
    kDriver,  // A syscall has not returned, or is retried again and again.
    kGpu,     // libcuda spins or sleeps until the GPU has done its work.
    kCuda,    // A CUDA call has not returned, and the thread shows neither of the above.
  };

  Place place{};
  // The syscall, the first poll or the first try. For kCuda only its header holds anything.
  CallNote call;
  std::string function;  // The CUDA function that the thread is in, if that is known.
  std::optional<uint64_t> since_ns;
  uint64_t ns = 0;      // How long it has lasted, at least.
  uint64_t polls = 0;   // For kGpu.
  uint64_t tries = 0;   // For kDriver, if it is retried.
  bool sleeps = false;  // These three are for kCuda.
  bool spins = false;   // In place of sleeping.
  bool compiles = false;

  std::string_view name() const;
  // `call`, with the whole wait as its duration.
  CallNote AsNote() const;
};

// Follows the waits of threads, in bounded space.
//
// A thread that waits for the GPU makes no syscall but a poll: after each second, libcuda sends
// NV2080_CTRL_CMD_MC_SERVICE_INTERRUPTS, in case an interrupt has gone missing.
class Waits {
 public:
  explicit Waits(size_t max_threads = 1 << 16) : max_threads_(max_threads) {}

  // Takes any record; `call` is null unless it is an ioctl. One that is not `selected` can only end
  // a wait. Returns whether the record is of a call that was taken while in flight.
  bool Add(const Record& record, const Call* call, bool selected = true) {
    const bool may_begin =
        !record.is_call() || record.Has(kInFlight) || IsPoll(call) || IsToBeRetried(call);
    return (may_begin || !threads_.empty()) && Follow(record, call, selected);
  }

  // The oldest first.
  std::vector<Wait> At(uint64_t now_ns) const;
  std::vector<Wait> At(const TraceClocks& ends) const;
  // Before Add has the exit: also the calls that only the fatal signal has ended.
  std::vector<Wait> AtDeath(uint64_t now_ns) const;

 private:
  using ThreadKey = std::tuple<uint64_t, uint32_t, uint32_t>;  // The trace, pid and tid.

  struct Thread {
    std::optional<CallNote> in_flight;
    std::optional<CallNote> interrupted;
    std::optional<CallNote> first_poll;
    uint64_t polls = 0;
    uint64_t last_poll_ns = 0;
    std::optional<CallNote> first_try;
    uint64_t tries = 0;
    uint64_t tries_since_ns = 0;  // With the pause before the first that was seen.
    uint64_t last_try_ns = 0;
    std::optional<RecordHeader> cuda_call;
    std::optional<RecordHeader> sleep;  // The latest of the facts that come each second.
    uint64_t slept_ns = 0;
    bool spins = false;
    // Of the facts that it compiles. They outlast its calls, since it may have many modules to
    // load.
    std::optional<RecordHeader> first_compile;
    uint64_t last_compile_ns = 0;
    std::string function;
  };

  static bool IsPoll(const Call* call) {
    constexpr uint32_t kServiceInterrupts = 0x20801702;
    return call != nullptr && call->control != nullptr && call->id == kServiceInterrupts;
  }
  static bool IsToBeRetried(const Call* call) {
    constexpr uint32_t kBusyRetry = 3;
    return call != nullptr && (call->status == kBusyRetry || call->body.call.ret == -EAGAIN);
  }
  static std::optional<Wait> WaitOf(const Thread& thread, uint64_t now_ns, bool at_death);
  template <typename Clock>
  std::vector<Wait> List(const Clock& now_of_trace, bool at_death) const;
  bool Follow(const Record& record, const Call* call, bool selected);
  static bool FollowCall(Thread& thread, const Record& record, const Call* call, bool selected);
  static void FollowRetry(Thread& thread, const Record& record, const Call* call, bool selected);
  static void FollowSleep(Thread& thread, const Record& record, bool selected);
  static void FollowCompile(Thread& thread, const RecordHeader& header, bool selected);
  static void FollowCudaCall(Thread& thread, const Record& record, bool selected);

  size_t max_threads_;
  std::map<ThreadKey, Thread> threads_;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_SUMMARY_WAITS_H_
