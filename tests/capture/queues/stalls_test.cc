// Channels that finish nothing, and what explain makes of them.

#include <gmock/gmock.h>

#include <filesystem>

#include "tests/capture/queues/queues_fixture.h"

namespace nvtap {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

class StallsTest : public QueuesTest {
 protected:
  std::vector<Json> FindingsIn(const char* filter) const {
    const std::string part = scratch_.Path("part.pcapng");
    Read({"--filter", filter, "-w", part});
    return JsonLines(RunCommand(Nvtap({"explain", "--json", part})).out);
  }

  // Kills the job once that many channels have stalled and its thread has waited for a while.
  std::vector<Json> ExplainDeadlock(const Command& stand_in, size_t stalls) {
    Child run(stand_in +
              Nvtap({"trace", "--queues", "--json", "--xids", "off", "-w", trace_, "--"}) +
              Python("lazy_deadlock.py") + Command{go_});
    Await(run, [&] {
      const std::vector<Json> lines = WholeJsonLines(run.out());
      return Where(lines, "op", "channel.stall").size() >= stalls &&
             Where(lines, "name", "NV2080_CTRL_CMD_MC_SERVICE_INTERRUPTS").size() >= 3;
    });
    scratch_.Write("go", "");
    run.Wait();
    return Where(JsonLines(RunCommand(Nvtap({"explain", "--json", trace_})).out), "kind", "stuck");
  }
};

TEST_F(StallsTest, SaysAfterWhichKernelAStreamIsStuckAndOnWhat) {
  const std::vector<Json> lines = Run(UnderLibcuda(), {}, {"block:" + go_}, "\"channel.stall\"");
  const Json stall = Where(Where(lines, "op", "channel.stall"), "on", "memory").at(0);
  EXPECT_EQ(stall["kernel"], "alpha");
  EXPECT_EQ(stall["pushes"], "2");
  EXPECT_THAT(
      Read({"--summary", "--filter", "op == channel.stall"}),
      testing::ContainsRegex("is stuck waiting for a value at 0x[0-9a-f]+, after kernel alpha"));
  EXPECT_EQ(Contents(trace_).find("SeCr"), std::string::npos) << "the awaited value";

  // As if its end had been missed. A job that succeeded was not stuck.
  EXPECT_THAT(Column(Where(FindingsIn("op == channel.stall"), "on", "memory"), "kind"),
              ElementsAre("stuck"));
  EXPECT_THAT(Where(FindingsIn("op == channel.stall or type == exit"), "on", "memory"), IsEmpty());
}

TEST_F(StallsTest, BlamesAnotherChannelOnlyIfThatIsStuckToo) {
  Child run(UnderLibcuda() + Tracer({"--filter", "op == channel.stall"}) + Command{"--"} +
            Python("stuck_streams.py") + Command{go_});
  EXPECT_TRUE(WaitUntil([&] { return std::ranges::count(run.out(), '\n') >= 5; })) << run.out();
  scratch_.Write("go", "");
  const std::vector<Json> stalls = Where(JsonLines(run.Wait().out), "op", "channel.stall");
  ASSERT_THAT(Column(stalls, "kernel"),
              testing::UnorderedElementsAre("k1", "k2", "k3", "k4", "k5"));
  const auto after = [&](const char* kernel) { return Where(stalls, "kernel", kernel).at(0); };
  EXPECT_EQ(after("k1")["on"], "host");
  EXPECT_EQ(after("k2")["on"], "memory");
  EXPECT_EQ(after("k3")["on"], "memory");
  EXPECT_EQ(after("k4")["other_channel"], after("k2")["channel"]);
  EXPECT_EQ(after("k5")["other_channel"], after("k2")["channel"]);
  EXPECT_THAT(Read({"--summary", "--filter", "op == channel.stall"}),
              HasSubstr("is stuck waiting for a host function, after kernel k1"));

  const std::vector<Json> findings = Where(FindingsIn("op == channel.stall"), "kind", "stuck");
  ASSERT_THAT(findings, SizeIs(5));
  for (const Json& only_waits : std::span(findings).last(2)) {
    EXPECT_THAT(only_waits["advice"],
                StartsWith(Cat("Start with channel ", after("k2")["channel"], ",")));
  }
}

TEST_F(StallsTest, SaysThatAStreamWaitsForAValueThoughItHasWrittenThatItself) {
  for (const char* how : {"reset", "upper"}) {
    std::filesystem::remove(go_);
    const std::vector<Json> lines =
        RunJob(UnderLibcuda(), {}, Python("own_values.py") + Command{how, go_}, "channel.stall");
    const std::vector<Json> stalls = Where(lines, "op", "channel.stall");
    EXPECT_THAT(Column(Where(stalls, "kernel", "k1"), "on"), ElementsAre("memory")) << how;
  }
}

// libcuda's own channel loads the kernel after the first stream's work, and before the second's.
TEST_F(StallsTest, ExplainsTheDeadlockOfLazyLoadingAndItsCureWorks) {
  const std::vector<Json> stuck = ExplainDeadlock(UnderLibcuda(), 3);
  ASSERT_THAT(
      Column(stuck, "message"),
      ElementsAre(HasSubstr("waiting for the GPU"),
                  testing::MatchesRegex("On the GPU, channels 1, . and . wait for each other.")));
  EXPECT_THAT(stuck[0]["advice"], HasSubstr("finding about a channel"));
  EXPECT_THAT(stuck[1]["evidence.1"], HasSubstr("after kernel k1"));
  EXPECT_THAT(stuck[1]["advice"], HasSubstr("CUDA_MODULE_LOADING=EAGER"));

  const Command cured = Command{"env", "CUDA_MODULE_LOADING=EAGER"} + Python("lazy_deadlock.py");
  EXPECT_EQ(RunCommand(UnderLibcuda() + cured + Command{scratch_.Path("never")}).status, 0);
}

TEST_F(StallsTest, SeesAChannelThatIsStuckAtItsFirstWorkWherePushesAreAligned) {
  const Command blackwell = UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", "b200"});
  EXPECT_THAT(Column(ExplainDeadlock(blackwell, 3), "message"),
              testing::Contains(HasSubstr("wait for each other")));
}

TEST_F(StallsTest, NamesTheSettingThatMakesStreamsShareAChannel) {
  const std::vector<Json> stuck = ExplainDeadlock(
      UnderLibcuda() + Command{"env", "CUDA_MODULE_LOADING=EAGER", "CUDA_DEVICE_MAX_CONNECTIONS=1"},
      1);
  EXPECT_THAT(Column(Where(stuck, "on", "memory"), "advice"),
              ElementsAre(HasSubstr("CUDA_DEVICE_MAX_CONNECTIONS")));
}

}  // namespace
}  // namespace nvtap
