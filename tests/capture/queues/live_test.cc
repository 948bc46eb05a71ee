// --queues on the real libcuda. tools/workload/known_work.h says what the workload does.

#include <gmock/gmock.h>

#include <filesystem>

#include "tests/capture/queues/queues_fixture.h"
#include "tests/service/fleet/duckdb.h"

namespace nvtap {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::SizeIs;

std::string Triple(const Json& line, const std::string& key) {
  return Cat(line[key + ".0"], "x", line[key + ".1"], "x", line[key + ".2"]);
}

TEST_P(GpuModelTest, RecoversKnownWorkExactlyAndNoneOfItsData) {
  const std::string model = GetParam();
  const std::vector<Json> lines =
      Run(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", model}), {}, {"known:200"},
          kEndOfKnownWork);
  EXPECT_THAT(Where(lines, "op", "channel.loss"), IsEmpty());

  Counts expected = {{"alpha 2x3x4 32x2x1 512", 200},
                     {"beta 5x1x1 32x1x1 0", 1},
                     {"beta 6x1x1 32x1x1 0", 1},
                     {"large 1x1x1 32x1x1 0", 1},
                     {"twin_a or twin_b 1x1x1 32x1x1 0", 2}};
  for (int i = 1; i <= 40; ++i) {
    expected[Cat("node ", 100 + i, "x1x1 32x1x1 0")] = 3;
    expected[Cat("node ", 200 + i, "x1x1 32x1x1 0")] = 1;
    if (i <= 4) expected[Cat("node ", 10 + i, "x1x1 32x1x1 0")] = 3;
  }
  Counts launches;
  int built_in = 0;
  for (const Json& launch : Where(lines, "op", "kernel.launch")) {
    const bool is_ambiguous = launch["candidates.0"] != "absent";
    if (launch[is_ambiguous ? "candidates.0" : "kernel"].starts_with("libcuda::")) {
      ++built_in;
      continue;
    }
    ++launches[Cat(is_ambiguous ? Cat(launch["candidates.0"], " or ", launch["candidates.1"])
                                : launch["kernel"],
                   " ", Triple(launch, "grid"), " ", Triple(launch, "block"), " ",
                   launch["shared_bytes"])];
  }
  EXPECT_EQ(launches, expected);
  // On Turing, three kernels of libcuda's own fork and join the branches of each graph.
  EXPECT_EQ(built_in, model == "turing" ? 9 : 0);

  // Pageable memory goes in pieces of 1 MiB. libcuda uploads some constants of its own, too.
  const std::vector<Json> copies = Where(lines, "op", "memory.copy");
  const std::vector<std::string> sizes = {"100", "3000", "1048576", "451424", "104", "70000"};
  EXPECT_THAT(Column(Where(copies, "direction", "device-to-host"), "bytes"),
              testing::UnorderedElementsAreArray(sizes));
  EXPECT_THAT(Column(Where(copies, "direction", "host-to-device"), "bytes"), IsSupersetOf(sizes));

  const std::vector<Json> betas = Where(Where(lines, "op", "kernel.launch"), "kernel", "beta");
  const std::vector<Json> waits = Where(Where(lines, "op", "channel.wait"), "channel",
                                        Where(betas, "grid.0", "6").at(0)["channel"]);
  EXPECT_THAT(Column(waits, "on"), testing::AllOf(Not(IsEmpty()), Each("channel")));
  EXPECT_THAT(Column(betas, "gpu_uuid"),
              Each(Where(lines, "op", "context.create").at(0)["gpu_uuid"]));

  const std::string stored = Contents(trace_);
  EXPECT_THAT(stored, HasSubstr("twin_a twin_b"));
  for (const char* half : {"SeCr", "Et!!"}) EXPECT_EQ(stored.find(half), std::string::npos) << half;
}

// libcuda spreads a graph over channels, has kernels of its own start some of its nodes, and gives
// the memory of one graph to the next.
TEST_P(GpuModelTest, CountsEachKernelOfRandomGraphsOnManyStreams) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("random_graphs.py") + Command{"0", "40", go_}, ",7,1],\"block\":[32,");
  EXPECT_THAT(Where(lines, "op", "channel.loss"), IsEmpty());
  const std::vector<Json> launches = Where(lines, "op", "kernel.launch");
  Counts by_width;
  for (const Json& launch : Where(launches, "grid.1", "2")) ++by_width[launch["grid.0"]];
  EXPECT_EQ(by_width.size(), Where(launches, "grid.1", "7").at(0).Number("grid.0"));
  std::erase_if(by_width, [](const auto& entry) { return entry.second == 3; });
  EXPECT_THAT(by_width, IsEmpty());
}

// After the CPU has waited for an upload, no semaphore orders the launch behind it.
TEST_P(GpuModelTest, CountsAGraphThatWasUploadedOnAnotherStream) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("uploaded_graphs.py") + Command{go_}, "[1,7,1]");
  EXPECT_THAT(Where(lines, "op", "channel.loss"), IsEmpty());
  EXPECT_THAT(Where(Where(lines, "op", "kernel.launch"), "grid.1", "2"), SizeIs(16 * 5));
}

// Only the GPU knows how often its body runs.
TEST_P(GpuModelTest, CountsEachLaunchOfAConditionalNodeAsLost) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("conditional_graph.py") + Command{go_}, "[1,7,1]");
  EXPECT_THAT(Column(Where(lines, "op", "channel.loss"), "cause"),
              ElementsAre("unknown-graph", "unknown-graph"));
  EXPECT_THAT(Column(Where(Where(lines, "op", "kernel.launch"), "grid.1", "2"), "grid.0"),
              ElementsAre("1", "3", "1", "3"));
}

// libcuda gives each new context the addresses of the last.
TEST_P(GpuModelTest, ReadsEachKindOfLaunchInOneContextAfterAnother) {
  const std::string list = scratch_.Path("launches");
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("launch_kinds.py") + Command{list, go_}, ",77,");
  EXPECT_THAT(Where(lines, "op", "channel.loss"), IsEmpty());
  EXPECT_THAT(outcome_.err, Not(HasSubstr("not seen")));
  EXPECT_THAT(Where(Where(lines, "op", "channel.wait"), "on", "host"), SizeIs(3 * 3));
  const std::string listed = Contents(list);
  Counts expected;
  for (const std::string_view line : Split(listed, '\n')) {
    if (!line.empty()) ++expected[std::string(line)];
  }
  Counts launches;
  for (const Json& launch : Where(Where(lines, "op", "kernel.launch"), "block.2", "2")) {
    ++launches[Cat(Triple(launch, "grid"), " ", Triple(launch, "block"), " ",
                   launch["shared_bytes"])];
  }
  EXPECT_EQ(launches, expected);
}

TEST_P(GpuModelTest, CountsEachWayToCopyFromTheGpu) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("readback_kinds.py") + Command{go_}, ",77,");
  EXPECT_EQ(BytesCopied(lines, "device-to-host"), 11'111'111);
  EXPECT_THAT(Column(Where(lines, "op", "memory.copy"), "direction"),
              testing::Each(HasSubstr("-to-")));
}

INSTANTIATE_TEST_SUITE_P(All, GpuModelTest,
                         testing::Values("turing", "a100", "ada", "h100", "b200", "gb202"),
                         [](const auto& each) { return std::string(each.param); });

TEST_F(QueuesTest, ShowsKnownWorkInSummariesFiltersViewersAndRules) {
  Run(UnderLibcuda(), {}, {"known:200"}, kEndOfKnownWork);
  const std::string summary = Read({"--summary"});
  EXPECT_THAT(summary,
              HasSubstr("kernel launches: 377\n         200  alpha\n         172  node\n"));
  EXPECT_THAT(summary, HasSubstr("2  twin_a (or another with the same code)\n"));
  const Json totals =
      Where(JsonLines(Read({"--summary", "--json", "--shards", "3"})), "type", "summary").at(0);
  EXPECT_EQ(totals.Number("processes.0.queues.copied_bytes.device-to-host"),
            100 + 3000 + 1'500'000 + 104 + 70'000);
  EXPECT_THAT(Read({"--ops", "--filter", "kernel == beta and grid == 6"}),
              testing::MatchesRegex(
                  "[^\n]* kernel.launch kernel=beta [^\n]* grid=6,1,1 block=32,1,1 [^\n]*\n"));

  const std::string timeline = scratch_.Path("timeline.json");
  ASSERT_EQ(RunCommand(Nvtap({"export", trace_, "--format", "perfetto", "-o", timeline})).status,
            0);
  EXPECT_THAT(Contents(timeline),
              testing::AllOf(HasSubstr("\"channel 1\""), HasSubstr("\"name\":\"alpha\"")));

  const std::string tables = scratch_.Path("tables");
  ASSERT_EQ(RunCommand(Nvtap({"export", trace_, "--format", "tables", "-o", tables})).status, 0);
  EXPECT_THAT(AskDuckDb(tables, "SELECT count(*) FROM operations WHERE op = 'kernel.launch';"),
              ElementsAre("377"));

  // Nothing but the copy of 1,500,000 bytes lies between these limits.
  const auto rules_with = [&](uint64_t bytes) {
    const std::string policy = scratch_.Write(
        "policy.yaml", Cat("defaults: {rules: {bulk-readback: {bytes: ", bytes, ", window: 1h}}}"));
    return Column(
        Where(JsonLines(RunCommand(Nvtap({"detect", trace_, "--json", "--policy", policy})).out),
              "type", "alert"),
        "rule");
  };
  uint64_t pinned = 0;
  for (const Json& alloc :
       JsonLines(Read({"--ops", "--json", "--filter", "op == memory.alloc and kind == pinned"})))
    pinned += alloc.Number("size");
  EXPECT_THAT(rules_with(pinned + 1'000'000), Contains("bulk-readback"));
  EXPECT_THAT(rules_with(pinned + 1'600'000), Not(Contains("bulk-readback")));
}

TEST_P(GpuModelTest, FindsTheQueuesWhateverTheirNumberAndLength) {
  for (const std::string connections : {"1", "32"}) {
    const Command settings = {"env", "CUDA_SCALE_LAUNCH_QUEUES=4x",
                              "CUDA_DEVICE_MAX_CONNECTIONS=" + connections,
                              "CUDA_DEVICE_MAX_COPY_CONNECTIONS=" + connections};
    std::filesystem::remove(go_);
    const std::vector<Json> lines = RunLoop(
        UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}) + settings, {}, 200);
    EXPECT_THAT(Where(lines, "op", "kernel.launch"), SizeIs(200)) << connections;
  }
}

// Any other way to another process's memory can crash the host, and so can video memory.
TEST_F(QueuesTest, ReadsOnlyMappingsOfTheControlDeviceAndOnlyByProcessVmReadv) {
  const std::string log = scratch_.Path("strace.log");
  const Command strace =
      WithoutLeakCheck() + Command{"strace", "-fv", "--seccomp-bpf",
                                   "-o",     log,   "--trace=process_vm_readv,ptrace,openat",
                                   "-s0"};
  Run(UnderLibcuda() + strace, {}, {"known:200"}, kEndOfKnownWork);
  const std::vector<Json> maps = Where(JsonLines(Read({"--json"})), "type", "mmap");
  ASSERT_THAT(Where(maps, "dev", "/dev/nvidia0"), Not(IsEmpty()));
  const std::string calls = Contents(log);
  EXPECT_FALSE(Says(calls, "ptrace(") || Says(calls, "/mem\""));
  EXPECT_TRUE(Says(calls, "/proc/"));
  size_t reads = 0;
  for (const std::string_view line : Split(calls, '\n')) {
    for (size_t at = 0; (at = line.find("iov_base=0x", at)) != std::string_view::npos; ++reads) {
      const uint64_t address = std::stoull(std::string(line.substr(at += 9, 18)), nullptr, 16);
      for (const Json& map : Where(maps, "dev", "/dev/nvidia0")) {
        EXPECT_GE(address - std::stoull(map["address"], nullptr, 16), map.Number("length")) << line;
      }
    }
  }
  EXPECT_GT(reads, 10);
}

// Its pid then leads to no memory and no files.
TEST_F(QueuesTest, FollowsAProcessWhoseFirstThreadHasEnded) {
  scratch_.Write("join", "");
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {"--uvm-events", "--stacks"},
             Python("first_thread_ends.py") + Command{"end", scratch_.Path("join"), go_}, ",77,");
  EXPECT_THAT(Where(Where(lines, "op", "kernel.launch"), "grid.1", "77"), SizeIs(70));
  EXPECT_THAT(Column(Where(lines, "op", "module.load"), "kernels.0"), Contains("node"));
  EXPECT_THAT(Where(lines, "op", "uvm.attach"), SizeIs(1));
  EXPECT_THAT(Read({}), HasSubstr("first_thread_ends.py"));
}

}  // namespace
}  // namespace nvtap
