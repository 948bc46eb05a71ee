#include "tools/nvtap/console.h"

#include <cstdlib>
#include <tuple>

#include "base/file.h"
#include "tools/nvtap/options.h"
#include "trace/patient_output.h"

namespace nvtap {
namespace {

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

void Say(std::string_view message) {
  std::ignore = WriteAll(STDERR_FILENO, AsBytes(Cat("nvtap: ", message, "\n")));
}

absl::Status Print(std::string_view text) {
  static PatientOutput output(STDOUT_FILENO, "standard output");
  if (Bytes left = AsBytes(text); output.Write(left)) return absl::OkStatus();
  return Error("cannot write to standard output: ", WriteFailure(errno));
}

int ExitStatusOf(const absl::Status& status) {
  if (status.ok()) return kExitFine;
  Say(Message(status));
  return kExitError;
}

bool WantsColor() {
  return isatty(STDOUT_FILENO) != 0 && Variable("NO_COLOR").empty() && Variable("TERM") != "dumb";
}

}  // namespace nvtap
