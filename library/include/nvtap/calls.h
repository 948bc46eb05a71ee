#ifndef NVTAP_CALLS_H_
#define NVTAP_CALLS_H_

// Reads the ioctls of a trace, decoded. It takes C++17, and no privileges. Later releases add to
// nvtap::v1, and keep what is there compiling and meaning the same.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace nvtap::v1 {

// One ioctl. It and the texts that it returns are valid only while it is being visited. A text is
// empty if it is unknown.
class Call {
 public:
  struct State;
  explicit Call(const State& state) : state_(state) {}
  Call(const Call&) = delete;

  uint64_t time_ns() const;  // When it began, since the Unix epoch. 0 if the source has no clock.
  uint32_t pid() const;
  uint32_t tid() const;
  // The traced process chose these bytes, so escape them before printing them.
  std::string_view comm() const;
  std::string_view container_id() const;

  std::string_view request() const;  // "NV_ESC_RM_CONTROL"
  std::string_view name() const;     // The control command, or the class that is allocated.
  std::string_view status() const;   // The driver's verdict, as in "NV_OK".
  // It had not returned yet. If it does, it is visited again, with the same tid and time.
  bool in_flight() const;
  // The syscall or the driver is known to have refused it.
  bool failed() const;

  // The bits of a number, by its path in json(): "args.in.hClient", "params.out.list[2].index".
  // Nothing if this call has no such number, or it was not captured.
  std::optional<uint64_t> field(std::string_view path) const;

  // The line of `nvtap read` or `nvtap read --json`, with its newline.
  std::string text() const;
  std::string json() const;

 private:
  const State& state_;
};

struct ReadOptions {
  std::string driver;  // Decode as this version. Empty: the one that the trace names.
  std::string filter;  // As for --filter. Empty: every call.
  // Hears of inferred layouts, and of each damaged part that is passed over.
  std::function<void(const std::string&)> on_warning;
};

struct ReadResult {
  std::string error;         // Empty unless something could not be read.
  uint64_t lost_events = 0;  // That the capture had no room for; calls may be among them.
};

// Reads whatever `nvtap read` does; "-" is standard input. `visit` gets each call in order, until
// it returns false. Of a damaged file it still gets every call that can be read.
ReadResult ReadCalls(const std::string& path, const std::function<bool(const Call&)>& visit,
                     const ReadOptions& options = {});

}  // namespace nvtap::v1

#endif  // NVTAP_CALLS_H_
