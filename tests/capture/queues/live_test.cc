// --queues on the real libcuda. tools/workload/known_work.h says what the workload does.

#include "tests/capture/live.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <map>
#include <thread>

#include "tests/service/fleet/duckdb.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using ::testing::AnyOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::SizeIs;

using Counts = std::map<std::string, int>;

constexpr char kEndOfKnownWork[] = R"("kernel":"large")";

std::string Triple(const Json& line, const std::string& key) {
  return Cat(line[key + ".0"], "x", line[key + ".1"], "x", line[key + ".2"]);
}

// In a launch loop, each launch is a push.
uint64_t AccountedIn(const std::vector<Json>& lines) {
  uint64_t pushes = Where(lines, "op", "kernel.launch").size();
  for (const char* op : {"channel.pushes", "channel.loss"}) {
    for (const Json& line : Where(lines, "op", op)) pushes += line.Number("pushes");
  }
  return pushes;
}

uint64_t BytesCopied(const std::vector<Json>& lines, const char* direction) {
  uint64_t bytes = 0;
  for (const Json& copy : Where(lines, "direction", direction)) bytes += copy.Number("bytes");
  return bytes;
}

void Await(const Child& run, const std::function<bool()>& is_done) {
  EXPECT_TRUE(WaitUntil([&] { return run.HasEnded() || is_done(); }) && is_done()) << run.err();
}

Command Python(const std::string& job) {
  return {"/usr/bin/python3", "-B", SourcePath("tests/capture/queues/" + job)};
}

class QueuesTest : public testing::Test {
 protected:
  Command Tracer(const Command& options = {}) const {
    return Nvtap({"trace", "--queues", "--ops", "--json", "--xids", "off", "-w", trace_}) + options;
  }
  // The last step keeps the process alive, so that a busy machine cannot cost its last pushes.
  std::vector<Json> Run(const Command& stand_in, const Command& options, const Command& steps,
                        const std::string& awaited) {
    return RunJob(stand_in, options, Workload(Command{"context"} + steps + Command{"wait:" + go_}),
                  awaited);
  }
  std::vector<Json> RunJob(const Command& stand_in, const Command& options, const Command& job,
                           const std::string& awaited) {
    return RunUntil(stand_in + Tracer(options) + Command{"--"} + job,
                    [&](const Child& run) { return Says(run.out() + run.err(), awaited); });
  }
  // It ends when that many pushes have been read, counted or lost.
  std::vector<Json> RunLoop(const Command& stand_in, const Command& options, uint64_t launches) {
    const Command job = Workload({"context", Cat("loop:", launches), "wait:" + go_});
    return RunUntil(stand_in + Tracer(options) + Command{"--"} + job, [&](const Child& run) {
      const std::string out = run.out();
      return AccountedIn(JsonLines(out.substr(0, out.rfind('\n') + 1))) >= launches;
    });
  }
  // The job prints "ready" and waits for its last file but one. It ends with a grid of height 77.
  std::vector<Json> Join(const Command& stand_in, const Command& job) {
    const char* script = R"(log=$1 words=$2; shift 2
        "${@:1:words}" >"$log" &
        until grep -qs ready "$log"; do sleep 0.02; done
        exec "${@:words+1}" --pid $!)";
    const ScratchDir dir;
    const Command waiting = job + Command{dir.Path("join"), dir.Path("go")};
    Child run(stand_in +
              Command{"bash", "-c", script, "bash", dir.Path("log"), Cat(waiting.size())} +
              waiting + Tracer());
    Await(run, [&] { return Says(run.err(), "ran before the capture"); });
    // The first search is not reported.
    std::this_thread::sleep_for(std::chrono::seconds(1));
    dir.Write("join", "");
    Await(run, [&] { return Says(run.out(), ",77,"); });
    dir.Write("go", "");
    return LinesOf(run.Wait());
  }
  std::vector<Json> RunUntil(const Command& command,
                             const std::function<bool(const Child&)>& is_done) {
    Child run(command);
    Await(run, [&] { return is_done(run); });
    scratch_.Write("go", "");
    outcome_ = run.Wait();
    EXPECT_EQ(outcome_.status, 0) << outcome_;
    return JsonLines(Read({"--ops", "--json"}));
  }
  std::string Read(const Command& options) const {
    return RunCommand(Nvtap({"read", trace_}) + options).out;
  }

  const ScratchDir scratch_;
  const std::string trace_ = scratch_.Path("trace.pcapng");
  const std::string go_ = scratch_.Path("go");
  Outcome outcome_;
};

class GpuModelTest : public QueuesTest, public testing::WithParamInterface<const char*> {};

TEST_P(GpuModelTest, RecoversKnownWorkExactlyAndNoneOfItsData) {
  const std::string model = GetParam();
  const std::vector<Json> lines =
      Run(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", model}), {}, {"known:200"},
          kEndOfKnownWork);
  EXPECT_THAT(Where(lines, "op", "channel.loss"), IsEmpty());

  Counts expected = {{"alpha 2x3x4 32x2x1 512", 200},
                     {"beta 5x1x1 32x1x1 0", 1},
                     {"beta 6x1x1 32x1x1 0", 1},
                     {"large 1x1x1 32x1x1 0", 1},
                     {"twin_a or twin_b 1x1x1 32x1x1 0", 2}};
  for (int i = 1; i <= 40; ++i) {
    expected[Cat("node ", 100 + i, "x1x1 32x1x1 0")] = 3;
    expected[Cat("node ", 200 + i, "x1x1 32x1x1 0")] = 1;
    if (i <= 4) expected[Cat("node ", 10 + i, "x1x1 32x1x1 0")] = 3;
  }
  Counts launches;
  int built_in = 0;
  for (const Json& launch : Where(lines, "op", "kernel.launch")) {
    const bool is_ambiguous = launch["candidates.0"] != "absent";
    if (launch[is_ambiguous ? "candidates.0" : "kernel"].starts_with("libcuda::")) {
      ++built_in;
      continue;
    }
    ++launches[Cat(is_ambiguous ? Cat(launch["candidates.0"], " or ", launch["candidates.1"])
                                : launch["kernel"],
                   " ", Triple(launch, "grid"), " ", Triple(launch, "block"), " ",
                   launch["shared_bytes"])];
  }
  EXPECT_EQ(launches, expected);
  // On Turing, three kernels of libcuda's own fork and join the branches of each graph.
  EXPECT_EQ(built_in, model == "turing" ? 9 : 0);

  // Pageable memory goes in pieces of 1 MiB. libcuda uploads some constants of its own, too.
  const std::vector<Json> copies = Where(lines, "op", "memory.copy");
  const std::vector<std::string> sizes = {"100", "3000", "1048576", "451424", "104", "70000"};
  EXPECT_THAT(Column(Where(copies, "direction", "device-to-host"), "bytes"),
              testing::UnorderedElementsAreArray(sizes));
  EXPECT_THAT(Column(Where(copies, "direction", "host-to-device"), "bytes"), IsSupersetOf(sizes));

  const std::vector<Json> betas = Where(Where(lines, "op", "kernel.launch"), "kernel", "beta");
  const std::vector<Json> waits = Where(Where(lines, "op", "channel.wait"), "channel",
                                        Where(betas, "grid.0", "6").at(0)["channel"]);
  EXPECT_THAT(Column(waits, "on"), testing::AllOf(Not(IsEmpty()), Each("channel")));
  EXPECT_THAT(Column(betas, "gpu_uuid"),
              Each(Where(lines, "op", "context.create").at(0)["gpu_uuid"]));

  const std::string stored = Contents(trace_);
  EXPECT_THAT(stored, HasSubstr("twin_a twin_b"));
  for (const char* half : {"SeCr", "Et!!"}) EXPECT_EQ(stored.find(half), std::string::npos) << half;
}

// libcuda spreads a graph over channels, has kernels of its own start some of its nodes, and gives
// the memory of one graph to the next.
TEST_P(GpuModelTest, CountsEachKernelOfRandomGraphsOnManyStreams) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("random_graphs.py") + Command{"0", "40", go_}, ",7,1],\"block\":[32,");
  EXPECT_THAT(Where(lines, "op", "channel.loss"), IsEmpty());
  const std::vector<Json> launches = Where(lines, "op", "kernel.launch");
  Counts by_width;
  for (const Json& launch : Where(launches, "grid.1", "2")) ++by_width[launch["grid.0"]];
  EXPECT_EQ(by_width.size(), Where(launches, "grid.1", "7").at(0).Number("grid.0"));
  std::erase_if(by_width, [](const auto& entry) { return entry.second == 3; });
  EXPECT_THAT(by_width, IsEmpty());
}

// After the CPU has waited for an upload, no semaphore orders the launch behind it.
TEST_P(GpuModelTest, CountsAGraphThatWasUploadedOnAnotherStream) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("uploaded_graphs.py") + Command{go_}, "[1,7,1]");
  EXPECT_THAT(Where(lines, "op", "channel.loss"), IsEmpty());
  EXPECT_THAT(Where(Where(lines, "op", "kernel.launch"), "grid.1", "2"), SizeIs(16 * 5));
}

// Only the GPU knows how often its body runs.
TEST_P(GpuModelTest, CountsEachLaunchOfAConditionalNodeAsLost) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("conditional_graph.py") + Command{go_}, "[1,7,1]");
  EXPECT_THAT(Column(Where(lines, "op", "channel.loss"), "cause"),
              ElementsAre("unknown-graph", "unknown-graph"));
  EXPECT_THAT(Column(Where(Where(lines, "op", "kernel.launch"), "grid.1", "2"), "grid.0"),
              ElementsAre("1", "3", "1", "3"));
}

// libcuda gives each new context the addresses of the last.
TEST_P(GpuModelTest, ReadsEachKindOfLaunchInOneContextAfterAnother) {
  const std::string list = scratch_.Path("launches");
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("launch_kinds.py") + Command{list, go_}, ",77,");
  EXPECT_THAT(Where(lines, "op", "channel.loss"), IsEmpty());
  EXPECT_THAT(outcome_.err, Not(HasSubstr("not seen")));
  EXPECT_THAT(Where(Where(lines, "op", "channel.wait"), "on", "host"), SizeIs(3 * 3));
  const std::string listed = Contents(list);
  Counts expected;
  for (const std::string_view line : Split(listed, '\n')) {
    if (!line.empty()) ++expected[std::string(line)];
  }
  Counts launches;
  for (const Json& launch : Where(Where(lines, "op", "kernel.launch"), "block.2", "2")) {
    ++launches[Cat(Triple(launch, "grid"), " ", Triple(launch, "block"), " ",
                   launch["shared_bytes"])];
  }
  EXPECT_EQ(launches, expected);
}

// A graph does not show which kernel libcuda's cg_entry leads to.
TEST_P(GpuModelTest, NamesCooperativeKernelsAndNoNodeAfterTheNext) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("cooperative_kernels.py") + Command{go_}, "[1,77,1]");
  const std::vector<Json> launches = Where(Where(lines, "op", "kernel.launch"), "block.0", "64");
  const std::string entry = GetParam() == std::string_view("turing") ? "" : "libcuda::cg_entry";
  const auto node = [&](const char* kernel) { return entry.empty() ? kernel : entry; };
  EXPECT_THAT(Column(launches, "kernel"),
              ElementsAre("k1", "k2", "k3", "k4", "k1", node("k2"), "k3", node("k4"), "k5",
                          node("k6"), "k7", node("k8")));
}

TEST_P(GpuModelTest, CountsEachWayToCopyFromTheGpu) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("readback_kinds.py") + Command{go_}, ",77,");
  EXPECT_EQ(BytesCopied(lines, "device-to-host"), 11'111'111);
}

TEST_P(GpuModelTest, GivesCopiesTheirDirectionAfterJoining) {
  const std::vector<Json> lines =
      Join(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}),
           Python("older_memory.py"));
  EXPECT_EQ(BytesCopied(lines, "device-to-host"), 111'111);
  EXPECT_EQ(BytesCopied(lines, "host-to-device"), 220'000);
}

INSTANTIATE_TEST_SUITE_P(All, GpuModelTest,
                         testing::Values("turing", "a100", "ada", "h100", "b200", "gb202"),
                         [](const auto& each) { return std::string(each.param); });

TEST_F(QueuesTest, ShowsKnownWorkInSummariesFiltersViewersAndRules) {
  Run(UnderLibcuda(), {}, {"known:200"}, kEndOfKnownWork);
  const std::string summary = Read({"--summary"});
  EXPECT_THAT(summary,
              HasSubstr("kernel launches: 377\n         200  alpha\n         172  node\n"));
  EXPECT_THAT(summary, HasSubstr("2  twin_a (or another with the same code)\n"));
  const Json totals =
      Where(JsonLines(Read({"--summary", "--json", "--shards", "3"})), "type", "summary").at(0);
  EXPECT_EQ(totals.Number("processes.0.queues.copied_bytes.device-to-host"),
            100 + 3000 + 1'500'000 + 104 + 70'000);
  EXPECT_THAT(Read({"--ops", "--filter", "kernel == beta and grid == 6"}),
              testing::MatchesRegex(
                  "[^\n]* kernel.launch kernel=beta [^\n]* grid=6,1,1 block=32,1,1 [^\n]*\n"));

  const std::string timeline = scratch_.Path("timeline.json");
  ASSERT_EQ(RunCommand(Nvtap({"export", trace_, "--format", "perfetto", "-o", timeline})).status,
            0);
  EXPECT_THAT(Contents(timeline),
              testing::AllOf(HasSubstr("\"channel 1\""), HasSubstr("\"name\":\"alpha\"")));

  const std::string tables = scratch_.Path("tables");
  ASSERT_EQ(RunCommand(Nvtap({"export", trace_, "--format", "tables", "-o", tables})).status, 0);
  EXPECT_THAT(AskDuckDb(tables, "SELECT count(*) FROM operations WHERE op = 'kernel.launch';"),
              ElementsAre("377"));

  // Nothing but the copy of 1,500,000 bytes lies between these limits.
  const auto rules_with = [&](uint64_t bytes) {
    const std::string policy = scratch_.Write(
        "policy.yaml", Cat("defaults: {rules: {bulk-readback: {bytes: ", bytes, ", window: 1h}}}"));
    return Column(
        Where(JsonLines(RunCommand(Nvtap({"detect", trace_, "--json", "--policy", policy})).out),
              "type", "alert"),
        "rule");
  };
  uint64_t pinned = 0;
  for (const Json& alloc :
       JsonLines(Read({"--ops", "--json", "--filter", "op == memory.alloc and kind == pinned"})))
    pinned += alloc.Number("size");
  EXPECT_THAT(rules_with(pinned + 1'000'000), Contains("bulk-readback"));
  EXPECT_THAT(rules_with(pinned + 1'600'000), Not(Contains("bulk-readback")));
}

TEST_F(QueuesTest, SaysAfterWhichKernelAStreamIsStuckAndOnWhat) {
  const std::vector<Json> lines = Run(UnderLibcuda(), {}, {"block:" + go_}, "\"channel.stall\"");
  const Json stall = Where(Where(lines, "op", "channel.stall"), "on", "memory").at(0);
  EXPECT_EQ(stall["kernel"], "alpha");
  EXPECT_EQ(stall["pushes"], "2");
  EXPECT_THAT(
      Read({"--summary", "--filter", "op == channel.stall"}),
      testing::ContainsRegex("is stuck waiting for a value at 0x[0-9a-f]+, after kernel alpha"));
  EXPECT_EQ(Contents(trace_).find("SeCr"), std::string::npos) << "the awaited value";

  // As if its end had been missed. A job that succeeded was not stuck.
  const auto findings_in = [&](const char* filter) {
    const std::string part = scratch_.Path("part.pcapng");
    Read({"--filter", filter, "-w", part});
    return Where(JsonLines(RunCommand(Nvtap({"explain", "--json", part})).out), "on", "memory");
  };
  EXPECT_THAT(Column(findings_in("op == channel.stall"), "kind"), ElementsAre("stuck"));
  EXPECT_THAT(findings_in("op == channel.stall or type == exit"), IsEmpty());
}

TEST_F(QueuesTest, BlamesAnotherChannelOnlyIfThatIsStuckToo) {
  Child run(UnderLibcuda() + Tracer({"--filter", "op == channel.stall"}) + Command{"--"} +
            Python("stuck_streams.py") + Command{go_});
  EXPECT_TRUE(WaitUntil([&] { return std::ranges::count(run.out(), '\n') >= 4; })) << run.out();
  scratch_.Write("go", "");
  const std::vector<Json> stalls = Where(JsonLines(run.Wait().out), "op", "channel.stall");
  const auto after = [&](const char* kernel) { return Where(stalls, "kernel", kernel).at(0); };
  EXPECT_EQ(after("k1")["on"], "host");
  EXPECT_EQ(after("k2")["on"], "memory");
  EXPECT_EQ(after("k3")["on"], "memory");
  EXPECT_EQ(after("k4")["other_channel"], after("k2")["channel"]);
  EXPECT_THAT(Read({"--summary", "--filter", "op == channel.stall"}),
              HasSubstr("is stuck waiting for a host function, after kernel k1"));
}

// libcuda uses two staging buffers in turn, so the first two kernels are gone from them.
TEST_F(QueuesTest, NamesNoKernelAfterTheOneThatTookItsStagingBuffer) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {}, Python("large_kernels.py") + Command{go_}, "[4,77,1]");
  EXPECT_THAT(Column(Where(Where(lines, "op", "kernel.launch"), "grid.1", "77"), "kernel"),
              ElementsAre(AnyOf("null", "k1"), AnyOf("null", "k2"), "k3", "k4"));
}

TEST_F(QueuesTest, NamesNoKernelAfterAnotherThatHadItsAddress) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {}, Python("replaced_kernels.py") + Command{go_}, "[6,77,1]");
  const std::vector<Json> launches = Where(Where(lines, "op", "kernel.launch"), "grid.1", "77");
  ASSERT_THAT(launches, SizeIs(5 * 3 + 1));
  EXPECT_THAT(Column(launches, "code_address"), Each(launches[0]["code_address"]));
  for (const Json& launch : launches)
    EXPECT_THAT(launch["kernel"], AnyOf("null", "k" + launch["grid.0"]));
}

// The copy engine's uploads are read first, and the others below them replace nothing.
TEST_F(QueuesTest, NamesKernelsThatAreReadAlongWithTheUploadsOfTheirContext) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {}, Python("early_fill.py") + Command{go_}, "[1,77,1]");
  EXPECT_THAT(Column(Where(lines, "op", "kernel.launch"), "kernel"),
              testing::UnorderedElementsAre("libcuda::memset32", "libcuda::memset32", "k1"));
  // The job copies nothing, and libcuda's constants are small.
  for (const Json& copy : Where(lines, "op", "memory.copy")) {
    EXPECT_LT(copy.Number("bytes"), 64 << 10) << copy;
  }
}

TEST_P(GpuModelTest, FindsTheQueuesWhateverTheirNumberAndLength) {
  for (const std::string connections : {"1", "32"}) {
    const Command settings = {"env", "CUDA_SCALE_LAUNCH_QUEUES=4x",
                              "CUDA_DEVICE_MAX_CONNECTIONS=" + connections,
                              "CUDA_DEVICE_MAX_COPY_CONNECTIONS=" + connections};
    std::filesystem::remove(go_);
    const std::vector<Json> lines = RunLoop(
        UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}) + settings, {}, 200);
    EXPECT_THAT(Where(lines, "op", "kernel.launch"), SizeIs(200)) << connections;
  }
}

TEST_F(QueuesTest, NamesTheKernelsOfAModuleThatIsUploadedInParts) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {}, Python("scattered_kernels.py") + Command{go_}, "[4,77,1]");
  const std::vector<Json> launches = Where(Where(lines, "op", "kernel.launch"), "grid.1", "77");
  ASSERT_THAT(Column(launches, "kernel"), ElementsAre("k1", "k3", "k4"));
  EXPECT_EQ(launches[2]["code_address"], launches[0]["code_address"]);
}

TEST_P(GpuModelTest, NamesKernelsWithRelocations) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {},
             Python("relocated_kernels.py") + Command{go_}, "[2,77,1]");
  EXPECT_THAT(Column(Where(Where(lines, "op", "kernel.launch"), "grid.1", "77"), "kernel"),
              ElementsAre("k1", "k2"));
}

TEST_P(GpuModelTest, NamesKernelsThatTheLoaderPatches) {
  const std::string model = GetParam();
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", model}), {},
             Python("patched_kernels.py") + Command{model, go_}, "[9,77,1]");
  const std::vector<Json> launches = Where(Where(lines, "op", "kernel.launch"), "grid.1", "77");
  EXPECT_THAT(launches, SizeIs(model == "b200" ? 6 : 4));
  for (const Json& launch : launches) EXPECT_EQ(launch["kernel"], "k" + launch["grid.0"]);
}

TEST_P(GpuModelTest, NamesAKernelFromPtxWhetherLibcudaCompilesItOrHasItCached) {
  const Command job =
      Command{"env", "-u", "CUDA_CACHE_DISABLE", "CUDA_CACHE_PATH=" + scratch_.Path("cache")} +
      Workload({"context", "module", "launch", "wait:" + go_});
  for (const char* run : {"compiling", "cached"}) {
    std::filesystem::remove(go_);
    const std::vector<Json> lines =
        RunJob(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}), {}, job,
               "kernel.launch");
    EXPECT_THAT(Column(Where(lines, "op", "kernel.launch"), "kernel"), ElementsAre("nothing"))
        << run;
  }
}

TEST_F(QueuesTest, NamesLibcudasOwnKernelInAProcessThatInheritedTheLibrary) {
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {}, Python("forked_fill.py") + Command{go_}, "kernel.launch");
  EXPECT_THAT(Column(Where(lines, "op", "kernel.launch"), "kernel"),
              ElementsAre("libcuda::memset32"));
}

TEST_F(QueuesTest, OnlyCountsPushesBeyondTheBudgetAndSaysSo) {
  const std::vector<Json> lines = RunLoop(UnderLibcuda(), {"--queue-budget", "2MiB"}, 20'000);
  EXPECT_LT(Where(lines, "op", "kernel.launch").size(), 20'000);
  // Making the context takes about two hundred more.
  EXPECT_GE(AccountedIn(lines), 20'000);
  EXPECT_LE(AccountedIn(lines), 20'500);
  EXPECT_THAT(Column(Where(JsonLines(Read({"--json"})), "source", "queues"), "problem"),
              Contains("budget"));
}

// A GPU that keeps up makes libcuda begin its slice again early, so some can be lost.
TEST_P(GpuModelTest, ReadsOrCountsEveryPushAtLibcudasOwnPace) {
  const Command fast_gpu = UnderLibcuda(LibcudaVersions().front(),
                                        {"--gpu-model", GetParam(), "--pushes-per-ms", "1024"});
  const std::vector<Json> lines = RunLoop(fast_gpu, {}, 10'000);
  EXPECT_THAT(Where(lines, "op", "kernel.launch"), Not(IsEmpty()));
  // Making the context takes about two hundred more.
  EXPECT_GE(AccountedIn(lines), 10'000);
  EXPECT_LE(AccountedIn(lines), 10'500);
}

TEST_F(QueuesTest, SaysSoIfAProcessEndsWhileItIsBusy) {
  const auto problems = [&] {
    return Column(Where(JsonLines(Read({"--json"})), "source", "queues"), "problem");
  };
  // It dies while nvtap cannot look. A loaded machine may have let it rest just before, though.
  const auto is_told = [&] {
    Child busy(UnderLibcuda() + Tracer() +
               Command{"--", "sh", "-c", R"(echo $$ $PPID >"$0"; exec "$@")", go_ + ".pids"} +
               Workload({"context", "loop:10000000"}));
    EXPECT_TRUE(WaitUntil([&] { return Says(busy.out() + busy.err(), "kernel.launch"); }));
    RunCommand({"sh", "-c", R"(read job nvtap <"$0"; )" + StopScript("$nvtap") + R"(kill -KILL $job
                               while [ -e /proc/$job/exe ]; do sleep 0.01; done; kill -CONT $nvtap)",
                go_ + ".pids"});
    busy.Wait();
    return std::ranges::count(problems(), "unfinished") != 0;
  };
  EXPECT_TRUE(WaitUntil(is_told));

  // On a loaded machine nvtap may be late at the end, and say that.
  const auto is_spared = [&] {
    std::filesystem::remove(go_);
    Child idle(UnderLibcuda() + Tracer() + Command{"--"} +
               Workload({"context", "module", "launch:5000", "wait:" + go_, "exit"}));
    EXPECT_TRUE(WaitUntil([&] { return Says(idle.out() + idle.err(), "\"type\":\"wait\""); }));
    std::this_thread::sleep_for(std::chrono::seconds(1));
    scratch_.Write("go", "");
    idle.Wait();
    return std::ranges::count(problems(), "unfinished") == 0;
  };
  EXPECT_TRUE(WaitUntil(is_spared));
}

TEST_F(QueuesTest, SaysSoIfAnIdleProcessWorksAndEndsWhileNvtapCannotLook) {
  const char* job = R"sh(
from libcuda import *
import os, signal, subprocess
context, kernel = make_context()
call("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, None, None, None)
await_last_argument()
time.sleep(0.5)
wake = f"while [ -e /proc/{os.getpid()}/exe ]; do sleep 0.01; done; kill -CONT {os.getppid()}"
subprocess.Popen(wake, shell=True)
os.kill(os.getppid(), signal.SIGSTOP)
time.sleep(0.2)
call("cuLaunchKernel", kernel, 2, 1, 1, 32, 1, 1, 0, None, None, None)
os._exit(0))sh";
  RunJob(UnderLibcuda() + Command{"PYTHONPATH=" + SourcePath("tests/capture/queues")}, {},
         {"/usr/bin/python3", "-B", "-c", job, go_}, "kernel.launch");
  EXPECT_THAT(outcome_.err, HasSubstr("its last pushes may be missing"));
}

TEST_F(QueuesTest, SaysSoIfAContextEndsWhileNvtapCannotLook) {
  const char* job = R"(
from libcuda import *
import os, signal
context, kernel = make_context()
call("cuLaunchKernel", kernel, 1, 1, 1, 32, 1, 1, 0, None, None, None)
await_last_argument()
os.kill(os.getppid(), signal.SIGSTOP)
time.sleep(0.1)
call("cuLaunchKernel", kernel, 2, 1, 1, 32, 1, 1, 0, None, None, None)
call("cuCtxDestroy_v2", context)
os.kill(os.getppid(), signal.SIGCONT)
time.sleep(0.5))";
  RunJob(UnderLibcuda() + Command{"PYTHONPATH=" + SourcePath("tests/capture/queues")}, {},
         {"/usr/bin/python3", "-B", "-c", job, go_}, "kernel.launch");
  EXPECT_THAT(outcome_.err, HasSubstr("a context ended too soon"));
}

// Any other way to another process's memory can crash the host, and so can video memory.
TEST_F(QueuesTest, ReadsOnlyMappingsOfTheControlDeviceAndOnlyByProcessVmReadv) {
  const std::string log = scratch_.Path("strace.log");
  const Command strace =
      WithoutLeakCheck() + Command{"strace", "-fv", "--seccomp-bpf",
                                   "-o",     log,   "--trace=process_vm_readv,ptrace,openat",
                                   "-s0"};
  Run(UnderLibcuda() + strace, {}, {"known:200"}, kEndOfKnownWork);
  const std::vector<Json> maps = Where(JsonLines(Read({"--json"})), "type", "mmap");
  ASSERT_THAT(Where(maps, "dev", "/dev/nvidia0"), Not(IsEmpty()));
  const std::string calls = Contents(log);
  EXPECT_FALSE(Says(calls, "ptrace(") || Says(calls, "/mem\""));
  EXPECT_TRUE(Says(calls, "/proc/"));
  size_t reads = 0;
  for (const std::string_view line : Split(calls, '\n')) {
    for (size_t at = 0; (at = line.find("iov_base=0x", at)) != std::string_view::npos; ++reads) {
      const uint64_t address = std::stoull(std::string(line.substr(at += 9, 18)), nullptr, 16);
      for (const Json& map : Where(maps, "dev", "/dev/nvidia0")) {
        EXPECT_GE(address - std::stoull(map["address"], nullptr, 16), map.Number("length")) << line;
      }
    }
  }
  EXPECT_GT(reads, 10);
}

TEST_F(QueuesTest, ReportsAnOldDriverAsNotSeen) {
  const std::vector<Json> lines =
      Run(UnderLibcuda(DebianLibcudaVersion()), {}, {"module", "launch"}, "\"type\":\"launch\"");
  EXPECT_THAT(Where(lines, "op", "kernel.launch"), IsEmpty());
  EXPECT_THAT(outcome_.err, HasSubstr("not seen: they need driver 545 or later"));
  EXPECT_THAT(Column(Where(JsonLines(Read({"--json"})), "source", "queues"), "problem"),
              ElementsAre("not-seen"));
}

TEST_F(QueuesTest, ReportsEachProcessBeyondItsLimitAsNotSeen) {
  const char* job = R"(
import mmap, os
(ready, tell), (end, stay) = os.pipe(), os.pipe()
for child in range(4096 + 3):
    if os.fork() == 0:
        os.close(stay)
        mappings = [mmap.mmap(os.open("/dev/zero", os.O_RDWR), 4096) for twice in range(2)]
        os.write(tell, b"1")
        os._exit(len(os.read(end, 1)))
    os.read(ready, 1))";
  const Outcome run = RunCommand(Tracer(kScenarioOptions + Command{"--no-modules", "--"}) +
                                 Command{"/usr/bin/python3", "-Sc", job});
  EXPECT_THAT(run.err, HasSubstr("not seen: more than 4096 processes"));
  EXPECT_THAT(Column(Where(JsonLines(Read({"--json"})), "source", "queues"), "problem"),
              ElementsAre("not-seen", "not-seen", "not-seen"));
}

TEST_P(GpuModelTest, JoinsAProcessWhoseSliceHasWrapped) {
  const char* script = R"(dir=$1 workload=$2; shift 2
      "$workload" context module launch:6000 "wait:$dir/join" launch:70 "wait:$dir/go" >"$dir/log" &
      until grep -q '"wait"' "$dir/log"; do sleep 0.02; done
      exec "$@" --pid $!)";
  Child run(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", GetParam()}) +
            Shell(script, Command{scratch_.Path()} + Workload() + Tracer()));
  ASSERT_TRUE(WaitUntil([&] { return Says(run.err(), "ran before the capture"); })) << run.err();
  // The first search is not reported.
  std::this_thread::sleep_for(std::chrono::seconds(1));
  scratch_.Write("join", "");
  EXPECT_TRUE(WaitUntil([&] { return Says(run.out(), "kernel.launch"); }));
  scratch_.Write("go", "");
  const std::vector<Json> lines = LinesOf(run.Wait());
  EXPECT_THAT(Where(lines, "op", "kernel.launch"), SizeIs(70));
  EXPECT_THAT(Where(lines, "op", "channel.loss"), IsEmpty());
}

// Its pid then leads to no memory and no files.
TEST_F(QueuesTest, FollowsAProcessWhoseFirstThreadHasEnded) {
  scratch_.Write("join", "");
  const std::vector<Json> lines =
      RunJob(UnderLibcuda(), {"--uvm-events", "--stacks"},
             Python("first_thread_ends.py") + Command{"end", scratch_.Path("join"), go_}, ",77,");
  EXPECT_THAT(Where(Where(lines, "op", "kernel.launch"), "grid.1", "77"), SizeIs(70));
  EXPECT_THAT(Column(Where(lines, "op", "module.load"), "kernels.0"), Contains("node"));
  EXPECT_THAT(Where(lines, "op", "uvm.attach"), SizeIs(1));
  EXPECT_THAT(Read({}), HasSubstr("first_thread_ends.py"));
}

TEST_F(QueuesTest, JoinsAProcessWhoseFirstThreadHasEndedLikeAnyOther) {
  const auto found_by_joining = [&](const char* mode) {
    const std::vector<Json> lines =
        Join(UnderLibcuda(), Python("first_thread_ends.py") + Command{mode});
    EXPECT_THAT(Where(Where(lines, "op", "kernel.launch"), "grid.1", "77"), SizeIs(70));
    Counts found;
    for (const Json& line : Where(JsonLines(Read({"--json"})), "marks.0", "found")) {
      ++found[Cat(line["type"], " ", line["dev"])];
    }
    return found;
  };
  const Counts expected = found_by_joining("stay");
  EXPECT_TRUE(expected.contains("open /dev/nvidiactl") && expected.contains("mmap /dev/nvidia0"));
  EXPECT_EQ(found_by_joining("end"), expected);
}

}  // namespace
}  // namespace nvtap
