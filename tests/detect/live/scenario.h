#ifndef NVTAP_TESTS_DETECT_LIVE_SCENARIO_H_
#define NVTAP_TESTS_DETECT_LIVE_SCENARIO_H_

// Runs `nvtap detect` through real eBPF capture, on real runc containers, with the real libcuda
// wherever it can do the deed. The driver is the stand-in.

#include <filesystem>
#include <list>

#include "absl/strings/str_join.h"
#include "tests/capture/live.h"
#include "tests/support/container.h"
#include "tests/support/fixtures.h"

namespace nvtap {

// No word of these tests needs quoting.
inline std::string Line(const Command& command) { return absl::StrJoin(command, " "); }
inline std::string Cuda(const Command& steps) { return Line(Workload(steps)); }
inline std::string Set(std::string_view rule) { return Cat("defaults: {rules: {", rule, "}}"); }

struct Job {
  std::string script;
  std::string pod;  // Empty: a plain runc container.
  std::string space = "ml";
  std::string image = "ml/train:1";
  ContainerSpec spec = {.gpus = {0, 1}};
};

class ScenarioTest : public testing::Test {
 protected:
  explicit ScenarioTest(std::string driver = LibcudaVersions().front(),
                        const Command& stand_in = {})
      : node_(Cgroups::kV2, Command{"--gpus", "2"} + stand_in, std::move(driver)) {}

  // A shell command that waits until the trace being recorded matches a Perl pattern.
  std::string AwaitInTrace(std::string_view pattern) const {
    return Cat("until perl -0777 -ne '$found = /", pattern, "/s; END { exit !$found }' ",
               scratch_.Path("trace.pcapng"), "; do sleep 0.05; done\n");
  }

  std::string Raw(const Command& steps) const {
    return Line(Command{BuildPath("tests/nvtap-raw-client"), node_.driver()} + steps);
  }

  // Returns the shell command that runs it. /shared is the same folder in every container.
  std::string Contain(Job job) {
    ContainerSpec& spec = job.spec;
    const std::string client = BuildPath("tests/nvtap-raw-client");
    const std::string cuda_client = BuildPath("tests/cuda-client");
    spec.mounts = {{scratch_.Path(), "/shared", false},
                   {scratch_.Path(), scratch_.Path()},
                   {client, client},
                   {cuda_client, cuda_client},
                   {FixturePath(""), "/code"}};
    if (!job.pod.empty()) {
      // CUDA IPC needs both.
      spec.own_pid_namespace = false;
      spec.mounts.push_back({scratch_.Path(), "/dev/shm", false});
      spec.id = Sha256Sum(Cat(node_.cgroup(), containers_.size()));
      spec.cgroup = Cat("cri-containerd-", spec.id, ".scope");
      spec.annotations = {{"io.kubernetes.cri.sandbox-name", job.pod},
                          {"io.kubernetes.cri.sandbox-namespace", job.space},
                          {"io.kubernetes.cri.image-name", job.image}};
      // On a busy machine the first calls could come before nvtap has read which pod this is.
      job.script = Cat(": </dev/nvidiactl; ",
                       AwaitInTrace(spec.id + R"(\.scope.{1,16}complete\x01)"), job.script);
    }
    spec.command = {"sh", "-ec", job.script};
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

  // With libcuda on its library path, nvtap has its probes in place before `script` runs.
  Outcome OnNode(const Command& nvtap, const std::string& script) {
    const Command libcuda = {"LD_LIBRARY_PATH=" + NvidiaFolder(node_.driver())};
    return RunCommand(node_.Enter() + libcuda + Nvtap(nvtap) + Command{"--", "sh", "-ec", script});
  }

  // The first occurrences of the live run's alerts, which the saved trace must give too.
  std::vector<Json> Detect(const std::string& script, std::string_view policy = "",
                           const Command& options = {"--xids", "off"}) {
    const Command detect = {"detect", "--json", "--policy", scratch_.Write("policy.yaml", policy)};
    const std::string trace = scratch_.Path("trace.pcapng");
    // The script could otherwise find what it awaits in the trace of the run before.
    std::filesystem::remove(trace);
    const Outcome live =
        OnNode(detect + options + Command{"-w", trace}, script + "\necho finished");
    EXPECT_THAT(live.err, testing::HasSubstr("finished\n"));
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
  std::string Reach(const char* offer, const char* step, const Job& from,
                    Job to = {.pod = "victim"}) {
    const std::string file = Cat("/shared/client", containers_.size());
    Job intruder = from;
    intruder.script = Raw({Cat(step, ":", file), Cat("publish:", file, ".done")});
    to.script = Raw({Cat(offer, ":", file), Cat("wait:", file, ".done")});
    return Cat(Contain(to), " &\n", Contain(intruder), "; wait $!");
  }

  ScratchDir scratch_;
  TestNode node_;
  std::list<TestContainer> containers_;
};

}  // namespace nvtap

#endif  // NVTAP_TESTS_DETECT_LIVE_SCENARIO_H_
