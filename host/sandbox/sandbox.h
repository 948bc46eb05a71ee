#ifndef NVTAP_HOST_SANDBOX_SANDBOX_H_
#define NVTAP_HOST_SANDBOX_SANDBOX_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace nvtap {

// Forks the process that every sandbox is forked from in turn, so no other thread may exist yet.
// `warm_up` runs there first, for libraries that read files when first used. Later calls do
// nothing.
absl::Status StartSandboxes(void (*warm_up)());

// Fails unless a sandbox can be had, and is confined.
absl::Status CheckSandboxes();

// A process for parsing what a tenant wrote. It has no capabilities, and a seccomp filter lets it
// only allocate memory, read the file that it is handed, and answer. For one thread.
class Sandbox {
 public:
  static constexpr uint64_t kMemoryBytes = uint64_t{2} << 30;
  static constexpr uint64_t kMaxAnswerBytes = 64 << 20;

  using Progress = std::function<void(uint64_t)>;
  struct Input {
    std::string_view request;
    int file = -1;
    Progress advance;  // Calls the one given to Run.
    // Lets Run return an empty answer while the job goes on.
    std::function<void()> answer_early;
  };
  // The sandbox is a copy of this program, so a function has the same address there.
  using Job = std::string (*)(const Input& input);

  // 0 is no limit.
  struct Options {
    uint32_t cpu_seconds = 0;      // For all its jobs together.
    uint32_t timeout_seconds = 0;  // For each job, by the clock.
    bool has_short_turns = false;  // As from AskForShortTurns.
  };

  explicit Sandbox(Options options) : options_(options) {}

  // The answer is no more to be trusted than the input. A job that crashes or passes a limit is an
  // error, and the next job gets a new process. It blocks for as long as reading `file` does.
  absl::StatusOr<std::string> Run(Job job, std::string_view request, int file = -1,
                                  const Progress& advance = nullptr);
  // For a job that has answered early. It fails once that has ended.
  absl::Status CheckAtWork();

 private:
  Options options_;
  UniqueFd socket_;
};

}  // namespace nvtap

#endif  // NVTAP_HOST_SANDBOX_SANDBOX_H_
