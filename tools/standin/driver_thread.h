#ifndef NVTAP_TOOLS_STANDIN_DRIVER_THREAD_H_
#define NVTAP_TOOLS_STANDIN_DRIVER_THREAD_H_

#include <chrono>
#include <functional>
#include <list>
#include <optional>
#include <thread>

#include "tools/standin/driver.h"
#include "tools/standin/faults.h"
#include "tools/standin/mailbox.h"

namespace nvtap::standin {

// Runs a Driver on a thread of its own, and applies the faults. Touching a caller's memory can
// fault in a page of a device, so the thread that serves FUSE must never do it or wait for it.
class DriverThread {
 public:
  // Called on the driver thread with 0 or -errno.
  using Done = std::function<void(int result)>;

  DriverThread(const Abi& abi, Driver& driver, Faults& faults)
      : abi_(abi), driver_(driver), faults_(faults) {}
  ~DriverThread();

  // The thread gets a copy of the descriptor table without `fuse_fd`. If the stand-in is killed
  // while the thread waits for a page, the connection then closes, and that ends the wait.
  void Start(int fuse_fd);

  // All of these return at once.
  void Open(uint64_t call_id, Device device, Done done);
  void Release(uint64_t file);
  void Call(uint64_t call_id, const RawIoctl& raw, Done done);
  // As in the driver, no signal ends this one.
  void ReadInformation(Done done);
  // Ends that call with EINTR if it is hanging.
  void Interrupt(uint64_t call_id);
  // Lets every call that is hanging now go on.
  void EndHangs();

 private:
  using Clock = std::chrono::steady_clock;
  struct Pending {
    uint64_t id;
    std::optional<Ioctl> call;  // Nothing for an open, or a read of `information`.
    Done done;
    Fault fault;
    Clock::time_point due;
  };

  void Run();
  void Begin(Pending pending);
  void FinishOrHang(Pending pending);
  void Finish(Pending& pending);
  void FinishHangsDueBy(Clock::time_point time);

  const Abi& abi_;
  Driver& driver_;
  Faults& faults_;
  Mailbox inbox_;
  std::list<Pending> hanging_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace nvtap::standin

#endif  // NVTAP_TOOLS_STANDIN_DRIVER_THREAD_H_
