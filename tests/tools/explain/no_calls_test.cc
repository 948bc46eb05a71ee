// Runs in which no call reaches the driver, or none that nvtap is told to watch.

#include <filesystem>
#include <thread>

#include "tests/tools/explain/explained.h"

namespace nvtap {
namespace {

using testing::Contains;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

TEST(Explain, NamesTheLibcudaThatARuntimeFindsTooOld) {
  const Command node = UnderLibcuda(DebianLibcudaVersion());
  const std::vector<Json> findings =
      FindingsOf(RunCommand(node + Explain(Job({"ask_version", "13000", "1"}))));
  ASSERT_THAT(Column(findings, "kind"), ElementsAre("old-libcuda"));
  EXPECT_THAT(findings[0]["process.exe"], HasSubstr("/python3"));
  EXPECT_EQ(findings[0]["cuda_version"], "12020");  // As NVIDIA lists it for driver 535.
  EXPECT_THAT(findings[0]["message"],
              HasSubstr(Cat("/libcuda.so.", DebianLibcudaVersion(), ", supports CUDA 12.2,")));

  const Outcome on_cpu = RunCommand(node + Explain(Job({"ask_version", "13000", "0"})));
  EXPECT_THAT(FindingsOf(on_cpu), IsEmpty());
  EXPECT_THAT(on_cpu.err, ContainsRegex("never started CUDA, though.* supports CUDA 12.2,"));

  const Outcome accepted = RunCommand(node + Explain(Job({"ask_version", "12000", "1"})));
  EXPECT_THAT(Column(FindingsOf(accepted), "kind"), Not(Contains("old-libcuda")));
}

TEST(Explain, NamesAStubThatWasLoadedInPlaceOfLibcuda) {
  const std::string folder = BuildPath("tests/tools/explain");
  const std::vector<Json> findings =
      FindingsOf(RunCommand(UnderLibcuda() + Explain(Command{"env", "LD_LIBRARY_PATH=" + folder} +
                                                     Job({"ask_version", "12000", "1"}))));
  ASSERT_THAT(Column(findings, "result"), ElementsAre("CUDA_ERROR_STUB_LIBRARY"));
  EXPECT_EQ(findings[0]["evidence.1"], Cat("its libcuda is ", folder, "/libcuda.so.1"));

  // A script's own path is not known in advance. Which of them wins the race is left open.
  const Outcome late =
      RunCommand(UnderLibcuda() +
                 Explain(Command{"sh", "-c", Cat("LD_LIBRARY_PATH=", folder, " \"$@\""), "sh"} +
                         Job({"ask_version", "12000", "1"})));
  EXPECT_THAT(late.out + late.err, HasSubstr(folder + "/libcuda.so.1"));
}

TEST(Explain, PointsToLibcudaIfACommandFailsWithoutUsingTheDriver) {
  const auto mentions_libcuda = [](const Command& job) {
    return RunCommand(UnderLibcuda() + Explain(job)).err.find("not seen to load libcuda") !=
           std::string::npos;
  };
  EXPECT_TRUE(mentions_libcuda({"false"}));
  EXPECT_FALSE(mentions_libcuda({"true"}));
  EXPECT_FALSE(mentions_libcuda(Job({"no_such_job"})));
  EXPECT_FALSE(mentions_libcuda(Job({"misshape"})));
}

TEST(Explain, TellsAnIdleJobFromAProcessThatHasNoGpu) {
  const TestNode node;
  const Child job(On(node) + Workload({"context", "wait:/nonexistent"}));
  ASSERT_TRUE(WaitUntil([&] { return job.out().find("/nonexistent") != std::string::npos; }));
  const Child other({"sleep", "60"});
  const auto verdict = [&](pid_t pid) {
    return RunCommand(node.Enter() + Nvtap({"explain", "--duration", "0.1", "--pid", Cat(pid)}))
        .out;
  };
  EXPECT_EQ(verdict(job.pid()),
            "No findings, and no call to the driver was seen. A job that polls the GPU is found "
            "stuck only with --queues.\n");
  EXPECT_EQ(verdict(other.pid()), "No findings, but no process that was watched had a GPU open.\n");
}

TEST(Explain, SaysWhenAJobThatPollsCouldHaveHungUnseen) {
  const TestNode node;
  const ScratchDir dir;
  const auto warns = [&](const Command& arguments) {
    const Outcome run = RunCommand(On(node) + Nvtap({"explain"}) + arguments);
    EXPECT_NE(run.out.find("No findings"), std::string::npos) << run.out << run;
    return run.out.find("only with --queues") != std::string::npos;
  };
  const Command waits = Workload({"context", "wait:/nonexistent"});
  const char* stopper = R"("${@:2}" >"$1" & until grep -qs nonexistent "$1"; do sleep 0.02; done
                           kill $!; wait)";
  const std::string trace = dir.Path("stopped.pcapng");
  EXPECT_TRUE(
      warns(Command{"-w", trace, "--", "bash", "-c", stopper, "bash", dir.Path("out")} + waits));
  EXPECT_TRUE(warns({trace}));
  EXPECT_FALSE(warns(Command{"--"} + Workload({"context"})));

  const Child job(On(node) + waits);
  ASSERT_TRUE(WaitUntil([&] { return job.out().find("/nonexistent") != std::string::npos; }));
  EXPECT_TRUE(warns({"--duration", "0.1", "--pid", Cat(job.pid())}));
  EXPECT_FALSE(warns({"--duration", "1", "--queues", "--pid", Cat(job.pid())}));
}

TEST(Explain, WarnsIfTheJobOutlivesTheCommand) {
  const auto said = [](const char* script) {
    return RunCommand(UnderLibcuda() + Explain({"sh", "-c", script})).err;
  };
  EXPECT_THAT(said("sleep 4 >/dev/null 2>&1 &"), HasSubstr("no longer followed"));
  EXPECT_THAT(said("sleep 0.1 &"), Not(HasSubstr("no longer followed")));
}

TEST(Explain, SaysHowToMendACommandLine) {
  const auto said = [](const Command& words) {
    const Outcome run = RunCommand(UnderLibcuda() + Nvtap(Command{"explain"} + words));
    EXPECT_EQ(run.status, 2) << run;
    return run.err;
  };
  EXPECT_THAT(said({"python3", "train.py"}), HasSubstr("put -- before it"));
  EXPECT_THAT(said({"--pid", "41", "42"}), HasSubstr("--pid 41,42"));
  EXPECT_THAT(said({"--", "CUDA_VISIBLE_DEVICES=0", "true"}), HasSubstr("put env before it"));
  std::thread([&] {
    EXPECT_THAT(said({"--pid", Cat(gettid())}), HasSubstr("is a thread"));
  }).join();
}

TEST(Explain, WarnsThatAJobWhichADaemonStartsIsNotSeen) {
  const ScratchDir dir;
  std::filesystem::create_symlink("/bin/true", dir.Path("docker"));
  const auto said = [](const Command& job) {
    return RunCommand(UnderLibcuda() + Explain(job)).err;
  };
  EXPECT_THAT(said({"env", "A=1", dir.Path("docker"), "run"}),
              HasSubstr("docker usually leaves the job to a daemon"));
  EXPECT_THAT(said({"true", "docker"}), Not(HasSubstr("to a daemon")));
}

}  // namespace
}  // namespace nvtap
