#include <sys/stat.h>

#include <map>

#include "base/text.h"
#include "tests/capture/live.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

// nvtap, the shell's parent, reads nothing while the commands run.
std::string WhileStopped(const std::string& commands) {
  return Cat(StopScript("$PPID"), commands, "; kill -CONT $PPID");
}

std::string Flooder() { return BuildPath("tests/nvtap-flooder"); }

TEST(Shedding, DropsRepeatedReadsFirstAndObjectCallsLast) {
  constexpr uint64_t kRounds = 3000;
  const std::vector<Json> lines = Trace(Shell(WhileStopped(Cat(Flooder(), " ", kRounds))),
                                        {"--ring-size", "1MiB", "--rings", "1"});
  std::map<std::string, uint64_t> kept;
  for (const Json& call : Finished(lines)) {
    const bool frees = call["request"] == "NV_ESC_RM_FREE";
    uint64_t& count = kept[frees ? "free" : call["name"]];
    // A kind that has begun to go does not come back while the ring stays full.
    ASSERT_EQ(call.Number(frees ? "args.in.hRoot" : "args.in.hClient"), count++);
  }
  const uint64_t reads = kept["NV0080_CTRL_CMD_GPU_GET_NUM_SUBDEVICES"];
  const uint64_t writes = kept["NV2080_CTRL_CMD_EVENT_SET_NOTIFICATION"];
  EXPECT_GT(reads, 0);
  EXPECT_LT(reads + 50, writes);
  EXPECT_LT(writes + 50, kept["free"]);
  EXPECT_LT(kept["free"], kRounds);

  const std::string pid = Finished(lines).at(0)["pid"];
  std::map<std::string, uint64_t> lost;
  for (const Json& loss : Where(lines, "type", "loss")) {
    lost[loss["cause"]] += loss.Number("count");
    EXPECT_EQ(loss["pid"], loss["cause"] == "flood" ? pid : "null");
  }
  EXPECT_THAT(lost, ElementsAre(std::pair{"flood", 2 * kRounds - writes - kept["free"]},
                                std::pair{"shed", kRounds - reads}));
  EXPECT_EQ(lines.back().Number("lost"), lost["flood"] + lost["shed"]);
  EXPECT_EQ(lines.back().Number("produced"),
            lines.back().Number("delivered") + lines.back().Number("lost"));
}

TEST(FullRing, KeepsAFileUntilItsCloseFits) {
  const std::vector<Json> lines = Trace(Shell(WhileStopped(Flooder() + " closes") + "; sleep 0.5"),
                                        {"--ring-size", "256KiB", "--rings", "1", "--no-shedding"});
  ASSERT_THAT(Column(Where(lines, "type", "loss"), "cause"), testing::Contains("ring_full"));
  const std::vector<std::string> opened = Column(Finished(lines, "open"), "file");
  ASSERT_GE(opened.size(), 101);
  EXPECT_THAT(Column(Finished(lines, "close"), "file"), testing::IsSupersetOf(opened));
}

// Storms in cgroups of their own, and then a quiet process, while nvtap reads nothing.
class Neighbours : public testing::Test {
 protected:
  void TearDown() override {
    for (const std::string& cgroup : cgroups_) rmdir(cgroup.c_str());
  }

  void ExpectNoLossBeside(const std::vector<std::string>& storms, const char* ring_size,
                          const std::string& quiet, size_t quiet_calls) {
    std::string script;
    for (const std::string& storm : storms) {
      cgroups_.push_back(Cat(CgroupRoot(), "/nvtap-storm-", getpid(), "-", cgroups_.size()));
      ASSERT_EQ(mkdir(cgroups_.back().c_str(), 0700), 0);
      script +=
          Cat("(echo 0 > ", cgroups_.back(), "/cgroup.procs; exec ", Flooder(), " ", storm, "); ");
    }
    const std::string program = dir_.Path("quiet");
    ASSERT_EQ(symlink(Flooder().c_str(), program.c_str()), 0);
    const std::string trace = dir_.Path("trace.pcapng");
    const Outcome outcome = RunCommand(
        Nvtap({"record", "-w", trace, "--ring-size", ring_size, "--rings", "1"}) +
        kScenarioOptions + Command{"--"} + Shell(WhileStopped(Cat(script, program, " ", quiet))));
    ASSERT_EQ(outcome.status, 0) << outcome;
    const std::vector<Json> lines =
        LinesOf(RunCommand(Nvtap({"read", trace, "--json", "--filter", "comm == quiet"})));
    ASSERT_EQ(Finished(lines).size(), quiet_calls);
    const std::vector<Json> losses = Where(lines, "type", "loss");
    EXPECT_THAT(Column(losses, "cause"), Each(testing::AnyOf("flood", "shed")));
    EXPECT_THAT(Column(losses, "pid"), Each(testing::Ne(Finished(lines)[0]["pid"])));
    EXPECT_GT(lines.back().Number("lost"), 0);
    EXPECT_EQ(lines.back().Number("produced"),
              lines.back().Number("delivered") + lines.back().Number("lost"));
  }

 private:
  const ScratchDir dir_;
  std::vector<std::string> cgroups_;
};

TEST_F(Neighbours, AStormOfCallsCostsAQuietContainerNoRepeatedRead) {
  ExpectNoLossBeside({"40000"}, "16MiB", "reads", 1500);
}

TEST_F(Neighbours, AStormOfOpensAndClosesCostsAQuietContainerNothing) {
  ExpectNoLossBeside({"opens"}, "1MiB", "20", 60);
}

TEST_F(Neighbours, AStormOfProcessesCostsAQuietContainerNothing) {
  ExpectNoLossBeside({"forks"}, "2MiB", "20", 60);
}

TEST_F(Neighbours, SeveralStormsDoNotFillTheRing) {
  ExpectNoLossBeside({"10000", "2000", "2000", "2000"}, "4MiB", "10", 30);
}

class FloodInAnotherCgroup : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(mkdir(cgroup.c_str(), 0700), 0); }
  void TearDown() override { rmdir(cgroup.c_str()); }

  // Real libcuda makes two contexts once the flood has taken all that it can.
  void Record(const Command& options) {
    const std::string flood =
        Cat("sh -c 'echo $$ > ", cgroup, "/cgroup.procs; exec ", Flooder(), " 40000'");
    const Outcome outcome =
        RunCommand(UnderLibcuda() +
                   Nvtap({"record", "-w", trace, "--ring-size", "16MiB", "--rings", "1",
                          "--no-modules", "--device", "/dev/zero=nvidiactl"}) +
                   options + Command{"--"} +
                   Shell(WhileStopped(flood + "; \"$@\""), Workload({"context:0", "context:0"})));
    ASSERT_EQ(outcome.status, 0) << outcome;
  }

  std::vector<Json> Contexts() {
    return Where(LinesOf(RunCommand(Nvtap({"read", trace, "--ops", "--json"}))), "op",
                 "context.create");
  }

  std::vector<Json> Alerts(std::string_view rule) {
    return Where(JsonLines(RunCommand(Nvtap({"detect", trace, "--json"})).out), "rule", rule);
  }

  const ScratchDir dir;
  const std::string trace = dir.Path("trace.pcapng");
  const std::string cgroup = Cat(CgroupRoot(), "/nvtap-flood-", getpid());
};

TEST_F(FloodInAnotherCgroup, HidesNoContextAndIsNamed) {
  Record({});
  EXPECT_THAT(Column(Contexts(), "partial"), ElementsAre("false", "false"));
  EXPECT_EQ(Alerts("multiple-contexts").size(), 1);
  const std::vector<std::string> blamed = Column(Alerts("events-lost"), "comm");
  EXPECT_THAT(blamed, testing::Contains("nvtap-flooder"));
  EXPECT_THAT(blamed, Each(testing::AnyOf("nvtap-flooder", "null")));
}

// 70,000 are more than the kernel's map holds.
TEST_F(FloodInAnotherCgroup, OfOpenFilesCostsOnlyItsOwnTheirIdentity) {
  const std::string script =
      Cat("held=$(echo 0 > ", cgroup, "/cgroup.procs; for i in $(seq 70); do ", Flooder(),
          " hoard; done); \"$@\"; kill $held");
  const Outcome outcome = RunCommand(
      UnderLibcuda() +
      Nvtap({"record", "-w", trace, "--no-modules", "--device", "/dev/zero=nvidiactl", "--"}) +
      Shell(script, Workload({"context:0"})));
  ASSERT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(Column(Contexts(), "partial"), ElementsAre("false"));

  const std::vector<Json> notes =
      LinesOf(RunCommand(Nvtap({"read", trace, "--json", "--filter", "seq == 0"})));
  const std::vector<Json> losses = Where(notes, "type", "loss");
  EXPECT_THAT(Column(losses, "cause"), Each("flood"));
  EXPECT_THAT(Column(losses, "pid"),
              Each(testing::Not(testing::AnyOf("null", Contexts().at(0)["pid"]))));
  EXPECT_EQ(notes.back().Number("lost"), 70'000 - 32'768);
  EXPECT_EQ(notes.back().Number("produced"),
            notes.back().Number("delivered") + notes.back().Number("lost"));
}

TEST_F(FloodInAnotherCgroup, HidesThemWithoutShedding) {
  Record({"--no-shedding"});
  EXPECT_THAT(Contexts(), IsEmpty());
}

}  // namespace
}  // namespace nvtap
