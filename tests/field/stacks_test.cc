#include "tests/field/environment.h"
#include "tests/tools/explain/explained.h"

namespace nvtap {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

class EachPython : public testing::TestWithParam<std::string> {
 protected:
  static Command Job(const char* name) {
    return {EnvironmentFolder("python-" + GetParam()) + "/bin/python", JobPath(), name};
  }
};

TEST_P(EachPython, HasItsFramesInAFailedCall) {
  const std::vector<Json> findings =
      FindingsOf(RunCommand(UnderLibcuda() + Nvtap({"explain", "--json", "--"}) + Job("exhaust")));
  ASSERT_THAT(findings, SizeIs(1));
  EXPECT_EQ(JobFrames(findings[0]), FramesOfExhaust());
  const std::vector<std::string> functions = Frames(findings[0], "function");
  const auto place = [&](const char* name) { return std::ranges::find(functions, name); };
  EXPECT_LT(place("cuMemAlloc_v2"), place("ffi_call"));
  EXPECT_LT(place("ffi_call"), place("allocate"));
}

TEST_P(EachPython, KeepsTheLineOfCodeThatWasFreed) { ExpectTheLineOfFreedCode(Job("forget")); }

TEST_P(EachPython, HasTheStackThatPySpySees) {
  const ScratchDir dir;
  const char* script = R"(
    nvtap=$1 spy=$2; shift 2
    "$@" >"$0/out" & job=$!
    trap 'kill $job' EXIT
    until grep -q waiting "$0/out"; do kill -0 $job || exit; sleep 0.1; done
    "$nvtap" explain --json --pid $job
    "$spy" dump --nonblocking --json --pid $job | jq -c '.[]' >"$0/spy")";
  const Outcome run = RunCommand(UnderLibcuda() +
                                 Command{"sh", "-c", script, dir.Path(), BuildPath("bin/nvtap"),
                                         EnvironmentFolder("py-spy") + "/bin/py-spy"} +
                                 Job("stall"));
  const std::vector<Json> stuck = Where(JsonLines(run.out), "kind", "stuck");
  ASSERT_THAT(stuck, SizeIs(1)) << run;
  const std::vector<Json> thread =
      Where(JsonLines(Contents(dir.Path("spy"))), "frames.0.name", "wait_for_gpu");
  ASSERT_THAT(thread, SizeIs(1)) << run;

  std::vector<std::string> theirs;
  for (std::string at = "frames.0."; thread[0][at + "name"] != "absent";
       at = Cat("frames.", theirs.size(), ".")) {
    theirs.push_back(
        Cat(thread[0][at + "name"], " ", thread[0][at + "filename"], ":", thread[0][at + "line"]));
  }
  std::vector<std::string> ours;
  for (size_t i = 0; i < Frames(stuck[0], "library").size(); ++i) {
    const auto value = [&](const char* key) { return stuck[0][Cat("stack.", i, ".", key)]; };
    if (value("library") == "null")
      ours.push_back(Cat(value("function"), " ", value("file"), ":", value("line")));
  }
  EXPECT_EQ(ours, theirs);
}

INSTANTIATE_TEST_SUITE_P(Stacks, EachPython,
                         testing::Values("3.10", "3.11", "3.12", "3.13", "3.14"));

Outcome ExplainTorch(const std::string& code) {
  const ScratchDir dir;
  return RunCommand(
      UnderLibcuda() + InEnvironment("pytorch", dir.Path()) +
      Nvtap({"explain", "--json", "--", "python", dir.Write("job.py", "import torch\n" + code)}));
}

TEST(ExplainPyTorch, FindsNothingInAHealthyRun) {
  EXPECT_THAT(
      FindingsOf(ExplainTorch(
          "x = torch.ones(512, 512, device='cuda')\n(x @ x).relu()\ntorch.cuda.synchronize()\n")),
      IsEmpty());
}

TEST(ExplainPyTorch, NamesTheLineThatRanOutOfMemory) {
  const std::vector<Json> findings = FindingsOf(ExplainTorch(
      "def build():\n    torch.empty(30 << 30, dtype=torch.uint8, device='cuda')\nbuild()\n"));
  ASSERT_THAT(Column(findings, "message"),
              ElementsAre(StartsWith("cuMemAlloc of 30 GiB failed: out of memory; 23.")));
  const std::vector<std::string> functions = Frames(findings[0], "function");
  EXPECT_THAT(functions, Contains(HasSubstr("CUDACachingAllocator")));
  const size_t build = std::ranges::find(functions, "build") - functions.begin();
  EXPECT_EQ(findings[0][Cat("stack.", build, ".line")], "3");
}

// A sum makes CUB load one of many modules, by chance.
TEST(DiffPyTorch, FindsNothingBetweenTwoRunsButAnotherOperation) {
  const ScratchDir dir;
  const auto record = [&](const char* name, const char* last) {
    const std::string code =
        Cat("import torch; x = torch.ones(512, 512, device='cuda'); print((x @ x).", last, ")");
    EXPECT_EQ(RunCommand(UnderLibcuda() + InEnvironment("pytorch", dir.Path()) +
                         Nvtap({"record", "-w", dir.Path(name), "--", "python", "-c", code}))
                  .status,
              0);
    return dir.Path(name);
  };
  const std::string first = record("first", "sum()");
  const Outcome same = RunCommand(Nvtap({"diff", first, record("second", "sum()")}));
  EXPECT_EQ(same.status, 0) << same.out;
  EXPECT_THAT(RunCommand(Nvtap({"diff", first, record("other", "sin().sum()")})).out,
              HasSubstr("modules only in B"));
}

TEST(ExplainCuPy, NamesTheLibcudaThatItsRuntimeFindsTooOld) {
  const ScratchDir dir;
  const Outcome run =
      RunCommand(UnderLibcuda(DebianLibcudaVersion()) + InEnvironment("cupy", dir.Path()) +
                 Nvtap({"explain", "--json", "--", "python", "-c", "import cupy; cupy.zeros(1)"}));
  EXPECT_THAT(run.err, HasSubstr("cudaErrorInsufficientDriver"));
  EXPECT_THAT(Column(FindingsOf(run), "kind"), ElementsAre("old-libcuda"));
}

}  // namespace

}  // namespace nvtap
