#include "capture/processes/child.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <cstdlib>

#include "host/proc/privileges.h"

namespace nvtap {

absl::Status CheckRunnable(const std::string& name) {
  const char* path = std::getenv("PATH");
  std::string_view folders = path != nullptr ? path : "/bin:/usr/bin";
  if (name.find('/') != std::string::npos) folders = "";
  do {
    const std::string_view folder = TakeUntil(folders, ':');
    if (access(Cat(folder, folder.empty() ? "" : "/", name).c_str(), X_OK) == 0)
      return absl::OkStatus();
  } while (!folders.empty());
  if (name.find('=') != name.npos) {
    return Error("cannot run ", Printable(name), "; to set a variable, put env before it");
  }
  return SystemError("cannot run ", Printable(name));
}

absl::StatusOr<std::unique_ptr<TracedChild>> TracedChild::Fork(
    const std::vector<std::string>& command, const std::string& user, const sigset_t& signal_mask,
    bool output_to_stderr) {
  RETURN_IF_ERROR(CheckRunnable(command[0]));  // Before the output is overwritten.
  std::optional<Account> account;
  if (!user.empty()) {
    ASSIGN_OR_RETURN(account, FindAccount(user));
    RETURN_IF_ERROR(CheckMayBecome(*account));
  }
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    return SystemError("cannot start ", Printable(command[0]));
  }
  std::unique_ptr<TracedChild> child(new TracedChild);
  child->name_ = command[0];
  child->socket_.Reset(ends[0]);
  const UniqueFd own_end(ends[1]);
  child->pid_ = fork();
  if (child->pid_ < 0) return SystemError("cannot start ", Printable(command[0]));
  if (child->pid_ > 0) return child;

  child->socket_.Reset();
  char go = 0;
  if (read(own_end.get(), &go, 1) != 1) _exit(127);
  if (output_to_stderr) dup2(STDERR_FILENO, STDOUT_FILENO);
  sigprocmask(SIG_SETMASK, &signal_mask, nullptr);
  RestoreDescriptorLimit();
  if (PassOnNoCapabilities() && (!account || BecomeAccount(*account))) {
    execvp(arguments[0], arguments.data());
  }
  const int error = errno;
  send(own_end.get(), &error, sizeof error, MSG_NOSIGNAL);
  _exit(127);
}

absl::Status TracedChild::Release() {
  int error = 0;
  send(socket_.get(), "", 1, MSG_NOSIGNAL);
  // A successful exec closes the other end.
  const bool failed = read(socket_.get(), &error, sizeof error) == sizeof error;
  socket_.Reset();
  return failed ? Error("cannot run ", Printable(name_), ": ", std::strerror(error))
                : absl::OkStatus();
}

std::optional<int> TracedChild::Poll() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  }
  return status_;
}

void TracedChild::Signal(int signal) {
  if (!Poll()) kill(pid_, signal);
}

}  // namespace nvtap
