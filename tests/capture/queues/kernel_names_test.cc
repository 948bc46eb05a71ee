// The names that --queues gives to kernels.

#include <gmock/gmock.h>

#include <filesystem>

#include "tests/capture/queues/queues_fixture.h"

namespace nvtap {
namespace {

using ::testing::AnyOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::SizeIs;

// A graph does not show which kernel libcuda's cg_entry leads to.
TEST_P(GpuModelTest, NamesCooperativeKernelsAndNoNodeAfterTheNext) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("cooperative_kernels.py") + Command{go_}, "[1,77,1]");
  const std::vector<Json> launches = Where(Where(lines, "op", "kernel.launch"), "block.0", "64");
  const std::string entry = GetParam() == std::string_view("turing") ? "" : "libcuda::cg_entry";
  const auto node = [&](const char* kernel) { return entry.empty() ? kernel : entry; };
  EXPECT_THAT(Column(launches, "kernel"),
              ElementsAre("k1", "k2", "k3", "k4", "k1", node("k2"), "k3", node("k4"), "k5",
                          node("k6"), "k7", node("k8")));
}

// libcuda uses two staging buffers in turn, so the first two kernels are gone from them.
TEST_F(QueuesTest, NamesNoKernelAfterTheOneThatTookItsStagingBuffer) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {}, Python("large_kernels.py") + Command{go_}, "[4,77,1]");
  EXPECT_THAT(Column(Where(Where(lines, "op", "kernel.launch"), "grid.1", "77"), "kernel"),
              ElementsAre(AnyOf("null", "k1"), AnyOf("null", "k2"), "k3", "k4"));
}

TEST_F(QueuesTest, NamesNoKernelAfterAnotherThatHadItsAddress) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {}, Python("replaced_kernels.py") + Command{go_}, "[6,77,1]");
  const std::vector<Json> launches = Where(Where(lines, "op", "kernel.launch"), "grid.1", "77");
  ASSERT_THAT(launches, SizeIs(5 * 3 + 1));
  EXPECT_THAT(Column(launches, "code_address"), Each(launches[0]["code_address"]));
  for (const Json& launch : launches)
    EXPECT_THAT(launch["kernel"], AnyOf("null", "k" + launch["grid.0"]));
}

// The copy engine's uploads are read first, and the others below them replace nothing.
TEST_F(QueuesTest, NamesKernelsThatAreReadAlongWithTheUploadsOfTheirContext) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {}, Python("early_fill.py") + Command{go_}, "[1,77,1]");
  EXPECT_THAT(Column(Where(lines, "op", "kernel.launch"), "kernel"),
              testing::UnorderedElementsAre("libcuda::memset32", "libcuda::memset32", "k1"));
  // The job copies nothing, and libcuda's constants are small.
  for (const Json& copy : Where(lines, "op", "memory.copy")) {
    EXPECT_LT(copy.Number("bytes"), 64 << 10) << copy;
  }
}

TEST_F(QueuesTest, NamesTheKernelsOfAModuleThatIsUploadedInParts) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {}, Python("scattered_kernels.py") + Command{go_}, "[4,77,1]");
  const std::vector<Json> launches = Where(Where(lines, "op", "kernel.launch"), "grid.1", "77");
  ASSERT_THAT(Column(launches, "kernel"), ElementsAre("k1", "k3", "k4"));
  EXPECT_EQ(launches[2]["code_address"], launches[0]["code_address"]);
}

TEST_P(GpuModelTest, NamesKernelsWithRelocations) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("relocated_kernels.py") + Command{go_}, "[2,77,1]");
  EXPECT_THAT(Column(Where(Where(lines, "op", "kernel.launch"), "grid.1", "77"), "kernel"),
              ElementsAre("k1", "k2"));
}

TEST_P(GpuModelTest, NamesKernelsThatTheLoaderPatches) {
  const std::string model = GetParam();
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", model}), {},
             Python("patched_kernels.py") + Command{model, go_}, "[9,77,1]");
  const std::vector<Json> launches = Where(Where(lines, "op", "kernel.launch"), "grid.1", "77");
  EXPECT_THAT(launches, SizeIs(model == "b200" ? 6 : 4));
  for (const Json& launch : launches) EXPECT_EQ(launch["kernel"], "k" + launch["grid.0"]);
}

TEST_P(GpuModelTest, NamesAKernelFromPtxWhetherLibcudaCompilesItOrHasItCached) {
  const Command job =
      Command{"env", "-u", "CUDA_CACHE_DISABLE", "CUDA_CACHE_PATH=" + scratch_.Path("cache")} +
      Workload({"context", "module", "launch", "wait:" + go_});
  for (const char* run : {"compiling", "cached"}) {
    std::filesystem::remove(go_);
    const std::vector<Json> lines =
        RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {}, job,
               "kernel.launch");
    EXPECT_THAT(Column(Where(lines, "op", "kernel.launch"), "kernel"), ElementsAre("nothing"))
        << run;
  }
}

TEST_F(QueuesTest, NamesLibcudasOwnKernelInAProcessThatInheritedTheLibrary) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {}, Python("forked_fill.py") + Command{go_}, "kernel.launch");
  EXPECT_THAT(Column(Where(lines, "op", "kernel.launch"), "kernel"),
              ElementsAre("libcuda::memset32"));
}

}  // namespace
}  // namespace nvtap
