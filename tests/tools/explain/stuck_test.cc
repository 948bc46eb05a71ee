// Jobs that wait, most of which nvtap joins.

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/tools/explain/explained.h"

namespace nvtap {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;
using testing::StartsWith;

bool IsInSyscall(const Child& child, int number) {
  return Contents(Cat("/proc/", child.pid(), "/syscall")).starts_with(Cat(number, " "));
}

bool HasControlDeviceOpen(const Child& child) {
  return Value(RunCommand({"ls", "-l", Cat("/proc/", child.pid(), "/fd")}).out,
               HasSubstr("nvidiactl"));
}

// It watches for longer than usual, since these findings take several looks.
std::vector<Json> FindingsOnJoining(const TestNode& node, const Command& command) {
  const Child job(On(node) + command);
  const Command explain =
      Nvtap({"explain", "--json", "--duration", "5", "--pid", AwaitNumber(job, "waiting")});
  return FindingsOf(RunCommand(node.Enter() + explain));
}

TEST(Explain, JoinsAPythonJobInAContainerThatSpinsInASynchronise) {
  const TestNode node;
  TestContainer container(
      node, {.command = Job({"stall"}), .gpus = {0}, .mounts = {{JobPath(), JobPath()}}});
  AwaitNumber(container.Start(), "waiting");
  const std::string pid = Cat(container.init_pid());
  const std::vector<Json> stuck =
      Where(FindingsOf(RunCommand(node.Enter() + Nvtap({"explain", "--json", "--pid", pid}))),
            "kind", "stuck");
  ASSERT_THAT(stuck, SizeIs(1));
  EXPECT_EQ(stuck[0]["pid"], pid);
  EXPECT_EQ(stuck[0]["waits_for"], "gpu");
  EXPECT_EQ(stuck[0]["function"], "cuCtxSynchronize");
  EXPECT_THAT(stuck[0].Number("wait_ns"), Ge(2 * kSecondNs));
  EXPECT_THAT(JobFrames(stuck[0]), ElementsAre(JobFrame("wait_for_gpu", "cuCtxSynchronize"),
                                               JobFrame("work", "        wait_for_gpu()")));
  EXPECT_THAT(Contents(Cat("/proc/", pid, "/maps")), Not(HasSubstr("[uprobes]")));
}

TEST(Explain, FindsAThreadThatSleepsInASynchroniseUnlessItGetsOn) {
  const TestNode node;
  const auto stuck_in = [&](const char* name) {
    const Child job(On(node) + Job({name}));
    const Command explain = Nvtap({"explain", "--json", "--pid", AwaitNumber(job, "waiting")});
    return Where(FindingsOf(RunCommand(node.Enter() + explain)), "kind", "stuck");
  };
  const std::vector<Json> stuck = stuck_in("doze");
  ASSERT_THAT(Column(stuck, "function"), ElementsAre("cuCtxSynchronize"));
  EXPECT_THAT(stuck[0].Number("wait_ns"), Ge(kSecondNs));
  EXPECT_THAT(JobFrames(stuck[0]), Contains(JobFrame("wait_for_gpu", "cuCtxSynchronize")));
  EXPECT_THAT(stuck_in("nap"), IsEmpty());
}

TEST(Explain, JoinsAJobThatCompilesPtxAndSparesOneThatComputes) {
  const TestNode node;
  const auto findings_in = [&](const char* name) {
    return FindingsOnJoining(node, Command{"CUDA_CACHE_DISABLE=1"} + Job({name}));
  };
  const std::vector<Json> stuck = findings_in("compile_ptx");
  ASSERT_THAT(Column(stuck, "message"), ElementsAre(HasSubstr("has been compiling PTX")));
  EXPECT_THAT(JobFrames(stuck[0]), Contains(JobFrame("compile_ptx", "# compiles")));
  EXPECT_THAT(findings_in("compute"), IsEmpty());
}

TEST(Explain, BlamesAHostFunctionThatSleepsOrWaitsForPythonsLockIfTheJobWaitsForIt) {
  const TestNode node;
  const std::vector<Json> asleep = FindingsOnJoining(node, Job({"call_back", "wait"}));
  ASSERT_THAT(Column(asleep, "waits_for"), ElementsAre("host", "gpu"));
  EXPECT_THAT(JobFrames(asleep[0]), ElementsAre(JobFrame("sleep", "# in the host function")));
  EXPECT_THAT(asleep[1]["advice"], HasSubstr("host function of thread " + asleep[0]["tid"]));

  const std::vector<Json> locked = FindingsOnJoining(node, Job({"hold_lock"}));
  ASSERT_THAT(Column(locked, "waits_for"), ElementsAre("host", "gpu"));
  EXPECT_THAT(Frames(locked[0], "function"), Contains("PyGILState_Ensure"));

  EXPECT_THAT(FindingsOnJoining(node, Job({"call_back"})), IsEmpty());
}

// Both spin in the same call nearly all the time.
TEST(Explain, FindsAThreadThatWaitsForRoomToLaunchUnlessTheGpuIsOnlySlow) {
  const TestNode node(Cgroups::kV2, {"--pushes-per-ms", "1"});
  const std::vector<Json> stuck = FindingsOnJoining(node, Job({"fill_queue", "blocked"}));
  ASSERT_THAT(Column(stuck, "function"), ElementsAre("cuMemsetD8Async"));
  EXPECT_THAT(JobFrames(stuck[0]), Contains(JobFrame("fill_queue", "# fills")));
  EXPECT_THAT(stuck[0]["advice"], HasSubstr("a queue is full"));
  EXPECT_THAT(FindingsOnJoining(node, Job({"fill_queue"})), IsEmpty());
}

// Such a job sends no events, so the capture dozes too.
TEST(Explain, KnowsOfASleepThatASignalEndsBetweenTwoLooks) {
  const ScratchDir dir;
  const std::string trace = dir.Path("run.pcapng");
  Child run(UnderLibcuda() + Nvtap({"trace", "--stacks", "-w", trace, "--"}) + Job({"doze"}));
  const auto job = static_cast<pid_t>(std::stoi(AwaitNumber(run, "waiting")));
  ASSERT_TRUE(
      WaitUntil([&] { return Value(run.out(), ContainsRegex(" sleep [^\n]*\n(.|\n)* sleep ")); }));
  std::this_thread::sleep_for(std::chrono::milliseconds(700));
  kill(job, SIGTERM);
  run.Wait();
  EXPECT_THAT(Column(FindingsOf(RunCommand(Nvtap({"explain", "--json", trace}))), "function"),
              ElementsAre("cuCtxSynchronize"));
}

// Its exports jump to code that has no symbol.
TEST(Explain, FindsAThreadThatSleepsInAnOldLibcudaAndNoneOfLibcudasOwn) {
  const TestNode node(Cgroups::kV2, {}, DebianLibcudaVersion());
  const Child job(On(node) + Job({"doze"}));
  const Command explain = Nvtap({"explain", "--json", "--pid", AwaitNumber(job, "waiting")});
  const std::vector<Json> stuck =
      Where(FindingsOf(RunCommand(node.Enter() + explain)), "kind", "stuck");
  ASSERT_THAT(Column(stuck, "function"), ElementsAre("cuCtxSynchronize"));
  EXPECT_THAT(JobFrames(stuck[0]), Contains(JobFrame("wait_for_gpu", "cuCtxSynchronize")));
}

// libcuda pauses after the first answer, and spins on the second.
TEST(Explain, JoinsAJobThatTheDriverKeepsTellingToRetry) {
  for (const auto& [name, answer] :
       {std::pair("NV01_DEVICE_0", "NV_ERR_BUSY_RETRY"), std::pair("UVM_REGISTER_GPU", "EAGAIN")}) {
    const TestNode node(Cgroups::kV2, {"--fail", Cat(name, "=", answer)});
    const Child job(On(node) + Workload({"context"}));
    const std::string pid = Cat(job.pid());
    ASSERT_TRUE(WaitUntil([&] { return HasControlDeviceOpen(job); }));
    const std::vector<Json> stuck =
        Where(FindingsOf(RunCommand(node.Enter() + Nvtap({"explain", "--json", "--pid", pid}))),
              "kind", "stuck");
    ASSERT_THAT(Column(stuck, "message"), ElementsAre(HasSubstr(Cat("to retry ", name))));
    EXPECT_THAT(stuck[0]["evidence.0"], HasSubstr(answer));
    EXPECT_EQ(stuck[0]["waits_for"], "driver");
    const auto shown_by = [&](const Command& command) {
      return RunCommand(node.Enter() + Nvtap(command + Command{"--duration", "3", "--pid", pid}))
          .out;
    };
    EXPECT_THAT(shown_by({"trace", "--summary"}),
                ContainsRegex(Cat("Still in the driver\n[^\n]*", name)));
    EXPECT_THAT(shown_by({"top", "--batch"}), ContainsRegex(Cat(" 1 +0  ", name)));
  }
}

TEST(Explain, JoinsAClientThatMpsDoesNotAnswer) {
  const ScratchDir dir;
  const TestNode node(Cgroups::kV2, {}, DebianLibcudaVersion());
  const Command with_mps = On(node) + Command{"CUDA_MPS_PIPE_DIRECTORY=" + dir.Path(),
                                              "CUDA_MPS_LOG_DIRECTORY=" + dir.Path()};
  const std::string control = NvidiaFolder(node.driver()) + "/nvidia-cuda-mps-control";
  const Child daemon(with_mps + Command{control, "-f"});
  const Command ask = with_mps + Command{"sh", "-c", "echo get_server_list | " + control};
  ASSERT_TRUE(WaitUntil([&] { return RunCommand(ask).status == 0; }));
  kill(daemon.pid(), SIGSTOP);
  const Child job(with_mps + Workload({"context"}));
  ASSERT_TRUE(WaitUntil([&] { return IsInSyscall(job, SYS_recvmsg); }));
  const std::vector<Json> findings =
      FindingsOf(RunCommand(node.Enter() + Nvtap({"explain", "--json", "--pid", Cat(job.pid())})));
  ASSERT_THAT(Column(findings, "kind"), ElementsAre("stuck"));
  EXPECT_THAT(findings[0]["advice"], HasSubstr("MPS"));
}

TEST(Explain, JoinsAProcessThatIsBlockedInOpeningAGpuAndSeesItGoOn) {
  const TestNode node(Cgroups::kV2, {"--hang", "open@2"}, DebianLibcudaVersion());
  const Child job(On(node) + Command{NvidiaFolder(node.driver()) + "/nvidia-smi", "-L"});
  const std::string pid = Cat(job.pid());
  ASSERT_TRUE(WaitUntil([&] { return HasControlDeviceOpen(job) && IsInSyscall(job, SYS_openat); }));
  const std::vector<Json> findings =
      FindingsOf(RunCommand(node.Enter() + Nvtap({"explain", "--json", "--pid", pid})));
  ASSERT_THAT(Column(findings, "waits_for"), ElementsAre("driver"));
  EXPECT_THAT(findings[0]["evidence.0"], HasSubstr("open of /dev/nvidia0 did not return"));

  Child tracer(node.Enter() + Nvtap({"trace", "--json", "--pid", pid}));
  ASSERT_TRUE(WaitUntil([&] { return tracer.out().find("/dev/nvidia0") != std::string::npos; }));
  kill(node.stand_in_pid(), SIGUSR1);
  const std::vector<Json> opens =
      Where(Where(JsonLines(tracer.Wait().out), "type", "open"), "path", "/dev/nvidia0");
  ASSERT_THAT(opens.size(), Ge(2));
  EXPECT_THAT(opens[0]["marks.0"], "in_flight");
  EXPECT_THAT(opens[1]["marks.0"], "was_in_flight");
  EXPECT_EQ(opens[1]["ts_ns"], opens[0]["ts_ns"]);
  EXPECT_THAT(opens[1].Number("file"), Ge(1));
}

TEST(Explain, FindsTheStuckWorkerOfALauncherOfWhichTraceOnlyWarns) {
  const TestNode node;
  const Command launcher = {"sh", "-c", "\"$@\"; true", "sh"};
  const Child job(On(node) + launcher + launcher + Job({"doze"}));
  const std::string worker = AwaitNumber(job, "waiting");
  const Command selection = {"--json", "--pid", Cat(job.pid())};
  const Outcome explained = RunCommand(node.Enter() + Nvtap(Command{"explain"} + selection));
  EXPECT_THAT(Column(Where(FindingsOf(explained), "kind", "stuck"), "pid"), ElementsAre(worker));
  const Outcome traced =
      RunCommand(node.Enter() + Nvtap(Command{"trace", "--duration", "10ms"} + selection));
  EXPECT_THAT(traced.err, HasSubstr(Cat("are not followed; add --pid ", worker, "\n")));
  kill(std::stoi(worker), SIGKILL);
}

TEST(Explain, SaysThatAProcessIsStoppedInPlaceOfWhatItWaitedFor) {
  const TestNode node;
  const Child job(On(node) + Job({"doze"}));
  const std::string pid = AwaitNumber(job, "waiting");
  const auto explain = [&] {
    const Command command = Nvtap({"explain", "--json", "--pid", pid});
    return Column(FindingsOf(RunCommand(node.Enter() + command)), "message");
  };
  kill(job.pid(), SIGSTOP);
  EXPECT_THAT(explain(), ElementsAre(StartsWith("The process has been stopped by a signal for")));
  kill(job.pid(), SIGCONT);
  ASSERT_EQ(ptrace(PTRACE_ATTACH, job.pid(), nullptr, nullptr), 0);
  waitpid(job.pid(), nullptr, 0);
  EXPECT_THAT(explain(), ElementsAre(StartsWith("The process has been held by a debugger for")));
  ptrace(PTRACE_DETACH, job.pid(), nullptr, nullptr);
  const std::string cgroup = node.Path("/sys/fs/cgroup" + node.cgroup());
  std::filesystem::create_directory(cgroup);
  std::ofstream(cgroup + "/cgroup.procs") << pid;
  std::ofstream(cgroup + "/cgroup.freeze") << 1;
  EXPECT_THAT(explain(), ElementsAre(StartsWith("The process has been frozen with its cgroup")));
  std::ofstream(cgroup + "/cgroup.freeze") << 0;
}

// The first process of a PID namespace cannot end until the others have been waited for.
TEST(Explain, FindsAProcessThatIsStuckInItsExit) {
  const auto first_child_of = [](const Child& parent) {
    std::string pids;
    EXPECT_TRUE(WaitUntil([&] {
      pids = Contents(Cat("/proc/", parent.pid(), "/task/", parent.pid(), "/children"));
      return !pids.empty();
    }));
    return pids.substr(0, pids.find(' '));
  };
  const Child outer({"unshare", "--pid", "--kill-child", "sleep", "600"});
  const std::string init = first_child_of(outer);
  const Child visitor({"nsenter", "--pid", "--target", init, "sleep", "600"});
  first_child_of(visitor);
  kill(visitor.pid(), SIGSTOP);
  waitpid(visitor.pid(), nullptr, WUNTRACED);
  kill(std::stoi(init), SIGKILL);
  const std::vector<Json> findings =
      FindingsOf(RunCommand(UnderStandIn() + Nvtap({"explain", "--json", "--pid", init})));
  kill(visitor.pid(), SIGCONT);
  ASSERT_THAT(Column(findings, "waits_for"), ElementsAre("exit"));
  EXPECT_EQ(findings[0]["pid"], init);
  EXPECT_THAT(findings[0]["message"], StartsWith("The process has been stuck in its exit for"));
}

TEST(Explain, FindsNothingInTheQueuesOfAHealthyJobThatItJoins) {
  const TestNode node;
  const Child job(On(node) + Job({"nap"}));
  const Outcome run = RunCommand(node.Enter() + Nvtap({"explain", "--json", "--queues", "--pid",
                                                       AwaitNumber(job, "waiting")}));
  EXPECT_THAT(run.err, HasSubstr("it ran before the capture began"));
  EXPECT_THAT(FindingsOf(run), IsEmpty());
}

// That driver's queues cannot be read.
TEST(Explain, CountsUnseenQueuesOnlyAgainstAProcessThatDidNotSucceed) {
  const Command explain =
      UnderLibcuda(DebianLibcudaVersion()) + Nvtap({"explain", "--queues", "--"});
  const Outcome healthy = RunCommand(explain + Workload({"context"}));
  EXPECT_EQ(healthy.status, 0) << healthy.out;
  EXPECT_THAT(healthy.err, HasSubstr("queues are not seen"));
  EXPECT_THAT(RunCommand(explain + Job({"die", "SIGABRT"})).out,
              AllOf(ContainsRegex("^1\\. .*queues are not seen"),
                    ContainsRegex("\nNo other findings. Process [0-9]+ died of SIGABRT")));
}

TEST(Explain, AWaitInTheDriverRunsToTheEndOfTheCapture) {
  const ScratchDir dir;
  const std::string trace = dir.Path("run.pcapng");
  const TestNode node(Cgroups::kV2, {"--hang", "UVM_CREATE_EXTERNAL_RANGE"});
  const Child job(On(node) + Workload({"context"}));
  const std::string pid = Cat(job.pid());
  // Its number is 0x49.
  ASSERT_TRUE(WaitUntil([&] {
    return Contents(Cat("/proc/", pid, "/syscall")).find(" 0x49 ") != std::string::npos;
  }));
  const std::vector<Json> stuck =
      Where(FindingsOf(RunCommand(node.Enter() + Nvtap({"explain", "--json", "--pid", pid,
                                                        "--duration", "2", "-w", trace}))),
            "kind", "stuck");
  ASSERT_THAT(Column(stuck, "request"), ElementsAre("UVM_CREATE_EXTERNAL_RANGE"));
  EXPECT_THAT(Frames(stuck[0], "function"),
              AllOf(Contains(StartsWith("cuCtxCreate")), Contains("main")));
  const std::string wait_ns = stuck[0]["wait_ns"];
  EXPECT_THAT(stuck[0].Number("wait_ns"), Ge(2 * kSecondNs));
  EXPECT_EQ(JsonLines(RunCommand(Nvtap({"read", "--summary", "--json", trace})).out)
                .back()["in_flight.0.duration_ns"],
            wait_ns);
  EXPECT_THAT(RunCommand(Nvtap({"export", trace, "-o", "-"})).out,
              HasSubstr("\"duration_ns\":" + wait_ns));
}

}  // namespace
}  // namespace nvtap
