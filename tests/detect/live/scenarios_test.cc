// Each rule fires once and is nearly missed once, through real eBPF capture, in real runc
// containers, with the real libcuda wherever it can do the deed. The driver is the stand-in.

#include <filesystem>
#include <list>

#include "absl/strings/str_join.h"
#include "tests/capture/live.h"
#include "tests/support/container.h"
#include "tests/support/fixtures.h"

namespace nvtap {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

// No word of these tests needs quoting.
std::string Line(const Command& command) { return absl::StrJoin(command, " "); }
std::string Cuda(const Command& steps) { return Line(Workload(steps)); }
std::string Set(std::string_view rule) { return Cat("defaults: {rules: {", rule, "}}"); }

struct Job {
  std::string script;
  std::string pod;  // Empty: a plain runc container.
  std::string space = "ml";
  std::string image = "ml/train:1";
  ContainerSpec spec = {.gpus = {0, 1}};
};

class ScenarioTest : public testing::Test {
 protected:
  explicit ScenarioTest(std::string driver = LibcudaVersions().front())
      : node_(Cgroups::kV2, {"--gpus", "2"}, std::move(driver)) {}

  std::string Raw(const Command& steps) const {
    return Line(Command{BuildPath("tests/nvtap-raw-client"), node_.driver()} + steps);
  }

  // Returns the shell command that runs it. /shared is the same folder in every container.
  std::string Contain(Job job) {
    ContainerSpec& spec = job.spec;
    spec.command = {"sh", "-ec", job.script};
    const std::string client = BuildPath("tests/nvtap-raw-client");
    spec.mounts = {
        {scratch_.Path(), "/shared", false}, {client, client}, {FixturePath(""), "/code"}};
    if (!job.pod.empty()) {
      // CUDA IPC needs both.
      spec.own_pid_namespace = false;
      spec.mounts.push_back({scratch_.Path(), "/dev/shm", false});
      spec.id = Sha256Sum(Cat(node_.cgroup(), containers_.size()));
      spec.cgroup = Cat("cri-containerd-", spec.id, ".scope");
      spec.annotations = {{"io.kubernetes.cri.sandbox-name", job.pod},
                          {"io.kubernetes.cri.sandbox-namespace", job.space},
                          {"io.kubernetes.cri.image-name", job.image}};
    }
    const TestContainer& container = containers_.emplace_back(node_, spec);
    if (!job.pod.empty()) {
      node_.Write(
          Cat("/run/containerd/io.containerd.runtime.v2.task/k8s.io/", spec.id, "/config.json"),
          Contents(container.bundle() + "/config.json"));
    }
    return Line(container.Run());
  }
  std::string Contain(const char* script) { return Contain(Job{script}); }
  std::string Contain(const std::string& script) { return Contain(Job{script}); }

  Outcome OnNode(const Command& nvtap, const std::string& script) {
    return RunCommand(node_.Enter() + Nvtap(nvtap) + Command{"--", "sh", "-ec", script});
  }

  // The first occurrences of the live run's alerts, which the saved trace must give too.
  std::vector<Json> Detect(const std::string& script, std::string_view policy = "",
                           const Command& options = {"--xids", "off"}) {
    const Command detect = {"detect", "--json", "--policy", scratch_.Write("policy.yaml", policy)};
    const std::string trace = scratch_.Path("trace.pcapng");
    const Outcome live =
        OnNode(detect + options + Command{"-w", trace}, script + "\necho finished");
    EXPECT_THAT(live.err, HasSubstr("finished\n"));
    const Outcome saved = RunCommand(Nvtap(detect + Command{trace, "--shards", "3"}));
    EXPECT_THAT(Split(saved.out, '\n'), testing::UnorderedElementsAreArray(Split(live.out, '\n')));

    std::vector<Json> alerts = Where(JsonLines(live.out), "count", "1");
    const bool quiet = Where(alerts, "severity", "informational").size() == alerts.size();
    EXPECT_EQ(live.status, quiet ? 0 : 1) << live;
    EXPECT_EQ(saved.status, live.status) << saved;
    // A busy machine may bring these about.
    std::erase_if(alerts, [](const Json& alert) {
      return alert["severity"] == "informational" &&
             (alert["rule"] == "blind-spot" || alert["rule"] == "events-lost");
    });
    return alerts;
  }

  std::vector<std::string> Verdicts(const std::string& script, std::string_view policy = "",
                                    const Command& options = {"--xids", "off"}) {
    std::vector<std::string> verdicts;
    for (const Json& alert : Detect(script, policy, options)) {
      verdicts.push_back(Cat(alert["severity"], " ", alert["rule"]));
    }
    return verdicts;
  }

  // Runs `second` while `first`, a workload's steps, holds its contexts.
  static std::string Beside(const Command& first, const std::string& second) {
    return Cat(Cuda(first + Command{"meminfo", "wait:/tmp/go"}), " >/tmp/log &\n",
               "until grep -qs meminfo /tmp/log; do sleep 0.02; done\n", second,
               "\ntouch /tmp/go; wait $!");
  }

  // One job reaches for what another offers.
  std::string Reach(const char* offer, const char* step, const Job& from) {
    const std::string file = Cat("/shared/client", containers_.size());
    Job intruder = from;
    intruder.script = Raw({Cat(step, ":", file), Cat("publish:", file, ".done")});
    return Cat(Contain({Raw({Cat(offer, ":", file), Cat("wait:", file, ".done")}), "victim"}),
               " &\n", Contain(intruder), "; wait $!");
  }

  ScratchDir scratch_;
  TestNode node_;
  std::list<TestContainer> containers_;
};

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

TEST_F(ScenarioTest, CudaIpcIsNormalOnlyWithinAPod) {
  EXPECT_THAT(Verdicts(Reach("ipc-give", "ipc-take", {.pod = "victim"})),
              ElementsAre("informational cross-process-access"));
  EXPECT_THAT(Verdicts(Reach("ipc-give", "ipc-take", {.pod = "other"})),
              ElementsAre("informational cross-process-access", "warning cross-process-access"));
}

TEST_F(ScenarioTest, CrossProcessAccess) {
  EXPECT_THAT(Verdicts(Contain(Raw({"share:PID"}))), IsEmpty());
  const std::vector<Json> alerts =
      Detect(Reach("publish", "debug", {.pod = "other"}) + "; " + Contain(Raw({"share:ALL"})));
  ASSERT_THAT(Column(alerts, "evidence.access"), ElementsAre("debugger.attach", "share-with-all"));
  EXPECT_EQ(alerts[0]["container.pod"], "other");
  EXPECT_EQ(alerts[0]["evidence.target_pod"], "victim");
}

TEST_F(ScenarioTest, PrivilegedControlAndMigViolation) {
  const std::string script = Raw({"profile", "repartition"});
  const Job manager = {script, "mig-manager", "gpu-operator",
                       "nvcr.io/nvidia/cloud-native/k8s-mig-manager:v0.12.1"};
  EXPECT_THAT(Verdicts(Cat(Raw({"profile"}), "; ", Contain(Raw({"list-partitions"})), "; ",
                           Contain(manager))),
              IsEmpty());
  EXPECT_THAT(Verdicts(Contain({script, "mig-manager", "ml", manager.image})),
              ElementsAre("warning privileged-control", "warning privileged-control",
                          "critical mig-violation"));
}

TEST_F(ScenarioTest, UnassignedGpu) {
  const auto use = [&](const char* step) {
    return Contain(
        {.script = Cuda({step, "alloc:8M"}),
         .spec = {.environment = {"NVIDIA_VISIBLE_DEVICES=0000:01:00.0"}, .gpus = {0, 1}}});
  };
  EXPECT_THAT(Verdicts(use("context:0")), IsEmpty());
  const std::vector<Json> alerts = Detect(use("context:1"));
  ASSERT_THAT(Column(alerts, "rule"), ElementsAre("unassigned-gpu"));
  EXPECT_EQ(alerts[0]["gpu_pci"], "0000:02:00.0");
}

TEST_F(ScenarioTest, DeviceMknod) {
  const auto make = [&](const char* numbers) {
    return Contain({.script = Cat("mknod /tmp/node c ", numbers),
                    .spec = {.nodes = {{"/dev/nvidia7", 195, 7}}, .capabilities = {"CAP_MKNOD"}}});
  };
  EXPECT_THAT(Verdicts(make("1 3")), IsEmpty());
  EXPECT_THAT(Verdicts(make("195 200")), ElementsAre("warning device-mknod"));
}

// The hook is a copy of the shell. It touches only scratch files, and the library that it takes
// from the image is a copy of the machine's libm.
TEST_F(ScenarioTest, Hooks) {
  const std::string hook = scratch_.Path("nvidia-cdi-hook");
  std::filesystem::copy_file("/bin/sh", hook);
  const auto run = [&](const std::string& script) {
    const ContainerSpec::Hook made = {
        "createContainer", {hook, "-ec", script}, {{"PATH=/usr/bin"}}};
    return Verdicts(Contain({.script = "true", .spec = {.hooks = {made}}}));
  };
  const std::string copy = "cp /usr/lib/*/libm.so.6 tmp/lib.so; ";
  EXPECT_THAT(
      run(Cat(copy, "cat tmp/lib.so >tmp/copy; unshare -m mount -n --bind ", hook, " tmp/copy")),
      IsEmpty());
  EXPECT_THAT(run(copy + "LD_PRELOAD=$PWD/tmp/lib.so /usr/bin/true"),
              ElementsAre("notice hook-untrusted-code", "critical hook-untrusted-code"));
  EXPECT_THAT(run(Cat("echo >", scratch_.Path("outside"), "; unshare -m mount -n --bind ",
                      scratch_.Path(), " tmp")),
              ElementsAre("critical hook-escape", "critical hook-escape"));
}

TEST_F(ScenarioTest, UnverifiedModule) {
  const std::string policy = "defaults: {modules: {classes: [shipped, other]}}";
  EXPECT_THAT(Verdicts(Contain(Cuda({"context", "load:/code/cuda12.cubin"})), policy), IsEmpty());
  scratch_.Write("noise", std::string(4096, '\xfe'));
  // libcuda refuses it too.
  EXPECT_THAT(Verdicts(Contain(Cuda({"context", "load:/shared/noise"}) + " || true"), policy),
              ElementsAre("informational unverified-module"));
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
             "--", "sh", "-c", Cat("kill -STOP $PPID; ", flood, "; kill -CONT $PPID")}));
  EXPECT_EQ(outcome.status, 1) << outcome;
  const std::vector<Json> alerts = Where(JsonLines(outcome.out), "evidence.cause", "overload");
  ASSERT_FALSE(alerts.empty()) << outcome;
  EXPECT_GT(alerts[0].Number("evidence.events"), 0U);
}

}  // namespace
}  // namespace nvtap
