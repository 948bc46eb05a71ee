#include "tests/support/process.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "tests/support/files.h"

namespace nvtap {
namespace {

UniqueFd MemoryFile() { return UniqueFd(memfd_create("nvtap-test", MFD_CLOEXEC)); }
std::string ContentsOf(const UniqueFd& fd) { return Contents(Cat("/proc/self/fd/", fd.get())); }

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "status " << outcome.status << ", standard error:\n" << outcome.err;
}

Child::Child(const Command& command, std::string_view input)
    : out_(MemoryFile()), err_(MemoryFile()) {
  const UniqueFd in = MemoryFile();
  EXPECT_TRUE(WriteAll(in.get(), AsBytes(input)));
  lseek(in.get(), 0, SEEK_SET);
  std::vector<char*> argv;
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  pid_ = fork();
  if (pid_ == 0) {
    setpgid(0, 0);
    dup2(in.get(), STDIN_FILENO);
    dup2(out_.get(), STDOUT_FILENO);
    dup2(err_.get(), STDERR_FILENO);
    execvp(argv[0], argv.data());
    perror(argv[0]);
    _exit(127);
  }
  EXPECT_GT(pid_, 0);
  if (pid_ > 0) setpgid(pid_, pid_);
}

Child::~Child() {
  if (pid_ <= 0) return;
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Child::out() const { return ContentsOf(out_); }
std::string Child::err() const { return ContentsOf(err_); }

bool Child::HasEnded() const {
  siginfo_t end{};
  return waitid(P_PID, pid_, &end, WEXITED | WNOHANG | WNOWAIT) != 0 || end.si_pid != 0;
}

Outcome Child::Wait() {
  siginfo_t ending{};
  // WNOWAIT keeps the pid ours until the destructor has killed the group.
  const bool ended = WaitUntil([&] {
    return waitid(P_PID, pid_, &ending, WEXITED | WNOHANG | WNOWAIT) == 0 && ending.si_pid != 0;
  });
  EXPECT_TRUE(ended) << "the command did not end; standard error:\n" << err();
  if (!ended) return {-1, out(), err()};
  return {ending.si_status + (ending.si_code == CLD_EXITED ? 0 : 128), out(), err()};
}

Outcome RunCommand(const Command& command, std::string_view input) {
  return Child(command, input).Wait();
}

bool WaitUntil(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(kTimeoutSeconds);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
  return true;
}

std::string StopScript(std::string_view pid) {
  return Cat("kill -STOP ", pid, "; while grep -qsv ') [TZX] ' /proc/", pid,
             "/task/*/stat; do sleep 0.01; done; ");
}

void StopProcess(pid_t pid) { EXPECT_EQ(RunCommand({"sh", "-c", StopScript(Cat(pid))}).status, 0); }

Command operator+(Command left, const Command& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

}  // namespace nvtap
