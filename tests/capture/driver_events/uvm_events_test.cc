#include <gmock/gmock.h>

#include <csignal>

#include "capture/driver_events/managed_ranges.h"
#include "host/driver/uvm_tools_abi.h"
#include "ioctl-defs/catalog.h"
#include "tests/capture/live.h"
#include "tests/support/files.h"
#include "tests/support/json.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr char kNewest[] = "595.45.04";
// "nvtap-standin", and the number of the second GPU.
constexpr char kGpuUuid[] = "GPU-6e767461-702d-7374-616e-64696e000001";
constexpr uint64_t kFirstRange = 0x200000000;
constexpr uint64_t kMiB = 1 << 20;

std::vector<Json> UvmEventsIn(const std::vector<Json>& lines) {
  std::vector<Json> events;
  for (const Json& line : lines) {
    const std::string op = line["op"];
    if (op.starts_with("uvm.") && (line["range"] != "absent" || op == "uvm.replay")) {
      events.push_back(line);
    }
  }
  return events;
}

class UvmEventsTest : public testing::Test {
 protected:
  Command Subject(const std::string& version, const Command& steps) const {
    Command command = {BuildPath("tests/uvm_subject"), version};
    for (const std::string& step : steps) command.push_back(step[0] == '@' ? Pause(step) : step);
    return command;
  }
  std::string Pause(const std::string& name) const { return "wait:" + scratch_.Path(name); }
  Command Trace() const {
    return {BuildPath("bin/nvtap"), "trace", "--json", "--uvm-events", "-w", TracePath()};
  }

  // A step "@name" pauses until Resume("@name").
  void Start(const std::string& version, const std::string& storm, const Command& steps,
             const Command& options = {}) {
    run_.emplace(UnderStandIn({"--driver", version, "--gpus", "2", "--uvm-storm", storm}) +
                 Trace() + options + Command{"--"} + Subject(version, steps));
  }
  [[nodiscard]] bool Shows(std::string_view text, size_t times = 1) const {
    return WaitUntil([&] { return CountOf(text, run_->out()) >= times; });
  }
  void Resume(const std::string& name) const { scratch_.Write(name, ""); }
  std::vector<Json> Finish(int status = 0) {
    outcome_ = run_->Wait();
    EXPECT_EQ(outcome_.status, status) << outcome_;
    return JsonLines(outcome_.out);
  }
  std::string Read(const Command& options) const {
    const Outcome read = RunCommand(Command{BuildPath("bin/nvtap"), "read", TracePath()} + options);
    EXPECT_EQ(read.status, 0) << read;
    return read.out;
  }
  std::string TracePath() const { return scratch_.Path("trace.pcapng"); }

  ScratchDir scratch_;
  std::optional<Child> run_;
  Outcome outcome_;
};

class UvmLayoutTest : public UvmEventsTest, public testing::WithParamInterface<const char*> {};

// The four layouts of the tracker's parameters; 550 also has a control block of its own.
INSTANTIATE_TEST_SUITE_P(Drivers, UvmLayoutTest,
                         testing::Values("535.261.03", "550.163.01", "555.42.02", "560.35.03",
                                         kNewest));

TEST_P(UvmLayoutTest, ShowsEveryKindOfEventAndCountsWhatTheQueueDropped) {
  Start(GetParam(), "40", {"open", "init", "map", "@go", "migrate", "@end"}, {"--uvm-queue", "16"});
  ASSERT_TRUE(Shows("uvm.attach"));
  Resume("@go");
  ASSERT_TRUE(Shows("uvm.fatal_fault"));
  Resume("@end");
  const std::vector<Json> lines = Finish();
  const std::vector<Json> events = UvmEventsIn(lines);

  // A queue holds one entry less than its size. The first event may have left before the rest came.
  ASSERT_THAT(events.size(), testing::AnyOf(15, 16));
  uint64_t dropped = 0;
  for (const Json& loss : Where(lines, "cause", "uvm_dropped")) dropped += loss.Number("count");
  EXPECT_EQ(events.size() + dropped, 41);
  EXPECT_THAT(outcome_.err, HasSubstr(Cat("the driver dropped ", dropped, " UVM events")));
  EXPECT_THAT(Column(Where(lines, "op", "uvm.attach"), "format"),
              ElementsAre(std::string(GetParam()).starts_with("535") ? "1" : "2"));

  const std::vector<std::map<std::string, std::string>> expected = {
      {{"op", "uvm.migration"},
       {"direction", "cpu_to_gpu"},
       {"size", "1048576"},
       {"cause", "user"}},
      {{"op", "uvm.gpu_fault"}, {"access", "read"}, {"fault", "invalid_pte"}, {"batch", "7"}},
      {{"op", "uvm.migration"}, {"cause", "prefetch"}, {"duration_ns", "2000"}, {"size", "4096"}},
      {{"op", "uvm.replay"}, {"batch", "7"}},
      {{"op", "uvm.cpu_fault"}, {"access", "write"}, {"thread", "4242"}, {"pc", "0x401000"}},
      {{"op", "uvm.migration"}, {"direction", "gpu_to_cpu"}, {"cause", "coherence"}},
      {{"op", "uvm.thrashing"}, {"with_cpu", "true"}, {"gpus", "1"}, {"address", "0x200005000"}},
      {{"op", "uvm.throttle_start"}, {"by", "gpu"}},
      {{"op", "uvm.throttle_end"}, {"by", "gpu"}},
      {{"op", "uvm.remote_map"}, {"by", "gpu"}, {"memory_on", "cpu"}, {"cause", "thrashing"}},
      {{"op", "uvm.fatal_fault"}, {"fault", "write"}, {"cause", "invalid_permissions"}},
  };
  const Json call = Where(lines, "request", "UVM_MIGRATE").back();
  for (size_t i = 0; i < expected.size(); ++i) {
    const Json& event = events[i];
    for (const auto& [key, value] : expected[i]) EXPECT_EQ(event[key], value) << event;
    if (event["op"] != "uvm.cpu_fault") {
      EXPECT_EQ(event["gpu_uuid"], kGpuUuid) << event;
    }
    if (event["op"] != "uvm.replay") {
      EXPECT_EQ(event["range"], Hex(kFirstRange)) << event;
    }
    EXPECT_EQ(event["pid"], call["pid"]);
    EXPECT_EQ(event["cgroup_id"], call["cgroup_id"]);
    // The stand-in stamps them, on the driver's clock, while the call waits for it.
    constexpr uint64_t kSlackNs = 1'000'000;
    EXPECT_GE(event.Number("ts_ns") + kSlackNs, call.Number("ts_ns"));
    EXPECT_LE(event.Number("ts_ns"), call.Number("ts_ns") + call.Number("duration_ns") + kSlackNs);
  }
  EXPECT_EQ(Read({"--json"}), outcome_.out);

  // Dropped events leave the calls whole.
  const Json summary(Read({"--json", "--summary"}));
  EXPECT_EQ(summary.Number("uvm.0.dropped"), dropped);
  EXPECT_EQ(summary["partial"], "false");
}

TEST_P(UvmLayoutTest, FollowsTheQueueAroundItsEnd) {
  Start(GetParam(), "10",
        {"open", "init", "map", "@0", "migrate", "@1", "migrate", "@2", "migrate", "@3", "migrate"},
        {"--uvm-queue", "16"});
  ASSERT_TRUE(Shows("uvm.attach"));
  for (size_t round = 0; round < 4; ++round) {
    ASSERT_TRUE(Shows("uvm.fatal_fault", round));
    Resume(Cat("@", round));
  }
  const std::vector<Json> lines = Finish();
  const std::vector<Json> events = UvmEventsIn(lines);
  EXPECT_THAT(Where(lines, "type", "loss"), IsEmpty());
  ASSERT_EQ(events.size(), 44);
  for (size_t i = 11; i < events.size(); ++i) {
    EXPECT_EQ(events[i]["op"], events[i % 11]["op"]);
    EXPECT_EQ(events[i]["address"], events[i % 11]["address"]);
  }
}

TEST_P(UvmLayoutTest, KeepsWhatCameBeforeTheTargetDiedAndLetsGo) {
  Start(GetParam(), "1000000000@2000", {"open", "init", "map", "@go", "migrate", "@die", "die"});
  ASSERT_TRUE(Shows("uvm.attach"));
  Resume("@go");
  ASSERT_TRUE(Shows("uvm.fatal_fault", 5));
  Resume("@die");
  const std::vector<Json> lines = Finish(128 + SIGKILL);
  const std::vector<Json> events = UvmEventsIn(lines);
  ASSERT_GT(events.size(), 50);
  for (size_t i = 1; i < events.size(); ++i) {
    if (events[i]["op"] == "uvm.replay") continue;
    ASSERT_EQ(events[i].Number("address"), kFirstRange + (i - 1) * 4096 % kMiB) << i;
  }
  EXPECT_THAT(Column(Where(lines, "op", "uvm.detach"), "cause"), ElementsAre("released"));
  EXPECT_THAT(Column(Where(lines, "type", "close"), "dev"), ElementsAre("/dev/nvidia-uvm"));
}

// A close is recorded only once nothing holds the file.
TEST_F(UvmEventsTest, FollowsADuplicateAndLetsGoWhenTheTargetClosesTheFile) {
  Start(kNewest, "0",
        {"open", "init", "@move", "move", "@go", "migrate", "@close", "close", "@end"});
  ASSERT_TRUE(Shows("uvm.attach"));
  Resume("@move");
  ASSERT_TRUE(WaitUntil([&] { return CountOf("@go", run_->err()) != 0; }));
  Resume("@go");
  ASSERT_TRUE(Shows("uvm.migration"));
  EXPECT_EQ(CountOf("uvm.detach", run_->out()), 0);
  Resume("@close");
  ASSERT_TRUE(Shows(R"("type":"close")"));
  ASSERT_TRUE(Shows("uvm.detach"));
  Resume("@end");
  EXPECT_THAT(Column(UvmEventsIn(Finish()), "range"), ElementsAre("null"));
}

TEST_F(UvmEventsTest, SumsUpEachRangeAndNamesThoseThatThrash) {
  Start(kNewest, "100",
        {"open", "init", "map", "@go", "migrate", "migrate", "unmap", "map", "migrate", "unmap"});
  ASSERT_TRUE(Shows("uvm.attach"));
  Resume("@go");
  Finish();
  const Json summary(Read({"--json", "--summary"}));
  EXPECT_EQ(summary["uvm.0.comm"], "uvm_subject");
  EXPECT_EQ(summary.Number("uvm.0.events"), 303);
  EXPECT_EQ(summary.Number("uvm.0.cpu_faults"), 30);
  EXPECT_EQ(summary.Number("uvm.0.ranges.0.range"), kFirstRange);
  EXPECT_EQ(summary.Number("uvm.0.ranges.0.gpu_faults"), 20);
  EXPECT_EQ(summary.Number("uvm.0.ranges.0.bytes_to_gpu"), 2 * kMiB + 20 * 4096);
  EXPECT_EQ(summary.Number("uvm.0.ranges.1.range"), kFirstRange + 16 * kMiB);
  EXPECT_EQ(summary.Number("uvm.0.ranges.1.bytes_to_cpu"), 10 * 4096);
  EXPECT_EQ(summary["uvm.0.ranges.2.range"], "absent");
  EXPECT_THAT(Read({"--summary"}), testing::ContainsRegex("0x200000000 1.*MiB thrashing \\(20\\)"));
  EXPECT_EQ(UvmEventsIn(JsonLines(Read({"--json", "--ops"}))).size(), 303);
  EXPECT_THAT(UvmEventsIn(JsonLines(Read({"--json", "--filter", "comm == other"}))), IsEmpty());
}

// The shell becomes nvtap, which so selects itself, as it does when it watches the node.
TEST_F(UvmEventsTest, JoinsARunningProcessAndLeavesItsOwnCallsOut) {
  std::string script;
  for (const std::string& word :
       Subject(kNewest, {"open", "init", "map", "@go", "migrate", "@end"})) {
    script += Cat("'", word, "' ");
  }
  script += R"(2>"$0" & until grep -qs waiting "$0"; do sleep 0.01; done; exec "$@" --pid $$,$!)";
  run_.emplace(UnderStandIn({"--driver", kNewest, "--gpus", "2"}) +
               Command{"sh", "-c", script, scratch_.Path("said")} + Trace());
  ASSERT_TRUE(Shows("uvm.attach"));
  Resume("@go");
  ASSERT_TRUE(Shows("uvm.migration"));
  kill(run_->pid(), SIGTERM);
  const std::vector<Json> lines = Finish();
  EXPECT_THAT(Column(UvmEventsIn(lines), "range"), ElementsAre(Hex(kFirstRange)));
  EXPECT_THAT(Column(Where(lines, "type", "ioctl"), "request"), Each("UVM_MIGRATE"));
  EXPECT_THAT(Where(lines, "dev", "/dev/nvidia-uvm-tools"), IsEmpty());
  EXPECT_THAT(Column(Where(lines, "op", "uvm.detach"), "cause"), ElementsAre("stopped"));
}

TEST_F(UvmEventsTest, JoinsLibcudasPrefetchToItsAllocationAndNeverTouchesItsMemory) {
  run_.emplace(UnderLibcuda(LibcudaVersions().front(),
                            {"--gpus", "2", "--fail", "UVM_TOOLS_READ_PROCESS_MEMORY=EIO", "--fail",
                             "UVM_TOOLS_WRITE_PROCESS_MEMORY=EIO"}) +
               Trace() + Command{"--"} +
               Workload({"context:1", "managed:8M", Pause("@go"), "prefetch:1"}));
  ASSERT_TRUE(Shows("uvm.attach"));
  Resume("@go");
  const std::vector<Json> events = UvmEventsIn(Finish());
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(events[0]["gpu_uuid"], kGpuUuid);
  EXPECT_EQ(events[0].Number("size"), 8 * kMiB);
  EXPECT_THAT(outcome_.err, HasSubstr(Cat(R"("pointer":")", events[0]["address"])));
  EXPECT_LT(events[0].Number("address") - events[0].Number("range"),
            events[0].Number("range_size"));
  EXPECT_EQ(CountOf("no call matched", outcome_.err), 2) << outcome_;
}

TEST_F(UvmEventsTest, DatesEventsRightlyFromATimeNamespace) {
  run_.emplace(UnderStandIn({"--driver", kNewest, "--gpus", "2"}) +
               Command{"unshare", "--time", "--monotonic=9000"} + Trace() + Command{"--"} +
               Subject(kNewest, {"open", "init", "map", "@go", "migrate"}));
  ASSERT_TRUE(Shows("uvm.attach"));
  Resume("@go");
  const std::vector<Json> lines = Finish();
  const uint64_t attach_ns = Where(lines, "op", "uvm.attach").at(0).Number("ts_ns");
  EXPECT_LT(UvmEventsIn(lines).at(0).Number("ts_ns") - attach_ns, 1000'000'000'000);
}

TEST_F(UvmEventsTest, SaysSoIfAProcessMappedMemoryAndWasGoneBeforeItCouldAttach) {
  const auto problems_after = [&](const Command& steps) {
    const std::string script = StopScript("$PPID") + R"("$@"; kill -CONT $PPID)";
    run_.emplace(UnderStandIn({"--driver", kNewest, "--gpus", "2"}) + Trace() +
                 Command{"--", "sh", "-c", script, "sh"} + Subject(kNewest, steps));
    return Column(Where(Finish(), "source", "uvm"), "problem");
  };
  EXPECT_THAT(problems_after({"open", "init"}), IsEmpty());
  EXPECT_THAT(problems_after({"open", "init", "map", "migrate"}), ElementsAre("not-seen"));
  EXPECT_THAT(outcome_.err, HasSubstr("before nvtap could attach"));
}

TEST_F(UvmEventsTest, SaysSoIfItAttachesOnlyAfterAProcessHasMappedMemory) {
  const auto problems_after = [&](const Command& unwatched, const Command& watched) {
    const std::string script = StopScript("$PPID") + R"(exec "$@")";
    const std::string name = Cat("@", unwatched.size());
    run_.emplace(UnderStandIn({"--driver", kNewest, "--gpus", "2"}) + Trace() +
                 Command{"--", "sh", "-c", script, "sh"} +
                 Subject(kNewest, unwatched + Command{"wake", name} + watched));
    EXPECT_TRUE(Shows("uvm.attach"));
    Resume(name);
    return Column(Where(Finish(), "source", "uvm"), "problem");
  };
  EXPECT_THAT(problems_after({"open", "init"}, {"map", "migrate"}), IsEmpty());
  EXPECT_THAT(problems_after({"open", "init", "map", "migrate"}, {}), ElementsAre("not-seen"));
  EXPECT_THAT(outcome_.err, HasSubstr("it had managed memory before nvtap could attach"));
}

TEST_F(UvmEventsTest, WarnsAndGoesOnIfTheDriverRefuses) {
  run_.emplace(UnderStandIn({"--driver", kNewest, "--gpus", "2", "--fail",
                             "UVM_TOOLS_INIT_EVENT_TRACKER_V2=NV_ERR_NO_MEMORY"}) +
               Trace() + Command{"--"} + Subject(kNewest, {"open", "init", "@go", "migrate"}));
  ASSERT_TRUE(WaitUntil([&] { return CountOf("NV_ERR_NO_MEMORY", run_->err()) != 0; }));
  Resume("@go");
  EXPECT_THAT(Where(Finish(), "request", "UVM_MIGRATE"), testing::Not(IsEmpty()));
  EXPECT_THAT(Read({"--summary"}), HasSubstr("its UVM events were not all seen"));
}

TEST_F(UvmEventsTest, RefusesAQueueThatTheDriverWould) {
  Start(kNewest, "0", {"open"}, {"--uvm-queue", "1000"});
  Finish(2);
  EXPECT_THAT(outcome_.err, HasSubstr("--uvm-queue takes a power of two"));
}

// The stand-in shares the tables, so these offsets are typed from uvm_types.h.
TEST(UvmToolsAbiTest, ReadsAMigrationInBothFormats) {
  struct Format {
    const char* version;
    size_t size, source, target, address, dropped;
  };
  const Catalog catalog;
  for (const Format& format :
       {Format{"535.261.03", 64, 2, 3, 8, 16}, Format{"550.163.01", 72, 4, 6, 16, 24},
        Format{kNewest, 72, 4, 6, 16, 16}}) {
    const UvmToolsAbi tools = *UvmToolsAbi::Bind(**catalog.Load(format.version));
    EXPECT_EQ(tools.entry_size, format.size);
    EXPECT_EQ(tools.dropped.offset(), format.dropped);
    EXPECT_EQ(tools.event_mask, 0b11'1100'0101'1110);
    std::vector<uint8_t> bytes(format.size);
    bytes[0] = 2;
    bytes[1] = 4;
    bytes[format.source] = 9;
    bytes[format.target] = 17;
    const uint64_t words[] = {0x7f0000001000, 65536, 1000, 1250};
    std::memcpy(&bytes[format.address], words, sizeof words);
    const UvmEntry entry = tools.Translate(bytes).value_or(UvmEntry{});
    EXPECT_EQ(entry.event.kind, UvmEventKind::kMigration);
    EXPECT_EQ(entry.event.cause, 4);
    EXPECT_EQ(entry.processor, 9);
    EXPECT_EQ(entry.target, 17);
    EXPECT_EQ(entry.event.address, words[0]);
    EXPECT_EQ(entry.event.size, 65536);
    EXPECT_EQ(entry.event.time_offset_ns, 1000);
    EXPECT_EQ(entry.event.detail, 250);
  }
}

TEST(ManagedRangesTest, FindsTheRangeThatWasThereAtTheTime) {
  ManagedRanges ranges;
  ranges.Map(0x10000, 0x8000, 10);
  ranges.Unmap(0x12000, 0x1000, 20);
  ranges.Map(0x10000, 0x1000, 30);
  EXPECT_EQ(ranges.Find(0x12000, 5), std::nullopt);
  EXPECT_EQ(ranges.Find(0x12000, 15), (UvmRange{0x10000, 0x8000}));
  EXPECT_EQ(ranges.Find(0x12000, 25), std::nullopt);
  EXPECT_EQ(ranges.Find(0x10000, 25), (UvmRange{0x10000, 0x2000}));
  EXPECT_EQ(ranges.Find(0x10000, 35), (UvmRange{0x10000, 0x1000}));
  EXPECT_EQ(ranges.Find(0x17fff, 35), (UvmRange{0x13000, 0x5000}));
  EXPECT_EQ(ranges.Find(0x18000, 35), std::nullopt);
}

}  // namespace
}  // namespace nvtap
