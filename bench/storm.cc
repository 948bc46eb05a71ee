// usage: nvtap-storm COUNT|SECONDSs [DEVICE [far|near|other-syscall]]
//
// Makes RM_CONTROL-shaped ioctls (32 bytes that point to 128) as fast as it can, and prints the
// nanoseconds that each took and their number. /dev/zero refuses them at once, so what is left is
// the observer's. The parameters lie far from the struct on the stack, as libcuda's do, or near it.

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

int main(int argc, char** argv) {
  using Clock = std::chrono::steady_clock;
  constexpr unsigned long kControlRequest = 0xc020462a;
  constexpr uint32_t kGetAttachedIds = 0x201;
  constexpr long kCallsPerRound = 100'000;
  char* unit = nullptr;
  const long amount = argc > 1 ? std::strtol(argv[1], &unit, 10) : 0;
  const int fd = open(argc > 2 ? argv[2] : "/dev/zero", O_RDWR);
  const std::string_view kind = argc > 3 ? argv[3] : "far";
  if (amount <= 0 || fd < 0 || (kind != "far" && kind != "near" && kind != "other-syscall")) {
    std::fputs("usage: nvtap-storm COUNT|SECONDSs [DEVICE [far|near|other-syscall]]\n", stderr);
    return 2;
  }
  static uint32_t far[32];
  uint32_t near[32] = {};
  uint32_t* params = kind == "near" ? near : far;
  struct {
    uint32_t client, object, command, flags;
    void* params;
    uint32_t params_size, status;
  } control{0xc1d00001, 0xc1d00001, kGetAttachedIds, 0, params, sizeof near, 0};

  const bool timed = *unit == 's';
  const bool makes_ioctls = kind != "other-syscall";
  const auto start = Clock::now();
  long calls = 0;
  do {
    for (const long end = calls + (timed ? kCallsPerRound : amount); calls < end; ++calls) {
      params[calls % 32] =
          static_cast<uint32_t>(calls);  // So that no two calls compress to nothing.
      if (makes_ioctls) {
        ioctl(fd, kControlRequest, &control);
      } else {
        getppid();
      }
    }
  } while (timed && Clock::now() - start < std::chrono::seconds(amount));
  const std::chrono::duration<double, std::nano> took = Clock::now() - start;
  std::printf("storm %.0f %ld\n", took.count() / static_cast<double>(calls), calls);
}
