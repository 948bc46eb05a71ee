#ifndef NVTAP_TESTS_TOOLS_STANDIN_LIVE_STANDIN_H_
#define NVTAP_TESTS_TOOLS_STANDIN_LIVE_STANDIN_H_

#include <fcntl.h>
#include <sys/ioctl.h>

#include "tests/support/files.h"
#include "tests/support/standin.h"

namespace nvtap {

// Typed from NVIDIA's headers for 535 and later, so that the tests do not lean on the tables.
struct RmAlloc {
  static constexpr uint32_t kRequest = 0xc020462b;
  uint32_t client, parent, handle, object_class;
  void* params;
  uint32_t size, status;
};
struct RmControl {
  static constexpr uint32_t kRequest = 0xc020462a;
  uint32_t client, object, command, flags;
  void* params;
  uint32_t size, status;
};
struct RmFree {
  static constexpr uint32_t kRequest = 0xc0104629;
  uint32_t client, parent, handle, status;
};

// The driver's status, or -errno.
template <typename Args>
int Send(const UniqueFd& fd, Args&& args) {
  return ioctl(fd.get(), args.kRequest, &args) < 0 ? -errno : args.status;
}

// A stand-in whose devices this process uses itself, through the server's /proc/PID/root.
class LiveStandIn {
 public:
  explicit LiveStandIn(const Command& options = {})
      : child_(UnderStandIn(options) + Command{"sh", "-c", "echo $$; exec sleep 120"}) {
    EXPECT_TRUE(WaitUntil([&] { return !child_.out().empty() || !child_.err().empty(); }));
    EXPECT_EQ(child_.err(), "");
  }

  Child& child() { return child_; }
  std::string Path(std::string_view node) const {
    return Cat("/proc/", child_.pid(), "/root/dev/.nvtap-standin/", node);
  }
  UniqueFd Open(std::string_view node = "nvidiactl") const {
    return UniqueFd(open(Path(node).c_str(), O_RDWR | O_CLOEXEC));
  }

 private:
  Child child_;
};

}  // namespace nvtap

#endif  // NVTAP_TESTS_TOOLS_STANDIN_LIVE_STANDIN_H_
