#ifndef NVTAP_CAPTURE_WAITER_H_
#define NVTAP_CAPTURE_WAITER_H_

#include <signal.h>

#include <optional>

#include "base/file.h"

namespace nvtap {

struct StopSignal {
  int number = 0;
  bool from_terminal = false;  // Then the whole process group has had it.
};

// Sleeps until a ring fills, a child ends or a signal asks to stop. It blocks those signals for
// good, so it must be made before any thread is.
class Waiter {
 public:
  // `wants_hangup`: report SIGHUP even under nohup.
  static absl::StatusOr<Waiter> Create(bool wants_hangup);

  const sigset_t& original_mask() const { return original_mask_; }
  absl::Status AddRing(int fd);
  std::optional<StopSignal> Wait(int timeout_ms);

 private:
  UniqueFd epoll_;
  UniqueFd signals_;
  sigset_t original_mask_{};
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_WAITER_H_
