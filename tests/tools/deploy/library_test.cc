#include <gmock/gmock.h>
#include <nvtap/calls.h>

#include "tests/capture/live.h"

namespace nvtap {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// A control that succeeds, and a free of 0x5c000002 that the driver answers with 0x57.
constexpr char kCalls[] =
    R"({"type":"header","driver":"580.126.09"}
{"type":"ioctl","pid":7,"tid":9,"ts_ns":1234,"fd":3,"dev":"/dev/nvidiactl","req":"0xC020462A",)"
    R"("before":"0100d0c10100005c800280000000000000100000000000000400000000000000",)"
    R"("after":"0100d0c10100005c800280000000000000100000000000000400000000000000",)"
    R"("params_before":"00000000","params_after":"03000000","ret":0}
{"type":"ioctl","pid":7,"fd":3,"dev":"/dev/nvidiactl","req":"0xC0104629",)"
    R"("before":"0100d0c10100d0c10200005c00000000","after":"0100d0c10100d0c10200005c57000000","ret":0}
)";

std::vector<std::string> Describe(const std::string& path, const v1::ReadOptions& options,
                                  std::string& error) {
  std::vector<std::string> calls;
  const auto describe = [&](const v1::Call& call) {
    calls.push_back(Cat(call.request(), " ", call.status(), call.failed() ? " failed" : ""));
    return true;
  };
  error = v1::ReadCalls(path, describe, options).error;
  return calls;
}

TEST(Library, GivesACallsNamesAndFields) {
  const ScratchDir dir;
  int visits = 0;
  const v1::ReadResult result = v1::ReadCalls(dir.Write("log", kCalls), [&](const v1::Call& call) {
    EXPECT_EQ(Cat(call.time_ns(), " ", call.pid(), " ", call.tid()), "1234 7 9");
    EXPECT_EQ(call.name(), "NV0080_CTRL_CMD_GPU_GET_NUM_SUBDEVICES");
    EXPECT_EQ(call.field("args.in.hClient"), 0xc1d00001);
    EXPECT_EQ(call.field("params.in.numSubDevices"), 0);
    EXPECT_EQ(call.field("params.out.numSubDevices"), 3);
    for (const char* path : {"", "args", "args.in", "args.up.hClient", "params.out.hClient"}) {
      EXPECT_EQ(call.field(path), std::nullopt) << path;
    }
    ++visits;
    return false;
  });
  EXPECT_EQ(result.error, "");
  EXPECT_EQ(visits, 1);
}

TEST(Library, FiltersAndSaysWhatIsWrong) {
  const ScratchDir dir;
  const std::string log = dir.Write("log", kCalls);
  std::string error;
  EXPECT_THAT(Describe(log, {.filter = "failed"}, error),
              ElementsAre("NV_ESC_RM_FREE NV_ERR_OBJECT_NOT_FOUND failed"));
  EXPECT_THAT(Describe(log, {.filter = "faild"}, error), ElementsAre());
  EXPECT_THAT(error, HasSubstr("faild"));
  Describe(log, {.driver = "new"}, error);
  EXPECT_THAT(error, HasSubstr("no driver version"));
  Describe(dir.Path("missing"), {}, error);
  EXPECT_THAT(error, HasSubstr("No such file"));

  std::string warnings;
  const v1::ReadOptions options{.on_warning = [&](const std::string& text) { warnings += text; }};
  EXPECT_EQ(Describe(dir.Write("cut", Cat(kCalls, "{\"type\":\"io")), options, error).size(), 2);
  EXPECT_NE(error, "");
  EXPECT_THAT(warnings, HasSubstr("4"));
}

TEST(Library, CountsTheLossesOfAnOverloadedCapture) {
  const ScratchDir dir;
  const std::string script = StopScript("$PPID") +
                             "perl -e 'open F, q(/dev/zero); ioctl F, 1, 0 for 1..20000';"
                             "kill -CONT $PPID";
  const Outcome outcome =
      RunCommand(Nvtap({"record", "-w", dir.Path("trace"), "--ring-size", "256KiB"}) +
                 kScenarioOptions + Command{"--", "sh", "-c", script});
  const uint64_t lost =
      v1::ReadCalls(dir.Path("trace"), [](const v1::Call&) { return true; }).lost_events;
  EXPECT_GT(lost, 0);
  EXPECT_THAT(outcome.err, HasSubstr(Cat(" ", lost, " events lost")));
}

TEST(Library, PrintsTheLinesOfTheProgram) {
  const std::string trace = SourcePath("examples/workload.pcapng.zst");
  const std::string text = RunCommand(Nvtap({"read", trace})).out;
  std::vector<std::string> lines;
  v1::ReadCalls(trace, [&](const v1::Call& call) {
    EXPECT_TRUE(Says(text, call.text())) << call.text();
    EXPECT_EQ(call.comm(), "nvtap-workload");
    lines.push_back(call.json());
    return true;
  });
  std::vector<std::string> expected;
  const std::string json = RunCommand(Nvtap({"read", "--json", trace})).out;
  for (const std::string_view line : Split(json, '\n')) {
    if (line.starts_with(R"({"type":"ioctl")")) expected.push_back(Cat(line, "\n"));
  }
  EXPECT_GT(expected.size(), 300);
  EXPECT_TRUE(lines == expected);
}

}  // namespace
}  // namespace nvtap
