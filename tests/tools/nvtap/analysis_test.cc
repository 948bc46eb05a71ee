// --ops, --summary and --objects, on recordings from real GPUs and on NVIDIA's own libcuda.

#include <gmock/gmock.h>

#include <algorithm>
#include <map>

#include "tests/support/files.h"
#include "tests/support/json.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

constexpr uint64_t kMiB = 1 << 20;

std::vector<Json> ReadJson(const Command& arguments) {
  const Outcome outcome = RunCommand(Command{BuildPath("bin/nvtap"), "read", "--json"} + arguments);
  EXPECT_EQ(outcome.status, 0) << outcome;
  return JsonLines(outcome.out);
}

Command CorpusLog(std::string_view name) {
  return {CorpusPath(Cat("titanrtx-555/", name, ".jsonl")), "--driver", "555.42.02"};
}

TEST(CorpusOperations, VectorAddMakesOneContextOfTwentyChannelsAndDestroysThem) {
  SKIP_WITHOUT_CORPUS();
  const std::vector<Json> lines = ReadJson(CorpusLog("vector-add") + Command{"--ops", "--summary"});
  for (const char* name : {"context.create", "context.destroy"}) {
    ASSERT_THAT(Where(lines, "op", name), SizeIs(1));
    EXPECT_EQ(Where(lines, "op", name)[0]["partial"], "false");
  }
  EXPECT_THAT(Where(lines, "op", "channel.create"), SizeIs(20));
  EXPECT_THAT(
      Column(Where(lines, "op", "channel.destroy"), "handle"),
      testing::UnorderedElementsAreArray(Column(Where(lines, "op", "channel.create"), "handle")));

  const Json& summary = lines.back();
  EXPECT_EQ(summary["calls"], "781");
  EXPECT_EQ(summary["lost"], "0");
  EXPECT_EQ(summary["failed"], "6");
  EXPECT_EQ(summary["processes.0.contexts"], R"({"live":0,"peak":1,"made":1})");
  // The recorder did not follow the pointer to the sizes.
  EXPECT_EQ(summary["processes.0.memory.video.peak"], "null");
  EXPECT_THAT(Column(Where(Where(lines, "op", "memory.alloc"), "kind", "video"), "size"),
              testing::AllOf(Not(IsEmpty()), Each("null")));
}

TEST(CorpusOperations, AContextLeftOpenIsLiveAtTheEndAndInitMakesNone) {
  SKIP_WITHOUT_CORPUS();
  const Command outputs = {"--objects", "--summary"};
  const std::vector<Json> left = ReadJson(CorpusLog("context-left-open") + outputs);
  EXPECT_EQ(left.back()["processes.0.contexts.live"], "1");
  EXPECT_THAT(Column(Where(left, "context", "1"), "class"), ElementsAre("KEPLER_CHANNEL_GROUP_A"));
  EXPECT_THAT(Where(Where(left, "what", "object"), "class", "KEPLER_CHANNEL_GROUP_A"), SizeIs(4));

  const std::vector<Json> init = ReadJson(CorpusLog("init") + outputs);
  EXPECT_EQ(init.back()["processes.0.contexts"], R"({"live":0,"peak":0,"made":0})");
  EXPECT_THAT(Where(init, "class", "NV01_DEVICE_0"), SizeIs(3));
}

TEST(CorpusOperations, AStraceLogGivesCountsAndClaimsNothingElse) {
  SKIP_WITHOUT_CORPUS();
  const std::vector<Json> lines =
      ReadJson({CorpusPath("strace/titanrtx-555-context.log"), "--ops", "--summary"});
  EXPECT_THAT(Where(Where(lines, "type", "op"), "partial", "false"), IsEmpty());
  EXPECT_EQ(lines.back()["calls"], "776");
  EXPECT_GT(lines.back().Number("unknown_status"), 700U);
  EXPECT_EQ(lines.back()["processes.0.contexts.live"], "null");
}

TEST(CorpusOperations, AtNeedsAClockOrARecord) {
  SKIP_WITHOUT_CORPUS();
  const Outcome outcome = RunCommand(
      Command{BuildPath("bin/nvtap"), "read", "--objects", "--at", "+1s"} + CorpusLog("init"));
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("no times for --at"));
  EXPECT_EQ(outcome.out, "");
}

TEST(CorpusOperations, AFilterNarrowsWhatIsShownButNotWhatTheGraphSees) {
  SKIP_WITHOUT_CORPUS();
  const Command log = CorpusLog("vector-add");
  EXPECT_THAT(Column(ReadJson(log + Command{"--ops", "--filter", "op contains context"}), "op"),
              ElementsAre("context.create", "context.destroy"));

  const Command failures = {"--filter", "status == NV_ERR_NOT_SUPPORTED"};
  const Json summary = ReadJson(log + failures + Command{"--summary"}).at(0);
  EXPECT_EQ(summary["calls"], "6");
  EXPECT_EQ(summary["processes.0.contexts.peak"], "1");
  EXPECT_THAT(Where(ReadJson(log + failures), "type", "ioctl"), SizeIs(6));
  EXPECT_EQ(ReadJson(log + Command{"--summary", "--filter", "pid == 1"}).at(0)["processes"], "[]");
  EXPECT_THAT(ReadJson(log + Command{"--objects", "--filter", "pid == 1"}), IsEmpty());

  // A file that a filter has thinned says so.
  const ScratchDir scratch;
  ReadJson(log + failures + Command{"-w", scratch.Path("few.pcapng")});
  const Json few = ReadJson({scratch.Path("few.pcapng"), "--summary"}).at(0);
  EXPECT_EQ(few["calls"], "6");
  EXPECT_EQ(few["processes.0.contexts.peak"], "null");
}

TEST(Filters, AFieldOfTheWrongOutputIsExplained) {
  const auto warning = [](const Command& arguments) {
    return RunCommand(Command{BuildPath("bin/nvtap"), "read", "-"} + arguments,
                      R"({"type":"header","driver":"595.45.04"})")
        .err;
  };
  EXPECT_THAT(warning({"--filter", "op == memory.alloc"}), HasSubstr("add --ops"));
  EXPECT_THAT(warning({"--filter", "op == module.load or op == kernel.launch"}),
              Not(HasSubstr("--ops")));
  EXPECT_THAT(warning({"--filter", "op != module.load"}), HasSubstr("add --ops"));
  EXPECT_THAT(warning({"--ops", "--filter", "status != NV_OK"}), HasSubstr("leave out --ops"));
  EXPECT_THAT(warning({"--ops", "--filter", "op == memory.alloc"}), Not(HasSubstr("--ops")));
}

// One run of the workload under `nvtap record`, on a stand-in with two GPUs.
struct CudaRun {
  explicit CudaRun(const Command& steps, const std::string& version = LibcudaVersions().front()) {
    const Outcome outcome =
        RunCommand(UnderLibcuda(version, {"--gpus", "2"}) +
                   Command{BuildPath("bin/nvtap"), "record", "-w", trace, "--"} + Workload(steps));
    EXPECT_EQ(outcome.status, 0) << outcome;
    said = JsonLines(outcome.out);
    operations = ReadJson({trace, "--ops", "--summary"});
    EXPECT_THAT(Where(operations, "partial", "true"), testing::IsEmpty());
  }

  const Json& summary() const { return operations.at(operations.size() - 1); }
  // As libcuda told the workload.
  std::string GpuName(const std::string& index) const {
    const Json gpu = Where(Where(said, "type", "gpu"), "gpu", index).at(0);
    return Cat(gpu["uuid"], " ", gpu["pci"]);
  }

  ScratchDir scratch;
  std::string trace = scratch.Path("run.pcapng");
  std::vector<Json> said;
  std::vector<Json> operations;  // And last the summary.
};

std::string GpuNameOf(const Json& item) { return Cat(item["gpu_uuid"], " ", item["gpu_pci"]); }

// Compares the order, the pairing and the GPUs of what the workload and nvtap each report.
void ExpectTheWorkloadsContexts(const CudaRun& run, size_t made, size_t peak) {
  std::vector<std::string> expected;
  for (const Json& line : run.said) {
    if (line["type"] != "context" && line["type"] != "destroy") continue;
    expected.push_back(Cat(line["type"] == "context" ? "context.create " : "context.destroy ",
                           line.Number("context") + 1, " ", line["pid"], " ",
                           run.GpuName(line["gpu"])));
  }
  std::vector<std::string> actual;
  for (const Json& operation : run.operations) {
    if (!operation["op"].starts_with("context.")) continue;
    actual.push_back(Cat(operation["op"], " ", operation["context"], " ", operation["pid"], " ",
                         GpuNameOf(operation)));
  }
  EXPECT_EQ(actual, expected);
  EXPECT_EQ(run.summary()["processes.0.contexts"],
            Cat(R"({"live":0,"peak":)", peak, R"(,"made":)", made, "}"));
}

TEST(LibcudaContexts, OneTwoAndThree) {
  for (const size_t count : {1, 2, 3}) {
    ExpectTheWorkloadsContexts(CudaRun(Command(count, "context")), count, count);
  }
}

TEST(LibcudaContexts, ThePrimaryOneRecreationAndTwoGpusInEveryLibcuda) {
  for (const std::string& version : LibcudaVersions()) {
    SCOPED_TRACE(version);
    ExpectTheWorkloadsContexts(CudaRun({"primary", "module", "launch", "destroy", "primary",
                                        "context:1", "context:0", "destroy:2", "context:1"},
                                       version),
                               5, 3);
  }
}

TEST(LibcudaContexts, AProcessThatDiesLosesEverything) {
  const CudaRun run({"context", "alloc:8M", "managed:4M", "exit"});
  EXPECT_THAT(Column(Where(run.operations, "op", "context.destroy"), "cause"), ElementsAre("exit"));
  for (const char* kind : {"video", "system", "pinned", "managed"}) {
    EXPECT_EQ(run.summary()[Cat("processes.0.memory.", kind, ".live")], "0") << kind;
    EXPECT_NE(run.summary()[Cat("processes.0.memory.", kind, ".peak")], "0") << kind;
  }
  EXPECT_THAT(ReadJson({run.trace, "--objects"}), IsEmpty());
}

void ExpectAllocation(const CudaRun& run, const Json& asked) {
  const std::map<std::string, std::string> kinds = {
      {"device", "video"}, {"pinned", "pinned"}, {"registered", "pinned"}, {"managed", "managed"}};
  const std::string& kind = kinds.at(asked["kind"]);
  // Each size is asked for once.
  const std::vector<Json> own = Where(Where(run.operations, "size", asked["size"]), "kind", kind);
  if (kind == "managed") {
    EXPECT_THAT(Column(own, "op"), ElementsAre("memory.alloc", "memory.free")) << asked;
    EXPECT_THAT(Column(own, "address"), Each(asked["pointer"])) << asked;
    return;
  }
  ASSERT_THAT(Column(own, "op"),
              ElementsAre("memory.alloc", "memory.map", "memory.unmap", "memory.free"))
      << asked;
  EXPECT_EQ(own[0]["address"], kind == "pinned" ? asked["pointer"] : "null") << asked;
  EXPECT_EQ(own[1]["address"], asked["pointer"]) << asked;
  EXPECT_EQ(own[2]["address"], asked["pointer"]) << asked;
  for (const Json& operation : own) EXPECT_EQ(GpuNameOf(operation), run.GpuName(asked["gpu"]));
}

TEST(LibcudaMemory, SizesKindsAndAddressesAreTheWorkloads) {
  for (const std::string& version : LibcudaVersions()) {
    SCOPED_TRACE(version);
    const CudaRun run({"context:1", "alloc:70M", "pinned:10M", "register:6M", "managed:22M", "free",
                       "free", "free", "destroy", "context:0", "alloc:3G"},
                      version);
    const std::vector<Json> allocations = Where(run.said, "type", "alloc");
    ASSERT_THAT(allocations, SizeIs(5));
    for (const Json& asked : allocations) ExpectAllocation(run, asked);

    // Every mmap of a GPU node was joined to its object.
    for (const Json& mapping : Where(Where(run.operations, "op", "memory.map"), "space", "cpu")) {
      EXPECT_THAT(mapping["calls"], HasSubstr(",")) << mapping;
    }
  }
}

TEST(LibcudaMemory, PeaksRiseByWhatTheWorkloadHeldAtOnce) {
  const CudaRun bare({"context:0", "context:1"});
  const CudaRun run({"context:0", "context:1", "alloc:100M", "alloc:200M", "free:0", "alloc:50M",
                     "pinned:30M", "free", "pinned:20M", "managed:8M", "managed:6M", "use:0",
                     "alloc:40M"});
  const auto rise = [&](const std::string& path) {
    const std::string key = Cat("processes.0.", path, ".peak");
    return run.summary().Number(key) - bare.summary().Number(key);
  };
  EXPECT_EQ(GpuNameOf(Json(run.summary()["processes.0.gpus.1"])), run.GpuName("1"));
  EXPECT_EQ(rise("gpus.1.memory.video"), 300 * kMiB);
  EXPECT_EQ(rise("gpus.0.memory.video"), 40 * kMiB);
  EXPECT_EQ(rise("memory.video"), 300 * kMiB);
  EXPECT_EQ(rise("memory.pinned"), 30 * kMiB);
  EXPECT_EQ(rise("memory.managed"), 14 * kMiB);
  EXPECT_EQ(run.summary()["cgroups.0.memory"], run.summary()["processes.0.memory"]);
}

TEST(LibcudaMemory, HintsPeersAndTheTreeAtAGivenTime) {
  const CudaRun run({"context:0", "context:1", "peer:0", "alloc:70M", "managed:8M", "prefetch:0",
                     "prefetch:cpu", "prefer:1"});
  const std::vector<Json> migrations = Where(run.operations, "op", "memory.migrate");
  ASSERT_THAT(Column(migrations, "space"), ElementsAre("gpu", "cpu"));
  EXPECT_EQ(GpuNameOf(migrations[0]), run.GpuName("0"));
  EXPECT_EQ(migrations[0]["address"], Where(run.said, "type", "prefetch").at(0)["pointer"]);
  EXPECT_EQ(GpuNameOf(Where(run.operations, "action", "set-preferred-location").at(0)),
            run.GpuName("1"));
  const Json peers = Where(run.operations, "op", "peer.enable").at(0);
  EXPECT_THAT((std::vector{GpuNameOf(peers), Cat(peers["peer_uuid"], " ", peers["peer_pci"])}),
              testing::UnorderedElementsAre(run.GpuName("0"), run.GpuName("1")));

  const std::vector<Json> tree = ReadJson({run.trace, "--objects", "--at", migrations[0]["ts_ns"]});
  EXPECT_THAT(Where(tree, "context", "2"), SizeIs(1));
  for (const Json& asked : Where(run.said, "type", "alloc")) {
    EXPECT_THAT(Column(Where(tree, "address", asked["pointer"]), "size"), Contains(asked["size"]));
  }
  EXPECT_THAT(Where(ReadJson({run.trace, "--objects", "--at", "seq=9"}), "context", "1"),
              IsEmpty());
}

TEST(LibcudaMemory, JoiningMidRunGivesUnknownTotals) {
  const ScratchDir scratch;
  // Each side goes on once the other has said that it is ready.
  const std::string script = R"(
      "$1" context alloc:64M wait:"$2/go" alloc:32M >"$2/said" &
      until grep -qs '"wait"' "$2/said"; do sleep 0.02; done
      exec "$0" record --pid $! -w "$2/joined.pcapng")";
  Child child(UnderLibcuda() +
              Command{"sh", "-c", script, BuildPath("bin/nvtap"), Workload()[0], scratch.Path()});
  ASSERT_TRUE(WaitUntil([&] { return !child.err().empty(); }));
  scratch.Write("go", "");
  const Outcome outcome = child.Wait();
  ASSERT_EQ(outcome.status, 0) << outcome;

  const std::vector<Json> lines = ReadJson({scratch.Path("joined.pcapng"), "--ops", "--summary"});
  EXPECT_THAT(Column(lines, "partial"), Each("true"));
  EXPECT_THAT(Where(lines, "op", "context.create"), IsEmpty());
  EXPECT_EQ(lines.back()["processes.0.contexts.live"], "null");
  EXPECT_EQ(lines.back()["processes.0.memory.video"],
            R"({"live":null,"peak":null,"made":1,"seen_live":0,"seen_peak":33554432})");
}

}  // namespace
}  // namespace nvtap
