#ifndef NVTAP_DECODER_FILTER_FILTER_H_
#define NVTAP_DECODER_FILTER_FILTER_H_

// The filter language: `name contains FIFO and status != NV_OK`. docs/filters.md describes it.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "decoder/call/call.h"
#include "decoder/graph/operation.h"
#include "ioctl-defs/catalog.h"

namespace nvtap {

// What every ioctl that a filter matches must have, so that the kernel may drop the others. Each
// set is sorted. Nothing: any value may match. Empty: no ioctl matches.
struct IoctlConditions {
  std::optional<std::vector<uint32_t>> pids;
  std::optional<std::vector<std::string>> comms;
  std::optional<std::vector<Device>> devices;
};

// Compiled once; matching allocates nothing. Copies share one program, and any number of threads
// may match at once.
class Filter {
 public:
  // Matches everything.
  Filter() = default;

  // An error has three lines: what is wrong, the text, and a mark under the column. Names of
  // commands, statuses and struct fields must exist in some table of `catalog`. Blank text matches
  // everything.
  static absl::StatusOr<Filter> Compile(std::string_view text, const Catalog& catalog);

  bool Matches(const Call& call, const ProcessFacts* who = nullptr) const;
  // For records other than ioctls. Whether to show starts, losses and ends regardless is up to the
  // caller.
  bool Matches(const Record& record, const ProcessFacts* who = nullptr) const;
  bool Matches(const Operation& operation) const;

  // The first field that operations lack, or that only they have; empty if there is none. A test
  // of a field that an item lacks is false, so a caller can use these to explain an empty output.
  std::string_view call_only_field() const;
  std::string_view operation_only_field() const;
  // The texts that the field is tested to be equal to.
  std::vector<std::string> ValuesAskedOf(std::string_view field) const;
  // Whether it can match only operations whose names are such.
  bool NeedsOperation(absl::FunctionRef<bool(std::string_view)> is_such) const;

  // A time such as 08:25 or +1.5s means something only in the filter that StartingAt gives.
  bool has_relative_times() const;
  Filter StartingAt(uint64_t start_ns) const;

  IoctlConditions ioctl_conditions() const;
  // False only if no call of this request can match. Empty stands for unknown requests. The request
  // is the unwrapped one, so NV_ESC_IOCTL_XFER_CMD must be looked into or let through.
  bool MayMatchRequest(std::string_view request) const;
  // Likewise for a control or class, as Call::name gives it. Empty stands for calls with none, or
  // with an unknown one.
  bool MayMatchName(std::string_view name) const;

 private:
  struct Program;
  explicit Filter(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const Program> program_;  // Null: everything matches.
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_FILTER_FILTER_H_
