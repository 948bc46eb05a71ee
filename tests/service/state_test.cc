#include <filesystem>

#include "tests/service/node.h"

namespace nvtap {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class State : public testing::Test {
 protected:
  Command Detect(const Command& more = {}) const {
    return Command{"detect", "--json", "--state", folder, "--metrics", "0"} + more;
  }

  // Runs `job` up to its first allocation under an nvtap that then stops.
  void WatchTheStartOf(Job& job) {
    Watcher first(node, Detect());
    job.Start();
    ASSERT_TRUE(job.Reaches("alloc"));
    const Outcome outcome = first.Stop(SIGTERM);
    ASSERT_EQ(outcome.status, 0) << outcome;
  }

  static double Bytes(const std::string& scrape, const std::string& kind) {
    return Sample(scrape, "nvtap_memory_bytes", {Cat("kind=\"", kind, "\"")}).value_or(0);
  }

  const TestNode node{Cgroups::kV2, {"--gpus", "2"}};
  const ScratchDir dir;
  const std::string folder = dir.Path("state");
  const std::string file = folder + "/state.pcapng.zst";
};

TEST_F(State, ContextsAndMemoryOutliveTwoRestarts) {
  Job job(node, "train-0",
          {"context:1", "managed:8M", "alloc:64M", "wait:/tmp/free", "free", "wait:/tmp/more",
           "context:1", "wait:/tmp/end", "exit"});
  WatchTheStartOf(job);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  const Json saved(RunCommand(Nvtap({"read", file, "--summary", "--json"})).out);
  const auto video = static_cast<double>(saved.Number("containers.0.memory.video.live"));
  ASSERT_GE(video, 64 * kMiB);
  ASSERT_EQ(Watcher(node, Detect()).Stop().status, 0);

  Watcher third(node, Detect({"-w", dir.Path("third.pcapng")}));
  const std::string scrape = third.Scrape();
  EXPECT_THAT(third.err(), HasSubstr("carried 1 process over a gap of "));
  EXPECT_EQ(Sample(scrape, "nvtap_contexts", {R"(pod="train-0")", R"(gpu="1")"}), 1) << scrape;
  EXPECT_EQ(Bytes(scrape, "video"), video);
  EXPECT_EQ(Bytes(scrape, "managed"), 8 * kMiB);
  EXPECT_EQ(Sample(scrape, "nvtap_partial"), 1);
  EXPECT_GT(Sample(scrape, "nvtap_restart_gap_seconds"), 0);

  job.Go("free");
  EXPECT_TRUE(WaitUntil([&] { return Bytes(third.Scrape(), "video") == video - 64 * kMiB; }));
  job.Go("more");
  ASSERT_TRUE(job.Reaches("context", 2));
  job.Go("end");
  job.Wait();
  EXPECT_TRUE(WaitUntil([&] { return !Sample(third.Scrape(), "nvtap_contexts"); }));
  const Outcome outcome = third.Stop();
  const std::vector<Json> alerts = JsonLines(outcome.out);
  EXPECT_EQ(Where(alerts, "rule", "multiple-contexts").size(), 1) << outcome.out;
  EXPECT_EQ(Where(alerts, "evidence.problem", "restart").size(), 1) << outcome.out;

  // The file has all that the live run had.
  EXPECT_EQ(RunCommand(Nvtap({"detect", "--json", dir.Path("third.pcapng")})).out, outcome.out);
  const std::vector<Json> operations =
      JsonLines(RunCommand(Nvtap({"read", dir.Path("third.pcapng"), "--ops", "--json"})).out);
  const std::vector<Json> freed =
      Where(Where(operations, "op", "memory.free"), "size", Cat(64 * kMiB));
  ASSERT_EQ(freed.size(), 1);
  EXPECT_EQ(freed[0]["partial"], "true");
  EXPECT_EQ(freed[0]["container.pod"], "train-0");
  EXPECT_THAT(Column(Where(operations, "op", "context.destroy"), "context"),
              testing::UnorderedElementsAre("1", "2"));
}

TEST_F(State, WhatEndedInTheGapIsNotCarriedOrHeldAgainstAnyone) {
  Job ends(node, "ends", {"context", "alloc:64M", "wait:/tmp/go"});
  Job changes(node, "changes",
              {"context", "managed:8M", "alloc:2M", "wait:/tmp/go", "free:0", "destroy",
               "wait:/tmp/again", "context", "wait:/tmp/end"});
  {
    Watcher first(node, Detect());
    for (Job* job : {&ends, &changes}) {
      job->Start();
      ASSERT_TRUE(job->Reaches("alloc", job == &ends ? 1 : 2));
    }
    first.Stop();
  }
  ends.Go("go");
  changes.Go("go");
  ends.Wait();
  ASSERT_TRUE(changes.Reaches("destroy"));

  Watcher second(node, Detect());
  const std::string scrape = second.Scrape();
  EXPECT_THAT(second.err(), HasSubstr("; 1 had gone"));
  EXPECT_THAT(scrape, Not(HasSubstr(R"(pod="ends")")));
  EXPECT_EQ(Bytes(scrape, "managed"), 0);
  changes.Go("again");
  ASSERT_TRUE(changes.Reaches("context", 2));
  EXPECT_THAT(Where(JsonLines(second.Stop().out), "rule", "multiple-contexts"), IsEmpty());
}

TEST_F(State, SurvivesAKill) {
  Job job(node, "train-0", {"context", "alloc:64M", "wait:/tmp/end"});
  Watcher first(node, {"record", "-w", "/dev/null", "--state", folder});
  job.Start();
  ASSERT_TRUE(WaitUntil([&] {
    return Says(RunCommand(Nvtap({"read", file, "--objects"})).out, "size=64MiB");
  }));
  const Outcome rival = RunCommand(node.Enter() + Nvtap(Detect()) + ContainersOf(node));
  EXPECT_EQ(rival.status, 2);
  EXPECT_THAT(rival.err, HasSubstr("another nvtap keeps its state in " + folder));
  first.Stop(SIGKILL);
  EXPECT_GE(Bytes(Watcher(node, Detect()).Scrape(), "video"), 64 * kMiB);
}

TEST_F(State, OneThatCannotBeUsedIsExplainedAndTheNodeIsStillWatched) {
  Job job(node, "train-0", {"context", "alloc:64M", "wait:/tmp/end"});
  WatchTheStartOf(job);
  const std::string good = Contents(file);
  const auto expect_nothing_carried = [&](const std::string& contents, const std::string& why,
                                          const Command& prefix = {}) {
    dir.Write("state/state.pcapng.zst", contents);
    Watcher watcher(node, Detect(), prefix);
    const std::string scrape = watcher.Scrape();
    EXPECT_EQ(Sample(scrape, "nvtap_processes"), 1);
    EXPECT_EQ(Sample(scrape, "nvtap_contexts"), std::nullopt);
    const Outcome outcome = watcher.Stop();
    EXPECT_EQ(outcome.status, 0) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(why));
    if (prefix.empty()) {
      EXPECT_EQ(Contents(folder + "/unusable.pcapng.zst"), contents);
    }
  };

  expect_nothing_carried(good.substr(0, good.size() / 2), "warning: nothing is carried over");
  std::string flipped = good;
  // Some flips change nothing, as when a match then starts elsewhere in a run of zeros.
  for (size_t at = good.size() / 2; RunCommand({"zstd", "-t"}, flipped).status == 0; ++at)
    flipped.at(at) ^= 1;
  expect_nothing_carried(flipped, "warning: nothing is carried over");
  std::string later = RunCommand({"zstd", "-d"}, good).out;
  later[later.rfind("version") + 7] = 2;
  expect_nothing_carried(later, "written by a later nvtap");
  expect_nothing_carried(good, "from before the machine last started",
                         {"unshare", "--mount", "sh", "-c",
                          R"(mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@")",
                          dir.Write("boot_id", "00000000-1111-2222-3333-444444444444\n")});
}

}  // namespace
}  // namespace nvtap
