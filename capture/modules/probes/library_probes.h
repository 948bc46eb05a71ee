#ifndef NVTAP_CAPTURE_MODULES_PROBES_LIBRARY_PROBES_H_
#define NVTAP_CAPTURE_MODULES_PROBES_LIBRARY_PROBES_H_

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "base/bounded_map.h"
#include "capture/modules/probes/probe_sites.h"
#include "capture/processes/process_file.h"
#include "host/driver/cuda_libraries.h"

namespace nvtap {

// How things stand with one process's copy of libcuda.
struct LibcudaState {
  std::string path;          // Empty: the process has none.
  uint64_t attached_ns = 0;  // 0: it is not probed, and `error` says why.
  std::string error;
  uint64_t checked_ns = 0;
};

// Keeps one set of probes on each copy of CUDA's libraries. Any thread may call it. Except where it
// says otherwise, a method may block on a traced process or its file system.
class LibraryProbes {
 public:
  LibraryProbes(std::shared_ptr<const Uprobes> uprobes, ProbeLevel level, ReturnProbes returns,
                std::function<uint64_t()> now_ns)
      : uprobes_(std::move(uprobes)),
        level_(level),
        returns_(returns),
        now_ns_(std::move(now_ns)) {}

  // The copies that nvtap's own children could load. These stay probed to the end.
  void ProbeHost(const std::vector<std::string>& library_paths);
  // Those that this process could load.
  void ProbeRootOf(uint32_t pid);
  LibcudaState ProbeFile(const ProcessFile& file);
  // Those that it has mapped. A libcuda is found under any name.
  LibcudaState ProbeMappings(uint32_t pid);

  // Probes keep in use the mount through which they were attached. So they go soon after their last
  // user, and if only that mount's user has gone, they are to be handed over to another.
  struct Heir {
    uint32_t pid = 0;
    std::string path;
  };
  std::vector<Heir> DropUnused();  // Does not block.
  void HandOver(const Heir& heir);

  // A process that is restored with a breakpoint, but without its probe, dies there. So they are
  // lifted from the process of a thread that `criu` holds, for as long as it does.
  void Lift(uint32_t tid, uint32_t criu);
  void RearmIfReleased(uint32_t pid);
  void RearmLibcuda(uint32_t pid);

  // These do not block.
  std::set<uint32_t> Lifted();
  std::vector<std::string> TakeProblems();
  void Close();

 private:
  struct User {
    std::string path;
    bool was_heir = false;
    std::vector<UniqueFd> return_links;
  };
  struct Library {
    std::mutex attaching;
    // These are written under both locks.
    std::tuple<off_t, time_t, long> version{-1, 0, 0};
    ProbeSites sites;
    uint32_t set = 0;
    uint64_t mount = 0;   // That the links keep in use,
    uint32_t holder = 0;  // and a user of it.
    uint64_t attached_ns = 0;
    std::string error = "the capture ended first";
    // These under mutex_.
    std::vector<UniqueFd> links;
    std::map<uint32_t, User> users;
    uint64_t used_ns = 0;
    std::string cgroups;  // Of its first user, against whose share it counts.
  };
  using Inode = std::tuple<uint32_t, uint64_t, uint32_t>;
  static constexpr uint32_t kHost = 0;  // In place of a pid.

  enum class Use : uint8_t { kLikely, kMapped };
  using MappingVisitor = absl::FunctionRef<void(const Library&, const MappedCode&, int file)>;

  void ProbeLikely(const std::string& top, uint32_t pid, const std::vector<std::string>& paths);
  LibcudaState Probe(int file, uint32_t pid, const std::string& path, Use use);
  // These three need the library's `attaching`.
  void Attach(Library& library, int file, ProbeSites sites);
  void Move(Library& library, int file);
  void AttachReturns(Library& library, int file, uint32_t pid);
  bool HasRoomFor(const std::string& cgroups) const;
  LibcudaState AddUser(Library& library, uint32_t pid, const std::string& path);
  void ForEachProbed(uint32_t pid, bool only_libcuda, MappingVisitor visit);
  void Rearm(uint32_t pid, bool only_libcuda);

  const std::shared_ptr<const Uprobes> uprobes_;
  const ProbeLevel level_;
  const ReturnProbes returns_;
  const std::function<uint64_t()> now_ns_;

  std::mutex mutex_;  // Never held while blocked.
  std::map<Inode, std::shared_ptr<Library>> libraries_;
  // By KeyOf the opened file, which differs from one container to the next.
  BoundedMap<std::string, std::weak_ptr<Library>> opened_{4096};
  std::set<uint32_t> lifted_;
  std::vector<std::string> problems_;
  bool closed_ = false;
};

// One outside nvtap's PID namespace counts as ended.
bool ProcessExists(uint32_t pid);

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_MODULES_PROBES_LIBRARY_PROBES_H_
