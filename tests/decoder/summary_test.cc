#include "decoder/summary/summary.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "decoder/print/moment.h"
#include "decoder/print/operation_printer.h"
#include "decoder/summary/cuda_summary.h"
#include "tests/decoder/graph_script.h"

namespace nvtap::script {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(LatencyHistogram, IsWithinTwoPercentOfTheSortedValues) {
  for (const size_t count : {1, 2, 7, 100, 5000}) {
    std::mt19937_64 random(count);
    LatencyHistogram histogram;
    std::vector<uint64_t> values(count);
    for (uint64_t& value : values) {
      value = random();
      histogram.Add(value >>= random() % 64);
    }
    std::sort(values.begin(), values.end());
    for (const size_t percent : {1, 50, 90, 99, 100}) {
      const auto exact = static_cast<double>(values[(count * percent - 1) / 100]);
      EXPECT_NEAR(histogram.Percentile(percent), exact, exact * 0.02) << count << " " << percent;
    }
  }
}

class SummaryTest : public testing::Test, protected Script {
 protected:
  SummaryTest() { control_file = Open(Node::kControl); }
};

TEST(CudaSummary, DoesNotCountTheRestOfAModulesNamesAsACall) {
  CudaSummary summary;
  RecordBuilder builder;
  const auto add = [&](const FactBuilder& fact) {
    builder.Start({.type = fact.type()}, {});
    fact.AddTo(builder);
    summary.Add(builder.Finish());
  };
  add(FactBuilder(RecordType::kOperation, "module.load").Text("function", "cuModuleLoadData"));
  add(FactBuilder(RecordType::kOperation, "module.kernels").Number("load", 1));
  EXPECT_THAT(summary.functions(), testing::ElementsAre(testing::Key("cuModuleLoadData")));
}

TEST_F(SummaryTest, CountsAndTimesEachCommand) {
  Alloc(0, kClient, "NV01_ROOT_CLIENT");
  for (uint64_t i = 1; i <= 20; ++i) {
    next.duration_ns = i * 3;
    next.status = i % 5 == 0 ? 0x51 : 0;
    Free(i);
  }
  const Json summary = Summary();
  EXPECT_EQ(summary["calls"], "21");
  EXPECT_EQ(summary["failed"], "4");
  EXPECT_EQ(summary["commands.0"],
            R"({"request":"NV_ESC_RM_FREE","name":null,"calls":20,"failed":4,"total_ns":630,)"
            R"("p50_ns":30,"p90_ns":54,"p99_ns":60,"max_ns":60})");
  EXPECT_EQ(summary["commands.1.name"], "NV01_ROOT_CLIENT");
  EXPECT_EQ(summary["slowest.0.duration_ns"], "60");
  EXPECT_EQ(summary["slowest.9.duration_ns"], "33");
  EXPECT_EQ(summary["slowest.10"], "absent");
  EXPECT_EQ(summary["in_flight"], "[]");
  EXPECT_THAT(SummaryText(), HasSubstr("Nothing is blocked in the driver.\n\nLast failures\n"));
  EXPECT_THAT(SummaryText(), HasSubstr("app[100] nvidiactl NV_ESC_RM_FREE = NV_ERR_NO_MEMORY"));
}

TEST_F(SummaryTest, KeepsTheLastTenFailuresWithFailedOpens) {
  for (int i = 0; i < 24; ++i) {
    next.ret = -22;
    Free(1);
  }
  next.ret = -13;
  Open(Node::kGpu);
  const Json summary = Summary();
  EXPECT_EQ(summary.Number("last_failures.0.seq"), header.sequence - 9);
  EXPECT_EQ(summary["last_failures.9.request"], "open");
  EXPECT_EQ(summary["last_failures.9.errno"], "EACCES");
}

TEST_F(SummaryTest, ACallInFlightCountsOnceAndIsListedUntilItEnds) {
  const uint64_t began_ns = header.time_ns;
  const auto report = [&](uint32_t tid, uint32_t flags, uint64_t duration_ns) {
    header.tid = tid;
    header.time_ns = began_ns;
    next = {.flags = flags, .duration_ns = duration_ns};
    Free(1);
  };
  report(101, kInFlight, 100'000'000);
  report(102, kInFlight, 100'000'000);
  report(101, kWasInFlight, 300'000'000);
  report(102, kInFlight, 5'000'000'000);
  const Json summary = Summary();
  EXPECT_EQ(summary["calls"], "2");
  EXPECT_EQ(summary["commands.0.max_ns"], "300000000");
  EXPECT_EQ(summary["in_flight.0.tid"], "102");
  EXPECT_EQ(summary["in_flight.1"], "absent");
  EXPECT_THAT(SummaryText(), HasSubstr("app[100/102] nvidiactl NV_ESC_RM_FREE <at least 5.00s>"));
  EXPECT_THAT(SummaryText(), Not(HasSubstr("Nothing is")));
  Write(RecordType::kExit, BytesOf(ExitBody{}));
  EXPECT_EQ(Summary()["in_flight"], "[]");
}

TEST_F(SummaryTest, DoesNotClaimThatNothingIsBlockedWhereItCannotKnow) {
  Loss(LossCause::kRingFull, 7);
  EXPECT_THAT(SummaryText(), HasSubstr("7 lost"));
  EXPECT_THAT(SummaryText(), Not(HasSubstr("Nothing is blocked")));
  EXPECT_EQ(Script("595.45.04", {}, Source::kCallLog).Summary()["in_flight"], "null");
}

TEST_F(SummaryTest, CommandsWithNoNameAreBounded) {
  constexpr uint32_t kCount = CallStatistics::kMaxUnnamedCommands + 50;
  for (uint32_t i = 0; i < kCount; ++i) Ioctl("NV_ESC_RM_CONTROL", {{"cmd", 0x77770000 + i}});
  const Json summary = Summary();
  EXPECT_EQ(summary.Number("calls"), kCount);
  EXPECT_EQ(summary["commands.0.calls"], "50");
  EXPECT_EQ(summary[Cat("commands.", CallStatistics::kMaxUnnamedCommands + 1)], "absent");
}

TEST_F(SummaryTest, ACgroupsPeakIsWhatItsProcessesHeldAtOnce) {
  for (const uint32_t pid : {1, 2, 3}) {
    header.pid = client = pid + 1000;
    SetUpGpus();
    AllocVideo(50, 1000 * pid, kDevice + 1);
    if (pid == 1) Free(50);
  }
  const Json summary = Summary();
  EXPECT_EQ(summary["cgroups.0.container"], "null");
  EXPECT_EQ(summary["cgroups.0.gpus.0.gpu_uuid"], kUuidText[1]);
  EXPECT_EQ(summary["cgroups.0.gpus.0.memory.video"], R"({"live":5000,"peak":5000,"made":3})");
}

TEST_F(SummaryTest, AProcessNameStaysText) {
  SetText(header.comm, "a\033[2J\n\"");
  next.ret = -22;
  Free(1);
  EXPECT_EQ(Summary()["processes.0.comm"], "a\033[2J\n\"");
  EXPECT_THAT(SummaryText(), Not(HasSubstr("\033")));
}

TEST(OperationText, ShowsWhatIsKnown) {
  const Operation operation{.kind = OperationKind::kMemoryFree,
                            .time_ns = 3'661'000'002'000,
                            .pid = 7,
                            .tid = 8,
                            .comm = "py\n",
                            .calls = {4, 9},
                            .partial = true,
                            .memory_kind = "video",
                            .size = 3 << 19,
                            .gpu = {"GPU-1", "0000:01:00.0"},
                            .handle = 0x5c,
                            .cause = "close"};
  std::string text;
  AppendTextLine(text, operation, {});
  EXPECT_EQ(text, Cat("01:01:01.000002 ", Printable("py\n"),
                      "[7/8] memory.free kind=video size=1.50MiB handle=0x5c "
                      "gpu_pci=0000:01:00.0 cause=close calls=4,9 [partial]\n"));
  AppendTextLine(text, operation, {.verbose = true});
  EXPECT_THAT(text, HasSubstr("size=1572864 handle=0x5c gpu_uuid=GPU-1 gpu_pci"));
}

TEST(Moment, EachFormPicksTheSameRecord) {
  // Calls of half a second, one each second from 2001-09-08T23:59:58Z.
  constexpr uint64_t kSecond = 1'000'000'000;
  for (const char* text :
       {"seq=3", "+3.2s", "00:00:01.2", "2001-09-09T02:00:01.2+02:00", "999993601200000000"}) {
    Moment moment = Moment::Parse(text).value();
    RecordBuilder builder;
    for (uint64_t sequence = 1; sequence <= 5; ++sequence) {
      builder.Start({.type = RecordType::kIoctl,
                     .sequence = sequence,
                     .time_ns = (999'993'597 + sequence) * kSecond},
                    BytesOf(CallBody{.duration_ns = kSecond / 2}));
      EXPECT_EQ(moment.IsBefore(builder.Finish()), sequence > 3) << text << " " << sequence;
    }
  }
  for (const char* text : {"noon", "5", "+5", "seq=", "25:00:00", "1766651122.5"}) {
    EXPECT_THAT(Message(Moment::Parse(text).status()), HasSubstr("is no time")) << text;
  }
}

}  // namespace
}  // namespace nvtap::script
