#ifndef NVTAP_BPF_LOADER_KERNEL_TRACER_H_
#define NVTAP_BPF_LOADER_KERNEL_TRACER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bpf/events/shared.h"
#include "bpf/loader/attach_method.h"
#include "bpf/loader/plans.h"
#include "bpf/loader/ring_reader.h"

struct bpf_program;
struct btf;
struct tracer_bpf;

namespace nvtap {

class SyscallProbes;

struct RingOptions {
  uint32_t count = 0;  // 0: one for every eight CPUs.
  uint32_t size = 0;   // Of each, in bytes; a power of two. 0: by their number.
  bool sheds = true;
};

struct KernelCounts {
  uint64_t lost = 0;
  uint64_t lost_exits = 0;
  uint64_t missed = 0;  // Hooks that the kernel skipped, and tasks or files with no room in a map.
  uint64_t shed = 0;
  uint64_t flooded = 0;
  std::vector<Flood> floods;  // The part of `flooded` that is of running processes.
};

// Starts an iterator over the tasks of one process, or with pid 0 of all. Its work is done as it is
// read, which any thread may do.
absl::StatusOr<UniqueFd> OpenIterator(const bpf_program* program, uint32_t pid = 0);
absl::StatusOr<std::string> ReadIterator(const UniqueFd& iterator);
// For one that writes nothing but `Item`s.
template <typename Item>
absl::StatusOr<std::vector<Item>> ReadItems(const UniqueFd& iterator) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadIterator(iterator));
  std::vector<Item> items;
  for (Bytes rest = AsBytes(bytes); rest.size() >= sizeof(Item);
       rest = rest.subspan(sizeof(Item))) {
    items.push_back(Load<Item>(rest.data()));
  }
  return items;
}

// The loaded kernel programs, with their maps and rings.
class KernelTracer {
 public:
  // Fills in the settings that depend on the rings and the kernel.
  // `configure` may set constants, sizes and which optional programs to load; it is called once
  // for each method that is tried. Without `method`, the cheapest that works is used.
  static absl::StatusOr<std::unique_ptr<KernelTracer>> Load(
      Settings settings, RingOptions rings, const std::function<void(tracer_bpf&)>& configure,
      std::optional<AttachMethod> method = std::nullopt);
  KernelTracer(const KernelTracer&) = delete;
  ~KernelTracer();

  AttachMethod attach_method() const;
  // Why each cheaper method was passed over, as in "fentry: the kernel refuses it: ...".
  const std::vector<std::string>& passed_over() const { return passed_over_; }

  // Both may be called again while attached, if the driver changes.
  absl::Status SetPlans(const Plans& plans);
  void SetUvmMajor(uint32_t major);
  uint32_t uvm_major() const;
  // With the children that it makes from now on.
  absl::Status SelectProcess(uint32_t pid);
  absl::Status ForgetProcess(uint32_t pid);
  // Whether any process that is selected, or has used a GPU, still runs.
  bool HasProcesses() const;
  // The selected one, until another is made at its path.
  bool cgroup_is_removed() const;
  // Whether to look for the exits of ioctls that began before Attach. Say so before Attach.
  void SetJoining(bool joining);

  // While the reader dozes, the next event wakes it and ends that.
  void Doze();
  bool dozes() const;

  absl::Status Attach();
  // As SyscallProbes::BackUpReturnProbes.
  void BackUpReturnProbes();
  void DetachEntries();
  void Detach();

  // For `configure`: spares the verifier the two searches below, which then fail.
  static void LeaveOutSearches(tracer_bpf& programs);
  // Reports the GPU files that are open already, and returns an event for each descriptor.
  absl::StatusOr<std::vector<Event>> FindOpenFiles();
  // Reading the result to its end reports the process's GPU mappings, and blocks while a hung
  // thread holds its address space. It stays valid without this object.
  absl::StatusOr<UniqueFd> OpenMappingSearch(uint32_t pid);
  // Before Linux 6.1 the pid must be 0, which is every process.
  bool searches_one_process() const { return searches_one_process_; }
  // Reports the files that have gone since the last sweep.
  void SweepFiles();
  bool HasOpenFiles() const;

  // For the classes of this folder that drive the optional programs.
  tracer_bpf& programs() { return *programs_; }
  RingReader& reader() { return reader_; }
  // The clock of the events. It is never ahead of the kernel's.
  uint64_t NowNs() const;
  // From this process's CLOCK_MONOTONIC to the clock of NowNs.
  int64_t clock_offset_ns() const { return clock_offset_ns_; }
  KernelCounts Counts() const;
  uint64_t Produced() const;
  bool ExitWasLost(uint32_t tid, uint64_t began_ns) const;

 private:
  KernelTracer();
  absl::Status Prepare(Settings settings, RingOptions rings,
                       const std::function<void(tracer_bpf&)>& configure, AttachMethod method,
                       bool uses_fentry, const btf& kernel);

  tracer_bpf* programs_ = nullptr;
  std::unique_ptr<SyscallProbes> probes_;
  std::vector<std::string> passed_over_;
  RingReader reader_;
  int64_t clock_offset_ns_ = 0;
  bool searches_one_process_ = false;
  std::vector<uint64_t> params_keys_;
};

}  // namespace nvtap

#endif  // NVTAP_BPF_LOADER_KERNEL_TRACER_H_
