// --queues on processes that are older than the capture.

#include <gmock/gmock.h>

#include "tests/capture/queues/queues_fixture.h"

namespace nvtap {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

TEST_P(GpuModelTest, GivesCopiesTheirDirectionAfterJoining) {
  const std::vector<Json> lines =
      Join(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}),
           Python("older_memory.py"));
  EXPECT_EQ(BytesCopied(lines, "device-to-host"), 111'111);
  EXPECT_EQ(BytesCopied(lines, "host-to-device"), 220'000);
}

TEST_P(GpuModelTest, NamesTheGpuOfEachContextAfterJoining) {
  const ScratchDir dir;
  const std::vector<Json> lines = JoinWhen(
      "ready", UnderLibcuda(LibcudaVersions().front(), {"--gpus", "3", "--gpu-model", GetParam()}),
      Python("older_contexts.py") + Command{dir.Path("join"), dir.Path("go")}, dir, "[2,77,");
  for (int gpu = 0; gpu < 3; ++gpu) {
    EXPECT_THAT(Column(Where(lines, "grid.0", Cat(gpu + 1)), "gpu_uuid"),
                ElementsAre(Cat("GPU-6e767461-702d-7374-616e-64696e00000", gpu)));
  }
}

TEST_P(GpuModelTest, JoinsAProcessWhoseSliceHasWrapped) {
  const Command job = Workload({"context", "module", "launch:6000", "wait:" + scratch_.Path("join"),
                                "launch:70", "wait:" + go_});
  const std::vector<Json> lines =
      JoinWhen(R"("wait")", UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}),
               job, scratch_, "kernel.launch");
  EXPECT_THAT(Where(lines, "op", "kernel.launch"), SizeIs(70));
  EXPECT_THAT(Where(lines, "op", "channel.loss"), IsEmpty());
}

TEST_F(QueuesTest, GuessesNoDirectionForMemoryOfAnUntracedProcess) {
  const std::vector<Json> lines = Join(UnderLibcuda(), Python("imported_memory.py"));
  EXPECT_THAT(Column(Where(lines, "bytes", "1000"), "direction"), ElementsAre("null"));
  EXPECT_EQ(BytesCopied(lines, "device-to-host"), 20);
}

TEST_F(QueuesTest, JoinsAProcessWhoseFirstThreadHasEndedLikeAnyOther) {
  const auto found_by_joining = [&](const char* mode) {
    const std::vector<Json> lines =
        Join(UnderLibcuda(), Python("first_thread_ends.py") + Command{mode});
    EXPECT_THAT(Where(Where(lines, "op", "kernel.launch"), "grid.1", "77"), SizeIs(70));
    Counts found;
    for (const Json& line : Where(JsonLines(Read({"--json"})), "marks.0", "found")) {
      ++found[Cat(line["type"], " ", line["dev"])];
    }
    return found;
  };
  const Counts expected = found_by_joining("stay");
  EXPECT_TRUE(expected.contains("open /dev/nvidiactl") && expected.contains("mmap /dev/nvidia0"));
  EXPECT_EQ(found_by_joining("end"), expected);
}

}  // namespace
}  // namespace nvtap
