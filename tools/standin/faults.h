#ifndef NVTAP_TOOLS_STANDIN_FAULTS_H_
#define NVTAP_TOOLS_STANDIN_FAULTS_H_

#include <chrono>
#include <string>
#include <vector>

#include "base/status.h"
#include "tools/standin/ioctl.h"

namespace nvtap::standin {

// What to do to one call instead of answering it at once.
struct Fault {
  std::chrono::milliseconds delay{0};
  uint64_t status = 0;  // The driver's verdict, with a syscall that succeeds.
  int error = 0;        // Or an errno.
};

// The failures and hangs asked for on the command line.
class Faults {
 public:
  // NAME[@N[+]]=RESULT, where RESULT is a status such as NV_ERR_NO_MEMORY or an errno such as EIO.
  absl::Status AddFailure(const Abi& abi, std::string_view text);
  // NAME[@N[+]][=SECONDS], where NAME may also be "information", for reads of each GPU's file.
  // Both also take "open".
  absl::Status AddHang(const Abi& abi, std::string_view text);

  // Counts the call.
  Fault Match(const Ioctl& call);
  // Counts one of these, which are no ioctls.
  static constexpr std::string_view kOpen = "open";
  static constexpr std::string_view kInformation = "information";
  Fault Match(std::string_view action);
  bool HoldsInformation() const;
  // The rules that have not been applied to any call.
  std::vector<std::string> Unused() const;

 private:
  struct Rule {
    std::string text;
    const Request* request = nullptr;  // One of these four is set.
    const Control* control = nullptr;
    const Class* object_class = nullptr;
    std::string action;
    uint64_t first = 1;
    uint64_t last = UINT64_MAX;
    uint64_t seen = 0;
    Fault fault;

    // Counts the call, and adds the fault if it is one of the chosen.
    void Apply(Fault& total);
  };

  // Takes NAME[@N[+]] and the "=" off `text`.
  static absl::StatusOr<Rule> TakeSelector(const Abi& abi, std::string_view& text);

  std::vector<Rule> rules_;
};

}  // namespace nvtap::standin

#endif  // NVTAP_TOOLS_STANDIN_FAULTS_H_
