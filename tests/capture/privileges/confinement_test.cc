// strace tells which process reads a file.

#include <set>

#include "tests/capture/live.h"
#include "tests/support/container.h"
#include "tests/support/fixtures.h"

namespace nvtap {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Confinement : public testing::Test {
 protected:
  Command Strace(const std::string& calls) const {
    return WithoutLeakCheck() +
           Command{"strace", "-f",  "-qq", "--seccomp-bpf",  "-Y",
                   "-y",     "-s0", "-o",  dir_.Path("log"), "--trace=" + calls};
  }

  // Only nvtap's processes, by name.
  std::set<std::string> ReadersOf(std::string_view file) const {
    std::set<std::string> readers;
    const std::string log = Contents(dir_.Path("log"));
    for (std::string_view line : Split(log, '\n')) {
      if (line.find(file) == std::string_view::npos) continue;
      TakeUntil(line, '<');
      readers.emplace(TakeUntil(line, '>'));
    }
    std::erase_if(readers, [](const std::string& name) {
      return !name.starts_with("nvtap") || name == "nvtap-workload";
    });
    return readers;
  }

  const ScratchDir dir_;
};

// The loader reads its cache and the libraries with other calls.
TEST_F(Confinement, OnlySandboxesReadImagesAndLibraries) {
  const std::string image = dir_.Write("image.cubin", Fixture("cuda12.cubin"));
  const Outcome live =
      RunCommand(UnderLibcuda() + Strace("pread64") + Nvtap({"trace", "--json", "--"}) +
                 Workload({"context", "load-path:" + image}));
  EXPECT_THAT(Column(Where(LinesOf(live), "op", "module.load"), "sha256"),
              ElementsAre(Sha256Sum(Fixture("cuda12.cubin"))));
  EXPECT_THAT(ReadersOf("image.cubin"), ElementsAre("nvtap-sandbox"));
  EXPECT_THAT(ReadersOf("libcuda.so"), ElementsAre("nvtap-sandbox"));
  EXPECT_THAT(ReadersOf("ld.so.cache"), ElementsAre("nvtap-sandbox"));

  ASSERT_EQ(RunCommand(Strace("pread64") + Nvtap({"modules", image})).status, 0);
  EXPECT_THAT(ReadersOf("image.cubin"), ElementsAre("nvtap-sandbox"));
}

TEST_F(Confinement, OnlySandboxesReadWhatEnginesWrite) {
  const TestNode node;
  node.Write("/run/cdi/nvidia.yaml", R"(kind: nvidia.com/gpu
devices:
- {name: mine, containerEdits: {deviceNodes: [{path: /dev/nvidia0}]}})");
  TestContainer container(node, {.command = {"sh", "-c", "exec sleep 600 </dev/nvidiactl"},
                                 .gpus = {0},
                                 .annotations = {{"cdi.k8s.io/x", "nvidia.com/gpu=mine"}}});
  container.Start();
  ASSERT_TRUE(WaitUntil(
      [&] { return Contents(Cat("/proc/", container.init_pid(), "/comm")) == "sleep\n"; }));
  for (const Command& command :
       {Command{"inspect", "--json", container.id()},
        {"trace", "--json", "--duration", "1", "--container", container.id()}}) {
    const Outcome outcome = RunCommand(node.Enter() + Strace("read,pread64,mmap") + Nvtap(command));
    EXPECT_THAT(outcome.out, HasSubstr(container.id())) << outcome;
    for (const char* file : {"/state.json", "/config.json", "/nvidia.yaml"}) {
      EXPECT_THAT(ReadersOf(file), ElementsAre("nvtap-sandbox")) << command[0] << " " << file;
    }
  }
}

TEST_F(Confinement, WithoutItNothingIsSaidOfAContainer) {
  for (const Command& command : {Command{"inspect"}, {"trace", "--container", "no-such-name"}}) {
    const Outcome outcome = RunCommand(
        Strace("seccomp,prctl") + Command{"--inject=seccomp,prctl:error=EACCES"} + Nvtap(command));
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr("cannot confine the parser"));
    EXPECT_EQ(outcome.out, "");
  }
}

}  // namespace
}  // namespace nvtap
