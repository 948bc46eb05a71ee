#ifndef NVTAP_DETECT_STAGE_H_
#define NVTAP_DETECT_STAGE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "detect/alert.h"
#include "detect/event_queue.h"
#include "detect/ring.h"

namespace nvtap::detect {

struct AlertTotals {
  std::array<uint64_t, kSeverityNames.size()> alerts{};  // By severity. A repeat adds nothing.
  uint64_t dropped = 0;                                  // Those that reached no output.

  uint64_t above_informational() const { return alerts[1] + alerts[2] + alerts[3]; }
};

// The threads: one for each shard, and one that writes the alerts. All methods belong to the one
// thread that posts. A full queue makes that thread wait, so a live capture's loss happens in the
// kernel, where it is counted.
class Stage final : public EventSink {
 public:
  struct Options {
    size_t shards = 1;
    // A slow output costs alerts, which are counted. Otherwise it holds up the input.
    bool live = false;
    size_t event_capacity = 1 << 14;  // Both are for each shard.
    size_t alert_capacity = 1 << 12;
    std::function<std::unique_ptr<EventQueue>(size_t capacity)> make_queue = MakeLockFreeQueue;
  };

  // The sinks outlive the stage.
  Stage(const Options& options, std::vector<AlertSink*> sinks);
  ~Stage() override;

  void Post(uint64_t group, const Event& event) override;
  void Broadcast(const Event& event, const std::shared_ptr<const Policy>& policy) override;
  // Has the shards look at what has been posted, without waiting for them.
  void Flush();
  // Waits until the alerts of all that has been posted are written.
  void Sync();
  // Sends the repeats that are still being counted, and ends the threads.
  AlertTotals Stop();

  struct Backlog {
    double events = 0;  // How full the fullest queue is, from 0 to 1.
    double alerts = 0;
    uint64_t dropped_alerts = 0;
  };
  Backlog Measure() const;

 private:
  struct Lane;

  void RunShard(Lane& lane);
  void Send(Lane& lane, std::unique_ptr<Alert> alert, bool may_drop);
  void RunOutput();
  void WriteAlerts(Lane& lane);
  void ReportDrops();
  void Write(const Alert& alert);

  Doorbell has_alerts_;
  Doorbell synced_;
  const bool live_;
  const std::vector<AlertSink*> sinks_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::thread output_;
  std::atomic<bool> stopping_ = false;
  std::atomic<uint64_t> dropped_ = 0;
  std::atomic<uint64_t> syncs_done_ = 0;
  uint64_t syncs_asked_ = 0;
  // The output thread's own.
  uint64_t drops_reported_ = 0;
  Alert last_written_;
};

}  // namespace nvtap::detect

#endif  // NVTAP_DETECT_STAGE_H_
