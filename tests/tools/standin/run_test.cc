#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "tests/tools/standin/live_standin.h"

namespace nvtap {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr int kDuplicateName = 0x19;
constexpr int kInvalidAddress = 0x1e;
constexpr int kInvalidClass = 0x22;
constexpr int kInvalidClient = 0x23;
constexpr int kInvalidParamStruct = 0x3a;
constexpr int kNoMemory = 0x51;
constexpr int kNotFound = 0x57;

constexpr uint32_t kDeviceClass = 0x80;
constexpr uint32_t kSubdeviceClass = 0x2080;
constexpr uint32_t kGetNumSubdevices = 0x800280;
constexpr uint32_t kDevice = 0x5c000001;
constexpr uint32_t kSubdevice = 0x5c000002;

Outcome Shell(const Command& options, const std::string& script) {
  return RunCommand(UnderStandIn(options) + Command{"sh", "-c", script});
}

uint32_t NewClient(const UniqueFd& fd) {
  RmAlloc client{};
  EXPECT_EQ(Send(fd, client), 0);
  return client.handle;
}

int NewDevice(const UniqueFd& fd, uint32_t client, uint32_t handle = kDevice) {
  return Send(fd, RmAlloc{client, client, handle, kDeviceClass});
}

int AskDevice(const UniqueFd& fd, uint32_t client, uint32_t object = kDevice) {
  uint32_t subdevices = 0;
  return Send(fd, RmControl{client, object, kGetNumSubdevices, 0, &subdevices, sizeof subdevices});
}

// Makes a client in a child process, and exits with 0 if that works.
pid_t ForkCaller(const UniqueFd& fd) {
  const pid_t pid = fork();
  if (pid == 0) _exit(Send(fd, RmAlloc{}) == 0 ? 0 : 1);
  return pid;
}

bool IsInIoctl(pid_t pid) {
  return ReadFile(Cat("/proc/", pid, "/syscall")).value_or("").starts_with(Cat(SYS_ioctl, " "));
}

// The stand-in takes calls in order, so a later call that returns shows that this one is held.
void ExpectHeld(pid_t pid, const UniqueFd& fd) {
  ASSERT_TRUE(WaitUntil([&] { return IsInIoctl(pid); }));
  EXPECT_EQ(Send(fd, RmFree{}), kInvalidClient);
  usleep(20'000);
  EXPECT_TRUE(IsInIoctl(pid));
}

int WaitStatus(pid_t pid) {
  int status = -1;
  EXPECT_TRUE(WaitUntil([&] { return waitpid(pid, &status, WNOHANG) == pid; }));
  return status;
}

TEST(StandInRun, PassesOnTheExitStatusInputAndWords) {
  EXPECT_EQ(Shell({}, "exit 7").status, 7);
  EXPECT_EQ(Shell({}, "kill -TERM $$").status, 128 + SIGTERM);
  EXPECT_EQ(RunCommand(UnderStandIn() + Command{"cat", "/dev/stdin", "/dev/null"}, "in").out, "in");
  EXPECT_EQ(RunCommand(UnderStandIn() + Command{"echo", "[a,b]", "--", "", "--gpus"}).out,
            "[a,b] --  --gpus\n");
  const Outcome missing = RunCommand(UnderStandIn() + Command{"no-such-program"});
  EXPECT_EQ(missing.status, 127);
  EXPECT_THAT(missing.err, HasSubstr("cannot run no-such-program"));
}

TEST(StandInRun, MountsPrivatelyAndNamesTheVersion) {
  const Outcome outcome = Shell({"--driver", "535.309.01", "--gpus", "2"},
                                "stat -L -c '%n %F %Hr:%Lr' /dev/nvidia*; mknod /dev/nvidia2 p; "
                                "cat /proc/self/mountinfo");
  EXPECT_THAT(outcome.out,
              testing::StartsWith("/dev/nvidia-uvm character special file 511:0\n"
                                  "/dev/nvidia-uvm-tools character special file 511:1\n"
                                  "/dev/nvidia0 character special file 195:0\n"
                                  "/dev/nvidia1 character special file 195:1\n"
                                  "/dev/nvidiactl character special file 195:255\n"));
  EXPECT_THAT(outcome.out, HasSubstr(" - fuse.nvtap-standin 535.309.01 "));
  EXPECT_THAT(outcome.err, HasSubstr("Read-only file system"));

  const LiveStandIn running;
  EXPECT_THAT(Contents("/proc/self/mountinfo"), Not(HasSubstr("nvtap-standin")));
}

TEST(StandInRun, PassesOnARequestToStop) {
  LiveStandIn stand_in;
  kill(stand_in.child().pid(), SIGTERM);
  EXPECT_EQ(stand_in.child().Wait().status, 128 + SIGTERM);
}

TEST(StandInRun, LeavesNothingWaitingWhenKilled) {
  LiveStandIn stand_in({"--hang", "NV01_ROOT=3600"});
  const std::string command = Cat("/proc/", std::stoi(stand_in.child().out()), "/cmdline");
  const UniqueFd fd = stand_in.Open();
  const pid_t caller = ForkCaller(fd);
  ExpectHeld(caller, fd);
  kill(stand_in.child().pid(), SIGKILL);
  EXPECT_EQ(WEXITSTATUS(WaitStatus(caller)), 1);
  EXPECT_TRUE(WaitUntil([&] { return ReadFile(command).value_or("").empty(); }));
}

TEST(StandInRun, ExplainsMistakes) {
  const std::pair<Command, const char*> cases[] = {
      {{"--gpus", "9"}, "--gpus"},
      {{"--driver", "latest"}, "latest"},
      {{"--driver", "470.82.00"}, "too old"},
      {{"--answers", "no-such.jsonl"}, "no-such.jsonl"},
      {{"--fail", "NV_ESC_RM_ALOC=EIO"}, "did you mean NV_ESC_RM_ALLOC?"},
      {{"--fail", "NV_ESC_RM_ALLOC"}, "must end in a status or an errno"},
      {{"--fail", "NV_ESC_RM_ALLOC=NV_OK"}, "must end in a status or an errno"},
      {{"--fail", "NV_ESC_RM_ALLOC@0=EIO"}, "from 1"},
      {{"--fail", "NV_ESC_CARD_INFO=NV_ERR_NO_MEMORY"}, "has no status"},
      {{"--hang", "NV_ESC_RM_ALLOC=forever"}, "whole seconds"}};
  for (const auto& [options, message] : cases) {
    const Outcome outcome = Shell(options, "echo ran");
    EXPECT_EQ(outcome.status, 2) << message;
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
  EXPECT_THAT(RunCommand(UnderStandIn()).err, HasSubstr("A command after -- is required"));
  EXPECT_THAT(RunCommand(UnderStandIn() + UnderStandIn() + Command{"true"}).err,
              HasSubstr("already inside"));
  EXPECT_THAT(RunCommand(Command{"setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"} +
                         UnderStandIn() + Command{"true"})
                  .err,
              HasSubstr("run as root"));
  EXPECT_THAT(Shell({"--fail", "UVM_FREE=EIO"}, "true").err,
              HasSubstr("no call matched UVM_FREE=EIO"));
}

TEST(StandInDevices, AnOpenFileIsRegularAndItsInodeHoldsTheDeviceNumber) {
  const LiveStandIn stand_in({"--gpus", "2"});
  const std::pair<const char*, uint32_t> nodes[] = {{"nvidiactl", 195 << 20 | 255},
                                                    {"nvidia1", 195 << 20 | 1},
                                                    {"nvidia-uvm", 511 << 20},
                                                    {"nvidia-uvm-tools", 511 << 20 | 1}};
  for (const auto& [node, number] : nodes) {
    struct stat first {};
    struct stat second {};
    ASSERT_EQ(fstat(stand_in.Open(node).get(), &first), 0) << node;
    ASSERT_EQ(fstat(stand_in.Open(node).get(), &second), 0);
    EXPECT_TRUE(S_ISREG(first.st_mode));
    EXPECT_EQ(static_cast<uint32_t>(first.st_ino), number);
    EXPECT_NE(first.st_ino, second.st_ino);
  }
  EXPECT_FALSE(stand_in.Open("nvidia2").valid());
}

TEST(StandInDevices, MappedPagesBelongToOneFileAndSurviveEviction) {
  const LiveStandIn stand_in;
  const UniqueFd mine = stand_in.Open("nvidia-uvm");
  const UniqueFd other = stand_in.Open("nvidia-uvm");
  const auto exchange = [](const UniqueFd& fd, char value) {
    constexpr off_t kOffset = 0x7f00'0000'0000;
    void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd.get(), kOffset);
    if (page == MAP_FAILED) return '?';
    const char old = std::exchange(*static_cast<char*>(page), value);
    msync(page, 1, MS_SYNC);
    munmap(page, 1);
    posix_fadvise(fd.get(), 0, 0, POSIX_FADV_DONTNEED);
    return old;
  };
  EXPECT_EQ(exchange(mine, 'a'), 0);
  EXPECT_EQ(exchange(other, 'b'), 0);
  EXPECT_EQ(exchange(mine, 'c'), 'a');
}

TEST(StandInDriver, HandlesBelongToAClientAndClientsToAFile) {
  const LiveStandIn stand_in;
  const UniqueFd fd = stand_in.Open();
  const uint32_t first = NewClient(fd);
  const uint32_t second = NewClient(fd);
  EXPECT_EQ(NewDevice(fd, first), 0);
  EXPECT_EQ(NewDevice(fd, first), kDuplicateName);
  EXPECT_EQ(AskDevice(fd, second), kNotFound);
  EXPECT_EQ(NewDevice(fd, second), 0);
  EXPECT_EQ(AskDevice(fd, second), 0);

  const UniqueFd stranger = stand_in.Open("nvidia0");
  EXPECT_EQ(AskDevice(stranger, first), kInvalidClient);
  int control_fd = fd.get();
  ASSERT_EQ(ioctl(stranger.get(), 0xc00446c9 /* REGISTER_FD */, &control_fd), 0);
  EXPECT_EQ(AskDevice(stranger, first), 0);
}

TEST(StandInDriver, AFreeTakesTheChildren) {
  const LiveStandIn stand_in;
  const UniqueFd fd = stand_in.Open();
  const uint32_t client = NewClient(fd);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(NewDevice(fd, client), 0);
    EXPECT_EQ(Send(fd, RmAlloc{client, kDevice, kSubdevice, kSubdeviceClass}), 0);
    EXPECT_EQ(Send(fd, RmFree{client, client, kDevice}), 0);
  }
  EXPECT_EQ(Send(fd, RmFree{client, client, kDevice}), 0);
  EXPECT_EQ(Send(fd, RmFree{client, client, client}), 0);
  EXPECT_EQ(NewDevice(fd, client), kInvalidClient);
}

TEST(StandInDriver, UnwrapsXferAndIgnoresTypeAndDirection) {
  const LiveStandIn stand_in;
  const UniqueFd fd = stand_in.Open();
  RmAlloc wrapped{};
  struct {
    uint32_t escape, size;
    void* args;
  } xfer{0x2b, sizeof wrapped, &wrapped};
  ASSERT_EQ(ioctl(fd.get(), 0xc01046d3, &xfer), 0);
  EXPECT_EQ(wrapped.object_class, 0x41U);
  RmAlloc odd{};
  ASSERT_EQ(ioctl(fd.get(), 0x0020002b, &odd), 0);
  EXPECT_EQ(odd.handle, wrapped.handle + 1);
}

TEST(StandInDriver, RefusesMalformedCalls) {
  const LiveStandIn stand_in;
  const UniqueFd fd = stand_in.Open();
  const uint32_t client = NewClient(fd);
  ASSERT_EQ(NewDevice(fd, client), 0);
  uint64_t params[8] = {};
  const auto error_of = [&](uint32_t request, void* args) {
    return ioctl(fd.get(), request, args) < 0 ? errno : 0;
  };
  EXPECT_EQ(error_of(0xc018462a, params), EINVAL);
  EXPECT_EQ(error_of(0xc0204601, params), EINVAL);
  EXPECT_EQ(error_of(0x0020462a, nullptr), EFAULT);
  EXPECT_EQ(Send(fd, RmAlloc{client, client, 1, 0xdead}), kInvalidClass);
  EXPECT_EQ(Send(fd, RmControl{client, kDevice, kGetNumSubdevices, 0, params, 8}),
            kInvalidParamStruct);
  EXPECT_EQ(Send(fd, RmControl{client, kDevice, kGetNumSubdevices, 0, params, UINT32_MAX}),
            kInvalidAddress);
}

TEST(StandInFaults, FailTheChosenCalls) {
  const LiveStandIn stand_in({"--fail", "NV01_DEVICE_0@2=NV_ERR_NO_MEMORY", "--fail",
                              "NV0080_CTRL_CMD_GPU_GET_NUM_SUBDEVICES@2+=EIO", "--fail",
                              "NV_ESC_RM_FREE=EPERM"});
  const UniqueFd fd = stand_in.Open();
  const uint32_t client = NewClient(fd);
  EXPECT_EQ(NewDevice(fd, client), 0);
  EXPECT_EQ(NewDevice(fd, client, 2), kNoMemory);
  EXPECT_EQ(Send(fd, RmFree{client, client, kDevice}), -EPERM);
  EXPECT_EQ(NewDevice(fd, client, 2), 0);
  EXPECT_EQ(AskDevice(fd, client), 0);
  EXPECT_EQ(AskDevice(fd, client), -EIO);
  EXPECT_EQ(AskDevice(fd, client), -EIO);
}

TEST(StandInFaults, AHangEndsOnSigusr1OrWhenTheCallerIsKilled) {
  LiveStandIn stand_in({"--hang", "NV01_ROOT=3600"});
  const UniqueFd fd = stand_in.Open();
  const pid_t doomed = ForkCaller(fd);
  const pid_t patient = ForkCaller(fd);
  ExpectHeld(doomed, fd);
  kill(doomed, SIGKILL);
  EXPECT_EQ(WaitStatus(doomed), SIGKILL);
  ExpectHeld(patient, fd);
  kill(stand_in.child().pid(), SIGUSR1);
  EXPECT_EQ(WaitStatus(patient), 0);
}

TEST(StandInFaults, AHangEndsByItselfAndMayThenFail) {
  const LiveStandIn stand_in({"--hang", "NV01_ROOT=1", "--fail", "NV01_ROOT=NV_ERR_NO_MEMORY"});
  EXPECT_EQ(Send(stand_in.Open(), RmAlloc{}), kNoMemory);
}

}  // namespace
}  // namespace nvtap
