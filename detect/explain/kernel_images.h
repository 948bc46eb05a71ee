#ifndef NVTAP_DETECT_EXPLAIN_KERNEL_IMAGES_H_
#define NVTAP_DETECT_EXPLAIN_KERNEL_IMAGES_H_

#include <map>
#include <set>
#include <string>
#include <vector>

#include "decoder/pipeline/observer.h"
#include "detect/explain/finding.h"

namespace nvtap::explain {

// Whether a GPU of this compute capability, as in 89, can run code for `arch`, as in "sm_80".
bool CanRun(uint32_t capability, std::string_view arch, bool is_ptx);

// Whether libcuda answers so to code for another GPU. Older ones call such a cubin invalid source.
bool MayLackCode(std::string_view result);

// Finds the GPU code of one process that has nothing for its GPUs. libcuda loads such code without
// complaint, and only refuses to launch it.
class KernelImages {
 public:
  void TakeCall(const Call& call, uint64_t time_ns);
  void TakeFact(const Observation& seen, const Fact& fact);

  // Returns whether it has judged the calls that failed for lack of code.
  bool Conclude(std::vector<Finding>& findings) const;
  // Empty unless loads took so long, for lack of machine code, that the job seemed to hang.
  std::string CaveatOnCompiling(uint32_t pid) const;

 private:
  // The loads from one file that have code for the same architectures.
  struct Source {
    std::string file;
    std::vector<std::string> archs;
    std::vector<std::string> ptx_archs;
    bool is_device_linked = false;

    auto operator<=>(const Source&) const = default;
  };
  struct Load {
    RecordHeader header;
    std::string function;
    std::string kernel;        // Any one.
    bool was_refused = false;  // For lack of code.
    bool failed = false;
    uint64_t latest_ns = 0;  // Of those from its source that precede the refusal.
  };
  // Of a call that was no load.
  struct Refusal {
    RecordHeader header;
    std::string function;
    std::string_view result;
    std::shared_ptr<const Stack> stack;
    bool is_of_launch = false;
  };

  void TakeRefusal(const Observation& seen, const Fact& fact);
  bool NeededCode() const;
  bool Fits(const Source& source) const;
  void NoteCompiling(const Source& source, uint64_t duration_ns);
  bool MayBeRelinked(const Source& source, const Load& load) const;
  Finding Describe(const Source& source, const Load& load) const;

  std::set<uint32_t> capabilities_;  // That its GPUs may have.
  std::map<Source, Load> sources_;
  std::optional<Refusal> refusal_;  // The first of a launch, or else the latest.
  bool missed_symbol_ = false;
  // When it last made an object or loaded code. A load's record comes late, so order shows nothing.
  uint64_t went_on_ns_ = 0;
  uint64_t compiled_ns_ = 0;
  std::pair<uint64_t, std::string> slowest_compile_;  // Its time and file.
};

}  // namespace nvtap::explain

#endif  // NVTAP_DETECT_EXPLAIN_KERNEL_IMAGES_H_
