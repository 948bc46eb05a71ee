#ifndef NVTAP_DECODER_PIPELINE_SEQUENCE_NUMBERS_H_
#define NVTAP_DECODER_PIPELINE_SEQUENCE_NUMBERS_H_

#include <cstdint>
#include <map>

namespace nvtap {

// The sequence numbers that a trace has had, so that slices which overlap give each record once.
class SequenceNumbers {
 public:
  // False if it has been added before.
  bool Add(uint64_t number) { return Extend(number) || Jump(number); }
  // Adds it only if it is new and follows the last one.
  bool Extend(uint64_t number) {
    if (number != last_ + 1 || number == next_run_) return false;
    last_ = number;
    return true;
  }

 private:
  // Beyond these the lowest is forgotten, so that a repeat may pass but no record is ever lost.
  static constexpr size_t kMaxRuns = 1024;

  bool Jump(uint64_t number) {
    if (first_ <= number && number <= last_) return false;
    auto next = runs_.upper_bound(number);
    if (next != runs_.begin() && number <= std::prev(next)->second) return false;
    next_run_ = next != runs_.end() ? next->first : 0;
    if (first_ <= last_) {
      runs_[first_] = last_;
      if (first_ > number && (next_run_ == 0 || first_ < next_run_)) next_run_ = first_;
    }
    if (runs_.size() > kMaxRuns) runs_.erase(runs_.begin());
    first_ = last_ = number;
    return true;
  }

  // The run that is growing, and the start of the next one above it, or 0.
  uint64_t first_ = 1;
  uint64_t last_ = 0;
  uint64_t next_run_ = 0;
  std::map<uint64_t, uint64_t> runs_;  // The others, from first to last.
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_PIPELINE_SEQUENCE_NUMBERS_H_
