#include "tests/field/environment.h"
#include "tests/tools/explain/explained.h"

namespace nvtap {
namespace {

using testing::SizeIs;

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

}  // namespace

}  // namespace nvtap
