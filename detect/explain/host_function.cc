#include "detect/explain/host_function.h"

#include "detect/explain/stuck_threads.h"

namespace nvtap::explain {
namespace {

// There is a look each second, and one at a running thread can fail.
constexpr uint64_t kLongestGapNs = 2'500'000'000;
constexpr uint64_t kLeastStayNs = 1'000'000'000;

}  // namespace

bool HostFunction::HoldsAt(uint64_t time_ns) const {
  return first_ && time_ns <= last_ns_ + kLongestGapNs;
}

void HostFunction::Take(const Record& record, const Fact& fact) {
  if (fact.kind() != "host_function") return;
  const RecordHeader& header = record.header();
  if (!HoldsAt(header.time_ns)) first_ = header;
  if (first_->tid == header.tid) last_ns_ = header.time_ns;
}

std::optional<Finding> HostFunction::At(uint64_t end_ns, const graph::Process& process) const {
  if (!HoldsAt(end_ns) || last_ns_ < first_->time_ns + kLeastStayNs) return std::nullopt;
  const uint64_t ns = last_ns_ - first_->time_ns;
  Finding finding{
      .kind = Kind::kStuck,
      .message = Cat("Thread ", first_->tid, " was in a host function at each look for ",
                     TimeWords(ns), "."),
      .evidence = {Cite(*first_, "libcuda's thread was first seen in the job's code")},
      .advice = kAdviceOnHostFunction,
      .stack = RecentStacks::Between(first_->time_ns, UINT64_MAX, first_->tid, process)};
  finding.Place(*first_);
  AddWaitWithoutCall(finding, ns, "host");
  return finding;
}

}  // namespace nvtap::explain
