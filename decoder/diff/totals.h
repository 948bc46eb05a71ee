#ifndef NVTAP_DECODER_DIFF_TOTALS_H_
#define NVTAP_DECODER_DIFF_TOTALS_H_

#include <map>
#include <string>
#include <vector>

#include "decoder/call/call.h"
#include "trace/fact.h"

namespace nvtap::diff {

// What one side has loaded, and where its time went.
class Totals {
 public:
  struct Module {
    std::string sha256;
    std::string file;
    std::string archs;
    std::string kernel;  // Any one.
    bool has_cub = false;
  };
  struct Time {
    uint64_t calls = 0;
    uint64_t ns = 0;
  };

  // `call` is null unless it is an ioctl.
  void Add(const Record& record, const Call* call);

  // Its loads that `other` lacks, by their code. None unless both have watched the loads.
  std::vector<const Module*> ModulesNotIn(const Totals& other) const;
  const std::map<std::string, Time>& times() const { return times_; }

 private:
  std::vector<const Module*> Unmatched(const Totals& other) const;
  void AddTime(std::string name, uint64_t ns);

  bool watched_modules_ = false;
  bool has_cuda_calls_ = false;
  std::map<std::string, Module> modules_;  // By code_sha256.
  std::map<std::string, Time> times_;      // By command or CUDA function.
};

struct TimeDifference {
  std::string_view name;
  Totals::Time a;
  Totals::Time b;
};

// What both sides did, and one took much longer over. The largest difference first.
std::vector<TimeDifference> CompareTimes(const Totals& a, const Totals& b);

}  // namespace nvtap::diff

#endif  // NVTAP_DECODER_DIFF_TOTALS_H_
