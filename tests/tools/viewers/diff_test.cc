#include <random>

#include "decoder/diff/alignment.h"
#include "tests/tools/viewers/traces.h"

namespace nvtap {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

size_t LongestCommon(const std::vector<uint64_t>& a, const std::vector<uint64_t>& b) {
  std::vector lengths(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      lengths[i + 1][j + 1] =
          a[i] == b[j] ? lengths[i][j] + 1 : std::max(lengths[i][j + 1], lengths[i + 1][j]);
    }
  }
  return lengths.back().back();
}

TEST(Alignment, IsShortestWithinItsBudgetAndValidBeyond) {
  std::mt19937 random(1);
  for (int round = 0; round < 1000; ++round) {
    std::vector<uint64_t> a(random() % 30);
    std::vector<uint64_t> b(random() % 30);
    for (auto* items : {&a, &b}) std::ranges::generate(*items, [&] { return random() % 4; });
    const int max_edits = round % 2 == 0 ? 60 : 1 + round % 5;
    size_t i = 0;
    size_t j = 0;
    size_t matched = 0;
    for (const diff::Move move : diff::Align(a, b, max_edits)) {
      if (move == diff::Move::kBoth) {
        ASSERT_EQ(a.at(i), b.at(j));
        ++matched;
      }
      if (move != diff::Move::kOnlyB) ++i;
      if (move != diff::Move::kOnlyA) ++j;
    }
    ASSERT_EQ(std::pair(i, j), std::pair(a.size(), b.size()));
    ASSERT_TRUE(max_edits < 60 || matched == LongestCommon(a, b));
  }
}

class DiffTest : public testing::Test {
 protected:
  std::string Run(const std::string& name, const Command& steps, const Command& faults = {}) {
    RecordWorkload(dir_.Path(name), steps, faults);
    return dir_.Path(name);
  }

  // Returns the number of calls.
  static uint64_t ExpectAlike(const std::string& a, const std::string& b,
                              const Command& options = {}) {
    const Outcome outcome = RunCommand(Nvtap({"diff", "--json", a, b}) + options);
    EXPECT_EQ(outcome.status, 0) << outcome << outcome.out;
    const std::vector<Json> lines = JsonLines(outcome.out);
    return lines.size() == 1 ? lines[0].Number("alike") : 0;
  }

  static std::vector<Json> Differences(const std::string& a, const std::string& b,
                                       const Command& options = {}) {
    const Outcome outcome = RunCommand(Nvtap({"diff", "--json", a, b}) + options);
    EXPECT_EQ(outcome.status, 1) << outcome;
    return Where(JsonLines(outcome.out), "type", "difference");
  }

  ScratchDir dir_;
  const Command steps_ = {"context", "alloc:64M", "pinned:4M", "managed:8M", "module", "launch"};
};

TEST_F(DiffTest, FindsNothingBetweenTwoRunsAndThenExactlyTheInjectedFailure) {
  const std::string first = Run("first", steps_);
  const std::string second = Run("second", steps_);
  EXPECT_GT(ExpectAlike(first, second), 300);

  // libcuda carries on after this one.
  const std::vector<Json> tolerated = Differences(
      first, Run("tolerated", steps_, {"--fail", "NVA06C_CTRL_CMD_PREEMPT@1=NV_ERR_TIMEOUT"}),
      {"--all"});
  ASSERT_THAT(tolerated, SizeIs(1));
  EXPECT_EQ(tolerated[0]["kind"], "result");
  EXPECT_EQ(tolerated[0]["a.status"], "NV_OK");
  EXPECT_EQ(tolerated[0]["b.status"], "NV_ERR_TIMEOUT");

  // After this one the program gives up, and only --all lists the calls that it then lacks.
  const std::string fatal = Run("fatal", steps_, {"--fail", "UVM_REGISTER_GPU=NV_ERR_NO_MEMORY"});
  const std::vector<Json> parting = Differences(first, fatal);
  ASSERT_THAT(parting, SizeIs(1));
  EXPECT_EQ(parting[0]["b.status"], "NV_ERR_NO_MEMORY");
  EXPECT_THAT(Column(Differences(first, fatal, {"--all"}), "kind"), Contains("only_a"));
  EXPECT_THAT(RunCommand(Nvtap({"diff", first, fatal})).out,
              AllOf(HasSubstr("the result differs\n  result: NV_OK | NV_ERR_NO_MEMORY\n"),
                    HasSubstr("\n  B seq=")));
}

TEST_F(DiffTest, FindsNothingBetweenTwoRunsOnOneLoadOfTheDriver) {
  const Outcome outcome = RunCommand(
      UnderLibcuda() +
      Command{"sh", "-ec", R"(for run in a b; do "$1" record -w "$0/$run" -- "$2" context; done)",
              dir_.Path(), BuildPath("bin/nvtap")} +
      Workload({}));
  ASSERT_EQ(outcome.status, 0) << outcome;
  EXPECT_GT(ExpectAlike(dir_.Path("a"), dir_.Path("b")), 300);
}

TEST_F(DiffTest, NamesTheFieldThatDiffers) {
  const std::string small = Run("small", {"context", "alloc:64M"});
  const std::string large = Run("large", {"context", "alloc:128M"});
  const std::vector<Json> differences = Differences(small, large);
  ASSERT_THAT(differences, SizeIs(1));
  EXPECT_EQ(differences[0]["fields.0.path"], "params.in.size");
  EXPECT_EQ(differences[0].Number("fields.0.a"), 64 << 20);
  EXPECT_EQ(differences[0].Number("fields.0.b"), 128 << 20);
  EXPECT_GT(ExpectAlike(small, large, {"--ignore", "size,length"}), 300);
  EXPECT_GT(ExpectAlike(small, large, {"--compare", "results"}), 300);
}

TEST_F(DiffTest, ComparesATraceWithAnStraceLog) {
  // With a context, a slow run would get libcuda's timed call, which strace cannot name.
  const Command steps = {"exit"};
  const std::string trace = Run("trace", steps);
  const auto strace = [&](const std::string& name, const Command& faults) {
    RunCommand(UnderLibcuda(LibcudaVersions().front(), faults) +
               Command{"strace", "-f", "-y", "-o", dir_.Path(name)} + Workload(steps));
    return dir_.Path(name);
  };
  EXPECT_GT(ExpectAlike(trace, strace("good", {})), 100);
  const std::vector<Json> differences =
      Differences(strace("bad", {"--fail", "UVM_REGISTER_GPU=EPERM"}), trace);
  ASSERT_THAT(differences, SizeIs(1));
  EXPECT_EQ(differences[0]["a.errno"], "EPERM");
  EXPECT_EQ(differences[0]["b.request"], "UVM_REGISTER_GPU");
}

// Three runs on a real GPU, with other handles and addresses, of which each goes on further.
TEST_F(DiffTest, RealRunsPartOnlyWhereTheShorterEnds) {
  SKIP_WITHOUT_CORPUS();
  const std::vector<Json> differences =
      Differences(CorpusPath("titanrtx-555/init.jsonl"),
                  CorpusPath("titanrtx-555/context-left-open.jsonl"), {"--all"});
  EXPECT_EQ(Where(differences, "kind", "only_b").size(), differences.size());
  constexpr size_t kPerfBoosts = 1;
  EXPECT_THAT(Where(differences, "b.type", "ioctl"), SizeIs(575 - 230 - kPerfBoosts));
}

// A call log's line for a struct of 32-bit words that the driver leaves as it is.
std::string Line(uint32_t tid, std::string_view request, const std::vector<uint8_t>& words) {
  std::string bytes;
  for (const uint32_t word : words) AppendHexBytes(bytes, BytesOf(word));
  return Cat(R"({"type":"ioctl","dev":"/dev/nvidiactl","ret":0,"pid":1,"tid":)", tid, R"(,"req":")",
             request, R"(","before":")", bytes, R"(","after":")", bytes, "\"}\n");
}
std::string Alloc(uint32_t tid, uint8_t handle, uint8_t class_number) {
  return Line(tid, "0xC020462B", {1, 1, handle, class_number, 0, 0, 0, 0});
}
std::string Free(uint32_t tid, uint8_t handle) {
  return Line(tid, "0xC0104629", {1, 1, handle, 0});
}

TEST_F(DiffTest, HandlesCountByWhatTheyName) {
  const auto log = [this](const std::string& name, uint8_t device, uint8_t memory, uint8_t freed) {
    return dir_.Write(
        name, Cat(kLogHeader, Alloc(1, device, 0x80), Alloc(1, memory, 0x40), Free(1, freed)));
  };
  EXPECT_EQ(ExpectAlike(log("a", 2, 3, 3), log("b", 8, 9, 9)), 3);
  EXPECT_THAT(Column(Differences(log("a", 2, 3, 3), log("b", 8, 9, 8)), "fields.0.b"),
              ElementsAre("0x8 (NV01_DEVICE_0)"));
}

TEST_F(DiffTest, ThreadsMayRaceAndMayBeMissing) {
  const std::string a = dir_.Write("a", Cat(kLogHeader, Alloc(1, 2, 0x80), Free(2, 7), Free(1, 2)));
  const std::string b = dir_.Write("b", Cat(kLogHeader, Free(5, 7), Alloc(6, 2, 0x80), Free(6, 2)));
  EXPECT_EQ(ExpectAlike(a, b), 3);
  const std::string c = dir_.Write("c", Cat(kLogHeader, Alloc(6, 2, 0x80), Free(6, 2)));
  EXPECT_THAT(Column(Differences(c, a), "b.tid"), ElementsAre("2"));
}

TEST_F(DiffTest, AHangIsAResult) {
  const std::string start =
      "openat(AT_FDCWD, \"/dev/nvidiactl\", O_RDWR) = 3\n"
      "ioctl(3, _IOC(_IOC_READ|_IOC_WRITE, 0x46, 0x2a, 0x20), 0x7ffd00000000";
  const Outcome outcome =
      RunCommand(Nvtap({"diff", dir_.Write("a", start + ") = 0\n"), dir_.Write("b", start)}));
  EXPECT_THAT(outcome.out, HasSubstr("result: success | no return"));
}

TEST_F(DiffTest, BadInputIsNeverAnAllClear) {
  const std::string log = dir_.Write("log", Cat(kLogHeader, FailedFree()));
  for (const auto& [other, message] :
       {std::pair(dir_.Path("none"), "No such file"),
        {dir_.Write("empty", ""), "is empty"},
        {dir_.Write("damaged", Cat(kLogHeader, FailedFree(), "{\n")), "line 3"}}) {
    const Outcome outcome = RunCommand(Nvtap({"diff", log, other}));
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
}

}  // namespace
}  // namespace nvtap
