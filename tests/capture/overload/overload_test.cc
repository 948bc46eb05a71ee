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
  return "kill -STOP $PPID; " + commands + "; kill -CONT $PPID";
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
