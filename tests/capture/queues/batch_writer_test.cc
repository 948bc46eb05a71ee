#include "capture/queues/batch_writer.h"

#include <gmock/gmock.h>

namespace nvtap {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class BatchWriterTest : public testing::Test, private RecordSink {
 protected:
  static constexpr uint32_t kPid = 7;
  static constexpr uint32_t kCode = 1;
  static constexpr uint64_t kPrint = 99;
  static constexpr uint64_t kSecond = 1'000'000'000;

  void Launch(uint64_t second) {
    QueueFollower::News news;
    if (!std::exchange(has_launched_, true)) news.codes = {{kCode, {kPrint}}};
    const auto time_ns = static_cast<int64_t>(second * kSecond);
    news.sightings = {{{.time_offset_ns = time_ns, .kind = QueueEventKind::kLaunch}, 0, kCode}};
    writer_.Add(news);
  }

  void FinishReadingModule() {
    const auto image = std::make_shared<ImageKernels>();
    image->kernels = {{kPrint, "alpha"}};
    std::exchange(module_, nullptr)->Add(image);
  }

  std::vector<std::string> NamesWrittenAt(uint64_t second) {
    writer_.Write(second * kSecond, true, {}, 0);
    return std::exchange(written_, {});
  }

 private:
  void Write(const Record& record) override {
    const QueueBatch batch(record);
    for (size_t i = 0; i < batch.size(); ++i) written_.emplace_back(batch.KernelsOf(batch[i]));
  }

  KernelNames names_;
  std::shared_ptr<ProcessKernels> module_ = names_.Await(kPid);
  EventRecords records_{{}, *this};
  BatchWriter writer_{records_, names_.Of(kPid)};
  bool has_launched_ = false;
  std::vector<std::string> written_;
};

TEST_F(BatchWriterTest, HoldsAFirstLaunchWhileItsModuleIsRead) {
  Launch(1);
  EXPECT_THAT(NamesWrittenAt(10), IsEmpty());
  FinishReadingModule();
  EXPECT_THAT(NamesWrittenAt(10), ElementsAre("alpha"));
}

TEST_F(BatchWriterTest, NamesTheLaterLaunchesOfAKernelWhoseModuleTookTooLong) {
  Launch(1);
  EXPECT_THAT(NamesWrittenAt(11), ElementsAre(""));
  Launch(12);
  EXPECT_THAT(NamesWrittenAt(12), ElementsAre(""));
  FinishReadingModule();
  Launch(13);
  EXPECT_THAT(NamesWrittenAt(13), ElementsAre("alpha"));
}

}  // namespace
}  // namespace nvtap
