// usage: nvtap-storm COUNT [DEVICE]
//
// Makes RM_CONTROL-shaped ioctls (32 bytes that point to 128) as fast as it can, and prints the
// nanoseconds that each took. /dev/zero refuses them at once, so what is left is the observer's.

#include <fcntl.h>
#include <sys/ioctl.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
  constexpr unsigned long kControlRequest = 0xc020462a;
  constexpr uint32_t kGetAttachedIds = 0x201;
  const long count = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 0;
  const int fd = open(argc > 2 ? argv[2] : "/dev/zero", O_RDWR);
  if (count <= 0 || fd < 0) {
    std::fputs("usage: nvtap-storm COUNT [DEVICE]\n", stderr);
    return 2;
  }
  uint32_t params[32] = {};
  struct {
    uint32_t client, object, command, flags;
    void* params;
    uint32_t params_size, status;
  } control{0xc1d00001, 0xc1d00001, kGetAttachedIds, 0, params, sizeof params, 0};

  const auto start = std::chrono::steady_clock::now();
  for (long i = 0; i < count; ++i) {
    params[i % 32] = static_cast<uint32_t>(i);  // So that no two calls compress to nothing.
    ioctl(fd, kControlRequest, &control);
  }
  const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
  std::printf("storm %.0f\n", took.count() / static_cast<double>(count));
}
