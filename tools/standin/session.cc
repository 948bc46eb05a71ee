#include "tools/standin/session.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>

#include "tools/standin/device_fs.h"
#include "tools/standin/private_dev.h"
#include "tools/standin/proc_files.h"

namespace nvtap::standin {
namespace {

// Keeps libcuda away from the user's compiler cache, and from a real MPS daemon.
void ConfineLibcuda() {
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  setenv("CUDA_MPS_PIPE_DIRECTORY", "/dev/.no-mps", 1);
}

// Returns the child's exit status once it has one.
std::optional<int> HandleSignal(int signal_fd, pid_t child, DriverThread& driver) {
  signalfd_siginfo signal{};
  if (read(signal_fd, &signal, sizeof signal) != sizeof signal) return std::nullopt;
  if (signal.ssi_signo == SIGCHLD) {
    int status = 0;
    if (waitpid(child, &status, WNOHANG) != child) return std::nullopt;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  if (signal.ssi_signo == SIGUSR1) {
    driver.EndHangs();
  } else if (signal.ssi_code != SI_KERNEL) {  // A terminal has signalled the child as well.
    kill(child, signal.ssi_signo);
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<int> RunSession(const std::string& version, const Abi& abi, Driver& driver,
                               Faults& faults, const std::function<int()>& child) {
  ASSIGN_OR_RETURN(UniqueFd connection, EnterPrivateDev(version, driver.Devices()));
  RETURN_IF_ERROR(ShowProcFiles(version, driver.ModelledGpus(), faults.HoldsInformation()));
  const int fuse_fd = connection.get();

  sigset_t handled;
  sigset_t original;
  sigemptyset(&handled);
  for (const int signal : {SIGCHLD, SIGUSR1, SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    sigaddset(&handled, signal);
  }
  sigprocmask(SIG_BLOCK, &handled, &original);
  std::signal(SIGCHLD, SIG_DFL);  // If it came ignored, the child's end would go unseen.
  const UniqueFd signals(signalfd(-1, &handled, SFD_CLOEXEC));
  if (!signals.valid()) return SystemError("cannot watch for signals");

  const pid_t server = getpid();
  const pid_t pid = fork();
  if (pid < 0) return SystemError("cannot start the command");
  if (pid == 0) {
    connection.Reset();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != server) raise(SIGKILL);
    sigprocmask(SIG_SETMASK, &original, nullptr);
    ConfineLibcuda();
    _exit(child());
  }
  RaiseDescriptorLimit();  // Every mapped file may need one here.

  // In this order the connection closes first, so the driver thread cannot be left waiting on it.
  Mailbox replies;
  DriverThread driver_thread(abi, driver, faults);
  DeviceFs fs(driver.Devices(), driver_thread, replies);
  RETURN_IF_ERROR(fs.Attach(std::move(connection)));
  driver_thread.Start(fuse_fd);

  pollfd sources[] = {{fuse_fd, POLLIN}, {replies.fd(), POLLIN}, {signals.get(), POLLIN}};
  auto& [requests, replied, signalled] = sources;
  while (true) {
    if (poll(sources, std::size(sources), -1) < 0) {
      if (errno == EINTR) continue;
      return SystemError("cannot wait for requests");
    }
    if (replied.revents != 0) replies.RunJobs();
    if (requests.revents != 0 && !fs.Serve()) requests.fd = -1;
    if (signalled.revents == 0) continue;
    if (const auto status = HandleSignal(signals.get(), pid, driver_thread)) return *status;
  }
}

}  // namespace nvtap::standin
