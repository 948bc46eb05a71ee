#ifndef NVTAP_BASE_THREAD_H_
#define NVTAP_BASE_THREAD_H_

#include <csignal>
#include <thread>

namespace nvtap {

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
