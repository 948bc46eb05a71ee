// NVIDIA's own libraries against the stand-in.

#include <gmock/gmock.h>

#include <set>

#include "tests/support/files.h"
#include "tests/support/json.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

Command Words(std::string_view text) {
  const std::vector<std::string_view> words = Split(text);
  return {words.begin(), words.end()};
}

class LibcudaTest : public testing::TestWithParam<std::string> {
 protected:
  static Outcome Try(std::string_view options, std::string_view steps) {
    return RunCommand(UnderLibcuda(GetParam(), Words(options)) + Workload(Words(steps)));
  }
  static std::vector<Json> Succeed(std::string_view options, std::string_view steps) {
    const Outcome outcome = Try(options, steps);
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_EQ(outcome.err, "");
    return JsonLines(outcome.out);
  }
};

TEST_P(LibcudaTest, RunsTheDefaultWorkload) {
  EXPECT_THAT(Column(Succeed("", ""), "type"), ElementsAre("gpu", "context", "alloc", "module",
                                                           "launch", "free", "destroy", "done"));
}

TEST_P(LibcudaTest, RunsEveryStepOnTwoGpus) {
  const std::vector<Json> lines = Succeed(
      "--gpus 2",
      "context context alloc:100M module launch primary:1 alloc:4M pinned:3M register:5M "
      "managed:8M prefetch:0 prefetch:cpu read-mostly prefer:1 accessed-by:0 module launch launch "
      "peer:0 unpeer:0 free:1 use:0 destroy:1 context:1 module launch");
  const std::vector<Json> gpus = Where(lines, "type", "gpu");
  EXPECT_THAT(Column(gpus, "pci"), ElementsAre("0000:01:00.0", "0000:02:00.0"));
  EXPECT_THAT(Column(gpus, "uuid"), ElementsAre("GPU-6e767461-702d-7374-616e-64696e000000",
                                                "GPU-6e767461-702d-7374-616e-64696e000001"));
  EXPECT_THAT(Column(Where(lines, "type", "launch"), "gpu"), ElementsAre("0", "1", "1", "1"));
  const std::vector<Json> allocations = Where(lines, "type", "alloc");
  EXPECT_THAT(Column(allocations, "kind"),
              ElementsAre("device", "device", "pinned", "registered", "managed"));
  EXPECT_THAT(Column(allocations, "size"),
              ElementsAre("104857600", "4194304", "3145728", "5242880", "8388608"));
  // Allocation 0 went with its context.
  EXPECT_THAT(Column(Where(lines, "type", "free"), "allocation"), ElementsAre("1", "4", "3", "2"));
  EXPECT_THAT(Column(Where(lines, "type", "destroy"), "context"), ElementsAre("1", "3", "2", "0"));
}

TEST_P(LibcudaTest, CountsVideoMemoryAndRunsOut) {
  const Outcome outcome = Try("", "context meminfo alloc:1G meminfo free meminfo alloc:25G");
  const std::vector<Json> readings = Where(JsonLines(outcome.out), "type", "meminfo");
  ASSERT_THAT(readings, SizeIs(3)) << outcome;
  EXPECT_EQ(readings[0].Number("total"), uint64_t{24} << 30);
  EXPECT_EQ(readings[0].Number("free") - readings[1].Number("free"), 1U << 30);
  EXPECT_EQ(readings[2].Number("free"), readings[0].Number("free"));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("cuMemAlloc_v2 gave CUDA_ERROR_OUT_OF_MEMORY"));
}

TEST_P(LibcudaTest, NoticesAFailedControl) {
  const Outcome outcome =
      Try("--fail NV2080_CTRL_CMD_MC_GET_ARCH_INFO=NV_ERR_INVALID_PARAM_STRUCT", "");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("cuInit gave"));
}

INSTANTIATE_TEST_SUITE_P(Version, LibcudaTest, testing::ValuesIn(LibcudaVersions()),
                         [](const testing::TestParamInfo<std::string>& version) {
                           return version.param.substr(0, version.param.find('.'));
                         });

TEST(NvidiaSmi, ListsTheGpus) {
  const std::string version = DebianLibcudaVersion();
  const Outcome outcome = RunCommand(UnderLibcuda(version, {"--gpus", "2"}) +
                                     Command{NvidiaFolder(version) + "/nvidia-smi", "-L"});
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(outcome.out,
            "GPU 0: nvtap stand-in (UUID: GPU-6e767461-702d-7374-616e-64696e000000)\n"
            "GPU 1: nvtap stand-in (UUID: GPU-6e767461-702d-7374-616e-64696e000001)\n");
}

TEST(Workload, SeveralProcessesAndThreadsShareAStandIn) {
  const Outcome outcome =
      RunCommand(UnderLibcuda() + Command{"sh", "-c", R"("$@" & "$@" && wait $!)", "sh"} +
                 Workload({"--threads", "2"}));
  EXPECT_EQ(outcome.status, 0) << outcome;
  const std::vector<Json> launches = Where(JsonLines(outcome.out), "type", "launch");
  const auto distinct = [&](const std::string& key) {
    const std::vector<std::string> values = Column(launches, key);
    return std::set<std::string>(values.begin(), values.end());
  };
  EXPECT_THAT(distinct("pid"), SizeIs(2));
  EXPECT_THAT(distinct("tid"), SizeIs(4));
}

TEST(Workload, MemoryOfAProcessThatDidNotCleanUpComesBack) {
  const Outcome outcome = RunCommand(UnderLibcuda() + Command{"sh", "-c", R"("$@" && "$@")", "sh"} +
                                     Workload({"context", "alloc:20G", "exit", "free"}));
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(Column(JsonLines(outcome.out), "type"),
              ElementsAre("gpu", "context", "alloc", "exit", "gpu", "context", "alloc", "exit"));
}

TEST(Workload, WaitsForAFileAndForStandardInput) {
  const ScratchDir dir;
  Child child(UnderLibcuda() + Workload({"wait:" + dir.Path("go"), "wait"}), "\n");
  ASSERT_TRUE(WaitUntil([&] { return child.out().find("wait") != std::string::npos; }));
  usleep(50'000);
  EXPECT_THAT(Column(JsonLines(child.out()), "type"), ElementsAre("gpu", "wait"));
  dir.Write("go", "");
  EXPECT_THAT(Column(JsonLines(child.Wait().out), "type"),
              ElementsAre("gpu", "wait", "wait", "done"));
}

TEST(Workload, RefusesABadScriptBeforeItStarts) {
  const std::pair<const char*, const char*> cases[] = {
      {"allocate:1M", "there is no step 'allocate'"},
      {"alloc", "should be alloc:SIZE"},
      {"alloc:1T", "should be alloc:SIZE"},
      {"alloc:99999999999G", "should be alloc:SIZE"},
      {"context:cpu", "should be context[:GPU]"},
      {"meminfo:2", "should be meminfo"},
      {"--threads 0", "--threads takes a number"}};
  for (const auto& [steps, message] : cases) {
    const Outcome outcome = RunCommand(Workload(Words(steps)));
    EXPECT_EQ(outcome.status, 2) << steps;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

TEST(Workload, NamesAStepThatComesTooEarly) {
  const Outcome outcome = RunCommand(UnderLibcuda() + Workload({"alloc:1M"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("put a context step first"));
}

}  // namespace
}  // namespace nvtap
