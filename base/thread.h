#ifndef NVTAP_BASE_THREAD_H_
#define NVTAP_BASE_THREAD_H_

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <thread>

namespace nvtap {

// That this thread may run on. The call fails where there are more than the set holds.
inline size_t CountCpus() {
  cpu_set_t set;
  return sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;
}

// The kernel's sched_attr, whose header clashes with glibc's.
struct SchedulingAttributes {
  uint32_t size = sizeof(SchedulingAttributes), policy = 0;
  uint64_t flags = 0;
  int32_t nice = 0, priority = 0;
  uint64_t runtime_ns = 0, deadline_ns = 0, period_ns = 0;
};

// For a thread that must be on time. From Linux 6.12 on, one with short turns gets a busy CPU
// sooner, but no larger share of it.
inline void AskForShortTurns() {
  SchedulingAttributes own;
  if (syscall(SYS_sched_getattr, 0, &own, sizeof own, 0) != 0 || own.policy != SCHED_OTHER) return;
  own.runtime_ns = 100'000;
  syscall(SYS_sched_setattr, 0, &own, 0);
}

// The thread takes no signal: Ctrl-C is the caller's to handle, and SIGPIPE and SIGXFSZ become
// errors that can be reported.
template <typename Work>
std::thread StartWithoutSignals(const char* name, Work work) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread(work);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_setname_np(thread.native_handle(), name);
  return thread;
}

}  // namespace nvtap

#endif  // NVTAP_BASE_THREAD_H_
