// Makes the syscalls that the capture tests look for.

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/capture/scenarios/calls.h"

namespace {

using namespace nvtap::scenario;

void RunOn(int nth_cpu) {
  static const cpu_set_t allowed = [] {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    return set;
  }();
  nth_cpu %= CPU_COUNT(&allowed);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed) || nth_cpu-- != 0) continue;
    cpu_set_t one{};
    CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
  }
}

void One() { Numbered(Open(), 1); }

void OddRequests() {
  const int fd = Open();
  Numbered(fd, 1, 0xc020002a);          // No type.
  Numbered(fd, 2, 0x0020462a);          // No direction.
  Numbered(fd, 3, 0x4020ff2a);          // Both odd.
  Numbered(fd, 4, 0xdeadbeefc020462a);  // Upper bits.
  const Control control{5, 2, kGetNumSubdevices};
  syscall(SYS_ioctl, uint64_t{0xffffffff00000000} | fd, kControlRequest, &control);
}

void TrueInodes() {
  Check(unshare(CLONE_NEWNS) == 0 &&
            mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
            mount("tmpfs", argument, "tmpfs", 0, nullptr) == 0 && chdir(argument) == 0 &&
            mkdir("dev", 0700) == 0,
        "private folder");
  uint32_t number = 0;
  for (const unsigned minor : {255, 3, 254}) {
    const std::string name = "innocent" + std::to_string(minor);
    Check(mknod(name.c_str(), S_IFCHR | 0600, makedev(195, minor)) == 0, "mknod");
    Numbered(Open(name.c_str(), O_PATH), ++number);
  }
  Check(mknod("block", S_IFBLK | 0600, makedev(195, 255)) == 0, "mknod");
  Numbered(Open("block", O_PATH), ++number);
  Numbered(creat("dev/nvidiactl", 0600), ++number);
  Check(open("dev/nvidia5", O_RDWR) < 0 && open("dev/nvidia-modeset", O_RDWR) < 0, "failed opens");
}

void Payloads() {
  const int fd = Open();
  const uint32_t count = 9;
  const Control inner{1, 2, kGetNumSubdevices, 0, &count, sizeof count, 0};
  const struct {
    uint32_t command, size;
    const void* pointer;
  } xfer{0x2a, sizeof inner, &inner};
  Ioctl(fd, 0xc01046d3, &xfer);

  // NV20_SUBDEVICE_0, with the paramsSize of 0 that libcuda gives.
  const uint32_t subdevice_id = 5;
  const struct {
    uint32_t root, parent, created, class_number;
    const void *params, *rights;
    uint32_t params_size, flags, status;
  } alloc{1, 2, 3, 0x2080, &subdevice_id};
  Ioctl(fd, 0xc030462b, &alloc);

  std::vector<uint32_t> map_external(9264 / 4);
  map_external[9256 / 4] = 0xabcd;  // hMemory
  Ioctl(Open("/dev/full"), 33, map_external.data());

  const std::vector<char> large(100'000, 'x');
  Send(fd, 0x12345678, large.data(), large.size());
}

void Unreadable() {
  const int fd = Open();
  char* pages = Map(2 * kPage);
  std::memset(pages, 'a', kPage);
  mprotect(pages + kPage, kPage, PROT_NONE);
  Send(fd, 0x12345678, pages + kPage - 4, 100);
  Send(fd, 0x12345678, pages + kPage - 4, 4);
  Ioctl(fd, kControlRequest, pages + kPage);
  Ioctl(fd, kControlRequest, nullptr);
}

void NestedPointers() {
  const uint32_t handles[] = {11, 12, 0xbad};
  const uint32_t channels[] = {21, 22, 0xbad};
  const struct {
    uint32_t count;
    const void *handles, *channels;
  } list{2, handles, channels};
  const int fd = Open();
  Send(fd, 0x80170d, &list, sizeof list);  // FIFO_GET_CHANNELLIST

  const uint32_t message = 0x04030201;
  struct {
    uint32_t port_and_flags[2], address, type;
    uint32_t write, length;
    const void* message;
    char rest[64];
  } i2c{{}, 0, 2, 1, 3, &message};  // I2C_BLOCK_RW
  Send(fd, 0x402c0105, &i2c, sizeof i2c);
  i2c.type = 1;  // I2C_BYTE_RW has no pointer.
  Send(fd, 0x402c0105, &i2c, sizeof i2c);
}

void WorkloadData() {
  char secret[144];
  for (size_t i = 0; i < sizeof secret; ++i) secret[i] = "WEIGHTS!"[i % 8];
  const int fd = Open();
  const struct {
    uint32_t memory, length;
    uint64_t offset;
    const void* buffer;
  } debug{1, sizeof secret, 0, secret};
  Send(fd, 0x83de0315, &debug, sizeof debug);      // DEBUG_READ_MEMORY
  Send(fd, 0x83de0316, &debug, sizeof debug);      // DEBUG_WRITE_MEMORY
  Send(fd, 0x83de0316, secret, sizeof secret, 4);  // The same, serialised.
  Send(fd, 0xc56f010b, secret, sizeof secret);     // GET_KMB
  const struct {
    const void* buffer;
    uint64_t size, target, done, status;
  } tools{secret, sizeof secret};
  const int uvm = Open("/dev/full");
  Ioctl(uvm, 62, &tools);
  Ioctl(uvm, 63, &tools);
}

int Pass(int fd) {
  int ends[2];
  Check(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0, "socketpair");
  alignas(cmsghdr) char room[CMSG_SPACE(sizeof fd)] = {};
  msghdr message{.msg_control = room, .msg_controllen = sizeof room};
  *CMSG_FIRSTHDR(&message) = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fd, sizeof fd);
  Check(sendmsg(ends[0], &message, 0) == 0, "sendmsg");
  close(fd);
  Check(recvmsg(ends[1], &message, 0) == 0, "recvmsg");
  std::memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fd);
  return fd;
}

void Identity() {
  const int first = Open();
  Numbered(first, 1);
  const int copy = dup(first);
  close(first);
  Numbered(copy, 2);
  if (fork() == 0) {
    Numbered(copy, 3);
    _exit(0);
  }
  wait(nullptr);
  const int passed = Pass(copy);
  Numbered(passed, 4);
  Ioctl(Open(), 0xc00446c9, &passed);  // REGISTER_FD
  close(passed);
}

// Each file ends inside dup2, unseen, and the next is likely to get its address.
void ReusedAddresses() {
  const int other = Open("/dev/null");
  for (uint32_t i = 0; i < 200; ++i) {
    const int fd = Open();
    Numbered(fd, i);
    dup2(other, fd);
    Numbered(fd, 1000);
    close(fd);
  }
}

void Maps() {
  const int fd = Open();
  char* mapped = Map(8 * kPage, fd);
  close(fd);
  munmap(Map(kPage), kPage);
  munmap(mapped + kPage, 1);
  Map(kPage, -1, mapped + 3 * kPage, MAP_FIXED);
  Check(munmap(mapped + 1, kPage) != 0, "unaligned munmap");
  munmap(mapped, 8 * kPage);
}

void Compat() {
  auto* control = reinterpret_cast<Control*>(Map(kPage, -1, nullptr, MAP_32BIT));
  *control = {32, 2, kGetNumSubdevices, 0, control + 1, 4, 0};
  long result = 54;
  asm volatile("int $0x80"
               : "+a"(result)
               : "b"(Open()), "c"(kControlRequest), "d"(control)
               : "memory", "r8", "r9", "r10", "r11");
}

// Each call ends before the next begins, in another thread that keeps changing its CPU.
void Relay() {
  const int fd = Open();
  std::atomic<uint32_t> turn = 0;
  const auto run = [&](uint32_t first) {
    for (uint32_t i = first; i < 3000; i += 3) {
      if (i % 5 == 0) RunOn(static_cast<int>(i));
      for (uint32_t seen = 0; (seen = turn) != i;) turn.wait(seen);
      Numbered(fd, i);
      ++turn;
      turn.notify_all();
    }
  };
  const std::jthread threads[] = {std::jthread(run, 0), std::jthread(run, 1), std::jthread(run, 2)};
}

// With nvtap, the parent, stopped, the ring overflows.
void Overflow() {
  const int fd = Open();
  uint32_t number = 0;
  kill(getppid(), SIGSTOP);
  while (number < 20'000) Numbered(fd, number++);
  kill(getppid(), SIGCONT);
  WaitForFile(argument);
  while (number < 20'010) Numbered(fd, number++);
}

void Holder() {
  const int fd = Open();
  std::printf("%p\n", Map(2 * kPage, fd));
  std::fflush(stdout);
  WaitForFile(argument);
  Numbered(fd, 1);
}

void Mixed() {
  const int fd = Open();
  const int uvm = Open("/dev/full");
  const uint64_t zeros[8] = {};
  for (int i = 0; i < 100; ++i) {
    Numbered(fd, 1);
    Ioctl(fd, 0xc0104629, zeros);  // RM_FREE
    Ioctl(uvm, 34, zeros);         // UVM_FREE
  }
  Send(fd, 0x80170d, zeros, 24);
}

// For the stand-in, told to hang this control.
void Hang() {
  RunOn(0);
  Numbered(Open("/dev/nvidiactl"), 1);
}

}  // namespace

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"one", One},
                                {"odd-requests", OddRequests},
                                {"true-inodes", TrueInodes},
                                {"payloads", Payloads},
                                {"unreadable", Unreadable},
                                {"nested-pointers", NestedPointers},
                                {"workload-data", WorkloadData},
                                {"identity", Identity},
                                {"reused-addresses", ReusedAddresses},
                                {"maps", Maps},
                                {"compat", Compat},
                                {"relay", Relay},
                                {"overflow", Overflow},
                                {"holder", Holder},
                                {"mixed", Mixed},
                                {"hang", Hang}};
  return RunScenario(scenarios, argc, argv);
}
