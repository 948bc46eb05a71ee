#include <gmock/gmock.h>

#include "tests/detect/scene.h"
#include "trace/queue_events.h"

namespace nvtap::detect {
namespace {

class MiningPatternTest : public testing::Test {
 protected:
  // Each second has a round of `kernels` launches and one copy, and then the pause.
  std::vector<Json> AlertsAfter(uint64_t seconds, uint64_t kernels, uint64_t copied_bytes,
                                uint64_t pause = 0) {
    std::vector<QueueEvent> events = others_;
    events.push_back({.amount = copied_bytes, .kind = QueueEventKind::kCopy});
    for (uint64_t i = 0; i < 3 * kernels; ++i)
      events.push_back({.code = 0x1000 * (1 + i % kernels), .kind = QueueEventKind::kLaunch});
    const Scene scene;
    Judging judging;
    RecordHeader header;
    for (const Record& record : scene.records()) {
      judging.pipeline.Write(record);
      header = record.header();
    }
    header.type = RecordType::kQueues;
    RecordBuilder builder;
    for (uint64_t second = 0; second < seconds; ++second) {
      ++header.sequence;
      header.time_ns += (second % 300 == 299 ? 1 + pause : 1) * kSecondNs;
      builder.Start(header, {});
      builder.AddBuffer(
          {.role = Role::kQueueEvents},
          {reinterpret_cast<const uint8_t*>(events.data()), events.size() * sizeof events[0]});
      judging.pipeline.Write(builder.Finish());
    }
    judging.detector.Finish();
    return Where(JsonLines(judging.json), "rule", "mining-pattern");
  }

  std::vector<QueueEvent> others_;
};

TEST_F(MiningPatternTest, FiresOnTenSteadyMinutesOfAFewNamelessKernels) {
  EXPECT_THAT(AlertsAfter(590, 3, 64), testing::IsEmpty());
  const std::vector<Json> alerts = AlertsAfter(610, 3, 64);
  ASSERT_THAT(alerts, testing::SizeIs(1));
  EXPECT_EQ(alerts[0]["severity"], "informational");
  EXPECT_EQ(alerts[0].Number("evidence.kernel_count"), 3);
  EXPECT_EQ(alerts[0].Number("evidence.launches"), 600 * 9 + 1);
}

TEST_F(MiningPatternTest, IsSilentOnManyKernelsOnDataAndOnPauses) {
  EXPECT_THAT(AlertsAfter(1300, 9, 64), testing::IsEmpty());
  EXPECT_THAT(AlertsAfter(1300, 3, 1 << 20), testing::IsEmpty());
  EXPECT_THAT(AlertsAfter(1300, 3, 64, 60), testing::IsEmpty());
}

TEST_F(MiningPatternTest, OutlastsLostPushesButClaimsNothingOfAnUnknownGraph) {
  others_ = {{.amount = 1, .kind = QueueEventKind::kLoss}};
  EXPECT_THAT(AlertsAfter(610, 3, 64), testing::SizeIs(1));
  others_[0].detail = static_cast<uint8_t>(QueueLoss::kUnknownGraph);
  EXPECT_THAT(AlertsAfter(610, 3, 64), testing::IsEmpty());
}

}  // namespace
}  // namespace nvtap::detect
