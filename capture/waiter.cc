#include "capture/waiter.h"

#include <sys/epoll.h>
#include <sys/signalfd.h>

namespace nvtap {

const sigset_t& Waiter::OriginalMask() {
  static const sigset_t mask = [] {
    sigset_t current;
    sigprocmask(SIG_BLOCK, nullptr, &current);
    return current;
  }();
  return mask;
}

void Waiter::HoldHangups() {
  sigset_t mask = OriginalMask();
  sigaddset(&mask, SIGHUP);
  sigprocmask(SIG_BLOCK, &mask, nullptr);
}

absl::StatusOr<Waiter> Waiter::Create(bool wants_hangup, bool has_command) {
  OriginalMask();
  sigset_t caught;
  sigemptyset(&caught);
  // A closed pipe or a limit on file size is then an error from write, and the capture still ends
  // in order.
  for (const int number : {SIGINT, SIGTERM, SIGCHLD, SIGPIPE, SIGXFSZ}) sigaddset(&caught, number);
  if (has_command) {
    for (const int number : {SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM}) sigaddset(&caught, number);
  }
  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (wants_hangup || hangup.sa_handler != SIG_IGN) sigaddset(&caught, SIGHUP);
  // If it is ignored, the kernel throws the command's exit status away.
  signal(SIGCHLD, SIG_DFL);

  Waiter waiter;
  sigprocmask(SIG_BLOCK, &caught, nullptr);
  waiter.signals_.Reset(signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK));
  waiter.epoll_.Reset(epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{EPOLLIN};
  if (!waiter.signals_.valid() || !waiter.epoll_.valid() ||
      epoll_ctl(waiter.epoll_.get(), EPOLL_CTL_ADD, waiter.signals_.get(), &event) != 0) {
    return SystemError("cannot wait for signals");
  }
  return waiter;
}

// Edge-triggered: a ring counts as readable with one event in it, which would undo the batching.
absl::Status Waiter::AddRing(int fd) {
  epoll_event event{EPOLLIN | EPOLLET};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0
             ? absl::OkStatus()
             : SystemError("cannot wait for a ring");
}

std::optional<CaughtSignal> Waiter::Wait(int timeout_ms) {
  epoll_event events[64];
  epoll_wait(epoll_.get(), events, std::size(events), timeout_ms);
  signalfd_siginfo info{};
  while (read(signals_.get(), &info, sizeof info) == sizeof info) {
    const int number = static_cast<int>(info.ssi_signo);
    if (number == SIGCHLD || number == SIGPIPE || number == SIGXFSZ) continue;
    // A terminal that hangs up tells only the session's leader.
    const bool is_for_group =
        number == SIGINT || number == SIGQUIT || (number == SIGHUP && getsid(0) != getpid());
    return CaughtSignal{number, info.ssi_code == SI_KERNEL && is_for_group};
  }
  return std::nullopt;
}

}  // namespace nvtap
