#ifndef NVTAP_DETECT_EXPLAIN_STUCK_THREADS_H_
#define NVTAP_DETECT_EXPLAIN_STUCK_THREADS_H_

#include <vector>

#include "decoder/summary/waits.h"
#include "detect/explain/finding.h"

namespace nvtap::explain {

// The JSON keys of a finding about a thread or process that makes no call.
void AddWaitWithoutCall(Finding& finding, uint64_t wait_ns, std::string_view waits_for);

bool HasLasted(const Wait& wait);

// Adds a finding for each of the process's waits that has lasted. `signal` has ended the process,
// or is 0. The finding of a `host_function` goes first if anything may wait for it.
void FindStuckThreads(const std::vector<Wait>& waits, const std::optional<Finding>& host_function,
                      const graph::Process& process, int signal, std::vector<Finding>& findings);

// That a process could not run.
struct Stop {
  enum class By : uint8_t { kSignal, kDebugger, kFreezer, kExit };

  // Nothing for any other fact.
  static std::optional<Stop> Of(const Record& record, const Fact& fact);
  bool HoldsAt(uint64_t end_ns) const;
  Finding Describe() const;

  RecordHeader header;
  By by{};
  uint64_t ns = 0;
};

}  // namespace nvtap::explain

#endif  // NVTAP_DETECT_EXPLAIN_STUCK_THREADS_H_
