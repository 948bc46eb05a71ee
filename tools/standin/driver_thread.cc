#include "tools/standin/driver_thread.h"

#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>

namespace nvtap::standin {

DriverThread::~DriverThread() {
  if (!thread_.joinable()) return;
  inbox_.Post([this] { stopping_ = true; });
  thread_.join();
}

void DriverThread::Start(int fuse_fd) {
  thread_ = std::thread([this, fuse_fd] {
    // Not close(), after which TSan would take the descriptor for closed in both threads.
    if (unshare(CLONE_FILES) == 0) syscall(SYS_close, fuse_fd);
    Run();
  });
}

void DriverThread::Open(uint64_t call_id, Device device, Done done) {
  const auto open = [this, device, done = std::move(done)](int error) {
    done(error != 0 ? error : driver_.Open(device));
  };
  inbox_.Post([this, call_id, open] {
    FinishOrHang({call_id, std::nullopt, open, faults_.Match(Faults::kOpen)});
  });
}

void DriverThread::Release(uint64_t file) {
  inbox_.Post([this, file] { driver_.Release(file); });
}

void DriverThread::Call(uint64_t call_id, const RawIoctl& raw, Done done) {
  inbox_.Post([this, call_id, raw, done = std::move(done)] { Begin({call_id, Ioctl(raw), done}); });
}

void DriverThread::ReadInformation(Done done) {
  inbox_.Post([this, done = std::move(done)] {
    FinishOrHang({0, std::nullopt, done, faults_.Match(Faults::kInformation)});
  });
}

void DriverThread::Interrupt(uint64_t call_id) {
  inbox_.Post([this, call_id] {
    hanging_.remove_if([&](const Pending& pending) {
      if (pending.id == call_id) pending.done(-EINTR);
      return pending.id == call_id;
    });
  });
}

void DriverThread::EndHangs() {
  inbox_.Post([this] { FinishHangsDueBy(Clock::time_point::max()); });
}

void DriverThread::Run() {
  constexpr std::chrono::milliseconds kTick(1);
  Clock::time_point next_tick;
  while (!stopping_) {
    pollfd posted{inbox_.fd(), POLLIN};
    const bool ticking = driver_.ExpectsWork() || !hanging_.empty();
    if (poll(&posted, 1, ticking ? kTick.count() : -1) > 0) inbox_.RunJobs();
    const Clock::time_point now = Clock::now();
    if (now < next_tick) continue;
    next_tick = now + kTick;
    driver_.DoWork();
    FinishHangsDueBy(now);
  }
}

void DriverThread::Begin(Pending pending) {
  if (const int error = pending.call->Load(abi_); error != 0) return pending.done(error);
  pending.fault = faults_.Match(*pending.call);
  FinishOrHang(std::move(pending));
}

void DriverThread::FinishOrHang(Pending pending) {
  if (pending.fault.delay.count() == 0) return Finish(pending);
  pending.due = Clock::now() + pending.fault.delay;
  hanging_.push_back(std::move(pending));
}

void DriverThread::Finish(Pending& pending) {
  if (!pending.call) return pending.done(-pending.fault.error);
  Ioctl& call = *pending.call;
  int result = -pending.fault.error;
  if (pending.fault.status != 0) {
    result = call.SetStatus(pending.fault.status) ? 0 : -EINVAL;
  } else if (result == 0) {
    result = driver_.Answer(call);
  }
  pending.done(call.Store() ? result : -EFAULT);
}

void DriverThread::FinishHangsDueBy(Clock::time_point time) {
  hanging_.remove_if([&](Pending& pending) {
    if (pending.due <= time) Finish(pending);
    return pending.due <= time;
  });
}

}  // namespace nvtap::standin
