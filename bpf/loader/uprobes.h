#ifndef NVTAP_BPF_LOADER_UPROBES_H_
#define NVTAP_BPF_LOADER_UPROBES_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "bpf/events/module_events.h"

struct tracer_bpf;

namespace nvtap {

// A return probe leaves a mapping in its process for life, and CRIU refuses such a process.
enum class ReturnProbes : uint8_t {
  kNone,
  kInSession,      // The entry's probe adds one if the process is traced.
  kInEachProcess,  // They are attached to each traced process, which they race.
  kEverywhere,     // Also in processes that are not traced.
};

struct UprobeSupport {
  static UprobeSupport OfThisKernel();

  bool uprobes = false;
  bool sleepable = false;
  bool multi_links = false;
  bool sessions = false;  // Uprobes makes every probe one if this is set.
};

// Some kernels return from a probed function through a syscall of their own, and let a seccomp
// filter kill the process for it. This tries that syscall in a child.
inline constexpr uint32_t kUretprobeSyscall = 335;
bool ReturnProbesAreSafe(uint32_t return_syscall = kUretprobeSyscall);

struct ProbeSite {
  uint64_t offset = 0;  // In the file.
  uint64_t cookie = 0;
};

// Drives the programs of modules.bpf.h. The const methods may be called from any thread, and also
// after the tracer has gone.
class Uprobes {
 public:
  static void Configure(tracer_bpf& programs, const UprobeSupport& support, bool counts_ioctls);
  static absl::Status WatchForContainers(tracer_bpf& programs);
  static void SetTime(tracer_bpf& programs, int64_t epoch_s);
  // The probes fall silent at once, long before their links are closed.
  static void Stop(tracer_bpf& programs);

  Uprobes(const tracer_bpf& programs, const UprobeSupport& support);

  absl::Status SetImageRing(uint32_t slot, int ring) const;

  // Until the links are closed. With a `pid` of 0, in every process.
  absl::Status Attach(int file, std::span<const ProbeSite> sites, uint32_t set, uint32_t pid,
                      std::vector<UniqueFd>& links) const;
  // The probes of a set can be muted all at once. Nobody mutes set 0.
  uint32_t NewSet() const { return ++last_set_; }
  void Mute(uint32_t set) const;
  void Unmute(uint32_t set) const;

  enum class View : uint8_t { kOpened, kMapped };
  // As the probes would see `file`.
  std::optional<FileState> Identify(int file, View view) const;

 private:
  absl::Status AttachAll(const std::string& path, std::span<const ProbeSite> sites, bool at_return,
                         uint32_t pid, std::vector<UniqueFd>& links) const;
  absl::Status AttachEach(const std::string& path, std::span<const ProbeSite> sites, bool at_return,
                          uint32_t pid, std::vector<UniqueFd>& links) const;

  const UprobeSupport support_;
  const UniqueFd probe_;
  const UniqueFd identify_;
  const UniqueFd muted_sets_;
  const UniqueFd image_rings_;
  mutable std::atomic<uint32_t> last_set_ = 0;
};

// Each close waits for the kernel's readers, so they are done side by side, and in the background.
void CloseLinks(std::vector<UniqueFd> links);
// For before the exit, which kills those threads. The kernel takes no page for a thread that is
// being killed, and would leave the breakpoints in their processes for life (uprobe_write_opcode).
void AwaitClosedLinks();

// The path that a SeenFile holds, starting with "..." if its top is unknown.
std::string PathOf(const SeenFile& file);

}  // namespace nvtap

inline bool operator==(const FileIdentity& a, const FileIdentity& b) {
  return std::memcmp(&a, &b, sizeof a) == 0;
}

#endif  // NVTAP_BPF_LOADER_UPROBES_H_
