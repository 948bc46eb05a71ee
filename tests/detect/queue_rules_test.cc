#include <gmock/gmock.h>

#include "tests/detect/scene.h"
#include "trace/queue_events.h"

namespace nvtap::detect {
namespace {

// The scene's process goes on with what is read from its queues.
class QueueJudging {
 public:
  explicit QueueJudging(const Scene& scene) {
    for (const Record& record : scene.records()) {
      judging_.pipeline.Write(record);
      header_ = record.header();
    }
  }

  void Read(const std::vector<QueueEvent>& events, uint64_t seconds_later) {
    header_.time_ns += seconds_later * kSecondNs;
    Start(RecordType::kQueues);
    builder_.AddBuffer(
        {.role = Role::kQueueEvents},
        {reinterpret_cast<const uint8_t*>(events.data()), events.size() * sizeof events[0]});
    judging_.pipeline.Write(builder_.Finish());
  }

  void Tell(const FactBuilder& fact) {
    Start(fact.type());
    fact.AddTo(builder_);
    judging_.pipeline.Write(builder_.Finish());
  }

  std::vector<Json> AlertsOf(const char* rule) {
    judging_.detector.Finish();
    return Where(JsonLines(judging_.json), "rule", rule);
  }

 private:
  void Start(RecordType type) {
    ++header_.sequence;
    header_.type = type;
    builder_.Start(header_, {});
  }

  Judging judging_;
  RecordHeader header_;
  RecordBuilder builder_;
};

// The rule's limit is 64 GiB.
TEST(BulkReadback, CountsTheLargerOfWhatTheProbesAndTheQueuesShow) {
  const auto alerts = [](uint64_t probed_gib, uint64_t queued_gib) {
    const auto copy = [](uint64_t gib) {
      return QueueEvent{.amount = gib << 30,
                        .kind = QueueEventKind::kCopy,
                        .detail = static_cast<uint8_t>(CopyDirection::kDeviceToHost)};
    };
    QueueJudging judging((Scene()));
    judging.Read({copy(1)}, 1);
    judging.Tell(FactBuilder(RecordType::kOperation, "cuda.call")
                     .Text("direction", "device-to-host")
                     .Number("bytes", probed_gib << 30)
                     .Number("result", 0));
    judging.Read({copy(queued_gib - 1)}, 1);
    return judging.AlertsOf("bulk-readback").size();
  };
  EXPECT_EQ(alerts(64, 64), 0);
  EXPECT_EQ(alerts(65, 1), 1);
  EXPECT_EQ(alerts(1, 65), 1);
}

class MiningPatternTest : public testing::Test {
 protected:
  // Each second has a round of `kernels` launches and one copy, and then the pause.
  std::vector<Json> AlertsAfter(uint64_t seconds, uint64_t kernels, uint64_t copied_bytes,
                                uint64_t pause = 0) {
    std::vector<QueueEvent> events = others_;
    events.push_back({.amount = copied_bytes, .kind = QueueEventKind::kCopy});
    for (uint64_t i = 0; i < 3 * kernels; ++i)
      events.push_back({.code = 0x1000 * (1 + i % kernels), .kind = QueueEventKind::kLaunch});
    QueueJudging judging((Scene()));
    for (uint64_t second = 0; second < seconds; ++second)
      judging.Read(events, second % 300 == 299 ? 1 + pause : 1);
    return judging.AlertsOf("mining-pattern");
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
