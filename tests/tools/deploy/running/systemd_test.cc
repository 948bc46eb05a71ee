#include <gmock/gmock.h>

#include "tests/capture/live.h"
#include "tests/support/container.h"

namespace nvtap {
namespace {

using ::testing::HasSubstr;

TEST(Systemd, StartsReloadsAndStopsTheUnit) {
  const TestNode node;
  TestContainer machine(
      node,
      {.command = {"sh", "/boot"},
       .gpus = {0},
       .mounts = {{Cat("/sys/fs/cgroup", node.cgroup(), "/machine"), "/sys/fs/cgroup", false}},
       .capabilities = {"CAP_BPF", "CAP_CHECKPOINT_RESTORE", "CAP_CHOWN", "CAP_DAC_OVERRIDE",
                        "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_KILL", "CAP_PERFMON",
                        "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYSLOG", "CAP_SYS_ADMIN",
                        "CAP_SYS_CHROOT", "CAP_SYS_PTRACE"},
       .cgroup = "machine"});
  machine.WriteInRoot("boot", Contents(SourcePath("tests/tools/deploy/running/boot-systemd.sh")));
  const std::string log = machine.WriteInRoot("log", "");
  const Outcome installed =
      RunCommand({"flock", BuildPath("deploy"), "env", "DESTDIR=" + machine.rootfs(), "cmake",
                  "--install", BuildPath(""), "--prefix", "/opt"});
  ASSERT_EQ(installed.status, 0) << installed;
  const Child& systemd = machine.Start();
  const auto logs = [&](std::string_view text) {
    return WaitUntil([&] { return Says(Contents(log), text); });
  };
  const auto run = [&](const Command& command) {
    const Outcome outcome = RunCommand(node.Enter() + machine.Exec(command));
    EXPECT_EQ(outcome.status, 0) << command.back() << ": " << outcome;
    return outcome.out;
  };
  ASSERT_TRUE(logs("capturing")) << Contents(log) << systemd.err()
                                 << run({"systemctl", "status", "nvtap"});
  const std::string status =
      run({"sh", "-c", "cat /proc/$(systemctl show --value -p MainPID nvtap)/status"});
  EXPECT_THAT(status, AllOf(HasSubstr("Seccomp:\t2"), Not(HasSubstr("Uid:\t0"))));

  machine.WriteInRoot("etc/nvtap/policy.yaml", "deny: {kernels: ['*']}\n");
  run({"systemctl", "reload", "nvtap"});
  ASSERT_TRUE(logs("reloaded")) << Contents(log);
  // The probes race the first run, which leaves them in place for the next.
  ASSERT_TRUE(WaitUntil([&] {
    run(Workload({"context", "module"}));
    return Says(Contents(log), "denied-module");
  })) << Contents(log);

  run({"systemctl", "stop", "nvtap"});
  EXPECT_THAT(RunCommand(node.Enter() + machine.Exec({"systemctl", "is-failed", "nvtap"})).out,
              "inactive\n");
  EXPECT_THAT(Contents(log), AllOf(HasSubstr("ioctls captured"), Not(HasSubstr("warning:"))));
  EXPECT_THAT(run({"ls", "/var/lib/nvtap/evidence"}), HasSubstr("pcapng"));
}

}  // namespace
}  // namespace nvtap
