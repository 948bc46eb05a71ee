// nvtap watches, and so acts on, only the containers that each test starts.

#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>

#include "absl/strings/str_join.h"
#include "host/containers/containers.h"
#include "host/proc/lineage.h"
#include "service/enforcement/enforcer.h"
#include "tests/service/fleet/saved_scene.h"
#include "tests/support/container.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using testing::HasSubstr;

std::string Line(const Command& command) { return absl::StrJoin(command, " "); }

// An offender, which loads a denied module, beside a neighbour. Both then wait for a file.
class TwoContainers {
 public:
  TwoContainers(Cgroups cgroups, std::string_view settings, const Command& options)
      : node(cgroups),
        offender(node, Spec({"context", "module"})),
        neighbour(node, Spec({"context", "meminfo"})),
        nvtap(node.Enter() +
              Command{"LD_LIBRARY_PATH=" + NvidiaFolder(node.driver()), BuildPath("bin/nvtap"),
                      "detect", "--json", "--xids", "off", "--evidence", dir.Path("evidence"),
                      "--policy",
                      dir.Write("policy.yaml",
                                Cat("deny: {kernels: nothing}\ndefaults: {rules: {denied-module: {",
                                    settings, "}}}"))} +
              options +
              Command{"--", "sh", "-c",
                      Cat("(", Line(neighbour.Run()), "; echo neighbour $?) &\n", "until test -e ",
                          neighbour.rootfs(), "/tmp/log; do sleep 0.02; done\n",
                          Line(offender.Run()), "; echo offender $?; wait")}) {}

  Json AwaitAlert() const {
    std::vector<Json> alerts;
    EXPECT_TRUE(WaitUntil([&] {
      alerts = Where(WholeJsonLines(nvtap.out()), "rule", "denied-module");
      return !alerts.empty() || nvtap.err().find("nvtap: --") != std::string::npos;
    })) << nvtap.err();
    return alerts.at(0);
  }
  bool Says(std::string_view text) const { return nvtap.err().find(text) != std::string::npos; }
  // Lets both go on, and waits until the neighbour has ended.
  void Release() const {
    for (const TestContainer* container : {&offender, &neighbour})
      container->WriteInRoot("tmp/go", "");
    EXPECT_TRUE(WaitUntil([&] { return Says("neighbour"); }));
    EXPECT_TRUE(Says("neighbour 0")) << nvtap.err();
  }

  ScratchDir dir;
  TestNode node;
  TestContainer offender;
  TestContainer neighbour;
  Child nvtap;

 private:
  static ContainerSpec Spec(const Command& steps) {
    return {.command = {"sh", "-c",
                        Cat(Line(Workload(steps + Command{"wait:/tmp/go"})),
                            " >/tmp/log; echo workload $?")},
            .gpus = {0}};
  }
};

class Enforce : public testing::TestWithParam<Cgroups> {};

TEST_P(Enforce, FreezesTheContainerAfterSavingEvidenceAndBeforeTheAlertIsOut) {
  TwoContainers run(GetParam(), "action: freeze", {"--enforce"});
  const Json alert = run.AwaitAlert();
  ASSERT_EQ(alert["action.outcome"], "done") << alert;
  const bool is_v2 = GetParam() == Cgroups::kV2;
  const auto state = [&](const TestContainer& container) {
    return Contents(run.node.Path(
        is_v2 ? Cat("/sys/fs/cgroup", container.cgroup(), "/cgroup.freeze")
              : Cat("/sys/fs/cgroup/freezer", container.cgroup(), "/freezer.self_freezing")));
  };
  EXPECT_EQ(state(run.offender), "1\n");
  EXPECT_EQ(state(run.neighbour), "0\n");
  EXPECT_THAT(RunNvtap({"read", run.dir.Path("evidence/" + alert["evidence_file"])}).out,
              HasSubstr("kernels=[nothing]"));
  EXPECT_THAT(alert["ancestors.0"], testing::EndsWith("sh"));
  EXPECT_THAT(alert["ancestors.1"], testing::EndsWith("/runc"));
  RecordProperty("ms_from_load",
                 Cat((alert.Number("action.ts_ns") - alert.Number("ts_ns")) / 1'000'000));

  run.Release();
  EXPECT_FALSE(run.Says("offender"));
  EXPECT_EQ(RunCommand(run.node.Enter() + Command{"sh", "-c", alert["action.undo"]}).status, 0);
  const Outcome outcome = run.nvtap.Wait();
  EXPECT_THAT(outcome.err, HasSubstr("offender 0"));
  EXPECT_EQ(outcome.status, 1) << outcome;
}

TEST_P(Enforce, KillsTheContainer) {
  TwoContainers run(GetParam(), "action: kill", {"--enforce"});
  EXPECT_EQ(run.AwaitAlert()["action.message"], "killed the container");
  run.Release();
  EXPECT_THAT(run.nvtap.Wait().err, HasSubstr("offender 137"));
}

INSTANTIATE_TEST_SUITE_P(Each, Enforce, testing::Values(Cgroups::kV2, Cgroups::kV1),
                         testing::PrintToStringParamName());

TEST(EnforceOnce, KillsOnlyTheProcessIfAskedTo) {
  TwoContainers run(Cgroups::kHybrid, "action: kill, target: process", {"--enforce"});
  EXPECT_EQ(run.AwaitAlert()["action.message"], "killed the process");
  run.Release();
  EXPECT_THAT(run.nvtap.Wait().err,
              testing::AllOf(HasSubstr("workload 137"), HasSubstr("offender 0")));
}

TEST(EnforceOnce, DoesNothingUnlessAskedTo) {
  TwoContainers run(Cgroups::kV2, "action: kill", {});
  EXPECT_EQ(run.AwaitAlert()["action.message"], "would kill the container");
  run.Release();
  EXPECT_THAT(run.nvtap.Wait().err, HasSubstr("offender 0"));
}

TEST(Enforcer, SparesAReusedPidOrCgroupAndIsLimitedInRate) {
  const TestNode node;
  TestContainer container(node, {.command = {"sleep", "600"}});
  container.Start();
  const uint32_t pid = container.init_pid();
  const uint64_t start_ns =
      BootEpochNs() + BootNsAt(ReadOrigin(RootFolder::Open("/").value(), pid)->start_ticks);
  Enforcer enforcer = Enforcer::Open(node.Path("")).value();
  const auto freeze = [&](Remedy::Target target, uint64_t started_ns, const std::string& id = "c") {
    Alert alert{.process = {{.start_ns = started_ns}, pid},
                .container = {.id = id, .start_ns = started_ns},
                .action = Action{{Remedy::Kind::kFreeze, target}}};
    enforcer.Act(alert, container.cgroup());
    return alert.action->reason.empty() ? alert.action->undo : alert.action->reason;
  };
  using enum Remedy::Target;
  const std::string switch_path = Cat("/sys/fs/cgroup", container.cgroup(), "/cgroup.freeze");
  const auto is_stopped = [&] {
    return Contents(Cat("/proc/", pid, "/stat")).find(") T ") != std::string::npos;
  };

  // The alert is about an earlier process with this pid, in an earlier cgroup with this path.
  EXPECT_EQ(freeze(kContainer, start_ns - 50'000'000), "it has ended");
  EXPECT_THAT(freeze(kProcess, start_ns - 50'000'000), HasSubstr("it has ended"));
  EXPECT_EQ(Contents(node.Path(switch_path)), "0\n");
  EXPECT_FALSE(is_stopped());

  EXPECT_EQ(freeze(kProcess, start_ns), Cat("kill -CONT ", pid));
  EXPECT_TRUE(WaitUntil(is_stopped));
  const std::string thaw = Cat("echo 0 > '", switch_path, "'");
  for (int i = 0; i < 2; ++i) EXPECT_EQ(freeze(kContainer, start_ns), thaw);
  EXPECT_THAT(freeze(kContainer, start_ns), HasSubstr("limit"));
  for (int i = 0; i < 7; ++i) EXPECT_EQ(freeze(kContainer, start_ns, Cat(i)), thaw);
  EXPECT_THAT(freeze(kContainer, start_ns, "eleventh"), HasSubstr("limit"));
  EXPECT_EQ(RunCommand(node.Enter() + Command{"sh", "-c", thaw}).status, 0);
}

}  // namespace
}  // namespace nvtap
