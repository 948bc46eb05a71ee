// Each rule on made-up records, which reach the cases that a live run cannot: hours, losses, pods.

#include "tests/detect/scene.h"

namespace nvtap::detect {
namespace {

using script::kDevice;
using script::kSubdevice;
using script::kUuidText;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr uint64_t kMiB = 1 << 20;
const Program kDropped = {"/tmp/miner", "writable"};

std::string Set(std::string_view rule) { return Cat("defaults: {rules: {", rule, "}}"); }
FactBuilder Module(std::string_view kind = "module.load") { return {RecordType::kOperation, kind}; }
FactBuilder Kernels(const std::vector<std::string>& names) {
  return Module().Texts("kernels", names);
}

class RulesTest : public testing::Test, protected Scene {
 protected:
  void Sweep(int times, uint64_t size = 64 * kMiB) {
    for (int i = 0; i < times; ++i) {
      const uint32_t memory = NewHandle();
      AllocVideo(memory, size);
      const uint64_t file = Open(Node::kGpu);
      next.linked_file = file;
      Ioctl("NV_ESC_RM_MAP_MEMORY",
            {{"params.hClient", client}, {"params.hMemory", memory}, {"params.length", size}});
      Mmap(file, 0x7f0000000000, size);
      Munmap(file, 0x7f0000000000, size);
      Free(memory);
    }
  }
  void Xid(uint64_t code, std::string_view kind, std::string_view pci = "0000:3a:00.0") {
    Tell(FactBuilder(RecordType::kOperation, "xid")
             .Number("code", code)
             .Text("class", kind)
             .Text("gpu_pci", pci));
  }
  void Site(uint32_t number, std::string_view kind, bool is_final = true) {
    Tell(FactBuilder(RecordType::kFact, "call_site")
             .Number("site", number)
             .Bool("final", is_final)
             .Text("client", kind));
  }
  void Debug(uint32_t target) {
    Alloc(client, NewHandle(), "GT200_DEBUGGER", {{"hAppClient", target}});
  }
  void Profile() { Alloc(kSubdevice, NewHandle(), "MAXWELL_PROFILER_DEVICE"); }
  void Repartition() { Control(kSubdevice, "NV2080_CTRL_CMD_GPU_SET_PARTITIONING_MODE"); }
  void UseMig(uint32_t gpu_instance, uint32_t compute_instance) {
    const uint32_t handle = NewHandle();
    Alloc(kSubdevice, handle, "AMPERE_SMC_PARTITION_REF", {{"swizzId", gpu_instance}});
    Alloc(handle, handle + 1, "AMPERE_SMC_EXEC_PARTITION_REF",
          {{"execPartitionId", compute_instance}});
  }
  void Fail(int times, std::string_view status) {
    for (int i = 0; i < times; ++i) {
      next.status = abi().FindConstant(status).value();
      Control(kSubdevice, "NV2080_CTRL_CMD_GPU_GET_ID");
    }
  }
};

TEST_F(RulesTest, SecondLiveContextOfAProcessOnOneGpu) {
  Free(Context());
  Context(0);
  Context(1);
  EXPECT_THAT(Verdicts(), IsEmpty());
  Context(0);
  const std::vector<Json> alerts = Alerts();
  ASSERT_EQ(alerts.size(), 1U);
  EXPECT_EQ(alerts[0]["message"],
            "/usr/bin/python3 (pid 100) has 2 live contexts on GPU 0000:3a:00.0, and the policy "
            "allows 1.");
  EXPECT_EQ(alerts[0]["gpu_uuid"], kUuidText[0]);
  EXPECT_EQ(alerts[0]["container.pod"], "train-0");
  EXPECT_EQ(alerts[0].Number("seq"), header.sequence);
  EXPECT_THAT(Verdicts(Set("multiple-contexts: {per_process: 2}")), IsEmpty());
  EXPECT_THAT(Verdicts(Set("multiple-contexts: off")), IsEmpty());
}

TEST_F(RulesTest, ContainersHaveNoLimitUntilAProfileSetsOne) {
  for (int rank = 0; rank < 8; ++rank) {
    Context();
    Start();
  }
  EXPECT_THAT(Verdicts(), IsEmpty());
  EXPECT_THAT(Verdicts(Set("multiple-contexts: {per_container: 7}")),
              ElementsAre("warning multiple-contexts"));
}

TEST_F(RulesTest, AContextFromBeforeALossIsNotCounted) {
  Context();
  Loss(LossCause::kRingFull, 7);
  Context();
  EXPECT_THAT(Verdicts(), ElementsAre("warning events-lost"));
  EXPECT_EQ(Alerts()[0]["evidence.events"], "7");
  Context();
  EXPECT_THAT(Verdicts(), ElementsAre("warning events-lost", "warning multiple-contexts"));
}

TEST_F(RulesTest, NorIsOneFromBeforeACut) {
  Context();
  ++header.sequence;
  Context();
  EXPECT_THAT(Verdicts(), ElementsAre("warning blind-spot"));
}

TEST_F(RulesTest, ARestartedNotebookIsOnlyLate) {
  Context();
  Wait(3600);
  Exit();
  Start();
  Context();
  EXPECT_THAT(Verdicts(Set("multiple-contexts: {per_container: 1}")),
              ElementsAre("informational late-context"));
  EXPECT_THAT(Verdicts(Set("late-context: {after: 59m}")), ElementsAre("warning late-context"));
  EXPECT_THAT(Verdicts(Set("late-context: {after: 61m}")), IsEmpty());
}

TEST_F(RulesTest, DroppedProgramBesideTheWorkload) {
  Context();
  Start({"/usr/bin/evaluate", "read-only-volume"});
  Context();
  EXPECT_THAT(Verdicts(), IsEmpty());
  Start(kDropped);
  Context();
  EXPECT_THAT(
      Column(Alerts(), "message"),
      ElementsAre("/tmp/miner (pid 102), which did not ship in the image, made a context on "
                  "GPU 0000:3a:00.0 beside /usr/bin/python3 (pid 100)."));
}

TEST_F(RulesTest, WorkersOfOneUnshippedProgramAreOnlyANotice) {
  for (int worker = 0; worker < 3; ++worker) {
    Start({"/home/me/env/bin/python", "writable"});
    Context();
  }
  EXPECT_THAT(Verdicts(), ElementsAre("notice unexpected-process", "notice unexpected-process x3"));
}

TEST_F(RulesTest, TheWorkloadMayHaveStartedBeforeTheTrace) {
  next.flags = kFound;
  Open(Node::kUvm);
  Start({"/usr/bin/python3", "memfd"});
  Context();
  EXPECT_THAT(Verdicts(), ElementsAre("warning unexpected-process"));
}

TEST_F(RulesTest, AProfileListsExecutablesAndScripts) {
  const std::string policy = R"(
profiles:
  - name: train
    match: {image: "ml/*"}
    executables: [/usr/bin/python3, /tmp/tool]
    scripts: train.py)";
  for (const Program& program : {Program{.script = "train.py"}, Program{"/tmp/tool", "writable"}}) {
    Start(program);
    Context();
  }
  EXPECT_THAT(Verdicts(policy), IsEmpty());
  for (const Program& program : {Program{.script = "mine.py"}, Program{"/usr/bin/other"}}) {
    Start(program);
    Context();
  }
  EXPECT_THAT(Column(Alerts(policy), "pid"), ElementsAre("103", "104"));
  EXPECT_EQ(Alerts(policy)[0]["profile"], "train");
}

TEST_F(RulesTest, ContextBurst) {
  for (int i = 0; i < 40; ++i) {
    Free(Context());
    Wait(4);
  }
  EXPECT_THAT(Verdicts(), IsEmpty());
  EXPECT_THAT(Verdicts(Set("context-burst: {count: 40, window: 3m}")),
              ElementsAre("warning context-burst"));
  for (int i = 0; i < 20; ++i) Free(Context());
  EXPECT_THAT(Verdicts(), ElementsAre("informational context-burst"));
}

TEST_F(RulesTest, ModulesAgainstABaseline) {
  const std::string policy = Cat("defaults: {modules: {sha256: [", Digest('a'),
                                 "], classes: [jit], files: [/usr/lib/*]}}");
  Wait(3600);
  Load('a');
  Load('b', Module().Text("code_sha256", Digest('a')));
  Load('c', Module().Text("class", "jit"));
  Load('d', Module().Text("origin", "file").Text("file", "/usr/lib/libtorch.so"));
  Load('e', Module("module.link"));
  EXPECT_THAT(Verdicts(policy), IsEmpty());
  Load('1');
  Load('2', Module().Text("origin", "modified-file").Text("file", "/usr/lib/libtorch.so"));
  Load('3', Module("module.link").Text("file", "/tmp/x.cubin"));
  EXPECT_THAT(Column(Where(Alerts(policy), "rule", "unknown-module"), "evidence.sha256"),
              ElementsAre(Digest('1'), Digest('2'), Digest('3')));
  EXPECT_THAT(Verdicts(), IsEmpty());
}

TEST_F(RulesTest, UnverifiedModuleMattersOnlyWithABaseline) {
  Tell(Module().Text("digest", "unverified").Text("reason", "no-file").Signed("result", 301));
  EXPECT_THAT(Verdicts(), IsEmpty());
  Tell(Module().Text("digest", "unverified").Text("class", "jit"));
  EXPECT_THAT(Verdicts(), ElementsAre("informational unverified-module"));
  Tell(Module().Text("digest", "unsupported"));
  EXPECT_THAT(Verdicts("defaults: {modules: {classes: jit}}"),
              ElementsAre("warning unverified-module", "warning unverified-module x2"));
}

TEST_F(RulesTest, ABaselineNeedsNoDigestOfAFileThatItAllows) {
  Tell(Module().Text("reason", "overload").Text("origin", "file").Text("file", "/lib/torch.so"));
  EXPECT_THAT(Verdicts("defaults: {modules: {files: /lib/*}}"),
              ElementsAre("informational unverified-module"));
  EXPECT_THAT(Verdicts("{defaults: {modules: {files: /lib/*}}, deny: {kernels: x}}"),
              ElementsAre("warning unverified-module"));
}

TEST_F(RulesTest, ADeniedNameCountsWhereverItStands) {
  Load('a', Kernels({"ethash_search", std::string(5000, 'z') + "stolen"}));
  EXPECT_THAT(Verdicts("deny: {kernels: '*stolen'}"), ElementsAre("critical denied-module"));
}

TEST_F(RulesTest, DeniedModule) {
  Load('a', Kernels({"_Z7getHashPj", "SetHashTable", "cuckoo_insert", "RESETHASH"}));
  EXPECT_THAT(Verdicts(), IsEmpty());
  EXPECT_THAT(Verdicts(Cat("deny: {sha256: ", Digest('A'), "}")),
              ElementsAre("critical denied-module"));
  EXPECT_THAT(Verdicts("deny: {kernels: cuckoo*}"), ElementsAre("critical denied-module"));
  Load('b', Kernels({"scale", "_Z13ethash_searchP7Results"}));
  Load('c', Kernels({"runKawPow"}));
  EXPECT_THAT(Column(Alerts(), "evidence.kernel"),
              ElementsAre("_Z13ethash_searchP7Results", "runKawPow"));
}

TEST_F(RulesTest, DirectClientWhicheverComesFirst) {
  Site(1, "direct");
  Site(site = 2, "nvidia");
  Context(0);
  Site(site = 3, "direct", false);
  Context(1);
  Start({"/usr/bin/runsc"});
  Site(site = 4, "proxied");
  Context();
  EXPECT_THAT(Verdicts(), IsEmpty());
  Start({"/usr/bin/raw"});
  Site(site = 5, "direct");
  Context();
  Resume(100);
  Exit();
  Site(3, "direct");
  const std::vector<Json> alerts = Where(Alerts(), "rule", "direct-driver-client");
  EXPECT_THAT(Column(alerts, "pid"), ElementsAre("102", "100"));
  EXPECT_THAT(Column(alerts, "gpu_uuid"), ElementsAre(kUuidText[0], kUuidText[1]));
}

TEST_F(RulesTest, AccessWithinAPodIsNormal) {
  AllocVideo(0x500, kMiB);
  Debug(client);
  Describe({.id = "sidecar"});
  Start({.container = "sidecar"});
  Duplicate(kDevice, 0x600, script::kClient, 0x500);
  Debug(script::kClient);
  Debug(0xc1d09999);  // From before the trace: whose it is cannot be told.
  EXPECT_THAT(Verdicts(), IsEmpty());
}

TEST_F(RulesTest, AccessFromAnotherPod) {
  AllocVideo(0x500, kMiB);
  const uint64_t victims_file = uvm_file;
  Describe({.id = "c2", .space = "other"});
  Start({.container = "c2"});
  Ioctl("UVM_TOOLS_READ_PROCESS_MEMORY", {});
  next.status = abi().FindConstant("NV_ERR_INSUFFICIENT_PERMISSIONS").value();
  Debug(script::kClient);
  EXPECT_THAT(Verdicts(), IsEmpty());
  Duplicate(kDevice, 0x600, script::kClient, 0x500);
  Debug(script::kClient);
  uvm_file = victims_file;
  Ioctl("UVM_TOOLS_READ_PROCESS_MEMORY", {});
  const std::vector<Json> alerts = Alerts();
  EXPECT_THAT(Column(alerts, "evidence.access"),
              ElementsAre("object.duplicate", "debugger.attach", "uvm.memory"));
  EXPECT_THAT(Column(alerts, "severity"), ElementsAre("warning", "critical", "critical"));
  EXPECT_THAT(alerts.at(0)["message"], HasSubstr("(pid 100), which runs in pod ml/train-0"));
}

TEST_F(RulesTest, SharingWithEveryone) {
  const auto share = [&](std::string_view scope, uint64_t action) {
    Control(
        client, "NV0000_CTRL_CMD_CLIENT_SET_INHERITED_SHARE_POLICY",
        {{"sharePolicy.type", abi().FindConstant(scope).value()}, {"sharePolicy.action", action}});
  };
  share("RS_SHARE_TYPE_PID", 0);
  share("RS_SHARE_TYPE_ALL", 1);  // Revokes.
  EXPECT_THAT(Verdicts(), IsEmpty());
  share("RS_SHARE_TYPE_ALL", 0);
  AllocVideo(0x500, kMiB);
  Control(client, "NV0000_CTRL_CMD_CLIENT_SHARE_OBJECT",
          {{"hObject", 0x500}, {"sharePolicy.type", 1}});
  EXPECT_THAT(Verdicts(),
              ElementsAre("warning cross-process-access", "informational cross-process-access"));
}

TEST_F(RulesTest, PrivilegedCallsFromAContainer) {
  Start({"/usr/bin/ncu", "host", ""});
  Profile();
  EXPECT_THAT(Verdicts(), IsEmpty());
  Resume(100);
  Profile();
  Control(kSubdevice, "NV2080_CTRL_CMD_GPU_EXEC_REG_OPS");
  next.status = abi().FindConstant("NV_ERR_INSUFFICIENT_PERMISSIONS").value();
  Alloc(kSubdevice, NewHandle(), "NV2082_BINAPI_PRIVILEGED");
  EXPECT_THAT(Column(Alerts(), "evidence.privilege"), ElementsAre("profiler", "register", "admin"));
  EXPECT_THAT(Column(Alerts(), "severity"), ElementsAre("warning", "warning", "informational"));
}

TEST_F(RulesTest, MigViolation) {
  UseMig(1, 0);
  Describe({.mig = {{"GPU-1/gi1/ci0"}}});
  EXPECT_THAT(Verdicts(), IsEmpty());
  UseMig(1, 1);
  UseMig(11, 0);
  EXPECT_THAT(Column(Alerts(), "evidence.instance"), ElementsAre("gi1/ci1", "gi11"));
  Repartition();
  EXPECT_THAT(Verdicts(), testing::Contains("critical mig-violation"));
}

TEST_F(RulesTest, MigUseIsJudgedOnceTheAssignmentIsKnown) {
  UseMig(5, 0);
  EXPECT_THAT(Verdicts(), IsEmpty());
  Describe({.mig = {{"GPU-1/gi1/ci0"}}});
  Describe({.mig = {{"GPU-1/gi1/ci0"}}});
  EXPECT_THAT(Verdicts(), ElementsAre("warning mig-violation"));
}

TEST_F(RulesTest, LazyLoadsAnHourInAreSilent) {
  Context();
  Wait(3600);
  Load('a');
  EXPECT_THAT(Verdicts(), IsEmpty());
}

TEST_F(RulesTest, UnassignedGpuEvenIfTheAssignmentComesLate) {
  const std::vector<std::string> first = {std::string(kUuidText[0])};
  Describe({.gpus = {{}}, .complete = false});
  Context(0);
  AllocVideo(NewHandle(), kMiB, kDevice + 1);
  EXPECT_THAT(Verdicts(), IsEmpty());
  Describe({.gpus = first});
  EXPECT_THAT(Column(Alerts(), "gpu_uuid"), ElementsAre(kUuidText[1]));
  Describe({.id = "bypass", .gpus = std::vector<std::string>()});
  Start({.container = "bypass"});
  Context(0);
  EXPECT_THAT(Verdicts(), ElementsAre("warning unassigned-gpu", "warning unassigned-gpu"));
}

TEST_F(RulesTest, DeviceMknod) {
  const auto mknod = [&](std::string_view by, uint64_t error) {
    Tell(Module("device.mknod").Text("path", "/dev/n").Text("by", by).Number("errno", error));
  };
  mknod("runtime", 0);
  mknod("toolkit", 0);
  mknod("other", EPERM);
  mknod("other", 0);
  Start({.container = ""});
  mknod("other", 0);
  EXPECT_THAT(Verdicts(), ElementsAre("informational device-mknod", "warning device-mknod"));
}

TEST_F(RulesTest, Hooks) {
  const auto touch = [&](std::string_view kind, std::string_view place, std::string_view path,
                         std::string_view type = "file", std::string_view system = "ext4") {
    FactBuilder fact = Module(kind);
    fact.Text("hook", "nvidia-cdi-hook").Text("path", path).Text("source", path);
    fact.Text("place", place).Text("source_place", place).Text("file_type", type);
    Tell(fact.Text("fs_type", system).Bool("write", true).Bool("bind", true).Number("errno", 0));
  };
  touch("hook.map", "host", "/usr/lib/libc.so.6");
  touch("hook.exec", "memory", "/memfd:ldconfig");
  touch("hook.open", "image", "/r/etc/ld.so.cache");
  touch("hook.open", "host", "/var/log/nvidia-container-toolkit.log");
  touch("hook.open", "host", "/sys/fs/cgroup/devices.allow", "file", "cgroup");
  touch("hook.mount", "host", "/usr/lib/libcuda.so.1");
  touch("hook.mount", "host", "/proc/driver/nvidia/gpus/0", "folder", "proc");
  touch("hook.mount", "host", "/run/nvidia/driver/run/nvidia-persistenced/socket", "socket");
  EXPECT_THAT(Verdicts(), IsEmpty());
  touch("hook.map", "image", "/r/x.so");
  touch("hook.open", "host", "/var/log/nvidia-container-/a.log");
  touch("hook.mount", "host", "/etc", "folder");
  touch("hook.mount", "host", "/run/docker.sock", "socket");
  EXPECT_THAT(Verdicts(), ElementsAre("critical hook-untrusted-code", "critical hook-escape",
                                      "critical hook-escape", "critical hook-escape"));
}

TEST_F(RulesTest, DriverProbing) {
  Fail(200, "NV_ERR_NOT_SUPPORTED");
  Fail(200, "NV_ERR_NO_MEMORY");
  Fail(99, "NV_ERR_INVALID_ARGUMENT");
  Wait(11);
  Fail(99, "NV_ERR_INVALID_ARGUMENT");
  EXPECT_THAT(Verdicts(), IsEmpty());
  Fail(1, "NV_ERR_INSUFFICIENT_PERMISSIONS");
  EXPECT_THAT(Verdicts(), ElementsAre("informational driver-probing"));
  EXPECT_THAT(Verdicts(Set("driver-probing: {count: 100}")), ElementsAre("notice driver-probing"));
  EXPECT_THAT(Alerts().at(0)["message"], HasSubstr("not proof"));
}

TEST_F(RulesTest, MemorySweep) {
  Sweep(20, 2 * kMiB);
  Sweep(15);
  EXPECT_THAT(Verdicts(), IsEmpty());
  Sweep(1);
  EXPECT_THAT(Verdicts(), ElementsAre("informational memory-sweep"));
}

TEST_F(RulesTest, MemorySweepNeedsToKnowThatNoCodeWasLoaded) {
  const FactBuilder probed = FactBuilder(RecordType::kFact, "libcuda").Text("probed", "in-time");
  Context();
  Sweep(16);
  Tell(probed);
  Load('a');
  Sweep(16);
  Start();
  Loss(LossCause::kHookMissed, 1);
  Sweep(16);
  EXPECT_THAT(Verdicts(), ElementsAre("informational events-lost"));
  Start();
  Tell(probed);
  Context();
  Sweep(16);
  EXPECT_THAT(Column(Where(Alerts(), "rule", "memory-sweep"), "pid"), ElementsAre("102"));
}

TEST_F(RulesTest, BulkReadback) {
  const std::string policy = Set("bulk-readback: {bytes: 100MiB}");
  const auto copy_bytes = [&](std::string_view direction, uint64_t size) {
    Tell(
        Module("cuda.call").Number("result", 0).Number("bytes", size).Text("direction", direction));
  };
  copy_bytes("host-to-device", 900 * kMiB);
  copy_bytes("device-to-host", 60 * kMiB);
  Alloc(kDevice, NewHandle(), "NV01_MEMORY_SYSTEM_OS_DESCRIPTOR", {{"limit", 40 * kMiB - 1}});
  EXPECT_THAT(Verdicts(policy), IsEmpty());
  const std::string_view cpu = "\xa6\x5e\x0f\x4e\xd7\xd4\x7b\xa2\x50\x47\x41\x2c\x14\x2a\x77\x73";
  Ioctl("UVM_MIGRATE", {{"base", 1 << 30}, {"length", kMiB}, {"destinationUuid", cpu}});
  EXPECT_THAT(Column(Alerts(policy), "evidence.bytes"), ElementsAre(Cat(101 * kMiB)));
  EXPECT_THAT(Verdicts(), IsEmpty());
}

TEST_F(RulesTest, XidsNameTheirContainer) {
  Xid(45, "application");
  Xid(31, "application");
  header.pid = 0;
  Xid(79, "hardware");
  EXPECT_THAT(Verdicts(),
              ElementsAre("informational gpu-fault", "notice gpu-fault", "warning gpu-fault"));
  EXPECT_THAT(Column(Alerts(), "container.id"), ElementsAre("c1", "c1", "absent"));
}

TEST_F(RulesTest, MemoryErrorsAreCountedForEachGpu) {
  const std::string policy = Set("gpu-fault: off, gpu-memory-errors: {count: 3}");
  Xid(63, "memory");
  Xid(63, "memory", "0000:3b:00.0");
  header.pid = 0;
  Xid(94, "memory");
  EXPECT_THAT(Verdicts(policy), IsEmpty());
  Xid(48, "memory");
  EXPECT_THAT(Verdicts(policy), ElementsAre("warning gpu-memory-errors"));
}

TEST_F(RulesTest, OperatorPodsNeedBothNamespaceAndImage) {
  int pods = 0;
  const auto run = [&](const char* space, const char* image) {
    Describe({Cat("op", ++pods), image, "op", space, {{"GPU-none"}}, {{"GPU-1/gi1"}}});
    Start({"/usr/bin/dcgm-exporter", "image", Cat("op", pods)});
    Profile();
    UseMig(2, 0);
    Context();
  };
  run("gpu-operator", "nvcr.io/nvidia/k8s/dcgm-exporter:4.2.3-4.1.3-ubuntu22.04");
  run("gpu-operator", "nvcr.io/nvidia/cloud-native/gpu-operator-validator@sha256:0123");
  run("nvidia-gpu-operator", "nvcr.io/nvidia/cloud-native/k8s-mig-manager:v0.12.1");
  Repartition();
  run("gpu-operator", "nvcr.io/nvidia/k8s-device-plugin:v0.17.3");
  const uint32_t server = client;
  AllocVideo(0x500, kMiB);
  Resume(100);
  Duplicate(kDevice, 0x600, server, 0x500);
  EXPECT_THAT(Verdicts(), IsEmpty());
  EXPECT_THAT(Verdicts("builtin_profiles: false"), testing::SizeIs(15));

  run("ml", "nvcr.io/nvidia/k8s/dcgm-exporter:4.2.3");
  run("gpu-operator", "nvcr.io/nvidia/k8s/dcgm-exporter-evil:1");
  EXPECT_THAT(Column(Alerts(), "container.id"),
              ElementsAre("op5", "op5", "op5", "op6", "op6", "op6"));
}

TEST_F(RulesTest, ExceptionsAreAsNarrowAsWritten) {
  Profile();
  Control(kSubdevice, "NV2080_CTRL_CMD_GPU_EXEC_REG_OPS");
  const auto except = [](std::string_view keys) {
    return Cat("defaults: {exceptions: [{rule: privileged-*, ", keys, "}]}");
  };
  EXPECT_THAT(Verdicts(except("namespace: ml, executable: '*/python3'")), IsEmpty());
  EXPECT_THAT(Verdicts(except("namespace: ml, pod: serve-*")), testing::SizeIs(2));
  EXPECT_THAT(Column(Alerts(except("evidence: {privilege: profiler}")), "evidence.privilege"),
              ElementsAre("register"));
}

TEST_F(RulesTest, CustomRulesCountOverAWindow) {
  const std::string policy = R"(
custom_rules:
  - name: out-of-memory
    filter: status == NV_ERR_NO_MEMORY
    count: 3
    window: 10s
  - name: big
    filter: op == memory.alloc and size >= 1GiB
    match: {namespace: ml}
    severity: critical
    message: |
      Zu groß,
      "big".)";
  Fail(2, "NV_ERR_NO_MEMORY");
  Wait(11);
  Fail(2, "NV_ERR_NO_MEMORY");
  AllocVideo(NewHandle(), 1023 * kMiB);
  Start({.container = ""});
  Fail(1, "NV_ERR_NO_MEMORY");
  AllocVideo(NewHandle(), 1024 * kMiB);
  EXPECT_THAT(Verdicts(policy), IsEmpty());
  Resume(100);
  Fail(1, "NV_ERR_NO_MEMORY");
  AllocVideo(NewHandle(), 1024 * kMiB);
  EXPECT_THAT(Verdicts(policy), ElementsAre("notice out-of-memory", "critical big"));
  EXPECT_EQ(Alerts(policy).at(1)["message"], "Zu groß, \"big\".");
}

TEST_F(RulesTest, TheDigitsThatAnAlertPrintsNameItsModule) {
  Load('a');
  Load('1');
  const auto verdicts = [&](std::string_view filter) {
    return Verdicts(Cat("custom_rules: [{name: hit, filter: '", filter, "'}]"));
  };
  for (const char* filter : {"sha256 == aaaaaaaaaaaa", "sha256 == 111111111111",
                             "sha256 == \"sha256:AAAAAAAAAAAA\"", "sha256 != aaaaaaaaaaaa"}) {
    EXPECT_THAT(verdicts(filter), ElementsAre("notice hit")) << filter;
  }
  EXPECT_THAT(verdicts("sha256 == aaaaaaaaaaab"), IsEmpty());
  EXPECT_THAT(Verdicts("defaults: {modules: {}, exceptions: [{rule: unknown-module, evidence: "
                       "{sha256: aaaaaaaaaaaa}}]}"),
              ElementsAre("warning unknown-module"));
}

}  // namespace
}  // namespace nvtap::detect
