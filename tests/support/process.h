#ifndef NVTAP_TESTS_SUPPORT_PROCESS_H_
#define NVTAP_TESTS_SUPPORT_PROCESS_H_

#include <sys/types.h>

#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "base/file.h"

namespace nvtap {

using Command = std::vector<std::string>;

struct Outcome {
  int status = -1;  // As a shell reports it: 128 + N for signal N.
  std::string out;
  std::string err;
};
// The status and standard error, for failure messages.
std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

// A child in its own process group, with its output collected. The group is killed at the end.
class Child {
 public:
  explicit Child(const Command& command, std::string_view input = "");
  Child(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  // What it has written so far.
  std::string out() const;
  std::string err() const;
  bool HasEnded() const;
  // Fails the test and kills the child if it outlasts kTimeoutSeconds.
  Outcome Wait();

 private:
  UniqueFd out_;
  UniqueFd err_;
  pid_t pid_ = -1;
};

inline constexpr int kTimeoutSeconds = 120;

// Put before a command that runs under strace or leaves a thread hung: LeakSanitizer must stop
// every thread with ptrace.
inline Command WithoutLeakCheck() { return {"env", "ASAN_OPTIONS=detect_leaks=0"}; }

Outcome RunCommand(const Command& command, std::string_view input = "");
// Polls for at most kTimeoutSeconds.
[[nodiscard]] bool WaitUntil(const std::function<bool()>& condition);
// SIGSTOP leaves a process's other threads running until the one that got it has had a turn. These
// two wait for that: the first as a script, in which `pid` may be a variable.
std::string StopScript(std::string_view pid);
void StopProcess(pid_t pid);
Command operator+(Command left, const Command& right);

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_PROCESS_H_
