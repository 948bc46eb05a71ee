#include "detect/explain/explainer.h"

#include <gmock/gmock.h>

#include <csignal>

#include "tests/detect/scene.h"

namespace nvtap::detect {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;

constexpr int64_t kInvalidPtx = 218;
constexpr int64_t kFileNotFound = 301;
constexpr int64_t kInvalidHandle = 400;

class CudaJob : public Scene {
 public:
  CudaJob() {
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
    Exit(1 << 8);
    return Messages();
  }

  void CompileAt(std::initializer_list<uint64_t> seconds) {
    for (const uint64_t second : seconds) {
      header.time_ns = start_ns_ + second * kSecondNs;
      Tell(FactBuilder(RecordType::kFact, "compiling"));
    }
  }

  void RetryAt(uint64_t second) {
    header.time_ns = start_ns_ + second * kSecondNs;
    next.status = abi().FindConstant("NV_ERR_BUSY_RETRY").value();
    AllocVideo(NewHandle(), 4096);
  }

  void SleptUntil(uint64_t second) {
    header.time_ns = start_ns_ + second * kSecondNs;
    Tell(FactBuilder(RecordType::kFact, "sleep").Number("duration_ns", kSecondNs));
  }

  explain::Explainer::Report Explain() const {
    Pipeline pipeline(typed::BuiltInCatalog());
    explain::Explainer explainer(pipeline);
    for (const Record& record : records()) pipeline.Write(record);
    return explainer.Finish();
  }

  std::vector<std::string> Messages() const {
    std::vector<std::string> messages;
    for (const explain::Finding& finding : Explain().findings) messages.push_back(finding.message);
    return messages;
  }

 private:
  const uint64_t start_ns_ = header.time_ns;
};

// A load's record waits for its digest, so it can come after those of later calls.
TEST(Explainer, BlamesAnyKindOfFailedLoadAndNotTheCallsThatLackItsModule) {
  for (const char* function : {"cuModuleLoadData", "cuLibraryLoadData", "runtimeTable6"}) {
    for (const bool is_late : {false, true}) {
      CudaJob job;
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
    CudaJob job;
    job.LoadAt(2, "cuModuleLoad", kFileNotFound);
    job.LoadAt(second, "cuModuleLoad", 0);
    return job.ExitAndExplain();
  };
  EXPECT_THAT(findings_with_success_at(1), ElementsAre(StartsWith("cuModuleLoad failed")));
  EXPECT_THAT(findings_with_success_at(3), IsEmpty());
}

TEST(Explainer, ReportsCompilingThatWasSeenTwiceAndIsRecent) {
  const auto findings_at = [](uint64_t end, std::initializer_list<uint64_t> seen) {
    CudaJob job;
    job.CompileAt(seen);
    job.CallAt(end, "cuMemAlloc", 0);
    return job.Messages();
  };
  EXPECT_THAT(findings_at(5, {1, 2, 4}),
              ElementsAre(EndsWith("compiling PTX for at least 3.0 s.")));
  EXPECT_THAT(findings_at(6, {1, 5, 6}),
              ElementsAre(EndsWith("compiling PTX for at least 1.0 s.")));
  EXPECT_THAT(findings_at(3, {1}), IsEmpty());
  EXPECT_THAT(findings_at(9, {1, 2, 3}), IsEmpty());
}

TEST(Explainer, DoesNotBlameCompilingForACrashThatFollowsIt) {
  CudaJob job;
  job.CompileAt({1, 2, 3});
  job.Exit(SIGSEGV);
  EXPECT_THAT(job.Messages(), IsEmpty());
}

// A short watch sees only one try, once libcuda pauses for ten seconds between them.
TEST(Explainer, TakesOneTryForARetryIfTheThreadSleptBeforeOrAfterIt) {
  CudaJob before, after, neither;
  before.SleptUntil(2);
  for (CudaJob* job : {&before, &after, &neither}) job->RetryAt(3);
  after.SleptUntil(5);
  EXPECT_THAT(before.Messages(), ElementsAre(HasSubstr("told by the driver to retry")));
  EXPECT_THAT(after.Messages(), ElementsAre(HasSubstr("told by the driver to retry")));
  EXPECT_THAT(neither.Messages(), IsEmpty());
}

TEST(Explainer, SaysWhichFileKeptAJobCompiling) {
  using Archs = std::vector<std::string>;
  const auto verdict = [](const Archs& archs, uint64_t seconds) {
    CudaJob job;
    for (const auto& [file, ns] : {std::pair("/lib/slow.so", seconds * kSecondNs),
                                   std::pair("/lib/quick.so", uint64_t{kSecondNs})}) {
      job.Load('a', FactBuilder(RecordType::kOperation, "module.load")
                        .Signed("result", 0)
                        .Number("duration_ns", ns)
                        .Text("file", file)
                        .Texts("archs", archs)
                        .Texts("ptx_archs", Archs{"sm_52"}));
    }
    job.Exit(0);
    return job.Explain().Verdict();
  };
  EXPECT_THAT(verdict({"sm_52"}, 20),
              EndsWith("spent 21.0 s compiling PTX, since /lib/slow.so has no machine code for "
                       "this GPU."));
  for (const std::string& quiet : {verdict({"sm_52"}, 2), verdict({"sm_52", "sm_80"}, 20)})
    EXPECT_THAT(quiet, AllOf(StartsWith("No findings"), Not(HasSubstr("compiling"))));
}

}  // namespace
}  // namespace nvtap::detect
