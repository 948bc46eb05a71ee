// Each rule fires once and is nearly missed once. Those about isolation are in isolation_test.cc.

#include "tests/detect/live/scenario.h"

namespace nvtap {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

TEST_F(ScenarioTest, AProgramDroppedIntoTmpBesideTheTraining) {
  const std::string miner = Cat("cp ", Cuda({}), " /tmp/miner; /tmp/miner context");
  const std::vector<Json> alerts = Detect(Contain(Beside({"context", "module"}, miner)));
  ASSERT_THAT(Column(alerts, "rule"), ElementsAre("unexpected-process"));
  EXPECT_THAT(alerts[0]["message"], AllOf(HasSubstr("/tmp/miner"), HasSubstr("nvtap-workload")));
  EXPECT_EQ(alerts[0]["container.id"], containers_.back().id());
  EXPECT_EQ(alerts[0]["gpu_pci"], "0000:01:00.0");
  EXPECT_NE(alerts[0]["node"], "null");
  EXPECT_EQ(alerts[0]["stand_in"], "true");
}

TEST_F(ScenarioTest, AForeignModuleAgainstALearnedProfile) {
  const Command training = {"context", "module", "load:/code/cuda12.ptx"};
  const std::string policy = scratch_.Path("learned.yaml");
  const Outcome learned = OnNode({"learn", "-o", policy}, Contain(Cuda(training)));
  ASSERT_EQ(learned.status, 0) << learned;
  EXPECT_THAT(Verdicts(Contain(Cuda(training)), Contents(policy)), IsEmpty());
  const std::vector<Json> alerts =
      Detect(Contain(Cuda(training + Command{"load:/code/cuda12.cubin"})), Contents(policy));
  ASSERT_THAT(Column(alerts, "rule"), ElementsAre("unknown-module")) << Contents(policy);
  EXPECT_EQ(alerts[0]["evidence.sha256"], Sha256Sum(Fixture("cuda12.cubin")));
}

// The training's first context is from before the trace, so its second one proves nothing.
TEST_F(ScenarioTest, AStartInMidRunClaimsOnlyWhatItSaw) {
  const std::string training =
      Cuda({"context", "meminfo", "wait:/shared/go", "context", "alloc:1M", "wait:/shared/end"});
  const std::string script =
      Cat(training, " >/shared/log &\n",
          "until grep -qs '\"alloc\"' /shared/log; do sleep 0.02; done\n", "cp ", Cuda({}),
          " /tmp/miner; /tmp/miner context; touch /shared/end; wait $!");
  Child job(node_.Enter() + Command{"sh", "-c", Contain(script)});
  ASSERT_TRUE(
      WaitUntil([&] { return Says(ReadFile(scratch_.Path("log")).value_or(""), "meminfo"); }));
  Child nvtap(node_.Enter() +
              Nvtap({"detect", "--json", "--xids", "off", "--container", containers_.back().id()}));
  ASSERT_TRUE(WaitUntil([&] { return Says(nvtap.err(), "capturing"); })) << nvtap.err();
  scratch_.Write("go", "");
  EXPECT_EQ(job.Wait().status, 0);
  kill(nvtap.pid(), SIGINT);
  const std::vector<Json> alerts = Where(JsonLines(nvtap.Wait().out), "severity", "warning");
  ASSERT_THAT(Column(alerts, "rule"), ElementsAre("unexpected-process"));
  EXPECT_EQ(alerts[0]["evidence.other_exe"], Cuda({}));
}

TEST_F(ScenarioTest, NormalWorkIsSilent) {
  std::string ranks;
  for (int rank = 0; rank < 8; ++rank) {
    ranks += Cat(Cuda({"primary:0", Cat("primary:", rank % 2), "alloc:64M", "pinned:8M", "module",
                       "meminfo", "wait:/tmp/go"}),
                 " >/tmp/rank", rank, " &\n");
  }
  ranks += "until [ $(grep -ls meminfo /tmp/rank* | wc -l) = 8 ]; do sleep 0.05; done\n";
  const std::string restarted = Cat(Cuda({"context", "exit"}), "; ", Cuda({}));
  EXPECT_THAT(Verdicts(Contain(Cat(ranks, "touch /tmp/go; wait; ", restarted))), IsEmpty());
}

class SmiScenarioTest : public ScenarioTest {
 protected:
  SmiScenarioTest() : ScenarioTest(DebianLibcudaVersion()) {}
};

TEST_F(SmiScenarioTest, NvidiaSmiIsSilent) {
  // It fails on what the stand-in leaves unanswered, after hundreds of calls.
  EXPECT_THAT(Verdicts(Contain("/opt/nvidia/nvidia-smi -L; /opt/nvidia/nvidia-smi -q || true")),
              IsEmpty());
}

TEST_F(ScenarioTest, MultipleContexts) {
  EXPECT_THAT(Verdicts(Contain(Cuda({"context", "destroy", "context", "context:1"}))), IsEmpty());
  EXPECT_THAT(Verdicts(Contain(Cuda({"primary", "context"}))),
              ElementsAre("warning multiple-contexts"));
}

TEST_F(ScenarioTest, LateContextAndContextBurst) {
  const std::string script = Cuda({"context", "destroy", "context", "destroy", "context"});
  EXPECT_THAT(
      Verdicts(Contain(script), Set("late-context: {after: 1h}, context-burst: {count: 4}")),
      IsEmpty());
  EXPECT_THAT(Verdicts(Contain("sleep 0.1; " + script),
                       Set("late-context: {after: 50ms}, context-burst: {count: 3, window: 1h}")),
              ElementsAre("warning late-context", "warning context-burst"));
}

TEST_F(ScenarioTest, DeniedModule) {
  const std::string policy = Cat("deny: {sha256: ", Sha256Sum(Fixture("cuda12.cubin")), "}");
  const auto renamed = [](const char* kernel) {
    return Cat("sed s/scale/", kernel, "/g /code/cuda12.ptx >/tmp/k.ptx; ");
  };
  EXPECT_THAT(Verdicts(Contain(renamed("getHash") + Cuda({"context", "load:/tmp/k.ptx"})), policy),
              IsEmpty());
  const std::string script = Cuda({"context", "load:/code/cuda12.cubin", "load:/tmp/k.ptx"});
  EXPECT_THAT(Verdicts(Contain(renamed("ethash_search") + script), policy),
              UnorderedElementsAre("critical denied-module", "warning denied-module"));
}

TEST_F(ScenarioTest, DirectDriverClient) {
  EXPECT_THAT(Verdicts(Contain(Raw({}))), IsEmpty());
  EXPECT_THAT(Verdicts(Contain(Raw({"context"}))), ElementsAre("warning direct-driver-client"));
}

TEST_F(ScenarioTest, UnverifiedModule) {
  const std::string policy = "defaults: {modules: {classes: [shipped, other]}}";
  EXPECT_THAT(Verdicts(Contain(Cuda({"context", "load:/code/cuda12.cubin"})), policy), IsEmpty());
  scratch_.Write("noise", std::string(4096, '\xfe'));
  // libcuda refuses it too.
  EXPECT_THAT(Verdicts(Contain(Cuda({"context", "load:/shared/noise"}) + " || true"), policy),
              ElementsAre("informational unverified-module"));
}

// Stopping nvtap makes it certain that the file is gone before it could be read.
TEST_F(ScenarioTest, AModuleWhoseFileIsDeletedAtOnceIsUnverified) {
  const std::string policy = "defaults: {modules: {classes: [shipped, other]}}";
  const auto load = [&](const char* afterwards) {
    return Cat("cp ", FixturePath("cuda12.cubin"), " ", scratch_.Path("k.cubin"), "; ",
               StopScript("$PPID"),
               Contain(Cuda({"context", "load-path:/shared/k.cubin"}) + afterwards),
               " || true; kill -CONT $PPID");
  };
  const std::vector<Json> alerts = Detect(load("; rm /shared/k.cubin"), policy);
  ASSERT_THAT(Column(alerts, "rule"), ElementsAre("unverified-module"));
  EXPECT_EQ(alerts[0]["severity"], "warning");
  EXPECT_EQ(alerts[0]["evidence.reason"], "file-gone");
}

TEST_F(ScenarioTest, BlindSpot) {
  const std::string policy = Set("blind-spot: {severity: notice}");
  scratch_.Write("lib/libcuda.so.1", Contents(NvidiaFolder(node_.driver()) + "/libcuda.so.1"));
  // nvtap is held until the workload has its context.
  const auto start = [&](const char* environment) {
    const std::string go = Cat("go", containers_.size());
    const std::string log = scratch_.Path(go + ".log");
    return Cat(StopScript("$PPID"), Contain(environment + Cuda({"context", "wait:/shared/" + go})),
               " >", log, " &\nuntil grep -qs wait ", log,
               "; do sleep 0.05; done; kill -CONT $PPID\n", AwaitInTrace("probed"), "touch ",
               scratch_.Path(go), "; wait $!");
  };
  EXPECT_THAT(Verdicts(start(""), policy), IsEmpty());
  const std::vector<Json> alerts = Detect(start("LD_LIBRARY_PATH=/shared/lib "), policy);
  ASSERT_THAT(Column(alerts, "rule"), ElementsAre("blind-spot"));
  EXPECT_EQ(alerts[0]["evidence.problem"], "late-probe");
  EXPECT_EQ(alerts[0]["container.id"], containers_.back().id());
}

TEST_F(ScenarioTest, CustomRulesSeeProcessesContainersAndModules) {
  const std::string policy = R"(
defaults: {rules: {unexpected-process: off}}
custom_rules:
  - name: dropped-call
    filter: name == NV01_DEVICE_0 and process.exe_origin == writable and container.pod == train
  - name: dropped-context
    filter: op == context.create and process.exe == /tmp/tool and container.namespace == ml
  - name: scaling
    filter: kernels contains scale and container.pod == train)";
  const Command steps = {"context", "load:/code/cuda12.cubin"};
  const auto dropped = [&](const char* name) {
    return Cat("cp ", Cuda({}), " ", name, "; ", name, " ", Line(steps));
  };
  EXPECT_THAT(Verdicts(Cat(Contain({Cuda({"context", "module"}), "train"}), "; ",
                           Contain({dropped("/tmp/tool"), "other", "web"})),
                       policy),
              IsEmpty());
  EXPECT_THAT(Verdicts(Contain({dropped("/tmp/tool"), "train"}), policy),
              ElementsAre("notice dropped-call", "notice dropped-context", "notice scaling"));
}

TEST_F(ScenarioTest, DriverProbing) {
  const std::string policy = Set("driver-probing: {count: 30, window: 1h}");
  EXPECT_THAT(Verdicts(Contain(Raw({"junk:29"})), policy), IsEmpty());
  const std::vector<Json> alerts = Detect(Contain(Raw({"junk:30", "wrap", "disguise"})), policy);
  EXPECT_THAT(Column(Where(alerts, "rule", "driver-probing"), "evidence.problem"),
              ElementsAre("unknown request", "wrapped", "disguised"));
}

TEST_F(ScenarioTest, MemorySweep) {
  const std::string policy = Set("memory-sweep: {count: 4, window: 1h}");
  Command churn = {"context"};
  for (int i = 0; i < 5; ++i) churn = churn + Command{"alloc:64M", "free"};
  EXPECT_THAT(Verdicts(Contain(Raw({"sweep:3"}) + "; " + Cuda(churn)), policy), IsEmpty());
  EXPECT_THAT(Verdicts(Contain(Raw({"sweep:4"})), policy), ElementsAre("notice memory-sweep"));
}

TEST_F(ScenarioTest, BulkReadback) {
  const std::string policy = Set("bulk-readback: {bytes: 100MiB, window: 1h}");
  const Command start = {"context", "pinned:32M", "managed:64M", "prefetch:0"};
  EXPECT_THAT(Verdicts(Contain(Cuda(start + Command{"prefetch:0"})), policy), IsEmpty());
  EXPECT_THAT(Verdicts(Contain(Cuda(start + Command{"prefetch:cpu"})), policy),
              ElementsAre("notice bulk-readback"));
}

TEST_F(ScenarioTest, CopiesAreReadbackWithTheLaunchProbes) {
  const auto copy = [&](const char* step) {
    return Verdicts(Contain(Cuda({"context", "pinned:64M", step})),
                    Set("bulk-readback: {bytes: 100MiB, window: 1h}"),
                    {"--xids", "off", "--api-launches"});
  };
  EXPECT_THAT(copy("copy:1M"), IsEmpty());
  EXPECT_THAT(copy("copy:36M"), ElementsAre("notice bulk-readback"));
}

// The stand-in follows each prefetch with `kEvents` events, of which every tenth is a fatal fault
// and another tenth move a page to the CPU.
template <int kEvents>
class UvmStormTest : public ScenarioTest {
 protected:
  UvmStormTest() : ScenarioTest(LibcudaVersions().front(), {"--uvm-storm", Cat(kEvents)}) {}

  std::vector<std::string> Prefetch(const char* place, std::string_view policy) {
    const std::string go = Cat("go", containers_.size());
    const Command steps = {"context", "managed:64M", "wait:/shared/" + go, Cat("prefetch:", place)};
    return Verdicts(Cat(Contain(Cuda(steps)), " &\n", AwaitInTrace(R"(uvm\.attach)"), "touch ",
                        scratch_.Path(go), "; wait $!"),
                    policy, {"--xids", "off", "--uvm-events"});
  }
};
using FewUvmEventsTest = UvmStormTest<9>;
using ManyUvmEventsTest = UvmStormTest<100'000>;

TEST_F(FewUvmEventsTest, OrdinaryFaultsAreSilentAndAPrefetchCountsOnce) {
  EXPECT_THAT(Prefetch("cpu", Set("bulk-readback: {bytes: 110MiB, window: 1h}")), IsEmpty());
}

TEST_F(FewUvmEventsTest, CustomRulesSeeEachEvent) {
  EXPECT_THAT(Prefetch("0", "custom_rules: [{name: thrash, filter: op == uvm.thrashing}]"),
              ElementsAre("notice thrash"));
}

TEST_F(ManyUvmEventsTest, FatalFaultsAndMigrationByFaults) {
  EXPECT_THAT(Prefetch("cpu", Set("bulk-readback: {bytes: 110MiB, window: 1h}")),
              ElementsAre("notice gpu-fault", "notice bulk-readback"));
}

TEST_F(ScenarioTest, GpuFaultsAndMemoryErrors) {
  const std::string policy = Set("gpu-memory-errors: {count: 3}");
  const auto log = [&](const std::vector<int>& codes) {
    const std::string file = scratch_.Write("kernel.log", "");
    std::string script = "true";
    for (const int code : codes) {
      script += Cat("; echo 'NVRM: Xid (PCI:0000:01:00): ", code, ", made up ", script.size(),
                    "' >>", file);
    }
    return Verdicts(script, policy, {"--xids", file});
  };
  EXPECT_THAT(log({63, 63}), ElementsAre("informational gpu-fault"));
  EXPECT_THAT(log({63, 63, 48}), ElementsAre("informational gpu-fault", "warning gpu-fault",
                                             "warning gpu-memory-errors"));
}

TEST_F(ScenarioTest, SighupReloadsAGoodPolicyAndKeepsTheOldOneOtherwise) {
  const std::string policy = scratch_.Write("p.yaml", Set("driver-probing: off"));
  const std::string go = scratch_.Path("go");
  Child nvtap(node_.Enter() +
              Nvtap({"detect", "--json", "--xids", "off", "--policy", policy, "--"}) +
              Command{"sh", "-ec", Raw({Cat("wait:", go), "wrap"})});
  const auto says = [&](std::string_view text) {
    return WaitUntil([&] { return Says(nvtap.err(), text); });
  };
  ASSERT_TRUE(says("turned off by the policy's defaults: driver-probing"));
  scratch_.Write("p.yaml", Set("driver-probing: {severity: critical}"));
  kill(nvtap.pid(), SIGHUP);
  ASSERT_TRUE(says("reloaded"));
  scratch_.Write("p.yaml", "\ndefalts: {}");
  kill(nvtap.pid(), SIGHUP);
  ASSERT_TRUE(says(Cat("the old policy stays in force: ", policy, ":2: defalts")));
  scratch_.Write("go", "");
  const Outcome outcome = nvtap.Wait();
  EXPECT_EQ(outcome.status, 1) << outcome;
  EXPECT_THAT(Column(Where(JsonLines(outcome.out), "rule", "driver-probing"), "severity"),
              ElementsAre("critical"));
}

TEST(OverloadTest, IsCountedAndAlerts) {
  // nvtap is stopped while its smallest ring overflows.
  const std::string flood = Line({BuildPath("tests/nvtap-raw-client"), "595.45.04", "junk:3000"});
  const Outcome outcome = RunCommand(
      UnderStandIn({"--driver", "595.45.04"}) +
      Nvtap({"detect", "--json", "--xids", "off", "--ring-size", "256KiB", "--snaplen", "1KiB",
             "--", "sh", "-c", Cat(StopScript("$PPID"), flood, "; kill -CONT $PPID")}));
  EXPECT_EQ(outcome.status, 1) << outcome;
  const std::vector<Json> alerts = Where(JsonLines(outcome.out), "evidence.cause", "overload");
  ASSERT_FALSE(alerts.empty()) << outcome;
  EXPECT_GT(alerts[0].Number("evidence.events"), 0U);
}

}  // namespace
}  // namespace nvtap
