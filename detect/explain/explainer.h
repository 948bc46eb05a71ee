#ifndef NVTAP_DETECT_EXPLAIN_EXPLAINER_H_
#define NVTAP_DETECT_EXPLAIN_EXPLAINER_H_

#include <map>
#include <vector>

#include "decoder/coverage/coverage.h"
#include "decoder/pipeline/pipeline.h"
#include "decoder/process/holders.h"
#include "detect/explain/driver_reports.h"
#include "detect/explain/finding.h"

namespace nvtap::explain {

// Has a pipeline find out why its processes failed, where they are stuck and who holds their
// memory.
class Explainer {
 public:
  static constexpr size_t kMaxFindingsOfKind = 1000;

  struct Report {
    std::vector<Finding> findings;  // The gravest first.
    uint64_t left_out = 0;          // Beyond the limit.
    uint64_t calls = 0;
    uint64_t failed_calls = 0;
    bool lacks_code = false;
    bool is_capture_without_gpu = false;
    std::string start_caveat;
    std::string compile_caveat;
    std::string profiler_caveat;
    std::string end_caveat;  // That a process failed or was killed, and what may hide why.
    std::string polling_caveat;

    // What to say after the findings, or in their place. It may be empty.
    std::string Verdict() const;
  };

  // Before the pipeline's first record.
  explicit Explainer(Pipeline& pipeline);
  Explainer(const Explainer&) = delete;
  ~Explainer() { pipeline_.Abandon(); }

  // The input has ended.
  Report Finish();
  // After Finish: whether any process called it, or failed after loading it.
  bool saw_libcuda() const;

 private:
  class Examiner;
  struct Conclusion {
    std::vector<Finding> findings;
    std::string polling_caveat;
  };

  static Conclusion Conclude(const graph::Process& process, uint64_t end_ns,
                             const std::vector<Holder>& borrowers);
  bool MayHideFinding(const BlindSpot& spot) const;
  void Keep(const Conclusion& conclusion);

  Pipeline& pipeline_;
  std::vector<Examiner*> examiners_;
  Coverage coverage_;
  // These are for work that runs in order.
  std::map<uint64_t, const graph::Process*> unconcluded_;  // By serial.
  DriverReports driver_reports_;
  std::array<std::vector<Finding>, kKindCount> findings_;
  Report report_;
};

}  // namespace nvtap::explain

#endif  // NVTAP_DETECT_EXPLAIN_EXPLAINER_H_
