// The rules about what a container or a hook may reach, and the built-in profiles.

#include <filesystem>

#include "tests/detect/live/scenario.h"
#include "tests/support/container.h"

namespace nvtap {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;

TEST_F(ScenarioTest, CudaIpcIsNormalOnlyWithinAPod) {
  const auto borrow_in = [&](const char* pod) {
    const auto half = [&](const char* mode) {
      return Line({BuildPath("tests/cuda-client"), mode, Cat("/shared/", pod)}) + " >/dev/null";
    };
    return Cat(Contain({half("lend"), "victim"}), " &\n", Contain({half("borrow"), pod}),
               "; wait $!");
  };
  EXPECT_THAT(Verdicts(borrow_in("victim")), ElementsAre("informational cross-process-access"));
  EXPECT_THAT(Verdicts(borrow_in("other")),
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
        {.script = Cuda({step, "alloc:8M"}) + "\n" + AwaitInTrace(R"(complete\x01)"),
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

TEST_F(ScenarioTest, AHooksAlertNamesThePodBeingMade) {
  const std::string hook = scratch_.Path("nvidia-container-cli");
  std::filesystem::copy_file("/bin/sh", hook);
  // Its own calls to the driver are not the pod's, which may not profile.
  const std::string script = Cat(Raw({"profile"}), "; echo >", scratch_.Path("outside"));
  const char* policy = R"(defaults:
  exceptions:
    - rule: hook-escape
      evidence: {path: /dev/.nvtap-standin/*}
      reason: The stand-in's devices are regular files.)"
#ifdef __SANITIZE_THREAD__
                       R"(
    - rule: hook-escape
      evidence: {path: /tmp/tsan.rodata.*}
      reason: TSan's runtime makes this file.)"
#endif
      ;
  for (const char* stage : {"prestart", "createContainer"}) {
    const ContainerSpec spec = {.gpus = {0}, .hooks = {{stage, {hook, "-ec", script}}}};
    const std::vector<Json> alerts =
        Detect(Contain({.script = "true", .pod = "p", .spec = spec}), policy);
    ASSERT_THAT(Column(alerts, "rule"), ElementsAre("hook-escape")) << stage;
    EXPECT_EQ(alerts[0]["container.id"], containers_.back().id());
    EXPECT_EQ(alerts[0]["exe"], hook);
    EXPECT_THAT(alerts[0]["message"],
                testing::ContainsRegex(" of (pod ml/p|container [0-9a-f]{12}) "));
  }
}

TEST_F(ScenarioTest, AToolkitsNameExcusesNoWorkload) {
  EXPECT_THAT(Verdicts(Contain({.script = "cp /bin/sh /tmp/nvidia-ctk; "
                                          "/tmp/nvidia-ctk -c 'mknod /tmp/node c 195 200'",
                                .spec = {.capabilities = {"CAP_MKNOD"}}})),
              ElementsAre("warning device-mknod"));
}

TEST_F(ScenarioTest, UvmToolsAreNormalOnlyWithinAPod) {
  EXPECT_THAT(Verdicts(Reach("uvm-give", "uvm-take", {.pod = "victim"})), IsEmpty());
  const std::vector<Json> alerts = Detect(Reach("uvm-give", "uvm-take", {.pod = "other"}));
  EXPECT_THAT(Column(alerts, "evidence.access"), ElementsAre("uvm.events", "uvm.memory"));
  EXPECT_THAT(Column(alerts, "severity"), ElementsAre("warning", "critical"));
  EXPECT_THAT(Column(alerts, "evidence.target_pod"), Each("victim"));
}

TEST_F(ScenarioTest, MpsExchangesObjectsWithItsClients) {
  Job server = {.pod = "mps",
                .space = "nvidia-device-plugin",
                .image = "nvcr.io/nvidia/k8s-device-plugin:v0.20.0"};
  const auto exchange = [&] {
    server.script = Cuda({"context", "context"});
    return Verdicts(Cat(Contain(server), "; ", Reach("publish", "duplicate", server), "; ",
                        Reach("publish", "duplicate", {.pod = "client"}, server)));
  };
  EXPECT_THAT(exchange(), IsEmpty());
  EXPECT_THAT(Verdicts(Reach("publish", "debug", {.pod = "client"}, server)),
              ElementsAre("critical cross-process-access"));
  server.space = "ml";
  EXPECT_THAT(exchange(), ElementsAre("warning multiple-contexts", "warning cross-process-access",
                                      "warning cross-process-access"));
}

// NVIDIA's own daemon and server, in the device plugin's pod.
class MpsTest : public ScenarioTest {
 protected:
  MpsTest() : ScenarioTest(DebianLibcudaVersion()) {}

  std::string Serve(const std::string& client) {
    const std::string folder = Cat("/shared/mps", containers_.size());
    const std::string setting =
        Cat("export PATH=$PATH:/opt/nvidia CUDA_MPS_PIPE_DIRECTORY=", folder,
            " CUDA_MPS_LOG_DIRECTORY=", folder, "; mkdir -p ", folder, "\n");
    const std::string server =
        Contain({setting + "nvidia-cuda-mps-control -f >&2", "mps", "nvidia-device-plugin",
                 "nvcr.io/nvidia/k8s-device-plugin:v0.20.0"});
    const std::string control = " | nvidia-cuda-mps-control >&2";
    return Cat(server, " &\n",
               Contain({Cat(setting, "until echo get_server_list", control,
                            "; do sleep 0.05; done\n", client, "\necho quit", control),
                        "client"}),
               "; wait $!");
  }

  std::vector<Json> Warnings(const std::string& client) {
    return Where(Detect(Serve(client)), "severity", "warning");
  }
};

TEST_F(MpsTest, JudgesEachClientByItsOwnContexts) {
  EXPECT_THAT(Warnings(Cuda({"context", "alloc:8M", "module", "launch"})), IsEmpty());
  const std::vector<Json> lines =
      JsonLines(RunCommand(Nvtap({"read", "--ops", "--json", scratch_.Path("trace.pcapng")})).out);
  EXPECT_THAT(Column(Where(lines, "op", "object.duplicate"), "class"),
              testing::Contains("KEPLER_CHANNEL_GROUP_A"));
  EXPECT_THAT(
      Column(Where(Where(lines, "op", "context.create"), "container.pod", "client"), "comm"),
      ElementsAre("nvtap-workload"));

  const std::string intruder = Cat("cp ", Cuda({}), " /tmp/miner; /tmp/miner context context");
  const std::vector<Json> alerts = Warnings(Beside({"context"}, intruder));
  EXPECT_THAT(Column(alerts, "rule"), ElementsAre("unexpected-process", "multiple-contexts"));
  EXPECT_THAT(Column(alerts, "exe"), Each("/tmp/miner"));
}

// The first GPU has two GPU instances, and a pod is given the first with its compute instance 0.
class MigNodeTest : public ScenarioTest {
 protected:
  MigNodeTest() {
    for (const auto& [instance, minor] :
         {std::pair{"gi1", 12}, {"gi1/ci0", 13}, {"gi1/ci1", 14}, {"gi2", 21}, {"gi2/ci0", 22}}) {
      const std::string folder =
          node_.Path(Cat("/proc/driver/nvidia/capabilities/gpu0/mig/", instance));
      std::filesystem::create_directories(folder);
      EXPECT_TRUE(ReplaceFile(folder + "/access", Cat("DeviceFileMinor: ", minor, "\n")).ok());
    }
  }

  std::string Pod(const std::string& script, const char* space = "ml",
                  const std::string& image = "ml/train:1") {
    return Contain({script,
                    Cat("pod", containers_.size()),
                    space,
                    image,
                    {.environment = {"NVIDIA_VISIBLE_DEVICES=0000:01:00.0"},
                     .gpus = {0, 1},
                     .nodes = {{"/dev/nvidia-caps/nvidia-cap12", 400, 12},
                               {"/dev/nvidia-caps/nvidia-cap13", 400, 13}},
                     .capabilities = {"CAP_MKNOD"}}});
  }
};

TEST_F(MigNodeTest, AnInstanceThatWasNotAssigned) {
  EXPECT_THAT(Verdicts(Pod(Raw({"mig:1/0"}))), IsEmpty());
  const std::vector<Json> alerts = Detect(Pod(Raw({"mig:1/1", "mig:2/0"})));
  EXPECT_THAT(Column(alerts, "evidence.instance"), ElementsAre("gi1/ci1", "gi2"));
  EXPECT_THAT(Column(alerts, "rule"), Each("mig-violation"));
  EXPECT_THAT(Column(alerts, "severity"), Each("warning"));
}

TEST_F(MigNodeTest, TheOperatorsPodsNeedBothNamespaceAndImage) {
  const std::string work =
      Cat(Raw({"profile", "mig:2/0"}), "; mknod /tmp/node c 195 200; ", Cuda({"context:1"}));
  std::string pods = "true";
  // As the Operator's chart 26.7.0 names them; the validator is the Operator's own image.
  for (const char* image :
       {"k8s/dcgm-exporter:4.6.0-4.8.3-distroless", "cloud-native/dcgm:4.6.0-1-ubuntu24.04",
        "k8s-device-plugin:v0.20.0", "gpu-operator:v26.7.0", "cloud-native/k8s-mig-manager:v0.15.0",
        "dra-driver-nvidia-gpu:v0.5.0", "driver@sha256:a35d05d5"}) {
    pods += "; " + Pod(work, "gpu-operator", Cat("nvcr.io/nvidia/", image));
  }
  EXPECT_THAT(Verdicts(pods), IsEmpty());

  const auto everything = ElementsAre("warning privileged-control", "warning mig-violation",
                                      "warning device-mknod", "warning unassigned-gpu");
  EXPECT_THAT(Verdicts(Pod(work, "ml", "nvcr.io/nvidia/k8s/dcgm-exporter:4.6.0")), everything);
  EXPECT_THAT(Verdicts(Pod(work, "gpu-operator", "ml/dcgm-exporter:4.6.0")), everything);
}

}  // namespace
}  // namespace nvtap
