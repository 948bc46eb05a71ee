#ifndef NVTAP_DETECT_EXPLAIN_HOST_FUNCTION_H_
#define NVTAP_DETECT_EXPLAIN_HOST_FUNCTION_H_

#include <optional>

#include "detect/explain/finding.h"

namespace nvtap::explain {

inline constexpr char kAdviceOnHostFunction[] =
    "A function given to cudaLaunchHostFunc or cudaStreamAddCallback holds up its stream. It must "
    "not call CUDA, or need a lock that a waiting thread holds, such as Python's.";

// The thread of one process that each look has found in a host function for the longest time.
class HostFunction {
 public:
  // Ignores all but the facts of those looks.
  void Take(const Record& record, const Fact& fact);
  // Nothing unless it has been there for a while, and still is.
  std::optional<Finding> At(uint64_t end_ns, const graph::Process& process) const;

 private:
  bool HoldsAt(uint64_t time_ns) const;

  std::optional<RecordHeader> first_;
  uint64_t last_ns_ = 0;
};

}  // namespace nvtap::explain

#endif  // NVTAP_DETECT_EXPLAIN_HOST_FUNCTION_H_
