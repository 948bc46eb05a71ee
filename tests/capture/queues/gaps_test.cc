// What --queues counts or says when it cannot read everything.

#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>

#include "base/thread.h"
#include "host/proc/lineage.h"
#include "tests/capture/queues/queues_fixture.h"

namespace nvtap {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

TEST_F(QueuesTest, OnlyCountsPushesBeyondTheBudgetAndSaysSo) {
  const std::vector<Json> lines = RunLoop(UnderLibcuda(), {"--queue-budget", "2MiB"}, 20'000);
  EXPECT_LT(Where(lines, "op", "kernel.launch").size(), 20'000);
  // Making the context takes about two hundred more.
  EXPECT_GE(AccountedIn(lines), 20'000);
  EXPECT_LE(AccountedIn(lines), 20'500);
  EXPECT_THAT(Column(Where(JsonLines(Read({"--json"})), "source", "queues"), "problem"),
              Contains("budget"));
}

TEST_F(QueuesTest, GivesShortTurnsToItsTwoReadersAloneAndKeepsTheirNiceness) {
  const auto attributes_of = [](pid_t thread) {
    SchedulingAttributes attributes;
    syscall(SYS_sched_getattr, thread, &attributes, sizeof attributes, 0);
    return attributes;
  };
  const SchedulingAttributes own = attributes_of(0);
  Child run(UnderLibcuda() + Command{"nice", "-n1"} + Tracer() + Command{"--"} +
            Workload({"context", "loop:1", "wait:" + go_}));
  Await(run, [&] { return Says(run.out(), "kernel.launch"); });
  std::vector<std::string> prompt;
  for (const uint32_t pid :
       FindDescendants(*RootFolder::Open("/"), {static_cast<uint32_t>(run.pid())})) {
    std::error_code gone;
    for (const auto& task :
         std::filesystem::directory_iterator(Cat("/proc/", pid, "/task"), gone)) {
      const SchedulingAttributes attributes = attributes_of(std::stoi(task.path().filename()));
      if (attributes.runtime_ns != 100'000) continue;
      prompt.push_back(Contents(task.path() / "comm"));
      EXPECT_EQ(attributes.nice, std::min(own.nice + 1, 19));
    }
  }
  scratch_.Write("go", "");
  run.Wait();
  // Before Linux 6.12, turns have no length that can be asked for or seen.
  std::vector<std::string> readers;
  if (own.runtime_ns != 0) readers = {"nvtap-queues\n", "nvtap-sandbox\n"};
  EXPECT_THAT(prompt, testing::UnorderedElementsAreArray(readers));
}

// A GPU that keeps up makes libcuda begin its slice again early, so some can be lost.
TEST_P(GpuModelTest, ReadsOrCountsEveryPushAtLibcudasOwnPace) {
  const Command fast_gpu = UnderLibcuda(LibcudaVersions().front(),
                                        {"--gpu-model", GetParam(), "--pushes-per-ms", "1024"});
  const std::vector<Json> lines = RunLoop(fast_gpu, {}, 10'000);
  EXPECT_THAT(Where(lines, "op", "kernel.launch"), Not(IsEmpty()));
  // Making the context takes about two hundred more.
  EXPECT_GE(AccountedIn(lines), 10'000);
  EXPECT_LE(AccountedIn(lines), 10'500);
}

TEST_P(GpuModelTest, CountsExactlyWhatWasOverwrittenWhileNvtapCouldNotLook) {
  constexpr uint64_t kUnwatched = 12'000;  // More than a slice holds.
  constexpr uint64_t kWatched = 300;
  const auto wait = [&](const char* name) { return "wait:" + scratch_.Path(name); };
  Child run(UnderLibcuda(LibcudaVersions().front(),
                         {"--gpu-model", GetParam(), "--pushes-per-ms", "1024"}) +
            Tracer() + Command{"--", "sh", "-c", R"(echo $PPID >"$0"; exec "$@")", go_ + ".pid"} +
            Workload({"context", "loop:1", wait("stopped"), Cat("loop:", kUnwatched),
                      wait("resumed"), Cat("loop:", kWatched), wait("go")}));
  // Losses from the making of the context come before the first launch, or on other channels.
  const auto since_first_launch = [&] {
    std::vector<Json> lines = WholeJsonLines(run.out());
    const auto is_launch = [](const Json& line) { return line["op"] == "kernel.launch"; };
    lines.erase(lines.begin(), std::ranges::find_if(lines, is_launch));
    return lines.empty() ? lines : Where(lines, "channel", lines.front()["channel"]);
  };
  Await(run, [&] { return !since_first_launch().empty(); });
  const pid_t nvtap = std::stoi(Contents(go_ + ".pid"));
  StopProcess(nvtap);
  scratch_.Write("stopped", "");
  Await(run, [&] { return Says(run.out() + run.err(), "/resumed"); });
  kill(nvtap, SIGCONT);
  scratch_.Write("resumed", "");
  Await(run, [&] { return AccountedIn(since_first_launch()) > kUnwatched + kWatched; });
  scratch_.Write("go", "");
  EXPECT_EQ(run.Wait().status, 0);
  EXPECT_THAT(Where(since_first_launch(), "op", "channel.loss"), Not(IsEmpty()));
  EXPECT_EQ(AccountedIn(since_first_launch()), 1 + kUnwatched + kWatched);
}

TEST_F(QueuesTest, SaysSoIfAProcessEndsWhileItIsBusy) {
  const auto problems = [&] {
    return Column(Where(JsonLines(Read({"--json"})), "source", "queues"), "problem");
  };
  // It dies while nvtap cannot look. A loaded machine may have let it rest just before, though.
  const auto is_told = [&] {
    Child busy(UnderLibcuda() + Tracer() +
               Command{"--", "sh", "-c", R"(echo $$ $PPID >"$0"; exec "$@")", go_ + ".pids"} +
               Workload({"context", "loop:10000000"}));
    EXPECT_TRUE(WaitUntil([&] { return Says(busy.out() + busy.err(), "kernel.launch"); }));
    RunCommand({"sh", "-c", R"(read job nvtap <"$0"; )" + StopScript("$nvtap") + R"(kill -KILL $job
                               while [ -e /proc/$job/exe ]; do sleep 0.01; done; kill -CONT $nvtap)",
                go_ + ".pids"});
    busy.Wait();
    return std::ranges::count(problems(), "unfinished") != 0;
  };
  EXPECT_TRUE(WaitUntil(is_told));

  // On a loaded machine nvtap may be late at the end, and say that.
  const auto is_spared = [&] {
    std::filesystem::remove(go_);
    Child idle(UnderLibcuda() + Tracer() + Command{"--"} +
               Workload({"context", "module", "launch:5000", "wait:" + go_, "exit"}));
    EXPECT_TRUE(WaitUntil([&] { return Says(idle.out() + idle.err(), "\"type\":\"wait\""); }));
    std::this_thread::sleep_for(std::chrono::seconds(1));
    scratch_.Write("go", "");
    idle.Wait();
    return std::ranges::count(problems(), "unfinished") == 0;
  };
  EXPECT_TRUE(WaitUntil(is_spared));
}

TEST_F(QueuesTest, SaysSoIfAnIdleProcessWorksAndEndsWhileNvtapCannotLook) {
  const char* job = R"sh(
from libcuda import *
import os, signal, subprocess
context, kernel = make_context()
call("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, None, None, None)
await_last_argument()
time.sleep(0.5)
wake = f"while [ -e /proc/{os.getpid()}/exe ]; do sleep 0.01; done; kill -CONT {os.getppid()}"
subprocess.Popen(wake, shell=True)
os.kill(os.getppid(), signal.SIGSTOP)
time.sleep(0.2)
call("cuLaunchKernel", kernel, 2, 1, 1, 32, 1, 1, 0, None, None, None)
os._exit(0))sh";
  RunJob(UnderLibcuda() + Command{"PYTHONPATH=" + SourcePath("tests/capture/queues")}, {},
         {"/usr/bin/python3", "-B", "-c", job, go_}, "kernel.launch");
  EXPECT_THAT(outcome_.err, HasSubstr("its last pushes may be missing"));
}

TEST_F(QueuesTest, SaysSoIfAContextEndsWhileNvtapCannotLook) {
  const char* job = R"(
from libcuda import *
import os, signal
context, kernel = make_context()
call("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, None, None, None)
await_last_argument()
os.kill(os.getppid(), signal.SIGSTOP)
time.sleep(0.1)
call("cuLaunchKernel", kernel, 2, 1, 1, 32, 1, 1, 0, None, None, None)
call("cuCtxDestroy_v2", context)
os.kill(os.getppid(), signal.SIGCONT)
time.sleep(0.5))";
  RunJob(UnderLibcuda() + Command{"PYTHONPATH=" + SourcePath("tests/capture/queues")}, {},
         {"/usr/bin/python3", "-B", "-c", job, go_}, "kernel.launch");
  EXPECT_THAT(outcome_.err, HasSubstr("a context ended too soon"));
}

TEST_F(QueuesTest, ReportsAnOldDriverAsNotSeen) {
  const std::vector<Json> lines =
      Run(UnderLibcuda(DebianLibcudaVersion()), {}, {"module", "launch"}, "\"type\":\"launch\"");
  EXPECT_THAT(Where(lines, "op", "kernel.launch"), IsEmpty());
  EXPECT_THAT(outcome_.err, HasSubstr("not seen: they need driver 545 or later"));
  EXPECT_THAT(Column(Where(JsonLines(Read({"--json"})), "source", "queues"), "problem"),
              ElementsAre("not-seen"));
}

TEST_F(QueuesTest, ReportsEachProcessBeyondItsLimitAsNotSeen) {
  const char* job = R"(
import mmap, os
(ready, tell), (end, stay) = os.pipe(), os.pipe()
for child in range(4096 + 3):
    if os.fork() == 0:
        os.close(stay)
        mappings = [mmap.mmap(os.open("/dev/zero", os.O_RDWR), 4096) for twice in range(2)]
        os.write(tell, b"1")
        os._exit(len(os.read(end, 1)))
    os.read(ready, 1))";
  const Outcome run = RunCommand(Tracer(kScenarioOptions + Command{"--no-modules", "--"}) +
                                 Command{"/usr/bin/python3", "-Sc", job});
  EXPECT_THAT(run.err, HasSubstr("not seen: more than 4096 processes"));
  EXPECT_THAT(Column(Where(JsonLines(Read({"--json"})), "source", "queues"), "problem"),
              ElementsAre("not-seen", "not-seen", "not-seen"));
}

}  // namespace
}  // namespace nvtap
