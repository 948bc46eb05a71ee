#ifndef NVTAP_BASE_THREAD_H_
#define NVTAP_BASE_THREAD_H_

#include <sched.h>

#include <csignal>
#include <thread>

namespace nvtap {

// That this thread may run on. The call fails where there are more than the set holds.
inline size_t CountCpus() {
  cpu_set_t set;
  return sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : CPU_SETSIZE;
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
