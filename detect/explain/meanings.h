#ifndef NVTAP_DETECT_EXPLAIN_MEANINGS_H_
#define NVTAP_DETECT_EXPLAIN_MEANINGS_H_

#include <string>

#include "trace/fact.h"

namespace nvtap::explain {

// What a result means to someone who does not write drivers, and what to try.
struct Meaning {
  std::string words;
  std::string_view advice;
  // No program asks for this as a way to find out what the driver can do.
  bool is_grave = false;
};

inline constexpr std::string_view kPermitProfiling =
    "Give it CAP_SYS_ADMIN, or load the driver with NVreg_RestrictProfilingToAdminUsers=0.";

// Takes "NV_ERR_…", "CUDA_ERROR_…" or an errno's name. Some mean more from a certain `call`, which
// is a CUDA function or a class.
Meaning MeaningOf(std::string_view result, std::string_view call = "");

// For an `xid` or a `driver.error`.
std::string_view AdviceForDriverReport(const Fact& fact);

}  // namespace nvtap::explain

#endif  // NVTAP_DETECT_EXPLAIN_MEANINGS_H_
