#ifndef NVTAP_TESTS_CAPTURE_SCENARIOS_CALLS_H_
#define NVTAP_TESTS_CAPTURE_SCENARIOS_CALLS_H_

// For programs that make syscalls to be captured. /dev/zero plays nvidiactl, and /dev/full plays
// nvidia-uvm. Numbers and layouts are typed from NVIDIA's headers of 595.45.04, not from the
// tables.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>

namespace nvtap::scenario {

inline constexpr uint64_t kControlRequest = 0xc020462a;
inline constexpr uint32_t kGetNumSubdevices = 0x800280;
inline constexpr size_t kPage = 4096;

struct Control {
  uint32_t client, object, command, flags;
  const void* params;
  uint32_t params_size, status;
};

inline const char* argument = "";

inline void Check(bool ok, const char* what) {
  if (ok) return;
  std::perror(what);
  std::exit(1);
}

inline int Open(const char* path = "/dev/zero", int flags = O_RDWR) {
  const int fd = open(path, flags);
  Check(fd >= 0, path);
  return fd;
}

inline void Ioctl(int fd, uint64_t request, const void* args) {
  syscall(SYS_ioctl, fd, request, args);
}

inline void Send(int fd, uint32_t command, const void* params, uint32_t size, uint32_t flags = 0) {
  const Control control{1, 2, command, flags, params, size, 0};
  Ioctl(fd, kControlRequest, &control);
}

// hClient tells the calls apart.
inline void Numbered(int fd, uint32_t number, uint64_t request = kControlRequest) {
  const uint32_t count = 7;
  const Control control{number, 2, kGetNumSubdevices, 0, &count, sizeof count, 0};
  Ioctl(fd, request, &control);
}

inline char* Map(size_t size, int fd = -1, void* at = nullptr, int flags = 0) {
  void* address = mmap(at, size, PROT_READ | PROT_WRITE,
                       flags | MAP_PRIVATE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
  Check(address != MAP_FAILED, "mmap");
  return static_cast<char*>(address);
}

inline void WaitForFile(const char* path) {
  for (int tries = 0; tries < 100'000 && access(path, F_OK) != 0; ++tries) usleep(1000);
}

struct Scenario {
  std::string_view name;
  void (*run)();
};

// The command line is NAME [ARGUMENT].
inline int RunScenario(std::span<const Scenario> scenarios, int argc, char** argv) {
  if (argc > 2) argument = argv[2];
  for (const auto& [name, run] : scenarios) {
    if (argc < 2 || name != argv[1]) continue;
    run();
    return 0;
  }
  return 2;
}

}  // namespace nvtap::scenario

#endif  // NVTAP_TESTS_CAPTURE_SCENARIOS_CALLS_H_
