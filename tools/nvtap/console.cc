#include "tools/nvtap/console.h"

#include <cstdlib>
#include <tuple>

#include "base/file.h"
#include "tools/nvtap/options.h"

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
  return WriteAll(STDOUT_FILENO, AsBytes(text)) ? absl::OkStatus()
                                                : SystemError("cannot write to standard output");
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
