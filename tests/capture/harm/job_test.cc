// What nvtap does to the command that it runs.

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "tests/capture/live.h"

namespace nvtap {
namespace {

using testing::HasSubstr;

// Notes each signal in $1/log, and makes its call and exits with 7 when $1/go exists. The shell's
// own children are in the process group too, so they may be ended by a signal.
constexpr char kJob[] = R"(dir=$1; shift
  for signal in TERM INT HUP USR1 QUIT; do trap "echo $signal >>$dir/log" $signal; done
  : >"$dir/log"
  until [ -e "$dir/go" ]; do sleep 0.02; done
  "$@"; exit 7)";

class Job : public testing::Test {
 protected:
  void Start(const Command& nvtap, const Command& around_job = {}) {
    nvtap_.emplace(nvtap + kScenarioOptions + Command{"--"} + around_job +
                   Shell(kJob, Command{dir_.Path()} + Scenario("one")));
    ASSERT_TRUE(WaitUntil([&] { return std::filesystem::exists(log_); })) << nvtap_->err();
  }
  Command Record() const { return Nvtap({"record", "-w", trace_}); }

  void AwaitLog(const std::string& ending) const {
    ASSERT_TRUE(WaitUntil([&] { return Contents(log_).ends_with(ending); })) << Contents(log_);
  }
  void AwaitMessage(std::string_view part) const {
    ASSERT_TRUE(WaitUntil([&] { return Says(nvtap_->err(), part); })) << nvtap_->err();
  }
  // Signals are passed on in order, so any that nvtap was going to send has come before this one.
  std::string SignalsSoFar() const {
    kill(nvtap_->pid(), SIGUSR1);
    AwaitLog("USR1\n");
    const std::string log = Contents(log_);
    return log.substr(0, log.rfind("USR1\n"));
  }
  Outcome Finish() {
    dir_.Write("go", "");
    return nvtap_->Wait();
  }

  ScratchDir dir_;
  const std::string log_ = dir_.Path("log");
  const std::string trace_ = dir_.Path("trace");
  std::optional<Child> nvtap_;
};

class EachCommand : public Job, public testing::WithParamInterface<const char*> {
 protected:
  Command Words() const {
    return Nvtap({GetParam(), GetParam() == std::string("learn") ? "-o" : "-w", trace_});
  }
};
INSTANTIATE_TEST_SUITE_P(Job, EachCommand, testing::Values("record", "trace", "detect", "learn"),
                         [](const auto& run) { return std::string(run.param); });

TEST_P(EachCommand, PassesASignalOnOnceAndCapturesUntilTheJobEnds) {
  Start(Words());
  kill(nvtap_->pid(), SIGTERM);
  AwaitLog("TERM\n");
  std::this_thread::sleep_for(std::chrono::milliseconds(2500));  // A slow checkpoint.
  EXPECT_EQ(SignalsSoFar(), "TERM\n");
  const Outcome outcome = Finish();
  EXPECT_EQ(outcome.status, 7) << outcome;
  EXPECT_THAT(outcome.err, HasSubstr("1 ioctl captured"));
}

TEST_P(EachCommand, SaysWhenItsTimeEndsTheJobAndWaitsForIt) {
  Start(Words() + Command{"--duration", "1"});
  AwaitMessage("--duration is up, so the command is sent SIGTERM");
  EXPECT_EQ(SignalsSoFar(), "TERM\n");
  EXPECT_EQ(Finish().status, 7);
}

TEST_F(Job, ASignalToTheWholeGroupIsNotRepeated) {
  Start(Record());
  kill(-nvtap_->pid(), SIGTERM);
  EXPECT_EQ(SignalsSoFar(), "TERM\n");
  kill(-nvtap_->pid(), SIGHUP);
  AwaitLog("HUP\n");
  EXPECT_EQ(SignalsSoFar(), "TERM\nUSR1\nHUP\n");
  kill(nvtap_->pid(), SIGTERM);
  AwaitLog("TERM\n");
  EXPECT_EQ(Finish().status, 7);
}

TEST_F(Job, OneThatHasLeftTheGroupStillGetsTheGroupsSignal) {
  Start(Record(), {"setsid"});
  kill(-nvtap_->pid(), SIGTERM);
  AwaitLog("TERM\n");
  EXPECT_EQ(SignalsSoFar(), "TERM\n");
  EXPECT_EQ(Finish().status, 7);
}

TEST_F(Job, ASecondInterruptFinishesTheTraceOfOneThatWillNotEnd) {
  Start(Command{"env", "--default-signal=INT"} + Record());
  kill(nvtap_->pid(), SIGINT);
  AwaitLog("INT\n");
  kill(nvtap_->pid(), SIGINT);
  AwaitMessage("runs on untraced");
  EXPECT_EQ(LinesOf(RunCommand(Nvtap({"read", "--json", trace_}))).back()["type"], "end");
  EXPECT_EQ(SignalsSoFar(), "INT\nINT\n");
  EXPECT_EQ(Finish().status, 7);
}

TEST_F(Job, AFullDiskEndsOnlyTheCapture) {
  for (const Command& nvtap :
       {Nvtap({"record", "-w", "/dev/full"}), Nvtap({"detect", "-w", "/dev/full"}),
        Shell(R"(exec "$@" >/dev/full)", Nvtap({"trace", "--json"}))}) {
    Start(nvtap);
    AwaitMessage("No space left on device");
    AwaitMessage("runs on untraced");
    EXPECT_EQ(SignalsSoFar(), "");
    for (const auto& fd :
         std::filesystem::directory_iterator(Cat("/proc/", nvtap_->pid(), "/fd"))) {
      EXPECT_FALSE(Says(std::filesystem::read_symlink(fd), "anon_inode:bpf")) << fd;
    }
    EXPECT_EQ(Finish().status, 7);
    std::filesystem::remove(dir_.Path("go"));
    std::filesystem::remove(log_);
  }
}

TEST_F(Job, OneThatSucceedsDoesNotHideTheCapturesTrouble) {
  const Outcome outcome = RunCommand(Nvtap({"record", "-w", "/dev/full"}) + kScenarioOptions +
                                     Command{"--"} + Shell("sleep 0.3; echo done"));
  EXPECT_EQ(outcome.status, 2);
  EXPECT_EQ(outcome.out, "done\n");
}

TEST_F(Job, KeepsItsLimitOfDescriptorsWhichDoesNotBindNvtap) {
  const Outcome outcome = RunCommand(Command{"prlimit", "--nofile=32:"} + Record() +
                                     kScenarioOptions + Command{"--"} + Shell("ulimit -Sn", {}));
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(outcome.out, "32\n");
}

// The policy is a pipe, which holds nvtap at the first thing that it does.
TEST(Hangup, WhileDetectStartsEndsNothingAndIsNotBlockedInTheJob) {
  const ScratchDir dir;
  const std::string policy = dir.Path("policy");
  ASSERT_EQ(mkfifo(policy.c_str(), 0600), 0);
  Child nvtap(Nvtap({"detect", "--policy", policy}) + kScenarioOptions +
              Command{"--", "grep", "SigBlk", "/proc/self/status"});
  UniqueFd pipe;
  ASSERT_TRUE(WaitUntil([&] {
    pipe.Reset(open(policy.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    return pipe.valid();
  }));
  ASSERT_TRUE(WriteAll(pipe.get(), AsBytes("version: 1\n")));
  kill(nvtap.pid(), SIGHUP);
  dir.Write("policy", "version: 1\n");
  pipe.Reset();
  const Outcome outcome = nvtap.Wait();
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(outcome.out, "SigBlk:\t0000000000000000\n");
}

}  // namespace
}  // namespace nvtap
