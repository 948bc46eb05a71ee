#include <gmock/gmock.h>

#include <csignal>
#include <filesystem>
#include <random>

#include "tests/service/fleet/duckdb.h"
#include "tests/service/fleet/saved_scene.h"
#include "tests/service/node.h"
#include "tests/support/container.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

namespace fs = std::filesystem;
using detect::Digest;
using detect::Scene;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

FactBuilder WithKernels(const std::vector<std::string>& kernels) {
  return FactBuilder(RecordType::kOperation, "module.load")
      .Texts("kernels", kernels)
      .Number("result", 0);
}

void Fail(Scene& scene, uint64_t code, std::string_view blamed) {
  scene.Tell(FactBuilder(RecordType::kOperation, "xid")
                 .Number("code", code)
                 .Text("class", blamed)
                 .Text("gpu_pci", "0000:3a:00.0"));
}

class Tables : public testing::Test {
 protected:
  void Add(const Scene& scene, const Setting& setting = {}) {
    fs::create_directories(traces_);
    Save(scene, Cat(traces_, "/", ++saved_, ".pcapng"), setting);
  }
  void Export(const Command& options = {}) {
    const Outcome outcome =
        RunNvtap(Command{"export", traces_, "--format", "tables", "-o", tables_} + options);
    ASSERT_EQ(outcome.status, 0) << outcome;
  }
  std::vector<std::string> Ask(const std::string& query, const std::string& wanted = "") const {
    return AskDuckDb(tables_, query, wanted);
  }
  std::map<std::string, std::string> Files() const {
    std::map<std::string, std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(tables_)) {
      if (entry.is_regular_file()) files[fs::relative(entry, tables_)] = Contents(entry.path());
    }
    return files;
  }

  // Three nodes run one image, with the module a. Two days later, with a newer driver, they run b
  // too, and the second also c.
  void AddFleet() {
    for (const int node : {1, 2, 3}) {
      for (const bool later : {false, true}) {
        Scene scene;
        scene.Describe({.id = later ? "c3" : "c2"});
        scene.Start({.container = later ? "c3" : "c2"});
        scene.Context();
        scene.AllocVideo(0x500, node << (later ? 20 : 30));
        scene.Load('a', WithKernels({"gemm"}));
        scene.Load('a', WithKernels({"gemm"}));
        if (later) scene.Load('b', WithKernels({"softmax"}));
        if (later && node == 2) scene.Load('c', WithKernels({"setup", "_Z6SearchPj"}));
        if (later && node == 3) Fail(scene, 79, "hardware");
        if (!later && node == 1) Fail(scene, 31, "application");
        for (int i = 0; i < 10; ++i) {
          scene.next.duration_ns = later ? 3000 : 1000;
          scene.Control(script::kSubdevice, "NV2080_CTRL_CMD_GPU_GET_NAME_STRING");
        }
        Add(scene, {Cat("gpu-", node), kMorningNs + (later ? 2 * kDayNs : 0),
                    later ? "595.45.04" : "590.48.01"});
      }
    }
  }

  ScratchDir dir_;
  const std::string traces_ = dir_.Path("traces");
  const std::string tables_ = dir_.Path("tables");
  int saved_ = 0;
};

TEST_F(Tables, KnowKernelsWhoseNamesDidNotFitInTheLoadsRecord) {
  Scene scene;
  scene.Context();
  scene.Load('a', WithKernels({"gemm"}));
  for (const char* name : {"later", "zlast"}) {
    scene.Tell(FactBuilder(RecordType::kOperation, "module.kernels")
                   .Text("sha256", Digest('a'))
                   .Texts("kernels", std::vector<std::string>{name}));
  }
  Add(scene);
  Export();
  for (const char* name : {"gemm", "later", "zlast"}) {
    EXPECT_THAT(Ask("where-kernel", name),
                ElementsAre(testing::EndsWith(Cat(name, "|", Digest('a')))));
  }
}

TEST_F(Tables, RepeatsThatAreFoldedKeepTheDriverOfTheirTime) {
  Scene scene;
  SetText(scene.header.driver, "590.48.01");
  for (int i = 0; i < 3; ++i) Fail(scene, 79, "hardware");
  SetText(scene.header.driver, "595.45.04");
  scene.Context();
  Add(scene, {.driver = ""});
  Export();
  EXPECT_THAT(Ask("SELECT count, driver FROM alerts WHERE rule = 'gpu-fault' ORDER BY 1"),
              ElementsAre("1|590.48.01", "3|590.48.01"));
}

TEST_F(Tables, LearningFromTracesIsTheSameOnAnyNumberOfShards) {
  AddFleet();
  const auto learn = [&](const char* shards) {
    return RunNvtap({"learn", traces_, "--shards", shards, "-o", "-"}).out;
  };
  EXPECT_THAT(learn("1"), HasSubstr(Digest('c')));
  EXPECT_EQ(learn("4"), learn("1"));
}

TEST_F(Tables, LearningFromACutTraceWarns) {
  AddFleet();
  const std::string cut = dir_.Path("cut.pcapng");
  ASSERT_EQ(RunCommand({"editcap", traces_ + "/1.pcapng", cut, "6"}).status, 0);
  const char* warning = "the policy may be too strict";
  EXPECT_THAT(RunNvtap({"learn", cut, "-o", "-"}).err, HasSubstr(warning));
  EXPECT_THAT(RunNvtap({"learn", traces_ + "/1.pcapng", "-o", "-"}).err, Not(HasSubstr(warning)));
}

TEST_F(Tables, AnswerTheQuestionsInDuckDb) {
  AddFleet();
  Export();
  const std::string place = "2026-02-02 08:00:00|gpu-2|ml|train-0|ml/train:1|/usr/bin/python3|0|";
  EXPECT_THAT(Ask("where-digest", "CCCCCCCCCCCC"), ElementsAre(place + Digest('c')));
  EXPECT_THAT(Ask("where-digest", Digest('a')), testing::SizeIs(6));
  EXPECT_THAT(Ask("where-kernel", "search"), ElementsAre(place + "_Z6SearchPj|" + Digest('c')));
  EXPECT_THAT(Ask("rare-modules"),
              ElementsAre("ml/train:1|" + Digest('c') + "|1|3|gpu-2|other|NULL|setup"));
  EXPECT_THAT(Ask("new-modules"), ElementsAre(HasSubstr(Digest('b') + "|3|gpu-1|"),
                                              HasSubstr(Digest('c') + "|1|gpu-2|")));
  EXPECT_THAT(Ask("failing-gpus"),
              ElementsAre("gpu-3|0000:3a:00.0|NULL|NULL|1|1|79|2026-02-02 08:00:00",
                          "gpu-1|0000:3a:00.0|NULL|NULL|0|1|31|2026-01-31 08:00:00"));
  EXPECT_THAT(Ask("failing-drivers"), ElementsAre("595.45.04|3|3|1|1|333", "590.48.01|3|3|1|0|0"));
  EXPECT_THAT(
      Ask("slower-commands"),
      ElementsAre("590.48.01|595.45.04|NV2080_CTRL_CMD_GPU_GET_NAME_STRING|30|30|1000|3000"));
  EXPECT_THAT(
      Ask("memory-holders"),
      ElementsAre(testing::StartsWith("3145728|gpu-3|0000:3a:00.0|ml|train-0|"),
                  testing::StartsWith("2097152|gpu-2|"), testing::StartsWith("1048576|gpu-1|")));
  EXPECT_THAT(
      Ask("SELECT node, rule, severity FROM alerts WHERE severity != 'informational' ORDER BY 1"),
      ElementsAre("gpu-1|gpu-fault|notice", "gpu-3|gpu-fault|warning"));

  // The views name just the columns that the files have.
  for (const char* table :
       {"alerts", "calls", "gpus", "kernels", "memory", "modules", "operations", "processes"}) {
    const std::string stored = Cat("SELECT * FROM read_json('", tables_, "/", table, "/*/*/*')");
    EXPECT_EQ(Ask(Cat("SELECT column_name FROM (DESCRIBE SELECT * EXCLUDE (time) FROM ", table,
                      ") ORDER BY 1")),
              Ask(Cat("SELECT column_name FROM (DESCRIBE ", stored, ") ORDER BY 1")))
        << table;
  }
}

TEST_F(Tables, HoldEveryCallAndOperationOnceHoweverOftenTheyAreWritten) {
  fs::create_directory(traces_);
  fs::copy(SourcePath("examples/workload.pcapng.zst"), traces_);
  Export({"--shards", "1", "--node", "n"});
  const std::map<std::string, std::string> first = Files();
  Export({"--shards", "3", "--node", "n"});
  EXPECT_TRUE(Files() == first);

  const auto count = [&](const char* flag, const char* type) {
    return Cat(
        Where(JsonLines(RunNvtap({"read", "--json", flag, traces_}).out), "type", type).size());
  };
  EXPECT_THAT(Ask("SELECT count(*) FROM calls WHERE syscall = 'ioctl'"),
              ElementsAre(count("-v", "ioctl")));
  EXPECT_THAT(Ask("SELECT count(*) FROM operations"), ElementsAre(count("--ops", "op")));
  EXPECT_THAT(Ask("SELECT count(*) FROM processes"), ElementsAre("1"));
  EXPECT_THAT(Ask("rare-modules"), IsEmpty());
}

TEST_F(Tables, KeepWhatATenantChoosesFromBreakingAQuery) {
  Scene scene;
  scene.Start({.exe = "/tmp/a\"\n\xff"});
  scene.AllocVideo(0x500, UINT64_MAX);
  Add(scene, {.node = "../a b/=\xff"});
  Export();
  EXPECT_THAT(Ask("SELECT DISTINCT node, hex(exe), size FROM operations WHERE op = 'memory.alloc'"),
              ElementsAre("../a b/=?|2F746D702F61220AEFBFBD|NULL"));
  EXPECT_THAT(Ask("SELECT video_bytes FROM memory"), ElementsAre("NULL"));
}

TEST_F(Tables, MistakesAreNamed) {
  const auto error = [&](const Command& words) {
    const Outcome outcome = RunNvtap(words);
    EXPECT_EQ(outcome.status, 2);
    return outcome.err;
  };
  const std::string trace = SourcePath("examples/workload.pcapng.zst");
  const Command command = {"export", "--format", "tables", "-o"};
  EXPECT_THAT(error(command + Command{dir_.Write("file", "mine"), trace}), HasSubstr("is a file"));
  EXPECT_THAT(error(command + Command{tables_, dir_.Path("none")}), HasSubstr("cannot open"));
  EXPECT_FALSE(fs::exists(tables_));
  EXPECT_THAT(error({"detect", trace, "--tables", tables_, "--tables-disk", "10"}),
              HasSubstr("1MiB at least"));
  EXPECT_THAT(error({"learn", trace, "--min-nodes", "2", "-o", "-"}), HasSubstr("only in tables"));
}

TEST_F(Tables, GiveABaselineOfWhatEnoughNodesRan) {
  AddFleet();
  Export();
  const auto unknown = [&](const char* nodes) {
    const Outcome learned = RunNvtap({"learn", tables_, "--min-nodes", nodes, "-o", "-"});
    EXPECT_THAT(learned.out, HasSubstr("/usr/bin/python3")) << learned;
    const Outcome judged =
        RunNvtap({"detect", "--json", "--policy", dir_.Write("policy.yaml", learned.out), traces_});
    return Column(Where(JsonLines(judged.out), "rule", "unknown-module"), "evidence.sha256");
  };
  EXPECT_THAT(unknown("1"), IsEmpty());
  EXPECT_THAT(unknown("2"), ElementsAre(Digest('c')));
  EXPECT_THAT(RunNvtap({"learn", tables_, "--min-nodes", "4", "-o", "-"}).err, HasSubstr("only 3"));
}

TEST_F(Tables, OfDetectStayWithinTheirDiskAndSpareOtherFiles) {
  Scene scene;
  std::mt19937_64 random(1);
  std::string last;
  for (int i = 0; i < 1500; ++i) {
    for (last.clear(); last.size() < 2000;) last += Cat(absl::Hex(random()));
    scene.Tell(FactBuilder(RecordType::kOperation, "module.load")
                   .Text("sha256", Cat(i))
                   .Text("file", last));
  }
  Add(scene);
  const std::string other =
      dir_.Write("tables/modules/date=2020-01-01/node=x/mine.jsonl.zst", "mine");
  const Outcome outcome =
      RunNvtap({"detect", traces_, "--tables", tables_, "--tables-disk", "1MiB"});
  EXPECT_THAT(outcome.err, HasSubstr("oldest files are deleted"));
  EXPECT_TRUE(fs::remove(other));
  size_t bytes = 0;
  for (const auto& [path, contents] : Files()) bytes += contents.size();
  EXPECT_THAT(bytes, testing::AllOf(testing::Gt(256 << 10), testing::Le(1 << 20)));
  EXPECT_THAT(Ask("SELECT min(sha256::INT) > 0, max(sha256::INT) FROM modules"),
              ElementsAre("true|1499"));
  EXPECT_FALSE(fs::exists(tables_ + "/calls"));
}

TEST_F(Tables, OfALiveRunAppearAsItRunsAndOutlastAKill) {
  const TestNode node(Cgroups::kV2, {"--gpus", "2"});
  const Command detect = {"detect", "--json", "--xids", "off", "--tables", tables_, "--node", "n1"};
  const auto journals_have = [&](std::string_view text) {
    return RunCommand({"grep", "-rqa", std::string(text), tables_ + "/.nvtap"}).status == 0;
  };
  Job job(node, "train-0",
          {"context", "wait:/tmp/probed", "module", "wait:/tmp/second", "context:1",
           "wait:/tmp/third", "module", "context", "wait:/tmp/end"});
  std::optional<Watcher> watcher(std::in_place, node, detect);
  const auto await_probes = [&] {
    // Another process of the container shows when they are in place.
    ASSERT_TRUE(WaitUntil([&] {
      RunCommand(node.Enter() + job.container().Exec(Workload({"context", "module"})));
      return journals_have("first_kernel");
    }));
  };
  job.Start();
  ASSERT_TRUE(job.Reaches("context"));
  await_probes();
  job.Go("probed");
  ASSERT_TRUE(WaitUntil([&] { return !Ask("SELECT sha256 FROM modules").empty(); }));
  EXPECT_THAT(
      RunNvtap({"detect", SourcePath("examples/workload.pcapng.zst"), "--tables", tables_}).err,
      HasSubstr("another nvtap"));

  // This row is killed before it is published, as a rule.
  job.Go("second");
  ASSERT_TRUE(WaitUntil([&] { return journals_have("context.create.*0000:02:00.0"); }));
  watcher->Stop(SIGKILL);
  watcher.emplace(node, detect);
  job.Go("third");
  ASSERT_TRUE(job.Reaches("context", 3));
  job.Go("end");
  ASSERT_EQ(job.Wait().status, 0);
  const Outcome outcome = watcher->Stop();
  EXPECT_THAT(outcome.err, Not(HasSubstr("tables")));

  const std::string own = Cat(" AND pid = ", job.container().init_pid());
  EXPECT_THAT(Ask("SELECT node, pod, first_kernel FROM modules"),
              ElementsAre("n1|train-0|nothing"));
  EXPECT_THAT(Ask("SELECT pod FROM processes WHERE exe LIKE '%nvtap-workload'" + own),
              ElementsAre("train-0"));
  EXPECT_THAT(Ask("SELECT gpu_pci FROM operations WHERE op = 'context.create'" + own +
                  " ORDER BY ts_ns LIMIT 2"),
              ElementsAre("0000:01:00.0", "0000:02:00.0"));
  EXPECT_THAT(Ask("SELECT count(DISTINCT trace_id), count(DISTINCT gpu_pci) FROM gpus WHERE ts_ns "
                  "= (SELECT max(ts_ns) FROM gpus)"),
              ElementsAre("1|2"));
}

}  // namespace
}  // namespace nvtap
