#ifndef NVTAP_CAPTURE_PROCESSES_CHILD_H_
#define NVTAP_CAPTURE_PROCESSES_CHILD_H_

#include <signal.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace nvtap {

// Looks where execvp will.
absl::Status CheckRunnable(const std::string& name);

// The command that a capture runs. It waits to be released, and never runs if it is not.
class TracedChild {
 public:
  // The command gets `signal_mask` in place of nvtap's own. `user` may be empty.
  static absl::StatusOr<std::unique_ptr<TracedChild>> Fork(const std::vector<std::string>& command,
                                                           const std::string& user,
                                                           const sigset_t& signal_mask,
                                                           bool output_to_stderr);

  pid_t pid() const { return pid_; }
  // Fails if the command cannot be run.
  absl::Status Release();
  // As a shell reports it; nothing while the command runs.
  std::optional<int> Poll();
  void Signal(int signal);

 private:
  TracedChild() = default;

  std::string name_;
  pid_t pid_ = -1;
  UniqueFd socket_;
  std::optional<int> status_;
};

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_PROCESSES_CHILD_H_
