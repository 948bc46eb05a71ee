#ifndef NVTAP_DETECT_EXPLAIN_OLD_LIBCUDA_H_
#define NVTAP_DETECT_EXPLAIN_OLD_LIBCUDA_H_

#include <optional>
#include <string>

#include "decoder/pipeline/observer.h"
#include "detect/explain/finding.h"

namespace nvtap::explain {

// A CUDA runtime asks libcuda for its version, and calls cuInit only if that is new enough. So no
// call fails, and none reaches the driver.
class OldLibcuda {
 public:
  void TakeCudaCall(const Observation& seen, const Fact& fact);
  // Both give nothing unless the process has asked for the version and done no more. The first is
  // for one that failed. One that succeeded may have fallen back to the CPU, or only been curious.
  std::optional<Finding> Conclude() const;
  std::string Caveat() const;

 private:
  struct Query {
    RecordHeader header;
    uint64_t version = 0;
    std::string library;
  };

  static std::string Words(const Query& query);

  std::optional<Query> query_;
  bool went_on_ = false;
};

}  // namespace nvtap::explain

#endif  // NVTAP_DETECT_EXPLAIN_OLD_LIBCUDA_H_
