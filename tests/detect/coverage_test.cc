// Silence is said only of what was watched.

#include <gmock/gmock.h>

#include <random>
#include <set>

#include "decoder/pipeline/sequence_numbers.h"
#include "tests/detect/scene.h"

namespace nvtap::detect {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr char kShippedOnly[] = "defaults: {modules: {classes: shipped}}";

class Blindness : public ::testing::Test, public Scene {
 protected:
  Blindness() {
    GiveGpu("c1");
    Start();
  }

  void GiveGpu(const char* id) {
    Describe({.id = id, .gpus = std::vector{std::string(script::kUuidText[0])}, .start_ns = 1});
  }

  void Probed(std::string_view how = "in-time") {
    Tell(FactBuilder(RecordType::kFact, "libcuda").Text("probed", how));
  }

  void Unload(int64_t result = 0) {
    Tell(FactBuilder(RecordType::kOperation, "module.unload").Signed("result", result));
  }

  static std::pair<std::vector<std::string>, CoverageReport> Judge(
      const std::vector<Record>& records, size_t shards = 1) {
    Judging judging("", {.shards = shards});
    for (const Record& record : records) judging.pipeline.Write(record);
    judging.detector.Finish();
    return {Column(JsonLines(judging.json), "rule"), judging.detector.Watched()};
  }

  std::vector<std::string> Unseen() const { return Judge(records()).second.Unseen(); }
};

TEST_F(Blindness, AProbedProcessThatLoadsNothingHidesNothing) {
  Context();
  Wait(2);
  Probed();
  Wait(60);
  Exit();
  EXPECT_THAT(Unseen(), IsEmpty());
  EXPECT_THAT(Verdicts(kShippedOnly), IsEmpty());
}

TEST_F(Blindness, CountsTheContainersThatWereWatchedAndThoseThatWereNot) {
  for (const char* id : {"c1", "c2", "c3"}) {
    GiveGpu(id);
    Start({.container = id});
    Probed();
    Context();
  }
  Unload();
  Unload();
  Exit();
  Wait(120);
  Start({.container = ""});
  for (const size_t shards : {1, 3}) {
    const CoverageReport report = Judge(records(), shards).second;
    EXPECT_EQ(report.Watched(), "3 containers and 1 host process");
    EXPECT_THAT(report.Unseen(),
                ElementsAre("the GPU code of 1 container was not all seen, because it unloaded "
                            "modules that it was not seen to load"));
    const Json json(JsonObjectOf([&](JsonMembers members) { report.AddJson(members); }));
    EXPECT_EQ(json["complete"], "false");
    EXPECT_EQ(json["blind_spots.0.container.id"], "c3");
    EXPECT_EQ(json["blind_spots.1.problem"], "absent");
  }
}

TEST_F(Blindness, WarnsOnlyWhereThePolicyDependsOnWhatWasNotSeen) {
  Probed();
  Context();
  Tell(FactBuilder(RecordType::kOperation, "cuda.call")
           .Text("function", "cuLaunchKernel")
           .Signed("result", 0));
  EXPECT_THAT(Verdicts(), IsEmpty());
  EXPECT_THAT(Verdicts(kShippedOnly), ElementsAre("warning blind-spot"));
  EXPECT_THAT(Verdicts("deny: {kernels: ethash*}"), ElementsAre("warning blind-spot"));
  EXPECT_THAT(
      Verdicts("profiles: [{name: other, match: {namespace: web}, modules: {classes: jit}}]"),
      ElementsAre("notice unmatched-container"));
}

TEST_F(Blindness, ALateProbeIsAWarningUnderTheProfileThatAContainerHasAdopted) {
  Probed();
  Context();
  Start({"/usr/bin/helper"});
  Tell(FactBuilder(RecordType::kFact, "health")
           .Text("source", "modules")
           .Text("problem", "late-probe")
           .Text("message", "the probe\ncame late"));
  EXPECT_THAT(Verdicts(), ElementsAre("informational blind-spot"));
  const std::vector<Json> alerts =
      Alerts("profiles: [{name: p, match: {executable: '*/python3'}, modules: {classes: jit}}]");
  ASSERT_THAT(Column(alerts, "severity"), ElementsAre("warning"));
  EXPECT_EQ(
      alerts[0]["message"],
      "The GPU code of /usr/bin/helper (pid 102) was not all seen, because the probe\\x0acame "
      "late.");
}

TEST_F(Blindness, AContextWithoutLibcudaIsReportedWhileItsProcessRuns) {
  Context();
  Wait(20);
  Start({.container = ""});
  EXPECT_THAT(Column(Alerts(kShippedOnly), "evidence.problem"), ElementsAre("not-recorded"));
  std::vector<Record> all = records();
  RecordBuilder start;
  start.Start(all[0].header(), BytesOf(StartBody{Source::kCapture}));
  start.AddText("sources=calls,modules\n");
  all[0] = start.Finish();
  Judging judging(kShippedOnly);
  for (const Record& record : all) judging.pipeline.Write(record);
  const CoverageReport report = judging.detector.Watched();
  EXPECT_THAT(Column(JsonLines(judging.json), "evidence.problem"), ElementsAre("no-libcuda"));
  EXPECT_EQ(report.causes.at(0).running_processes, 1);
}

TEST_F(Blindness, AContextOfAnotherLibraryHidesCodeWheneverItsSiteIsJudged) {
  const auto describe_site = [&](bool is_final, std::string_view modules) {
    Tell(FactBuilder(RecordType::kFact, "call_site")
             .Number("site", site)
             .Bool("final", is_final)
             .Text("modules", modules));
  };
  const auto start = [&] {
    Start();
    Probed();
    ++site;
  };
  start();  // A renamed libcuda.
  describe_site(false, "unobservable");
  Context();
  describe_site(true, "");
  start();  // It only asks.
  describe_site(true, "unobservable");
  EXPECT_THAT(Unseen(), IsEmpty());
  start();
  describe_site(true, "unobservable");
  Context();
  start();
  describe_site(false, "");
  Context();
  Exit();
  describe_site(true, "unobservable");
  for (const size_t shards : {1, 3}) {
    std::multiset<uint32_t> pids;
    const CoverageReport report = Judge(records(), shards).second;
    for (const BlindSpot& spot : report.spots) pids.insert(spot.process->pid);
    EXPECT_THAT(pids, ElementsAre(104, 105));
  }
}

TEST_F(Blindness, AContainerThatUsesAGpuIsNotClearedWithoutItsAssignment) {
  for (const char* id : {"idle", "late", "gone"}) {
    Describe({.id = id, .complete = false, .start_ns = 1});
    Start({.container = id});
    Probed();
    if (std::string_view(id) != "idle") Context();
    Exit();
  }
  GiveGpu("late");
  Describe({.id = "gone", .start_ns = 1});
  Describe({.id = "job", .engine = "slurm"});
  Start({.container = "job"});
  Probed();
  Context();
  for (const int seconds : {0, 120}) {
    Wait(seconds);
    Start({.container = ""});
    EXPECT_THAT(Unseen(), ElementsAre("for 1 container, the assignment of GPUs is not known"));
    EXPECT_EQ(Judge(records(), 3).second.spots.at(0).process->container->id, "gone");
  }
  EXPECT_THAT(Verdicts(), IsEmpty());
}

TEST_F(Blindness, AForkedChildsFailedUnloadsProveNothing) {
  Unload(3);
  EXPECT_THAT(Unseen(), IsEmpty());
}

TEST_F(Blindness, NoSingleDeletedRecordTurnsAWarningIntoSilence) {
  Probed();
  Context();
  Context();
  Exit();
  const std::vector<Record> all = records();
  ASSERT_THAT(Judge(all).first, ElementsAre("multiple-contexts"));
  for (size_t i = 0; i + 1 < all.size(); ++i) {
    std::vector<Record> cut = all;
    cut.erase(cut.begin() + i);
    EXPECT_THAT(Judge(cut).first, ::testing::Contains("blind-spot")) << i;
  }
}

TEST_F(Blindness, SlicesThatOverlapGiveEachRecordOnce) {
  Probed();
  Context();
  Context();
  const std::vector<Record> all = records();
  std::vector<Record> merged;
  for (const Record& record : all) merged.insert(merged.end(), 2, record);
  std::vector<Record> appended(all.begin(), all.end() - 1);
  appended.insert(appended.end(), all.begin() + 5, all.end());
  for (const std::vector<Record>& records : {merged, appended}) {
    const auto [rules, report] = Judge(records);
    EXPECT_THAT(rules, ElementsAre("multiple-contexts"));
    EXPECT_THAT(report.Unseen(), IsEmpty());
  }
}

TEST(SequenceNumbers, AgreeWithASet) {
  std::mt19937 random(1);
  SequenceNumbers numbers;
  std::set<uint64_t> model;
  for (int run = 0; run < 400; ++run) {
    const uint64_t first = 1 + random() % 2000;
    for (uint64_t number = first, end = first + random() % 12; number < end; ++number) {
      ASSERT_EQ(numbers.Add(number), model.insert(number).second) << number;
    }
  }
}

}  // namespace
}  // namespace nvtap::detect
