// usage: nvtap-flooder ROUNDS | stack | uvm | hoard | opens | forks | reads | closes
//
// /dev/zero plays nvidiactl, and /dev/full plays nvidia-uvm. Numbers and layouts are typed from
// NVIDIA's headers of 595.45.04, not from the tables.

#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace {

struct Control {
  uint32_t client, object, command, flags;
  const void* params;
  uint32_t params_size, status;
};

constexpr unsigned long kControl = 0xc020462a;
constexpr unsigned long kFree = 0xc0104629;
constexpr uint32_t kGetNumSubdevices = 0x800280;

// Each CPU looks at the ring only now and then, so a thread that moves gets a few more calls in.
void StayOnThisCpu() {
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
}

// Each round has a call of each worth, and its number in the first field.
void Flood(int fd, uint32_t rounds) {
  constexpr uint32_t kSetNotification = 0x20800301;
  const uint32_t params[5] = {};
  for (uint32_t round = 0; round < rounds; ++round) {
    const Control read{round, 2, kGetNumSubdevices, 0, params, 4, 0};
    const Control write{round, 2, kSetNotification, 0, params, sizeof params, 0};
    const uint32_t free[4] = {round, 2, 3};
    ioctl(fd, kControl, &read);
    ioctl(fd, kControl, &write);
    ioctl(fd, kFree, free);
  }
}

// Parameters of many sizes at many distances above their struct. Byte N of the area is N % 251,
// and hClient says where they start.
void WalkTheStack(int fd) {
  struct {
    Control control;
    uint8_t area[2048];
  } frame;
  for (size_t i = 0; i < sizeof frame.area; ++i) frame.area[i] = i % 251;
  for (uint32_t start = 0; start < 1400; start += 7) {
    for (const uint32_t size : {1, 8, 31, 33, 600}) {
      frame.control = {start, 2, 0x12345678, 0, &frame.area[start], size, 0};
      ioctl(fd, kControl, &frame.control);
    }
  }
}

// UVM_MAP_EXTERNAL_ALLOCATION, all 0x5a but for the count and rmCtrlFd.
void MapExternal(int control) {
  const int fd = open("/dev/full", O_RDWR);
  static uint8_t args[9264];
  std::memset(args, 0x5a, sizeof args);
  std::memcpy(&args[9248], &control, sizeof control);
  for (const uint64_t count : {0, 2, 255, 256, 1000}) {
    std::memcpy(&args[9240], &count, sizeof count);
    ioctl(fd, 33, args);
  }
}

// Leaves a child that holds 1,000 open files, and prints its pid.
void Hoard() {
  for (int files = 1; files < 1000; ++files) open("/dev/zero", O_RDWR);
  if (const pid_t child = fork(); child != 0) {
    std::printf("%d\n", child);
    return;
  }
  close(STDOUT_FILENO);
  sleep(250);
}

// The same read-only control, again and again.
void Read(int fd, uint32_t count) {
  const uint32_t params = 0;
  const Control read{1, 2, kGetNumSubdevices, 0, &params, sizeof params, 0};
  while (count-- > 0) ioctl(fd, kControl, &read);
}

// Each child is a new process with a new call site.
void Fork(int fd) {
  for (int children = 0; children < 1000; ++children) {
    if (fork() == 0) {
      Read(fd, 1);
      _exit(0);
    }
    wait(nullptr);
  }
}

// Of 100 files, none is closed by a call of its own, and the ring is full by the time that other
// files take their addresses.
void CloseUnseen(int fd) {
  for (int files = 0; files < 100; ++files) open("/dev/zero", O_RDWR);
  Read(fd, 10'000);
  close_range(fd + 1, ~0U, 0);
  for (int files = 0; files < 100; ++files) open("/dev/zero", O_RDWR);
}

}  // namespace

int main(int argc, char** argv) {
  const int fd = open("/dev/zero", O_RDWR);
  if (argc != 2 || fd < 0) return 2;
  StayOnThisCpu();
  const std::string_view what = argv[1];
  if (what == "stack") {
    WalkTheStack(fd);
  } else if (what == "uvm") {
    MapExternal(fd);
  } else if (what == "hoard") {
    Hoard();
  } else if (what == "opens") {
    for (int files = 0; files < 30'000; ++files) close(open("/dev/zero", O_RDWR));
  } else if (what == "forks") {
    Fork(fd);
  } else if (what == "reads") {
    Read(fd, 1500);
  } else if (what == "closes") {
    CloseUnseen(fd);
  } else {
    Flood(fd, std::strtoul(argv[1], nullptr, 10));
  }
}
