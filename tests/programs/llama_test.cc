// llama.cpp's CUDA build, on the real libcuda and the stand-in.

#include <csignal>
#include <filesystem>
#include <list>
#include <set>

#include "tests/capture/live.h"
#include "tests/programs/gguf.h"
#include "tests/support/container.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

// As NVIDIA's hook does, so that libcuda does not try to make the nodes of the other GPUs.
constexpr char kKeepDeviceFiles[] = R"(PATH=/usr/bin; mount -t tmpfs tmpfs proc/driver &&
    mkdir proc/driver/nvidia && echo 'ModifyDeviceFiles: 0' >proc/driver/nvidia/params)";

TEST(LlamaCpp, RunsInTwoContainersUnderDetectWithNoLossAndNoAlert) {
  const std::string llama = SourcePath("build/llama/7880");
  ASSERT_TRUE(std::filesystem::exists(llama)) << "run scripts/llama-cpp.sh";
  const ScratchDir scratch;
  scratch.Write("model.gguf", TinyLlamaModel());
  const std::string trace = scratch.Path("trace.pcapng");
  const TestNode node(Cgroups::kV2, {"--gpus", "2"});
  std::filesystem::create_directory(node.Path("/sys/fs/cgroup" + node.cgroup()));

  Child detect(node.Enter() + Command{"LD_LIBRARY_PATH=" + NvidiaFolder(node.driver())} +
               Nvtap({"detect", "--json", "--shards", "4", "-w", trace, "--xids", "off", "--cgroup",
                      node.cgroup()}));
  ASSERT_TRUE(WaitUntil([&] { return Says(detect.err(), "capturing"); })) << detect.err();
  std::list<TestContainer> containers;
  std::vector<Child*> jobs;
  for (const uint32_t gpu : {0, 1}) {
    const char* script = R"(until [ -e /data/go ]; do sleep 0.02; done
        exec /llama/bin/llama-simple -m /data/model.gguf -n 8 -ngl 99 hello)";
    const ContainerSpec spec{.command = {"sh", "-c", script},
                             .gpus = {gpu},
                             .mounts = {{llama, "/llama"}, {scratch.Path(), "/data"}},
                             .hooks = {{"createContainer", {"/bin/sh", "-c", kKeepDeviceFiles}}}};
    jobs.push_back(&containers.emplace_back(node, spec).Start());
  }
  scratch.Write("go", "");
  for (Child* job : jobs) {
    const Outcome outcome = job->Wait();
    ASSERT_EQ(outcome.status, 0) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr("offloaded 5/5 layers to GPU"));
    EXPECT_THAT(outcome.err, HasSubstr("decoded 8 tokens"));
  }
  kill(detect.pid(), SIGINT);  // After SIGTERM, a busy machine may have no time to hash.
  const Outcome live = detect.Wait();
  EXPECT_EQ(live.status, 0) << live;
  EXPECT_THAT(Where(JsonLines(live.out), "type", "alert"), IsEmpty());

  const Json end =
      Where(LinesOf(RunCommand(Nvtap({"read", trace, "--json"}))), "type", "end").at(0);
  EXPECT_EQ(end.Number("lost"), 0);
  EXPECT_EQ(end.Number("delivered"), end.Number("produced"));

  const Outcome read = RunCommand(Nvtap({"read", trace, "--ops", "--json"}));
  const std::vector<Json> operations = LinesOf(read);
  uint64_t last_start_ns = 0;
  uint64_t first_end_ns = UINT64_MAX;
  std::vector<std::vector<std::string>> digests;
  for (const TestContainer& container : containers) {
    const std::vector<Json> own =
        Where(Where(operations, "type", "op"), "pid", Cat(container.init_pid()));
    ASSERT_THAT(Where(own, "op", "context.create"), SizeIs(1));
    last_start_ns = std::max(last_start_ns, own.front().Number("ts_ns"));
    first_end_ns =
        std::min(first_end_ns, Where(own, "op", "context.destroy").at(0).Number("ts_ns"));
    const std::vector<Json> loads = Where(own, "op", "module.load");
    EXPECT_THAT(Column(loads, "file"), Contains(HasSubstr("libggml-cuda.so")));
    EXPECT_THAT(Column(loads, "digest"), Each("verified"));
    EXPECT_THAT(Column(loads, "class"), Each("shipped"));
    digests.push_back(Column(loads, "sha256"));
  }
  EXPECT_LT(last_start_ns, first_end_ns);
  EXPECT_EQ(digests[0], digests[1]);
}

TEST(LlamaCpp, QueuesShowWhatTheProbesCountWithAndWithoutGraphs) {
  const ScratchDir scratch;
  const std::string model = scratch.Write("model.gguf", TinyLlamaModel());
  const std::string trace = scratch.Path("trace.pcapng");
  const auto run_once = [&](const std::string& setting) {
    const Outcome outcome =
        RunCommand(UnderLibcuda() + Command{setting} +
                   Nvtap({"record", "--queues", "--api-launches", "--xids", "off", "-w", trace,
                          "--", SourcePath("build/llama/7880/bin/llama-simple"), "-m", model, "-n",
                          "8", "-ngl", "99", "hello"}));
    EXPECT_EQ(outcome.status, 0) << outcome;
    return LinesOf(RunCommand(Nvtap({"read", trace, "--ops", "--json"})));
  };
  // The job does not wait for nvtap, which on a busy machine can be too late, and then says so.
  const auto run = [&](const std::string& setting) {
    const auto was_late = [&](const std::vector<Json>& lines) {
      return !Where(Where(lines, "kernel", "null"), "candidates.0", "absent").empty() ||
             !Where(LinesOf(RunCommand(Nvtap({"read", trace, "--json"}))), "source", "queues")
                  .empty();
    };
    std::vector<Json> lines = run_once(setting);
    for (int again = 0; again < 3 && was_late(lines); ++again) lines = run_once(setting);
    return lines;
  };
  const auto sum = [](const std::vector<Json>& lines, const char* op, const char* direction) {
    uint64_t bytes = 0;
    for (const Json& copy : Where(Where(lines, "op", op), "direction", direction)) {
      bytes += copy["returned"] != "false" ? copy.Number("bytes") : 0;
    }
    return bytes;
  };
  // libcuda's own kernels, which fill and copy, pass no launch function.
  const auto kernels = [](const std::vector<Json>& lines) {
    std::multiset<std::string> names;
    for (const Json& launch : Where(lines, "op", "kernel.launch")) {
      const std::string name = launch[launch["kernel"] != "null" ? "kernel" : "candidates.0"];
      if (!name.starts_with("libcuda::")) names.insert(name);
    }
    return names;
  };

  const std::vector<Json> plain = run("GGML_CUDA_DISABLE_GRAPHS=1");
  const std::vector<Json> calls = Where(Where(plain, "op", "cuda.call"), "returned", "true");
  const size_t launches = std::ranges::count_if(
      calls, [](const Json& call) { return call["function"].starts_with("cuLaunchKernel"); });
  EXPECT_GT(launches, 400);
  EXPECT_EQ(kernels(plain).size(), launches);
  EXPECT_EQ(sum(plain, "memory.copy", "device-to-host"), sum(plain, "cuda.call", "device-to-host"));
  // libcuda uploads its own constants, and those of the modules.
  EXPECT_GE(sum(plain, "memory.copy", "host-to-device"), sum(plain, "cuda.call", "host-to-device"));

  const std::vector<Json> graphs = run("GGML_UNUSED=1");
  EXPECT_THAT(Where(graphs, "function", "cuGraphLaunch"), testing::Not(IsEmpty()));
  EXPECT_EQ(kernels(graphs), kernels(plain));
  EXPECT_THAT(Where(graphs, "op", "channel.loss"), IsEmpty());

  // However long it ran, `mining-pattern` would need a hundred launches of at most eight kernels.
  const std::vector<std::string> codes =
      Column(Where(graphs, "op", "kernel.launch"), "code_address");
  for (size_t end = 100; end <= codes.size(); ++end) {
    ASSERT_GT(std::set(&codes[end - 100], &codes[end - 1] + 1).size(), 8) << end;
  }
}

}  // namespace
}  // namespace nvtap
