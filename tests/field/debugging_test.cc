// `explain` and `diff` on frameworks.

#include "tests/field/environment.h"
#include "tests/tools/explain/explained.h"

namespace nvtap {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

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
