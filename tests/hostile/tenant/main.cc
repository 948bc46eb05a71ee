// A tenant that misbehaves. Those scenarios that open /dev/nvidia* are for the stand-in, told to
// hang GET_NUM_SUBDEVICES.

#include <linux/sched.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "tests/capture/scenarios/calls.h"

namespace {

using namespace nvtap::scenario;

constexpr uint32_t kGetChannelList = 0x80170d;
constexpr uint32_t kGetAttachedIds = 0x201;
constexpr uint64_t kXferRequest = 0xc01046d3;

struct Xfer {
  uint32_t command, size;
  const void* pointer;
};

struct ChannelList {
  uint32_t count;
  const void *handles, *channels;
};

// The last `size` bytes before a page that cannot be read.
char* BeforeGuardPage(size_t size) {
  char* pages = Map(2 * kPage);
  std::memset(pages, 'a', kPage);
  mprotect(pages + kPage, kPage, PROT_NONE);
  return pages + kPage - size;
}

// Each bad address as the outer struct, the parameters, a nested list and a wrapped struct.
void BadPointers() {
  const int fd = Open();
  char* unmapped = Map(kPage);
  munmap(unmapped, kPage);
  for (const uint64_t address : {uint64_t{0}, reinterpret_cast<uint64_t>(unmapped),
                                 uint64_t{1} << 63, uint64_t{0xffffffff81000000}, ~uint64_t{3}}) {
    const auto* bad = reinterpret_cast<const void*>(address);
    Ioctl(fd, kControlRequest, bad);
    Send(fd, kGetNumSubdevices, bad, 4);
    const ChannelList list{2, bad, bad};
    Send(fd, kGetChannelList, &list, sizeof list);
    const Xfer xfer{0x2a, sizeof(Control), bad};
    Ioctl(fd, kXferRequest, &xfer);
  }
  const Xfer loop{0xd3, sizeof loop, &loop};
  Ioctl(fd, kXferRequest, &loop);
}

void GuardPages() {
  const int fd = Open();
  const Control control{5, 2, kGetNumSubdevices, 0, BeforeGuardPage(4), 4, 0};
  for (size_t fits = sizeof control; fits > 0; --fits) {
    Ioctl(fd, kControlRequest, std::memcpy(BeforeGuardPage(fits), &control, fits));
  }
}

void LyingSizes() {
  const int fd = Open();
  for (const uint32_t size : {0U, 3U, 8U, 0x80000000, UINT32_MAX}) {
    Send(fd, kGetNumSubdevices, BeforeGuardPage(8), size);
  }
  const ChannelList list{UINT32_MAX, BeforeGuardPage(8), BeforeGuardPage(8)};
  Send(fd, kGetChannelList, &list, sizeof list);
  const Xfer xfer{0x2a, UINT32_MAX, BeforeGuardPage(sizeof(Control))};
  Ioctl(fd, kXferRequest, &xfer);
  const std::vector<char> large(4 << 20, 'x');
  Send(fd, kGetNumSubdevices, large.data(), large.size());
}

void WaitUntilInIoctl(pid_t tid) {
  const std::string path = "/proc/" + std::to_string(tid) + "/syscall";
  for (char text[16] = {}; std::strtol(text, nullptr, 10) != SYS_ioctl; usleep(1000)) {
    const int fd = Open(path.c_str(), O_RDONLY);
    Check(read(fd, text, sizeof text - 1) > 0, "read");
    close(fd);
  }
}

// Does `deed` on another thread while this one is held in call number 1.
template <typename Deed>
void DuringCall(int fd, Deed deed) {
  struct sigaction interrupt {};
  interrupt.sa_handler = [](int) {};
  sigaction(SIGUSR2, &interrupt, nullptr);
  const std::jthread other([&, held = gettid()] {
    WaitUntilInIoctl(held);
    deed();
    tgkill(getpid(), held, SIGUSR2);
  });
  Numbered(fd, 1);
}

void Unheld(int fd) {
  const uint32_t ids[32] = {};
  Send(fd, kGetAttachedIds, ids, sizeof ids);
}

void CloseDuringCall() {
  const int fd = Open("/dev/nvidiactl");
  DuringCall(fd, [&] { close(fd); });
  Unheld(fd);
}

void SwapDuringCall() {
  const int fd = Open("/dev/nvidiactl");
  const int other = Open("/dev/nvidia0");
  DuringCall(fd, [&] { dup2(other, fd); });
  Unheld(fd);
}

void KillDuringCall() {
  DuringCall(Open("/dev/nvidiactl"), [] { kill(getpid(), SIGKILL); });
}

void ExecDuringCall() {
  DuringCall(Open("/dev/nvidiactl", O_RDWR | O_CLOEXEC),
             [] { execl("/proc/self/exe", "nvtap-tenant", "after-exec", nullptr); });
}

void AfterExec() { Unheld(Open("/dev/nvidiactl")); }

// Runs `work` in a child with this pid, so only in a PID namespace of the test's.
template <typename Work>
void AsPid(pid_t pid, Work work) {
  clone_args arguments{
      .exit_signal = SIGCHLD, .set_tid = reinterpret_cast<uint64_t>(&pid), .set_tid_size = 1};
  const long child = syscall(SYS_clone3, &arguments, sizeof arguments);
  Check(child >= 0, "clone3");
  if (child == 0) {
    work();
    _exit(0);
  }
  wait(nullptr);
}

// The argument is a folder, in which files give a stranger its turn with the same pid.
void ReusePid() {
  const int fd = Open();
  for (const uint32_t uid : {1001, 1002}) {
    AsPid(500, [&] {
      Check(setuid(uid) == 0, "setuid");
      Numbered(fd, uid);
    });
  }
  Check(chdir(argument) == 0 && creat("free", 0600) >= 0, argument);
  WaitForFile("done");
}

void Stranger() {
  Check(chdir(argument) == 0, argument);
  WaitForFile("free");
  AsPid(500, [] { Numbered(Open(), 9); });
  Check(creat("done", 0600) >= 0, "done");
}

// Each pid below the argument calls twice, and in between the next one comes and goes.
void HighPids(pid_t pid) {
  if (pid == std::stoi(argument)) return;
  AsPid(pid, [&] {
    const int fd = Open();
    Numbered(fd, pid);
    HighPids(pid + 1);
    Numbered(fd, pid);
  });
}

// As many processes as the argument says, which share their memory to be cheap. Each calls. Then
// it prints a line, and they stay until nobody reads the output.
void Crowd() {
  static const int fd = Open();
  const size_t count = std::stoul(argument);
  char* stacks = Map(count * kPage);
  static int ends[2];
  Check(pipe(ends) == 0, "pipe");
  const auto call = [](void* /*unused*/) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Numbered(fd, 1);
    syscall(SYS_write, ends[1], "", 1);
    return static_cast<int>(syscall(SYS_pause));
  };
  std::vector<pid_t> children;
  children.reserve(count);
  for (size_t i = 1; i <= count; ++i) {
    constexpr int kShared = CLONE_VM | CLONE_FILES | CLONE_FS;
    children.push_back(clone(call, stacks + i * kPage, kShared | SIGCHLD, nullptr));
    Check(children.back() > 0, "clone");
    char called = 0;
    Check(read(ends[0], &called, 1) == 1, "read");
  }
  Check(write(STDOUT_FILENO, "\n", 1) == 1, "write");
  pollfd output{STDOUT_FILENO};
  poll(&output, 1, -1);
  // Were the memory's owner to end first, the kernel would search for an heir at every exit.
  for (const pid_t child : children) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
  }
}

// All are alive at once.
void Threads() {
  constexpr uint32_t kCount = 10'000;
  static const int fd = Open();
  static std::latch called(kCount);
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 64 << 10);
  const auto call = [](void* number) -> void* {
    Numbered(fd, reinterpret_cast<uintptr_t>(number));
    called.count_down();
    while (true) pause();
  };
  for (uintptr_t number = 0; number < kCount; ++number) {
    pthread_t thread;
    errno = pthread_create(&thread, &small, call, reinterpret_cast<void*>(number));
    Check(errno == 0, "pthread_create");
  }
  called.wait();
}

// Pages of managed memory, with /dev/zero as nvidia-uvm. Each is an object of its own, but the
// kernel merges them, so its limit on mappings is not in the way.
void MakeObjects(size_t count) {
  const int fd = Open();
  char* next = static_cast<char*>(
      mmap(nullptr, count * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (; count > 0; --count, next += kPage) {
    Check(mmap(next, kPage, PROT_NONE, MAP_PRIVATE | MAP_FIXED, fd,
               reinterpret_cast<off_t>(next)) == next,
          "mmap");
  }
}

// A neighbour makes five objects before the flood, and five while the flooder holds all of its own.
void Flood() {
  MakeObjects(5);
  const pid_t flooder = fork();
  if (flooder == 0) {
    prctl(PR_SET_NAME, "flooder");
    MakeObjects(std::strtol(argument, nullptr, 10));
    raise(SIGSTOP);
  }
  waitpid(flooder, nullptr, WUNTRACED);
  MakeObjects(5);
  kill(flooder, SIGKILL);
  wait(nullptr);
}

// For each line of standard input, makes that many calls, numbered on from 0, and says so.
void OnRequest() {
  const int fd = Open(argument[0] != 0 ? argument : "/dev/zero");
  uint32_t number = 0;
  for (char line[32]; std::fgets(line, sizeof line, stdin) != nullptr;) {
    for (long count = std::strtol(line, nullptr, 10); count > 0; --count) Numbered(fd, number++);
    std::printf("made %u\n", number);
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"bad-pointers", BadPointers},
                                {"guard-pages", GuardPages},
                                {"lying-sizes", LyingSizes},
                                {"close-during-call", CloseDuringCall},
                                {"swap-during-call", SwapDuringCall},
                                {"kill-during-call", KillDuringCall},
                                {"exec-during-call", ExecDuringCall},
                                {"after-exec", AfterExec},
                                {"reuse-pid", ReusePid},
                                {"stranger", Stranger},
                                {"high-pids", [] { HighPids(std::stoi(argument) - 20); }},
                                {"crowd", Crowd},
                                {"threads", Threads},
                                {"flood", Flood},
                                {"on-request", OnRequest}};
  return RunScenario(scenarios, argc, argv);
}
