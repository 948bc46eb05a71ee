// Whole runs: order, losses, hangs, selection, endings and refusals.

#include <sched.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "tests/capture/live.h"
#include "tests/capture/own_pids.h"
#include "tests/support/expected_calls.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Command kHangs = {"--hang", "NV0080_CTRL_CMD_GPU_GET_NUM_SUBDEVICES"};

std::vector<Json> Read(const std::string& path) {
  return LinesOf(RunCommand(Nvtap({"read", "--json", path})));
}

// The first whole line of the child's output that has `part`.
Json AwaitLine(const Child& child, std::string_view part) {
  std::string line = "{}";
  EXPECT_TRUE(WaitUntil([&] {
    const std::string out = child.out();
    for (std::string_view each :
         Split(std::string_view(out).substr(0, out.rfind('\n') + 1), '\n')) {
      if (each.find(part) == std::string_view::npos) continue;
      line = each;
      return true;
    }
    return false;
  })) << child.err();
  return Json(line);
}

TEST(RealLibcuda, NvtapCountsWhatStraceCounts) {
  for (const std::string& version : LibcudaVersions()) {
    SCOPED_TRACE(version);
    const ScratchDir dir;
    const Outcome run = RunCommand(
        UnderLibcuda(version) + Nvtap({"record", "-w", dir.Path("run.pcapng"), "--"}) +
        Command{"strace", "-fy", "-e", "trace=ioctl", "-o", dir.Path("strace")} + Workload());
    ASSERT_EQ(run.status, 0) << run;
    const std::string log = Contents(dir.Path("strace"));
    const size_t expected = std::ranges::count_if(Split(log, '\n'), [](std::string_view line) {
      return line.find(" ioctl(") != line.npos && line.find("/nvidia") < line.find(',');
    });
    EXPECT_GT(expected, 300);
    const Json summary =
        LinesOf(RunCommand(Nvtap({"read", "--json", "--summary", dir.Path("run.pcapng")}))).at(0);
    EXPECT_EQ(summary.Number("calls"), expected);
    EXPECT_EQ(summary.Number("lost"), 0);

    const std::vector<Json> lines = Read(dir.Path("run.pcapng"));
    EXPECT_EQ(lines.at(0)["driver"], version);
    EXPECT_EQ(Finished(lines, "close").size(),
              Where(Finished(lines, "open"), "errno", "null").size());
    for (const Json& call : Finished(lines)) EXPECT_FALSE(call.HasMark("size_mismatch")) << call;
    const Outcome tshark = RunCommand({"tshark", "-r", dir.Path("run.pcapng")});
    EXPECT_EQ(tshark.status, 0) << tshark;
    EXPECT_EQ(Split(tshark.out, '\n').size(), lines.size());
  }
}

TEST(Corpus, PlayedCapturedAndReadBackItMatchesItsTable) {
  SKIP_WITHOUT_CORPUS();
  const ScratchDir dir;
  const std::string log = CorpusPath("titanrtx-555/vector-add.jsonl");
  const Outcome run = RunCommand(UnderStandIn({"--answers", log}) +
                                 Nvtap({"record", "-w", dir.Path("t.zst"), "--"}) + Play(log));
  ASSERT_EQ(run.status, 0) << run;
  EXPECT_EQ(ExpectCallsMatchTable(Read(dir.Path("t.zst")),
                                  CorpusPath("titanrtx-555/vector-add.expected.tsv")),
            781);
}

TEST(Order, HoldsAcrossRingsAndThreads) {
  const std::vector<Json> lines = Trace(Scenario("relay"), {"--rings", "1024"});
  EXPECT_EQ(lines.at(0)["info.rings"], Cat(sysconf(_SC_NPROCESSORS_CONF)));
  const std::vector<Json> calls = Finished(lines);
  ASSERT_EQ(calls.size(), 3000);
  for (size_t i = 0; i < calls.size(); ++i) ASSERT_EQ(calls[i].Number("args.in.hClient"), i);
}

TEST(Losses, AreCountedExactlyAndWrittenWhereTheyHappened) {
  const ScratchDir dir;
  Child nvtap(Nvtap({"trace", "--json", "--ring-size", "256KiB", "--rings", "1", "--no-shedding"}) +
              kScenarioOptions + Command{"--"} + Scenario("overflow", dir.Path("go")));
  AwaitLine(nvtap, "ring_full");
  dir.Write("go", "");
  const Outcome outcome = nvtap.Wait();
  const std::vector<Json> lines = LinesOf(outcome);
  uint64_t next = 0;
  uint64_t lost = 0;
  for (const Json& line : lines) {
    if (line["cause"] == "ring_full") {
      next += line.Number("count");
      lost += line.Number("count");
    } else if (line["type"] == "ioctl" && !line.HasMark("was_in_flight")) {
      ASSERT_EQ(line.Number("args.in.hClient"), next++);
    }
  }
  EXPECT_EQ(next, 20'010);
  EXPECT_GT(lost, 10'000);
  EXPECT_EQ(lines.back().Number("lost"), lost);
  EXPECT_EQ(lines.back().Number("produced"), lines.back().Number("delivered") + lost);
  EXPECT_THAT(outcome.err, HasSubstr(Cat(lost, " events lost")));
}

TEST(Hangs, ShowWhileTheyLastAndMayEndOnAnotherRing) {
  Child standin(UnderStandIn(kHangs) + Nvtap({"trace", "--json", "--rings", "1024", "--"}) +
                Scenario("hang"));
  const Json waiting = AwaitLine(standin, "NUM_SUBDEVICES");
  EXPECT_TRUE(waiting.HasMark("in_flight"));
  EXPECT_GE(waiting.Number("duration_ns"), 100'000'000);
  EXPECT_EQ(waiting["ret"], "null");

  const auto pid = static_cast<pid_t>(waiting.Number("pid"));
  cpu_set_t all;
  cpu_set_t others;
  sched_getaffinity(0, sizeof all, &all);
  sched_getaffinity(pid, sizeof others, &others);
  CPU_XOR(&others, &others, &all);
  EXPECT_TRUE(CPU_COUNT(&all) == 1 || sched_setaffinity(pid, sizeof others, &others) == 0);
  kill(standin.pid(), SIGUSR1);
  const std::vector<Json> calls = Finished(LinesOf(standin.Wait()));
  ASSERT_EQ(calls.size(), 1);
  EXPECT_TRUE(calls[0].HasMark("was_in_flight"));
  EXPECT_EQ(calls[0]["ts_ns"], waiting["ts_ns"]);
  EXPECT_NE(calls[0]["status"], "null");
}

TEST(Hangs, ThatBeganBeforeNvtapShowToo) {
  const std::string script =
      R"("$1" hang & until grep -q '^16 ' /proc/$!/syscall; do sleep 0.01; done
                                "$2" trace --json --pid $!)";
  Child standin(UnderStandIn(kHangs) + Shell(script, {Scenario("")[0], Nvtap({})[0]}));
  const Json waiting = AwaitLine(standin, "NUM_SUBDEVICES");
  EXPECT_TRUE(waiting.HasMark("in_flight") && waiting.HasMark("no_entry")) << waiting;
  EXPECT_EQ(waiting["params.in.numSubDevices"], "7");
  kill(standin.pid(), SIGUSR1);
  const std::vector<Json> calls = Finished(LinesOf(standin.Wait()));
  ASSERT_EQ(calls.size(), 1);
  EXPECT_TRUE(calls[0].HasMark("was_in_flight"));
  EXPECT_EQ(calls[0]["file"], waiting["file"]);
  EXPECT_NE(calls[0]["status"], "null");
}

TEST(Selection, APidIsJoinedWithWhatItHoldsAndOthersAreLeftOut) {
  const ScratchDir dir;
  Child holder(Scenario("holder", dir.Path("go")));
  ASSERT_TRUE(WaitUntil([&] { return Says(holder.out(), "\n"); }));
  Child nvtap(Nvtap({"trace", "--json", "--pid", Cat(holder.pid())}) + kScenarioOptions);
  ASSERT_TRUE(WaitUntil([&] { return Says(nvtap.err(), "capturing"); }));
  RunCommand(Scenario("one"));
  dir.Write("go", "");
  const std::vector<Json> lines = LinesOf(nvtap.Wait());
  const Json open = Finished(lines, "open").at(0);
  const Json map = Finished(lines, "mmap").at(0);
  EXPECT_TRUE(open.HasMark("found") && map.HasMark("found"));
  EXPECT_EQ(map["address"] + "\n", holder.out());
  EXPECT_EQ(map["file"], open["file"]);
  EXPECT_THAT(Column(Finished(lines), "pid"), ElementsAre(Cat(holder.pid())));
  EXPECT_THAT(Column(Finished(lines), "file"), ElementsAre(open["file"]));
}

TEST(Selection, ACgroupIncludesThoseBelowIt) {
  const std::string root = CgroupRoot();
  const std::string group = Cat("/nvtap-test-", getpid());
  ASSERT_TRUE(std::filesystem::create_directories(root + group + "/inner"));
  Child nvtap(Nvtap({"trace", "--json", "--cgroup", group}) + kScenarioOptions);
  EXPECT_TRUE(WaitUntil([&] { return Says(nvtap.err(), "capturing"); }));
  RunCommand(Scenario("odd-requests"));
  RunCommand(Shell(R"(echo $$ > "$1/inner/cgroup.procs"; shift; exec "$@")",
                   Command{root + group} + Scenario("one")));
  kill(nvtap.pid(), SIGINT);
  struct stat inner {};
  stat((root + group + "/inner").c_str(), &inner);
  EXPECT_THAT(Column(Finished(LinesOf(nvtap.Wait())), "cgroup_id"), ElementsAre(Cat(inner.st_ino)));
  rmdir((root + group + "/inner").c_str());
  rmdir((root + group).c_str());
}

TEST(Selection, ACgroupIsFollowedWhenARestartMakesItAnew) {
  const std::string slice = Cat(CgroupRoot(), "/nvtap-test-", getpid());
  const std::string service = slice + "/job";
  const std::string other = slice + "/job2";
  ASSERT_TRUE(std::filesystem::create_directories(service));
  Child nvtap(Nvtap({"trace", "--json", "--cgroup", service}) + kScenarioOptions);
  EXPECT_TRUE(WaitUntil([&] { return Says(nvtap.err(), "capturing"); }));
  std::vector<std::string> ids;
  for (int restart = 0; restart < 2; ++restart) {
    for (const std::string& folder : {other, service, slice}) rmdir(folder.c_str());
    EXPECT_TRUE(WaitUntil([&] { return Says(nvtap.err(), "the chosen cgroup is gone"); }));
    for (const std::string& folder : {other, service}) {
      std::filesystem::create_directories(folder);
      RunCommand(Shell(R"(echo $$ > "$1/cgroup.procs"; shift; exec "$@")",
                       Command{folder} + Scenario("one")));
    }
    struct stat facts {};
    stat(service.c_str(), &facts);
    ids.push_back(Cat(facts.st_ino));
  }
  kill(nvtap.pid(), SIGINT);
  EXPECT_EQ(Column(Finished(LinesOf(nvtap.Wait())), "cgroup_id"), ids);
  for (const std::string& folder : {other, service, slice}) rmdir(folder.c_str());
}

TEST(Selection, ACommandsTreeIsFollowedInsideAPidNamespace) {
  const std::vector<Json> calls = Finished(LinesOf(
      RunCommand(WithOwnPids() + Nvtap({"trace", "--json"}) + kScenarioOptions + Command{"--"} +
                 Shell(R"((sleep 0.1; exec "$@") & exit 0)", Scenario("one")))));
  ASSERT_EQ(calls.size(), 1);
  EXPECT_LT(calls[0].Number("pid"), 100);
}

TEST(Driver, AnUpgradeSwitchesTheTablesMidTrace) {
  const std::string script = R"(
    mount -t tmpfs tmpfs /sys/module && mkdir /sys/module/nvidia && cd /sys/module/nvidia || exit
    echo 535.261.03 > version
    export scenario=$1 nvtap=$2; shift 2
    exec "$nvtap" trace --json "$@" -- sh -c '
      "$scenario" one; echo 595.45.04 > version
      until [ -e "$GO" ]; do "$scenario" one; sleep 0.05; done')";
  const ScratchDir dir;
  Child nvtap(Command{"env", "GO=" + dir.Path("go"), "unshare", "--mount"} +
              Shell(script, Command{Scenario("")[0], Nvtap({})[0]} + kAliases));
  AwaitLine(nvtap, "595.45.04");
  dir.Write("go", "");
  EXPECT_EQ(LinesOf(nvtap.Wait()).at(0)["driver"], "535.261.03");
}

TEST(Ending, CtrlCLeavesACompleteFileWithTheCallsInFlight) {
  const ScratchDir dir;
  const std::string script = R"("$2" record -w "$3" 2> "$3.err" & nvtap=$!
    until grep -qs capturing "$3.err"; do sleep 0.01; done
    "$1" hang & until grep -q '^16 ' /proc/$!/syscall; do sleep 0.01; done
    kill -INT $nvtap; wait $nvtap; status=$?; kill -USR1 $PPID; exit $status)";
  const Outcome outcome = RunCommand(
      UnderStandIn(kHangs) + Shell(script, {Scenario("")[0], Nvtap({})[0], dir.Path("t.zst")}));
  ASSERT_EQ(outcome.status, 0) << outcome << Contents(dir.Path("t.zst.err"));
  const std::vector<Json> lines = Read(dir.Path("t.zst"));
  EXPECT_EQ(lines.back()["type"], "end");
  const std::vector<Json> calls = Where(lines, "type", "ioctl");
  ASSERT_EQ(calls.size(), 1);
  EXPECT_TRUE(calls[0].HasMark("in_flight"));
  EXPECT_EQ(std::filesystem::status(dir.Path("t.zst")).permissions(), std::filesystem::perms(0600));
}

TEST(Ending, TheCommandsStatusIsPassedOn) {
  const Command record = Nvtap({"record", "-w", "/dev/null"}) + kScenarioOptions;
  EXPECT_EQ(RunCommand(record + Command{"--"} + Shell("exit 7")).status, 7);
  EXPECT_EQ(RunCommand(record + Command{"--"} + Shell("kill -KILL $$")).status, 137);
  EXPECT_EQ(RunCommand(record + Command{"--duration", "0.1", "--", "sleep", "1000"}).status, 0);
}

TEST(Ending, ACommandsOutputStaysOutOfAPipedTrace) {
  const Outcome record =
      RunCommand(Nvtap({"record", "-w", "-"}) + kScenarioOptions + Command{"--"} +
                 Shell(R"(echo hello; exec "$@")", Scenario("one")));
  EXPECT_THAT(record.err, HasSubstr("hello"));
  EXPECT_EQ(Finished(LinesOf(RunCommand(Nvtap({"read", "--json", "-"}), record.out))).size(), 1);
}

TEST(Refusals, NameTheCauseAndLeaveAnOldTraceAlone) {
  const ScratchDir dir;
  const std::string old = dir.Write("old", "precious");
  const auto expect = [&](const Command& prefix, const Command& options, std::string_view cause) {
    const Outcome outcome = RunCommand(prefix + Nvtap({"record", "-w", old}) + options);
    EXPECT_EQ(outcome.status, 2) << cause;
    EXPECT_THAT(outcome.err, HasSubstr(std::string(cause)));
    EXPECT_EQ(Split(outcome.err, '\n').size(), 1) << outcome.err;
    EXPECT_EQ(Contents(old), "precious") << cause;
  };
  const Command run = {"--", "touch", dir.Path("ran")};
  const auto hiding = [](const std::string& folders) {
    return Command{"unshare", "--mount"} +
           Shell("for d in " + folders + R"(; do mount -t tmpfs tmpfs $d; done; exec "$@")");
  };
  expect({"setpriv", "--bounding-set=-all"}, kScenarioOptions + run, "run it as root");
  expect(hiding("/sys/kernel/btf"), kScenarioOptions + run, "no BTF");
  expect(hiding("/sys/module /proc/driver"), run, "no NVIDIA driver is loaded");
  expect({}, Command{"--driver", "latest"} + run, "--driver takes a version");
  expect({}, Command{"--device", "/dev/zero=gpu"} + run, "PATH=NODE");
  expect({}, kScenarioOptions + Command{"--snaplen", "1"} + run, "--snaplen must");
  expect({}, kScenarioOptions + Command{"--duration", "soon"} + run, "--duration takes");
  expect({}, kScenarioOptions + Command{"--pid", "2147483647"}, "no process");
  expect({}, kScenarioOptions + Command{"--cgroup", "/nonexistent"}, "cgroup v2");
  expect({}, kScenarioOptions + Command{"--", "no-such-program"}, "cannot run no-such-program");
  EXPECT_FALSE(std::filesystem::exists(dir.Path("ran")));
}

TEST(Refusals, AnUnknownVersionWarnsOnceAndRecords) {
  for (const auto& [version, warning] :
       {std::pair{"610.10", "inferred from 595.45.04"}, {"470.256.02", "unsupported"}}) {
    const Outcome outcome = RunCommand(Nvtap({"record", "-w", "-", "--driver", version}) +
                                       kAliases + Command{"--"} + Scenario("one"));
    EXPECT_THAT(Split(outcome.err, '\n'), ElementsAre(HasSubstr(warning), HasSubstr("1 ioctl")));
    const Outcome read =
        RunCommand(Nvtap({"read", "--json", "--driver", "595.45.04", "-"}), outcome.out);
    EXPECT_EQ(Finished(LinesOf(read)).at(0)["params.in.numSubDevices"], "7");
  }
}

}  // namespace
}  // namespace nvtap
