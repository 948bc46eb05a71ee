// The choice of an attach method on this machine. tests/kernels runs each of them.

#include "bpf/syscall_hooks.h"
#include "tests/capture/live.h"

namespace nvtap {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;

TEST(AttachMethods, AForcedOneIsUsedOrRefusedAndAutoTakesTheFirstThatWorks) {
  std::vector<std::string> working;
  for (const std::string method : {"fentry", "kprobe", "tracepoint"}) {
    const Outcome outcome = RunCommand(Nvtap({"trace", "--json", "--attach", method}) +
                                       kScenarioOptions + Command{"--"} + Scenario("one"));
    if (outcome.status != 0) {
      EXPECT_EQ(outcome.status, 2);
      EXPECT_THAT(outcome.err, HasSubstr("cannot attach by " + method + ": the kernel"));
      continue;
    }
    const std::vector<Json> lines = LinesOf(outcome);
    EXPECT_EQ(lines.at(0)["info.attach"], method);
    EXPECT_THAT(Finished(lines), SizeIs(1));
    if (method != "fentry" || !ThisKernelPreemptsItself()) working.push_back(method);
  }
  EXPECT_EQ(Trace(Scenario("one")).at(0)["info.attach"], working.at(0));
}

TEST(AttachMethods, AnUnknownOneIsRefusedWithTheChoices) {
  const Outcome outcome = RunCommand(Nvtap({"trace", "--attach", "lsm"}));
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("tracepoint"));
}

TEST(AttachMethods, APreemptingKernelIsKnownByItsBuildOrItsCommandLine) {
  const std::string dynamic = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.195-1";
  EXPECT_FALSE(PreemptsItself(dynamic, "root=/dev/sda1 quiet\n"));
  EXPECT_TRUE(PreemptsItself(dynamic, "quiet preempt=full\n"));
  EXPECT_FALSE(PreemptsItself(dynamic, "preempt=full preempt=none\n"));
  EXPECT_FALSE(PreemptsItself("#1 SMP Debian 6.1.195-1", "preempt=full\n"));
  EXPECT_TRUE(PreemptsItself("#1 SMP PREEMPT_RT Debian 6.1.195-1", ""));
  EXPECT_TRUE(PreemptsItself("#1 SMP PREEMPT Mon Jan 1", ""));
}

TEST(WaitForDriver, StartsWithoutOne) {
  Child nvtap(Command{"unshare", "--mount", "sh", "-c",
                      R"(for d in /sys/module /proc/driver; do mount -t tmpfs tmpfs $d; done
                         exec "$@")",
                      "sh"} +
              Nvtap({"trace", "--json", "--wait-for-driver", "--", "true"}));
  EXPECT_THAT(Column(LinesOf(nvtap.Wait()), "type"), ElementsAre("start", "end"));
}

}  // namespace
}  // namespace nvtap
