#include "decoder/print/demangle.h"
#include "detect/explain/kernel_images.h"
#include "tests/tools/explain/explained.h"

namespace nvtap {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

std::vector<Json> ExplainLog(std::string_view log) {
  return FindingsOf(RunCommand(Nvtap({"explain", "--json", "--driver", "580.142", "-"}), log));
}

// A line of a call log, with an NVOS54_PARAMETERS for a control or an NVOS21_PARAMETERS for a
// class.
std::string Ioctl(uint64_t time_ms, bool is_control, uint32_t id, uint32_t status, int tid = 7) {
  const std::array<uint32_t, 8> control = {0xc1d00001, 0x5c000003, id, 0, 0, 0, 0, status};
  const std::array<uint32_t, 8> allocation = {0xc1d00001, 0xc1d00001, 0x5c000002, id,
                                              0,          0,          0,          status};
  std::string bytes;
  AppendHexBytes(bytes, BytesOf(is_control ? control : allocation));
  return Cat(R"({"type":"ioctl","dev":"/dev/nvidiactl","ret":0,"duration_ns":0,"pid":7,"tid":)",
             tid, R"(,"ts_ns":)", kSecondNs * 1'000'000 + time_ms * 1'000'000, R"(,"req":")",
             is_control ? "0xc020462a" : "0xc020462b", R"(","before":")", bytes, R"(","after":")",
             bytes, "\"}\n");
}

constexpr uint32_t kServiceInterrupts = 0x20801702;
constexpr uint32_t kQueryEccStatus = 0x2080012f;
constexpr uint32_t kDevice = 0x80;
constexpr uint32_t kProfiler = 0x90cc;
constexpr uint32_t kBusyRetry = 0x3;
constexpr uint32_t kGpuIsLost = 0xf;
constexpr uint32_t kInsufficientPermissions = 0x1b;
constexpr uint32_t kInvalidArgument = 0x1f;
constexpr uint32_t kNotSupported = 0x56;

std::string Polls(std::initializer_list<uint64_t> times_ms) {
  std::string log;
  for (const uint64_t time_ms : times_ms) log += Ioctl(time_ms, true, kServiceInterrupts, 0);
  return log;
}

TEST(Waits, PollsOnceASecondAreOneWaitForTheGpu) {
  const std::string log =
      Polls({1000, 2000, 3000, 4000}) + Ioctl(4500, true, kQueryEccStatus, 0, 8);
  const std::vector<Json> stuck = ExplainLog(log);
  ASSERT_THAT(Column(stuck, "kind"), ElementsAre("stuck"));
  EXPECT_EQ(stuck[0]["message"], "Thread 7 has been waiting for the GPU for at least 4.5 s.");
  EXPECT_THAT(RunCommand(Nvtap({"read", "--summary", "--driver", "580.142", "-"}), log).out,
              HasSubstr("[7] waits for the GPU <at least 4.50s>"));
}

TEST(Waits, EndWithAPauseOrAnotherCall) {
  EXPECT_THAT(ExplainLog(Polls({1000, 3000, 5000})), IsEmpty());
  EXPECT_THAT(ExplainLog(Polls({1000, 2000, 3000}) + Ioctl(3100, true, kQueryEccStatus, 0)),
              IsEmpty());
  EXPECT_THAT(ExplainLog(Polls({1000, 2000, 3000}) + Ioctl(6000, true, kQueryEccStatus, 0, 8)),
              IsEmpty());
}

TEST(Waits, RetriesOfOneCallAreOneWaitUntilItEnds) {
  const auto tries = [](std::initializer_list<uint64_t> times_ms) {
    std::string log;
    for (const uint64_t time_ms : times_ms) log += Ioctl(time_ms, false, kDevice, kBusyRetry);
    return log;
  };
  const auto stuck_in = [](const std::string& log) {
    return Column(Where(ExplainLog(log), "kind", "stuck"), "message");
  };
  const auto other_thread_at = [](uint64_t time_ms) {
    return Ioctl(time_ms, false, kDevice, 0, 8);
  };
  EXPECT_THAT(stuck_in(tries({0, 1000, 11'000}) + other_thread_at(20'000)),
              ElementsAre("Thread 7 has been told by the driver to retry NV01_DEVICE_0, for at "
                          "least 20.0 s."));
  EXPECT_THAT(stuck_in(tries({0, 100, 200}) + other_thread_at(5000)), IsEmpty());
  EXPECT_THAT(stuck_in(tries({0, 1000, 2000}) + other_thread_at(20'000)), IsEmpty());
  EXPECT_THAT(stuck_in(tries({0, 1000, 2000}) + Ioctl(3000, false, kDevice, 0)), IsEmpty());
  EXPECT_THAT(stuck_in(tries({0}) + Ioctl(2000, true, kQueryEccStatus, kBusyRetry)), IsEmpty());
}

TEST(Failures, AProbeMattersOnlyIfNothingIsMadeAfterIt) {
  const std::string probe = Ioctl(0, true, kQueryEccStatus, kInvalidArgument);
  const std::string device = Ioctl(1, false, kDevice, 0);
  EXPECT_THAT(Column(ExplainLog(probe), "status"), ElementsAre("NV_ERR_INVALID_ARGUMENT"));
  EXPECT_THAT(ExplainLog(probe + device), IsEmpty());
  EXPECT_THAT(ExplainLog(Ioctl(0, true, kQueryEccStatus, kNotSupported)), IsEmpty());
  EXPECT_THAT(ExplainLog(Ioctl(0, true, kQueryEccStatus, kGpuIsLost) + device), SizeIs(1));
}

// Nsight Compute fails for it, whereas PyTorch's profiler goes on.
TEST(Failures, ARefusedProfilerIsMentionedEvenIfTheProcessGoesOn) {
  const std::string refusal = Ioctl(0, false, kProfiler, kInsufficientPermissions);
  const auto text_after = [](const std::string& call) {
    return RunCommand(Nvtap({"explain", "--driver", "580.142", "-"}),
                      call + Ioctl(1, false, kDevice, 0))
        .out;
  };
  const auto advises = HasSubstr("NVreg_RestrictProfilingToAdminUsers=0");
  EXPECT_THAT(Column(ExplainLog(refusal), "advice"), ElementsAre(advises));
  EXPECT_THAT(text_after(refusal), AllOf(HasSubstr("No findings"), advises));
  EXPECT_THAT(text_after(Ioctl(0, false, kProfiler, kNotSupported)), Not(advises));
  EXPECT_THAT(text_after(Ioctl(0, false, kDevice, kInsufficientPermissions)), Not(advises));
}

TEST(Failures, TheFirstStandsForAllThatFailLikeIt) {
  std::string log = Ioctl(0, false, kDevice, kGpuIsLost);
  for (int i = 1; i < 500; ++i) log += Ioctl(i, true, kQueryEccStatus, kGpuIsLost);
  EXPECT_THAT(Column(ExplainLog(log), "message"),
              ElementsAre("NV01_DEVICE_0 failed: the GPU is no longer on the bus."));
}

TEST(Failures, OfOpensAndOfASandbox) {
  EXPECT_THAT(
      Column(
          ExplainLog("openat(AT_FDCWD, \"/dev/nvidia-modeset\", O_RDWR) = -1 EPERM (Operation not "
                     "permitted)\n"),
          "message"),
      ElementsAre(
          "Opening /dev/nvidia-modeset failed: the process is not permitted to use the device."));
  EXPECT_THAT(
      Column(Where(ExplainLog(Contents(SourcePath("tests/fuzz/seeds/gvisor_log/refused.log"))),
                   "kind", "failed"),
             "message"),
      ElementsAre(HasSubstr("failed: gVisor refused it, since nvproxy does not know it.")));
}

TEST(Failures, NoneInRecordingsOfHealthyGpus) {
  SKIP_WITHOUT_CORPUS();
  for (const char* name : {"titanrtx-555/init.jsonl", "titanrtx-555/context-left-open.jsonl",
                           "titanrtx-555/vector-add.jsonl", "strace/titanrtx-555-context.log",
                           "strace/nvml-550-init.log"}) {
    EXPECT_THAT(FindingsOf(RunCommand(
                    Nvtap({"explain", "--json", "--driver", "555.42.02", CorpusPath(name)}))),
                IsEmpty())
        << name;
  }
}

TEST(DriverErrors, ComeGravestFirstAndOnceEach) {
  const std::string xid = "NVRM: Xid (PCI:0000:17:00): ";
  const std::string log = xid + "63, Row Remapper: New row marked for remapping\n" + xid +
                          "45, pid=9, name=app, Ch 00000008\n" + xid +
                          "79, GPU has fallen off the bus.\n" + xid +
                          "79, GPU has fallen off the bus.\n";
  const std::vector<Json> findings = ExplainLog(log);
  EXPECT_THAT(Column(findings, "kind"), ElementsAre("driver-error", "driver-error"));
  EXPECT_THAT(Column(findings, "code"), ElementsAre("79", "63"));
  EXPECT_THAT(Column(findings, "count"), ElementsAre("2", "1"));
}

TEST(Input, ThatCannotBeReadGetsNoAllClear) {
  const Outcome run = RunCommand(Nvtap({"explain", "/no/such/file"}));
  EXPECT_EQ(run.status, 2);
  EXPECT_EQ(run.out, "");
}

TEST(Input, WithAGapHasABlindSpot) {
  const Outcome run = RunCommand(
      Nvtap({"explain", "--json", "--driver", "580.142", "-"}),
      Ioctl(0, false, kDevice, 0) + "{\"type\":\"ioctl\",\n" + Ioctl(1, true, kQueryEccStatus, 0));
  EXPECT_THAT(Column(JsonLines(run.out), "kind"), ElementsAre("blind-spot"));
}

// By the CUDA programming guide's sections on binary and PTX compatibility.
TEST(KernelImages, RunOnTheirOwnFamilyOrAsPtxOnAnyLaterGpu) {
  using explain::CanRun;
  EXPECT_TRUE(CanRun(89, "sm_80", false));
  EXPECT_FALSE(CanRun(86, "sm_89", false));
  EXPECT_FALSE(CanRun(90, "sm_80", false));
  EXPECT_TRUE(CanRun(120, "sm_80", true));
  EXPECT_FALSE(CanRun(89, "sm_90", true));
  EXPECT_TRUE(CanRun(90, "sm_90a", false));
  EXPECT_FALSE(CanRun(100, "sm_90a", true));
  EXPECT_TRUE(CanRun(103, "sm_100f", false));
  EXPECT_FALSE(CanRun(120, "sm_100f", true));
}

TEST(Names, AreDemangledInBoundedSpace) {
  EXPECT_EQ(Demangle("_Z5scalePffi"), "scale(float*, float, int)");
  EXPECT_EQ(Demangle("nothing"), "nothing");
  // Each argument is twice as long as the one before it.
  std::string bomb = "_Z1f1AIiiE";
  for (const char digit : std::string_view("0123456789ABCDEFGHIJKL")) {
    const std::string earlier = Cat("S", std::string(1, digit), "_");
    bomb += Cat("S_I", earlier, earlier, "E");
  }
  EXPECT_EQ(Demangle(bomb), "f()");
  EXPECT_EQ(
      ShortName({"at::Tensor (anonymous namespace)::empty<float, std::pair<int, int> >(long) const",
                 "", 0, "lib"}),
      "empty");
}

}  // namespace

}  // namespace nvtap
