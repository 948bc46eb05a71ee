#include "decoder/graph/reporter.h"

#include <algorithm>

namespace nvtap::graph {
namespace {

constexpr std::string_view kCauseNames[] = {"",     "call", "cascade",  "close",
                                            "exit", "exec", "replaced", "unseen"};

}  // namespace

void NameProcess(const Process& process, Operation& operation) {
  operation.pid = process.pid;
  operation.comm = process.comm();
  operation.cgroup_id = process.cgroup_id;
  operation.who = process.who();
  operation.stand_in = process.stand_in;
}

void NameOther(const Process* other, Operation& operation) {
  if (other == nullptr) return;
  operation.other = other->identity.get();
  operation.other_pid = other->pid;
}

void Reporter::Emit(OperationKind kind, Operation&& operation, Process& owner, Cause cause) const {
  const RecordHeader& header = header_;
  operation.kind = kind;
  if (cause == Cause::kClose && owner.exited) cause = Cause::kExit;
  operation.cause = kCauseNames[static_cast<size_t>(cause)];
  operation.partial |= doubtful_ || cause == Cause::kUnseen;
  if ((header.flags & kNoTime) == 0) operation.time_ns = header.time_ns;

  // Whoever happens to close a shared file last, or to get a handle next, did not end anything.
  if (header.type == RecordType::kClose || cause == Cause::kUnseen) {
    NameProcess(owner, operation);
  } else {
    if (header.pid != 0) operation.pid = header.pid;
    if (header.tid != 0) operation.tid = header.tid;
    if (header.cgroup_id != 0) operation.cgroup_id = header.cgroup_id;
    operation.comm = UpToNul({header.comm, sizeof header.comm});
    operation.who = maker_->if_attributed();
    operation.stand_in = owner.stand_in || (header.flags & kStandIn) != 0;
  }

  auto& calls = operation.calls;
  calls.push_back(header.sequence);
  if (calls.size() > 1) {
    std::sort(calls.begin(), calls.end());
    calls.erase(std::unique(calls.begin(), calls.end()), calls.end());
  }
  if (calls.front() == 0) calls.erase(calls.begin());  // Made before a restart.
  sink_->Take(operation, owner);
}

}  // namespace nvtap::graph
