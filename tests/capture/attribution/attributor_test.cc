#include <gmock/gmock.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "capture/processes/process_facts.h"
#include "tests/capture/live.h"
#include "tests/support/container.h"
#include "tests/support/json.h"

namespace nvtap {
namespace {

namespace fs = std::filesystem;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

constexpr char kSecondUuid[] = "GPU-6e767461-702d-7374-616e-64696e000001";  // "nvtap-standin", 1
constexpr char kComplete[] = R"("complete":true)";
constexpr char kOpenOften[] = "while :; do : </dev/nvidiactl; sleep 0.05; done";

std::vector<Json> Trace(const TestNode& node, const Command& command) {
  return LinesOf(RunCommand(node.Enter() + Nvtap({"trace", "--json", "--"}) + command));
}

bool Prints(const Child& child, std::string_view text) {
  return WaitUntil([&] {
           return child.out().find(text) != std::string::npos ||
                  !fs::exists(Cat("/proc/", child.pid(), "/root"));
         }) &&
         child.out().find(text) != std::string::npos;
}

// Traces until the container's facts are complete and a call has followed.
std::vector<Json> Watch(const Command& nvtap) {
  Child child(nvtap);
  EXPECT_TRUE(Prints(child, kComplete) && Prints(child, R"("type":"open")")) << child.err();
  kill(child.pid(), SIGINT);
  return LinesOf(child.Wait());
}

Json Last(const std::vector<Json>& lines, const char* type) {
  const std::vector<Json> found = Where(lines, "type", type);
  EXPECT_THAT(found, Not(IsEmpty())) << type;
  return found.empty() ? Json("{}") : found.back();
}

std::set<std::string> Distinct(const std::vector<Json>& lines, const std::string& path) {
  const std::vector<std::string> values = Column(lines, path);
  return {values.begin(), values.end()};
}

uint64_t EpochNs() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

class OnEachLayout : public testing::TestWithParam<Cgroups> {};
INSTANTIATE_TEST_SUITE_P(, OnEachLayout,
                         testing::Values(Cgroups::kV1, Cgroups::kV2, Cgroups::kHybrid),
                         testing::PrintToStringParamName());

TEST_P(OnEachLayout, LibcudaInAPlainContainerIsAttributedInEveryOutput) {
  const TestNode node(GetParam(), {"--gpus", "2"});
  const TestContainer container(node,
                                {.command = Workload({"context", "alloc:8M", "wait:/tmp/go"}),
                                 .environment = {"NVIDIA_VISIBLE_DEVICES=all", "TOKEN=hush-hush"},
                                 .gpus = {0, 1},
                                 .uid = 1234});
  const uint64_t before_ns = EpochNs();
  Child recorder(node.Enter() + Nvtap({"record", "-w", "-", "--"}) + container.Run());
  ASSERT_TRUE(Prints(recorder, "complete\1")) << recorder.err();
  container.WriteInRoot("tmp/go", "");
  const Outcome recorded = recorder.Wait();
  ASSERT_EQ(recorded.status, 0) << recorded;
  EXPECT_EQ(recorded.out.find("hush-hush"), std::string::npos);
  const auto read = [&](const Command& options) {
    return RunCommand(Nvtap({"read", "-"}) + options, recorded.out);
  };

  const std::vector<Json> lines = LinesOf(read({"--json"}));
  const std::vector<Json> calls = Where(lines, "type", "ioctl");
  EXPECT_THAT(Distinct(calls, "container.id"), ElementsAre(container.id()));
  EXPECT_THAT(Distinct(calls, "process.exe"), ElementsAre(BuildPath("bin/nvtap-workload")));
  const Json process = Last(lines, "process");
  EXPECT_EQ(process["exe_origin"], "read-only-volume");
  EXPECT_EQ(process["uid"], "1234");
  EXPECT_EQ(process["ns_pid"], "1");
  EXPECT_EQ(process["parent_comm"], "runc");
  EXPECT_EQ(process["pid"], Contents(container.bundle() + "init.pid"));
  const Json facts = Last(lines, "container");
  EXPECT_EQ(facts["engine"], "runc");
  EXPECT_THAT(facts["cgroup"], testing::EndsWith(container.cgroup()));
  EXPECT_GT(facts.Number("start_ns"), before_ns);
  EXPECT_LT(facts.Number("start_ns"), process.Number("ts_ns"));
  EXPECT_EQ(facts["gpus.1"], kSecondUuid);
  EXPECT_EQ(facts["gpus_source"], "environment");
  EXPECT_EQ(facts["gpus_present"], R"(["nvidia0","nvidia1"])");
  const Json gpu = Last(lines, "gpu");
  EXPECT_EQ(Cat(gpu["minor"], gpu["uuid"], gpu["pci_address"], gpu["model"]),
            Cat(1, kSecondUuid, "0000:02:00.0nvtap stand-in"));

  EXPECT_THAT(Distinct(Where(LinesOf(read({"--json", "--ops"})), "type", "op"), "container.id"),
              ElementsAre(container.id()));
  EXPECT_THAT(Distinct(LinesOf(read({"--json", "--objects", "--at",
                                     "seq=" + calls.at(calls.size() / 2)["seq"]})),
                       "container.id"),
              ElementsAre(container.id()));
  const Json summary = Last(LinesOf(read({"--json", "--summary"})), "summary");
  EXPECT_EQ(summary["containers.0.container.id"], container.id());
  EXPECT_EQ(summary["containers.0.contexts.made"], "1");
  EXPECT_EQ(summary["processes.0.container.id"], container.id());
  EXPECT_THAT(read({}).out, HasSubstr(Cat("]@", container.id(), " nvidiactl(")));
  EXPECT_THAT(read({"--summary"}).out, HasSubstr(Cat("Container ", container.id(), ", 1 process")));

  const auto selected = [&](const std::string& filter) {
    return Where(LinesOf(read({"--json", "--filter", filter})), "type", "ioctl").size();
  };
  EXPECT_EQ(selected(Cat("container == ", container.id(), " and process.uid == 1234")),
            calls.size());
  EXPECT_EQ(selected("not container or process.exe_origin == memfd"), 0U);
  const Outcome slice = read({"--filter", "type == ioctl", "-w", "-"});
  EXPECT_THAT(Distinct(Where(LinesOf(RunCommand(Nvtap({"read", "-", "--json"}), slice.out)), "type",
                             "ioctl"),
                       "container.id"),
              ElementsAre(container.id()));
}

TEST_P(OnEachLayout, SelectsOneRunningContainerOfTwo) {
  const TestNode node(GetParam());
  const std::string id(64, 'c');
  node.Write(Cat("/var/lib/docker/containers/", id, "/config.v2.json"),
             R"({"Name":"/web","Config":{"Image":"nginx:1"}})");
  TestContainer wanted(
      node,
      {.command = {"sh", "/tmp/loop.sh"}, .gpus = {0}, .cgroup = Cat("docker-", id, ".scope")});
  wanted.WriteInRoot("tmp/loop.sh", "exec 3</dev/nvidiactl; echo open; while :; do sleep 1; done");
  TestContainer other(
      node, {.command = {"sh", "-c", "exec 3</dev/nvidiactl; echo open; sleep 600"}, .gpus = {0}});
  ASSERT_TRUE(Prints(wanted.Start(), "open") && Prints(other.Start(), "open"));

  const std::vector<Json> lines =
      Watch(node.Enter() + Nvtap({"trace", "--json", "--container", "web"}));
  EXPECT_THAT(Distinct(Where(lines, "type", "open"), "container.id"), ElementsAre(id));
  const std::vector<Json> init = Where(lines, "pid", Cat(wanted.init_pid()));
  ASSERT_THAT(init, Not(IsEmpty()));
  EXPECT_EQ(init[0]["type"], "process");
  EXPECT_TRUE(init[0].HasMark("found"));
  EXPECT_EQ(Last(lines, "container")["image"], "nginx:1");

  const Outcome missing = RunCommand(node.Enter() + Nvtap({"trace", "--container", "no-such"}));
  EXPECT_EQ(missing.status, 2);
  EXPECT_THAT(missing.err, HasSubstr("no running container has the id or name \"no-such\""));
}

TEST(Attributor, EachShortProcessIsDescribedBeforeItsFirstCall) {
  const TestNode node;
  const TestContainer container(
      node, {.command = {"sh", "-c", "for i in $(seq 50); do sh -e /tmp/brief.sh secret-$i; done"},
             .gpus = {0}});
  container.WriteInRoot("tmp/brief.sh", ": </dev/nvidiactl");
  const std::vector<Json> lines = Trace(node, container.Run());
  const std::vector<Json> opens = Where(lines, "type", "open");
  EXPECT_EQ(Distinct(opens, "pid").size(), 50U);
  EXPECT_THAT(Distinct(opens, "process.script"), ElementsAre("/tmp/brief.sh"));
  EXPECT_THAT(Distinct(opens, "process.ppid"),
              ElementsAre(Contents(container.bundle() + "init.pid")));
  for (const char* type : {"open", "close", "exit"}) {
    EXPECT_THAT(Distinct(Where(lines, "type", type), "container.id"), ElementsAre(container.id()));
  }
  EXPECT_THAT(testing::PrintToString(Where(lines, "type", "process")), Not(HasSubstr("secret")));
}

TEST(Attributor, FollowsAnExecAndARefusedOpenOnTheHost) {
  const TestNode node;
  const std::vector<Json> lines =
      Trace(node, {"sh", "-c", "cat /dev/nvidia7; : </dev/nvidiactl; exec true"});
  const std::vector<Json> processes = Where(lines, "type", "process");
  EXPECT_THAT(
      Column(processes, "exe"),
      ElementsAre(fs::canonical("/bin/cat"), fs::canonical("/bin/sh"), fs::canonical("/bin/true")));
  EXPECT_THAT(Column(processes, "script"), Each("null"));
  EXPECT_EQ(processes.at(1)["start_ns"], processes.at(2)["start_ns"]);
  EXPECT_EQ(Where(lines, "errno", "ENOENT").at(0)["process.exe"], fs::canonical("/bin/cat"));
}

TEST(Attributor, TellsWhereAnExecutableCameFrom) {
  constexpr char kScript[] = R"sh(set -e
run() { "$@" -c ': </dev/nvidiactl'; }
run /tmp/shipped
cp /tmp/shipped /tmp/dropped; run /tmp/dropped
run /volume/mounted
run perl -e '$name = "hidden"; $fd = syscall(319, $name, 0); open(IN, "/tmp/shipped"); open(OUT, ">&", $fd);
  print OUT <IN>; close OUT; exec {"/proc/self/fd/$fd"} "sh", @ARGV' --)sh";
  for (const bool layered : {false, true}) {
    const TestNode node;
    const ScratchDir volume;
    const TestContainer container(node, {.command = {"sh", "-c", kScript},
                                         .gpus = {0},
                                         .mounts = {{volume.Path(), "/volume", false}}});
    fs::copy_file("/bin/sh", container.rootfs() + "/tmp/shipped");
    fs::copy_file("/bin/sh", volume.Path("mounted"));
    if (layered) container.LayerRoot();
    const std::vector<Json> processes = Where(Trace(node, container.Run()), "type", "process");
    EXPECT_THAT(Column(processes, "exe"),
                ElementsAre("/tmp/shipped", "/tmp/dropped", "/volume/mounted", "/memfd:hidden"));
    EXPECT_THAT(Column(processes, "exe_origin"),
                ElementsAre("image", "writable", "writable", "memfd"))
        << layered;
  }
}

TEST(Attributor, WorksFromATimeNamespace) {
  const TestNode node;
  const uint64_t before_ns = EpochNs();
  TestContainer workload(node, {.command = {"sh", "-c", kOpenOften}, .gpus = {0}});
  workload.Start();
  const std::vector<Json> lines =
      Watch(node.Enter() + Command{"unshare", "--time", "--monotonic=9000", "--boottime=5000"} +
            Nvtap({"trace", "--json", "--container", workload.id()}));
  EXPECT_EQ(Last(lines, "container")["engine"], "runc");
  for (const uint64_t time_ns :
       {Last(lines, "open").Number("process.start_ns"), Last(lines, "open").Number("ts_ns")}) {
    EXPECT_GE(time_ns, before_ns - 100'000'000);
    EXPECT_LE(time_ns, EpochNs());
  }
}

TEST(Attributor, WorksFromAContainerOfItsOwn) {
  const TestNode node(Cgroups::kV2, {"--gpus", "2"});
  TestContainer workload(node, {.command = {"sh", "-c", kOpenOften}, .gpus = {1}});
  workload.Start();
  const TestContainer tracer(
      node,
      {.command = Command{"unshare", "--cgroup"} +
                  Nvtap({"trace", "--json", "--host-root", "/host", "--container", workload.id()}),
       .gpus = {0},
       .mounts = {{"/", "/host"}},
       .capabilities = {"CAP_SYS_ADMIN", "CAP_SYS_PTRACE"}});
  const std::vector<Json> lines = Watch(node.Enter() + tracer.Run());
  EXPECT_THAT(Distinct(Where(lines, "type", "open"), "container.id"), ElementsAre(workload.id()));
  EXPECT_TRUE(Last(lines, "open").HasMark("host_pid"));
  EXPECT_EQ(Last(lines, "container")["engine"], "runc");
  EXPECT_EQ(Last(lines, "container")["gpus"], Cat("[\"", kSecondUuid, "\"]"));

  const Outcome wrong =
      RunCommand(node.Enter() + Nvtap({"trace", "--host-root", "/usr", "--", "true"}));
  EXPECT_EQ(wrong.status, 2);
  EXPECT_THAT(wrong.err, HasSubstr("/usr/proc shows no processes"));
}

TEST(Attributor, NamesAPodsContainerUnderRealContainerd) {
  const TestNode node;
  node.Write("/run/containerd.toml", R"(version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"])");
  const Child daemon(node.Enter() + Command{"containerd", "--config", "/run/containerd.toml"});
  ASSERT_TRUE(WaitUntil([&] { return fs::exists(node.Path("/run/containerd/containerd.sock")); }))
      << daemon.err();
  // It shares the host's PID namespace, so its start has to be looked up.
  const std::string id(64, 'd');
  const TestContainer container(node,
                                {.command = Workload({"context", "wait:/tmp/go"}),
                                 .gpus = {0},
                                 .annotations = {{"io.kubernetes.cri.container-name", "main"},
                                                 {"io.kubernetes.cri.sandbox-name", "serve-0"},
                                                 {"io.kubernetes.cri.sandbox-namespace", "ml"}},
                                 .own_pid_namespace = false,
                                 .cgroup = "pod139cdb46-f989-4f17-9561-ca10cfb509a6/" + id});
  node.Write("/run/spec.json",
             absl::StrReplaceAll(Contents(container.bundle() + "config.json"),
                                 {{"\"rootfs\"", Cat("\"", container.rootfs(), "\"")}}));
  Child task(node.Enter() + Command{"ctr", "--namespace", "k8s.io", "run", "--rm", "--config",
                                    "/run/spec.json", id});
  EXPECT_TRUE(Prints(task, R"("type":"context")")) << task.err();
  const std::vector<Json> lines =
      Watch(node.Enter() + Nvtap({"trace", "--json", "--container", "serve-0/main"}));
  container.WriteInRoot("tmp/go", "");
  EXPECT_EQ(task.Wait().status, 0);

  const Json facts = Last(lines, "container");
  EXPECT_EQ(absl::StrJoin({facts["id"], facts["engine"], facts["namespace"], facts["pod"],
                           facts["name"], facts["pod_uid"]},
                          " "),
            id + " containerd ml serve-0 main 139cdb46-f989-4f17-9561-ca10cfb509a6");
  constexpr uint64_t kTickNs = 10'000'000;
  EXPECT_LE(Last(lines, "process").Number("start_ns") - facts.Number("start_ns"), kTickNs);
}

TEST(Attributor, AContainerWhoseFilesHangDoesNotHoldUpTheTrace) {
  const TestNode node;
  TestContainer container(
      node, {.command = {"sh", "-c", "echo up; while :; do : </dev/zero; sleep 0.05; done"},
             .gpus = {0}});
  ASSERT_TRUE(Prints(container.Start(), "up"));
  const std::string config = container.bundle() + "config.json";
  fs::remove(config);
  ASSERT_EQ(mkfifo(config.c_str(), 0600), 0);
  // Its /dev/nvidia0 now leads to a file system that does not answer.
  kill(node.stand_in_pid(), SIGSTOP);
  Child nvtap(
      node.Enter() + WithoutLeakCheck() +
      Nvtap({"trace", "--json", "--device", "/dev/zero=nvidiactl", "--container", container.id()}));
  EXPECT_TRUE(Prints(nvtap, R"("engine":"runc")") && Prints(nvtap, R"("type":"close")"))
      << nvtap.err();
  kill(nvtap.pid(), SIGINT);
  const std::vector<Json> lines = LinesOf(nvtap.Wait());
  kill(node.stand_in_pid(), SIGCONT);
  EXPECT_THAT(Distinct(Where(lines, "type", "open"), "container.id"), ElementsAre(container.id()));
  EXPECT_EQ(Last(lines, "container")["complete"], "false");
  EXPECT_EQ(Last(lines, "container")["gpus"], "null");
}

}  // namespace
}  // namespace nvtap
