#ifndef NVTAP_DETECT_EXPLAIN_FAILURES_H_
#define NVTAP_DETECT_EXPLAIN_FAILURES_H_

#include <optional>
#include <string>
#include <vector>

#include "detect/explain/finding.h"
#include "detect/explain/free_memory.h"

namespace nvtap::explain {

// How a process's part of the trace ends.
enum class Ending : uint8_t {
  kUnknown,  // The source has no exits, as in a call log.
  kRunning,
  kSuccess,
  kFailure,
};

// Tells the failures of one process that mattered from those that libcuda and NVML provoke to find
// out what the driver can do. A failure is harmless if the CUDA call around it succeeded, or if it
// is not grave and the process went on to make an object.
class Failures {
 public:
  void TakeCall(const Observation& seen, SlotCache& slots);
  void TakeFact(const Observation& seen, const Fact& fact);
  void TakeAllocation(const Operation& operation);
  // The call had not returned when a memory fault ended the process.
  void TakeCrash(const RecordHeader& call, std::string_view function);

  // With `skips_images`, those for lack of code for the GPU are left to another finding.
  void Conclude(Ending ending, bool skips_images, std::vector<Finding>& findings) const;

 private:
  enum class Weight : uint8_t {
    kProbe,    // It matters if the process then failed.
    kRefusal,  // It never reached the driver's resource manager.
    kGrave,
  };

  struct Failure {
    RecordHeader header;
    Weight weight{};
    std::string function;
    std::optional<int64_t> result;
    std::string_view result_name;
    std::optional<CallNote> call;
    std::string subject;          // What failed, for a failure that is no call.
    std::string_view error;       // The name of the driver's status, or of the errno.
    std::string reason;           // Why a sandbox refused it.
    std::string library;          // The file, if libcuda failed to start.
    std::string library_version;  // These two are of a mismatch, if they are known.
    std::string module_version;
    std::optional<uint64_t> bytes;
    std::string gpu;
    std::optional<uint64_t> held_bytes;
    std::optional<uint64_t> free_bytes;
    bool is_of_host_memory = false;
    bool may_be_retried = false;
    bool may_hide_failed_load = false;
    bool crashed = false;
    std::shared_ptr<const Stack> stack;
  };

  // The video memory that one thread has been given since a CUDA call last returned.
  struct Gain {
    uint32_t tid = 0;
    uint64_t since_ns = 0;
    uint64_t bytes = 0;
  };

  static Failure OfCall(const Observation& seen, SlotCache& slots);
  void TakeVersionQuery(const Observation& seen);
  void TakeCudaCall(const Observation& seen, const Fact& fact);
  void Add(Failure failure);
  std::vector<const Failure*> ThoseThatMatter(Ending ending) const;
  static Finding Describe(const Failure& failure, uint64_t count);

  std::vector<Failure> failures_;  // The first few and the latest, the oldest first.
  FreeMemory free_memory_;
  Gain gain_;
};

}  // namespace nvtap::explain

#endif  // NVTAP_DETECT_EXPLAIN_FAILURES_H_
