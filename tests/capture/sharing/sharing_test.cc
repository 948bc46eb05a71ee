// What NVIDIA's own libraries do to pass memory and files around, and to change MIG.

#include <gmock/gmock.h>

#include <filesystem>

#include "tests/support/files.h"
#include "tests/support/fixtures.h"
#include "tests/support/json.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;

struct Recorded {
  Recorded(const std::string& version, const Command& command) {
    const ScratchDir scratch;
    const Command nvtap = {BuildPath("bin/nvtap")};
    const std::string trace = scratch.Path("trace");
    const Outcome outcome =
        RunCommand(UnderLibcuda(version) + nvtap + Command{"record", "-w", trace, "--"} + command);
    EXPECT_EQ(outcome.status, 0) << outcome;
    said = outcome.out;
    operations =
        JsonLines(RunCommand(nvtap + Command{"read", "--json", "--ops", "--summary", trace}).out);
    EXPECT_THAT(Where(operations, "partial", "true"), IsEmpty());
  }

  std::string said;
  std::vector<Json> operations;
};

Command Client(const Command& arguments) {
  return Command{BuildPath("tests/cuda-client")} + arguments;
}

class Sharing : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(EachLibcuda, Sharing, testing::ValuesIn(LibcudaVersions()));

TEST_P(Sharing, IpcIsAShareAndADuplicate) {
  const Recorded run(GetParam(), Client({"ipc"}));
  const Json said(run.said);
  const std::vector<Json> own = Where(run.operations, "size", Cat(70 << 20));
  const std::vector<Json> borrowed = Where(own, "pid", said["pid"]);
  ASSERT_THAT(Column(borrowed, "op"),
              ElementsAre("object.duplicate", "memory.map", "memory.unmap"));
  EXPECT_EQ(borrowed[0]["other_pid"], said["owner"]);
  EXPECT_EQ(borrowed[1]["address"], said["pointer"]);

  const std::vector<Json> lent = Where(own, "pid", said["owner"]);
  ASSERT_THAT(Column(lent, "op"),
              ElementsAre("memory.alloc", "memory.map", "memory.unmap", "memory.free"));
  EXPECT_EQ(borrowed[0]["other_handle"], lent[0]["handle"]);
  EXPECT_THAT(Column(Where(run.operations, "scope", "ALL"), "handle"),
              ElementsAre(lent[0]["handle"]));
}

TEST_P(Sharing, AnExportOutlivesItsHandleAndCountsOnlyForItsOwner) {
  const Recorded run(GetParam(), Client({"export"}));
  const Json said(run.said);
  const std::vector<Json> own = Where(run.operations, "size", Cat(38 << 20));
  ASSERT_THAT(Column(own, "op"), ElementsAre("memory.alloc", "object.export", "object.import",
                                             "memory.map", "memory.unmap", "memory.free"));
  EXPECT_THAT(Column(own, "kind"), Each("video"));
  EXPECT_EQ(own[2]["pid"], said["pid"]);
  EXPECT_EQ(own[2]["other_pid"], said["owner"]);
  EXPECT_EQ(own[2]["other_handle"], own[0]["handle"]);
  EXPECT_EQ(own[3]["address"], said["pointer"]);

  const Json& summary = run.operations.back();
  const auto peak = [&](const std::string& pid) {
    return summary.Number(
        Cat("processes.", summary["processes.0.pid"] == pid ? 0 : 1, ".memory.video.peak"));
  };
  EXPECT_EQ(peak(said["owner"]) - peak(said["pid"]), 38 << 20);
}

TEST_P(Sharing, TheLinkerMayBeGivenAPath) {
  const std::string ptx = FixturePath("cuda12.ptx");
  const Recorded run(GetParam(), Client({"link", ptx}));
  const std::vector<Json> inputs = Where(run.operations, "op", "module.link");
  ASSERT_THAT(Column(inputs, "function"), ElementsAre("cuLinkAddFile"));
  EXPECT_EQ(inputs[0]["sha256"], Sha256Sum(Contents(ptx)));
  EXPECT_EQ(inputs[0]["file"], std::filesystem::canonical(ptx));
  const std::vector<Json> loads = Where(run.operations, "op", "module.load");
  EXPECT_THAT(Column(loads, "sha256"), ElementsAre(Sha256Sum(run.said)));
  EXPECT_THAT(Column(loads, "class"), ElementsAre("jit"));
}

TEST(Mig, NvidiaSmiSetsTheMode) {
  const std::string version = DebianLibcudaVersion();
  const Recorded run(version, {NvidiaFolder(version) + "/nvidia-smi", "-mig", "1"});
  const std::vector<Json> changes = Where(run.operations, "op", "mig.change");
  ASSERT_THAT(Column(changes, "action"), ElementsAre("set-mode"));
  EXPECT_EQ(changes[0]["gpu_pci"], "0000:01:00.0");
}

}  // namespace
}  // namespace nvtap
