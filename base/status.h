#ifndef NVTAP_BASE_STATUS_H_
#define NVTAP_BASE_STATUS_H_

#include <cerrno>
#include <cstring>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/text.h"

namespace nvtap {

// Messages are shown to users as they are, after "nvtap: ". Nothing branches on the code.
template <typename... Parts>
absl::Status Error(const Parts&... parts) {
  return absl::UnknownError(Cat(parts...));
}

// Adds ": " and the text of errno.
template <typename... Parts>
absl::Status SystemError(const Parts&... parts) {
  const int error = errno;
  return Error(parts..., ": ", std::strerror(error));
}

inline std::string Message(const absl::Status& status) { return std::string(status.message()); }

}  // namespace nvtap

#define RETURN_IF_ERROR(expression)                           \
  do {                                                        \
    if (absl::Status outcome = (expression); !outcome.ok()) { \
      return outcome;                                         \
    }                                                         \
  } while (false)

#define NVTAP_JOIN_TOKENS(a, b) a##b
#define NVTAP_JOIN(a, b) NVTAP_JOIN_TOKENS(a, b)
// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define NVTAP_ASSIGN_OR_RETURN(holder, target, expression) \
  auto holder = (expression);                              \
  if (!holder.ok()) return holder.status();                \
  target = *std::move(holder)
// NOLINTEND(bugprone-macro-parentheses)
#define ASSIGN_OR_RETURN(target, expression) \
  NVTAP_ASSIGN_OR_RETURN(NVTAP_JOIN(result_, __LINE__), target, expression)

#endif  // NVTAP_BASE_STATUS_H_
