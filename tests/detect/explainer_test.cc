// A load's record waits for its digest, so it can come after those of later calls.

#include "detect/explain/explainer.h"

#include <gmock/gmock.h>

#include "tests/detect/scene.h"

namespace nvtap::detect {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::StartsWith;

constexpr int64_t kInvalidPtx = 218;
constexpr int64_t kFileNotFound = 301;
constexpr int64_t kInvalidHandle = 400;

class FailedJob : public Scene {
 public:
  FailedJob() {
    Tell(FactBuilder(RecordType::kFact, "libcuda").Text("probed", "in-time"));
    Context();
  }

  void LoadAt(uint64_t second, std::string_view function, int64_t result) {
    header.time_ns = start_ns_ + second * kSecondNs;
    Load('a', FactBuilder(RecordType::kOperation, "module.load")
                  .Text("function", function)
                  .Signed("result", result));
  }

  void CallAt(uint64_t second, std::string_view function, int64_t result) {
    header.time_ns = start_ns_ + second * kSecondNs;
    Tell(FactBuilder(RecordType::kOperation, "cuda.call")
             .Text("function", function)
             .Signed("result", result));
  }

  std::vector<std::string> ExitAndExplain() {
    Wait(5);
    Script::Write(RecordType::kExit, BytesOf(ExitBody{.wait_status = 1 << 8}));
    Pipeline pipeline(typed::BuiltInCatalog());
    explain::Explainer explainer(pipeline);
    for (const Record& record : records()) pipeline.Write(record);
    std::vector<std::string> messages;
    for (const explain::Finding& finding : explainer.Finish().findings) {
      messages.push_back(finding.message);
    }
    return messages;
  }

 private:
  const uint64_t start_ns_ = header.time_ns;
};

TEST(Explainer, BlamesAnyKindOfFailedLoadAndNotTheCallsThatLackItsModule) {
  for (const char* function : {"cuModuleLoadData", "cuLibraryLoadData", "runtimeTable6"}) {
    for (const bool is_late : {false, true}) {
      FailedJob job;
      if (!is_late) job.LoadAt(1, function, kInvalidPtx);
      job.CallAt(2, "cuModuleGetFunction", kInvalidHandle);
      if (is_late) job.LoadAt(1, function, kInvalidPtx);
      EXPECT_THAT(job.ExitAndExplain(), ElementsAre(StartsWith(Cat(function, " failed"))))
          << function << ", late: " << is_late;
    }
  }
}

TEST(Explainer, ExcusesAFailedLoadOnlyIfALaterOneSucceeded) {
  const auto findings_with_success_at = [](uint64_t second) {
    FailedJob job;
    job.LoadAt(2, "cuModuleLoad", kFileNotFound);
    job.LoadAt(second, "cuModuleLoad", 0);
    return job.ExitAndExplain();
  };
  EXPECT_THAT(findings_with_success_at(1), ElementsAre(StartsWith("cuModuleLoad failed")));
  EXPECT_THAT(findings_with_success_at(3), IsEmpty());
}

}  // namespace
}  // namespace nvtap::detect
