#include "trace/xid.h"

#include <gmock/gmock.h>

#include <csignal>
#include <fstream>

#include "tests/support/files.h"
#include "tests/support/json.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view kFault =
    "NVRM: Xid (PCI:0000:3b:00): 31, pid=4711, name=python3, Ch 00000008, MMU Fault";

Outcome Read(std::string_view log, const Command& options = {}) {
  return RunCommand(Command{BuildPath("bin/nvtap"), "read", "-", "--json"} + options, log);
}

std::vector<Json> XidsIn(std::string_view log, const Command& options = {}) {
  const Outcome read = Read(log, options);
  EXPECT_EQ(read.status, 0) << read << log;
  return Where(JsonLines(read.out), "op", "xid");
}

bool Contains(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

TEST(XidTest, ReadsTheLogsOfRealMachines) {
  SKIP_WITHOUT_CORPUS();
  const Outcome logs = RunCommand({"sh", "-c", R"(awk 1 "$0"/xid-*.log)", CorpusPath("text")});
  const std::vector<Json> xids = XidsIn(logs.out, {"--ops"});
  ASSERT_EQ(xids.size(), 22);

  const std::vector<Json> timeouts = Where(xids, "code", "119");
  EXPECT_THAT(Column(timeouts, "pid"),
              ElementsAre("2024380", "2024380", "2024380", "1263500", "1240590"));
  EXPECT_THAT(Column(timeouts, "gpu_pci"), Each("0000:9b:00.0"));
  EXPECT_THAT(Column(timeouts, "gpu_uuid"), Each("GPU-00000000-0000-0000-0000-000000000009"));
  EXPECT_THAT(Column(timeouts, "rpc"),
              ElementsAre("GSP_RM_ALLOC", "FREE", "FREE", "GSP_RM_CONTROL", "GSP_RM_CONTROL"));
  EXPECT_THAT(
      Column(timeouts, "rpc_name"),
      ElementsAre("NV2081_BINAPI", "absent", "absent", "NV2080_CTRL_CMD_BUS_GET_PEX_COUNTERS",
                  "NV2080_CTRL_CMD_NVLINK_GET_LINK_AND_CLOCK_INFO"));

  const std::vector<Json> exceptions = Where(xids, "code", "13");
  EXPECT_EQ(exceptions.size(), 16);
  EXPECT_THAT(Column(exceptions, "pid"), Each("null"));
  EXPECT_THAT(Column(exceptions, "comm"), Each("null"));
  EXPECT_EQ(Where(xids, "gpu_pci", "0000:38:00.0").size(), 17);
  EXPECT_THAT(Column(Where(xids, "code", "43"), "pid"), ElementsAre("2924364"));
}

TEST(XidTest, ReadsEveryStyleOfLog) {
  // `date -u -d 2025-02-23T16:24:18 +%s` gives 1740327858.
  constexpr char kSecond[] = "1740327858000000000";
  constexpr char kPrecise[] = "1740327858250000000";
  const struct {
    const char* prefix;
    const char* time;
    const char* logged;
  } styles[] = {
      {"", "null", "null"},
      {"[   12.250000] ", "null", "[12.250000]"},
      {"[Sun Feb 23 16:24:18 2025] ", "null", "[Sun Feb 23 16:24:18 2025]"},
      {"kern  :warn  : [12.250000] ", "null", "[12.250000]"},
      {"node7: [12.250000] [ T4711] ", "null", "node7: [12.250000] [T4711]"},
      {"Feb 23 16:24:18 gpu7 kernel: ", "null", "Feb 23 16:24:18 gpu7"},
      {"Feb 23 16:24:18 gpu7 kernel: [12.250000] ", "null", "Feb 23 16:24:18 gpu7 [12.250000]"},
      {"2025-02-23T16:24:18 gpu7 kernel: ", "null", "2025-02-23T16:24:18 gpu7"},
      {"2025-02-23T17:24:18,250000+01:00 ", kPrecise, "absent"},
      {"kern  :err   : 2025-02-23T16:24:18,250000+00:00 ", kPrecise, "absent"},
      {"2025-02-23T08:24:18-0800 gpu7 kernel: ", kSecond, "absent"},
      {"2025-02-23T16:24:18.25Z gpu7 kernel: ", kPrecise, "absent"},
      {"Sun 2025-02-23 16:24:18 UTC gpu7 kernel: ", kSecond, "absent"},
      {"1740327858.250000 gpu7 kernel: ", kPrecise, "absent"},
      {"2025-02-23T16:24:18Z\u00a0gpu7\u00a0kernel:\u00a0", kSecond, "absent"},
      {"\xef\xbb\xbf\x1b[32m[   12.250000] \x1b[0m", "null", "[12.250000]"},
  };
  for (const auto& style : styles) {
    const std::vector<Json> xids = XidsIn(Cat(style.prefix, kFault, "\r\n"));
    ASSERT_EQ(xids.size(), 1) << style.prefix;
    const Json& xid = xids[0];
    EXPECT_EQ(xid["ts_ns"], style.time) << style.prefix;
    EXPECT_EQ(xid["logged"], style.logged) << style.prefix;
    EXPECT_EQ(Cat(xid["code"], " ", xid["pid"], " ", xid["comm"], " ", xid["gpu_pci"]),
              "31 4711 python3 0000:3b:00.0");
    EXPECT_EQ(xid["message"], "Ch 00000008, MMU Fault");
  }
  EXPECT_THAT(Column(XidsIn(Cat(R"({"__REALTIME_TIMESTAMP":"1740327858250000","MESSAGE":")", kFault,
                                R"(","_TRANSPORT":"kernel"})")),
                     "ts_ns"),
              ElementsAre(kPrecise));
}

TEST(XidTest, TellsClassesAndMigInstances) {
  const std::vector<Json> xids = XidsIn(
      "NVRM: Xid (PCI:0000:01:00 GPU-I:05 GPU-CI:01): 94, pid=7194, Contained: SM (0x1)\n"
      "NVRM: Xid (PCI:0000:01:00): 63, Row Remapper: New row marked for remapping\n"
      "NVRM: Xid (0000:01:00): 48, An uncorrectable double bit error\n"
      "NVRM: Xid (PCI:0000:01:00): 79, pid='<unknown>', name=<unknown>, Fallen off\n"
      "NVRM: Xid (PCI:0000:01:00): 120, GSP task exception\n"
      "NVRM: Xid (PCI:0000:01:00): 43, pid=7, name=a b, Ch 00000008\n"
      "NVRM: Xid (PCI:0000:01:00): 999, From the future\n");
  EXPECT_THAT(Column(xids, "class"), ElementsAre("memory", "memory", "memory", "hardware", "driver",
                                                 "application", "null"));
  EXPECT_THAT(Column(xids, "pid"),
              ElementsAre("7194", "null", "null", "null", "null", "7", "null"));
  EXPECT_EQ(Where(Where(xids, "gpu_instance", "5"), "compute_instance", "1").size(), 1);
}

TEST(XidTest, NamesTheControlOfATimeoutInEachDriversWords) {
  const std::vector<Json> xids = XidsIn(
      "NVRM: Xid (PCI:0000:01:00): 119, Timeout waiting for RPC from GSP! Expected function "
      "GSP_RM_CONTROL (0x20800110 0x44).\n"
      "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  595.45.04  Release Build\n"
      "NVRM: Xid (PCI:0000:01:00): 119, Timeout after 6s of waiting for RPC response from GPU0 "
      "GSP! Expected function 103 (GSP_RM_ALLOC) sequence 9 (0x2080 0x4).\n"
      "NVRM: Xid (PCI:0000:01:00): 119, Expected function 103 (GSP_RM_ALLOC) (0x20\n");
  EXPECT_THAT(Column(xids, "rpc_name"),
              ElementsAre("NV2080_CTRL_CMD_GPU_GET_NAME_STRING", "NV20_SUBDEVICE_0", "absent"));
  EXPECT_THAT(Column(xids, "rpc_name_inferred"), ElementsAre("true", "absent", "absent"));
}

TEST(XidTest, PassesOverQuotesAndCountsRepeats) {
  const std::vector<Json> xids =
      XidsIn(Cat("Feb 23 16:24:17 gpu7 systemd[1]: Started cron.\n",
                 "Feb 23 16:24:18 gpu7 kernel: message repeated 3 times: [ ", kFault, "]\n",
                 "Feb 23 16:24:19 gpu7 monitor[88]: kernel: ", kFault, "\n"));
  EXPECT_THAT(Column(xids, "repeats"), ElementsAre("3"));
  EXPECT_THAT(Column(xids, "message"), ElementsAre("Ch 00000008, MMU Fault"));
  EXPECT_EQ(XidsIn("[    0.000000] Linux version 6.1.0\n").size(), 0);
}

TEST(XidTest, ReportsACutLineAndReadsOn) {
  const Outcome read = Read(Cat("[1.000000] NVRM: Xid (PCI:0000:3b:00): 11\n", kFault, "\n"));
  EXPECT_EQ(read.status, 2);
  EXPECT_THAT(read.err, HasSubstr("line 1: an Xid"));
  EXPECT_THAT(Column(Where(JsonLines(read.out), "op", "xid"), "code"), ElementsAre("31"));

  const std::string_view whole = kFault.substr(kFault.find("Xid"));
  for (size_t size = 0; size <= whole.size(); ++size) {
    const std::optional<Xid> xid = ParseXid(whole.substr(0, size));
    EXPECT_EQ(xid.value_or(Xid()).code, size > whole.find(',') ? 31 : 0) << size;
  }
}

TEST(XidTest, FollowsALiveLogAndShowsTheCallsInFlightOnThatGpu) {
  const ScratchDir scratch;
  const std::string trace = scratch.Path("trace.pcapng");
  const std::string log = scratch.Write("kmsg",
                                        "4,1,100,-;NVRM: GPU at PCI:0000:02:00: GPU-1234\n"
                                        "4,2,101,-;NVRM: Xid (PCI:0000:02:00): 13, from before\n");
  Child run(UnderLibcuda(LibcudaVersions().front(),
                         {"--gpus", "2", "--hang", "KEPLER_CHANNEL_GROUP_A@1=3600"}) +
            Command{BuildPath("bin/nvtap"), "trace", "--json", "--xids", log, "-w", trace, "--"} +
            Workload({"context:1"}));
  std::vector<Json> hung;
  ASSERT_TRUE(WaitUntil([&] {
    const std::string out = run.out();
    if (!Contains(out, "KEPLER_CHANNEL_GROUP_A") || !out.ends_with('\n')) return false;
    hung = Where(JsonLines(out), "name", "KEPLER_CHANNEL_GROUP_A");
    return !hung.empty();
  }));
  const std::string pid = hung[0]["pid"];
  std::ofstream(log, std::ios::app)
      << "4,3,200,-;NVRM: Xid (PCI:0000:02:00): 119, pid=" << pid << ", name=app, Timeout\n"
      << " SUBSYSTEM=pci\n"
      << "12,4,201,-;NVRM: Xid (PCI:0000:02:00): 48, written by a program\n"
      << "4,5,202,-;NVRM: Xid (PCI:0000:01:00): 79, on the other GPU\n";
  ASSERT_TRUE(WaitUntil([&] { return Contains(run.out(), "on the other GPU"); }));
  kill(run.pid(), SIGUSR1);
  const Outcome outcome = run.Wait();
  ASSERT_EQ(outcome.status, 0) << outcome;

  const std::vector<Json> xids = XidsIn(Contents(trace), {"--ops"});
  ASSERT_THAT(Column(xids, "code"), ElementsAre("119", "79"));
  EXPECT_EQ(xids[0]["pid"], pid);
  EXPECT_EQ(xids[0]["gpu_uuid"], "GPU-1234");
  // The driver names the host's pids, which are others than nvtap's inside a PID namespace.
  EXPECT_EQ(xids[0]["cgroup_id"], xids[0].HasMark("host_pid") ? "null" : hung[0]["cgroup_id"]);
  EXPECT_THAT(xids[0]["in_flight.0"],
              HasSubstr("NV_ESC_RM_ALLOC KEPLER_CHANNEL_GROUP_A seq=" + hung[0]["seq"]));
  EXPECT_EQ(xids[1]["in_flight.0"], "absent");
  EXPECT_EQ(xids[1]["maybe_in_flight.0"], "absent");
}

TEST(XidTest, TakesTheOtherFailuresFromALiveLog) {
  const ScratchDir scratch;
  const std::string log = scratch.Write("kmsg", "4,1,1,-;NVRM: No NVIDIA GPU found.\n");
  const std::string later = scratch.Write(
      "later",
      "4,2,2,-;NVRM: API mismatch: the client has the version 550.90.07, but\\x0aNVRM: this kernel "
      "module has the version 550.54.15.\n"
      "12,3,3,-;NVRM: GPU 0000:01:00.0: GPU has fallen off the bus.\n"
      "3,4,4,-;nvidia-nvswitch1: SXid (PCI:0000:85:00.0): 24007, Fatal, Link 30 timeout\n"
      "4,5,5,-;NVRM: GPU 0000:02:00.0: RmInitAdapter failed! (0x62:0x65:1700)\n");
  const Outcome outcome =
      RunCommand(UnderStandIn() + Command{BuildPath("bin/nvtap"), "trace", "--json", "--xids", log,
                                          "--", "sh", "-c", R"(cat "$0" >> "$1")", later, log});
  ASSERT_EQ(outcome.status, 0) << outcome;
  const std::vector<Json> errors = Where(JsonLines(outcome.out), "op", "driver.error");
  ASSERT_THAT(Column(errors, "kind"), ElementsAre("version-mismatch", "sxid", "init-failed"));
  EXPECT_EQ(errors[0]["module_version"], "550.54.15");
}

// Plain files play tracefs, in the stand-in's own mount namespace.
TEST(XidTest, ReadsTheTracepoint) {
  constexpr char kScript[] = R"sh(
    set -e
    mount -t tmpfs none /sys/kernel/tracing
    event=events/nvidia/nvidia_dev_xid own=/sys/kernel/tracing/instances/nvtap-$$
    mkdir -p /sys/kernel/tracing/$event $own/$event
    touch $own/trace_pipe $own/$event/enable
    exec "$0" trace --json --xids tracepoint -- sh -c "grep -q 1 $own/$event/enable &&
      echo '  <idle>-0 [003] d.h1. 9.5: nvidia_dev_xid: Xid (PCI:0000:9b:00.0): 79, Gone' \
        >> $own/trace_pipe")sh";
  const Outcome outcome =
      RunCommand(UnderStandIn() + Command{"sh", "-c", kScript, BuildPath("bin/nvtap")});
  ASSERT_EQ(outcome.status, 0) << outcome;
  const std::vector<Json> xids = Where(JsonLines(outcome.out), "op", "xid");
  EXPECT_THAT(Column(xids, "gpu_pci"), ElementsAre("0000:9b:00.0"));
  EXPECT_THAT(Column(xids, "message"), ElementsAre("Gone"));
}

TEST(XidTest, ItsInstanceGoesEvenAfterSigkill) {
  constexpr char kScript[] = R"sh(
    mount -t tmpfs none /sys/kernel/tracing && cd /sys/kernel/tracing || exit 2
    export event=events/nvidia/nvidia_dev_xid
    sh -c 'own=instances/nvtap-$$
      mkdir -p $event $own/$event; touch $own/trace_pipe $own/$event/enable
      exec "$0" trace --xids tracepoint -- sh -c "rm -r $own/*; kill -KILL $$"' "$0"
    [ $? = 137 ] || exit 3
    timeout 60 sh -c 'until rmdir instances; do sleep 0.05; done')sh";
  const Outcome outcome =
      RunCommand(UnderStandIn() + Command{"sh", "-c", kScript, BuildPath("bin/nvtap")});
  EXPECT_EQ(outcome.status, 0) << outcome;
}

// The namespace has no driver and no /dev/kmsg, and strace makes syslog(2) fail.
TEST(XidTest, ATraceSaysSoIfNoLogCouldBeRead) {
  const ScratchDir scratch;
  const std::string trace = scratch.Path("trace");
  const Command hidden = {
      "unshare",
      "--mount",
      "sh",
      "-ec",
      R"(for d in /sys/module /proc/driver /sys/kernel/tracing /dev; do mount -t tmpfs tmpfs $d; done
         exec strace -o "$0" -e inject=syslog:error=EPERM "$@")",
      scratch.Path("log")};
  const Outcome outcome = RunCommand(
      WithoutLeakCheck() + hidden +
      Command{BuildPath("bin/nvtap"), "record", "-w", trace, "--wait-for-driver", "--", "true"});
  ASSERT_EQ(outcome.status, 0) << outcome;
  const Outcome read = RunCommand({BuildPath("bin/nvtap"), "detect", trace});
  EXPECT_THAT(read.err, HasSubstr("Xids are not recorded"));
}

TEST(XidTest, NamesALiveLogThatCannotBeOpened) {
  const ScratchDir scratch;
  const Outcome outcome =
      RunCommand(UnderStandIn() + Command{BuildPath("bin/nvtap"), "trace", "--xids",
                                          scratch.Path("none"), "--", "true"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("cannot open the kernel log " + scratch.Path("none")));
}

}  // namespace
}  // namespace nvtap
