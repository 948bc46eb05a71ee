// The suite for real GPUs, on the stand-in and without a network, so that it cannot rot.

#include <filesystem>

#include "tests/capture/live.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

class GpuSuite : public testing::Test {
 protected:
  GpuSuite() {
    const Outcome made = RunCommand({SourcePath("scripts/gpu-kit.sh"), BuildPath("bin"), kit_});
    EXPECT_EQ(made.status, 0) << made;
  }

  // It is shown no GPU, even on a machine that has one.
  Outcome Run(const std::string& python) const {
    return RunCommand({"unshare", "--net", "--mount", "sh", "-c",
                       R"(mount -t tmpfs tmpfs /sys/module && exec "$@")", "sh", "env",
                       "NVTAP_NVIDIA=" + NvidiaFolder("debian"), "PYTHON=" + python, kit_ + "/run",
                       "gpu-test", dir_.Path("results")});
  }

  ScratchDir dir_;
  const std::string kit_ = dir_.Path("kit");
};

TEST_F(GpuSuite, PassesOnTheStandInAndSaysSo) {
  const Outcome outcome = Run("false");
  EXPECT_EQ(outcome.status, 0) << outcome << outcome.out;
  EXPECT_THAT(outcome.out, HasSubstr(" passed, 0 failed, 3 skipped"));
  EXPECT_THAT(outcome.out, HasSubstr("this ran on the stand-in"));
  EXPECT_EQ(Contents(dir_.Path("results/report.txt")), outcome.out);
  for (const char* job : {"nvidia-smi", "driver-api", "strace", "managed", "slowdown"}) {
    EXPECT_TRUE(fs::exists(dir_.Path(Cat("results/", job, ".pcapng.zst")))) << job;
  }
  EXPECT_THAT(Run("false").err, HasSubstr("is not empty"));
}

// The workload poses as a Python whose PyTorch makes a context too many.
TEST_F(GpuSuite, FailsWhenAJobIsNotAsExpected) {
  const std::string python = dir_.Write(
      "python", Cat("#!/bin/sh\nexec ", Workload()[0], " primary context alloc:256M module\n"));
  fs::permissions(python, fs::perms::owner_all);
  const Outcome outcome = Run(python);
  EXPECT_EQ(outcome.status, 1) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("FAIL  contexts: 2"));
  EXPECT_THAT(outcome.out, HasSubstr("FAIL  exit status of detect"));
  EXPECT_THAT(outcome.out, HasSubstr(" passed, 2 failed"));
}

TEST_F(GpuSuite, ItsProgramsNeedNoLibraryOfTheMachine) {
  for (const char* program : {"nvtap", "nvtap-standin", "nvtap-workload"}) {
    const Outcome outcome = RunCommand({"unshare", "--mount", "sh", "-c",
                                        R"(cd "$0" && mount --mkdir -t proc proc proc &&
                    exec chroot . lib/ld-linux* --library-path lib "$@")",
                                        kit_, Cat("libexec/", program), "--help"});
    EXPECT_EQ(outcome.status, 0) << outcome;
  }
}

}  // namespace
}  // namespace nvtap
