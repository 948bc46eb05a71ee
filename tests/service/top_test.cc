#include "absl/strings/str_join.h"
#include "service/metrics/activity.h"
#include "service/top/table.h"
#include "tests/decoder/graph_script.h"
#include "tests/service/node.h"

namespace nvtap {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Words = std::vector<std::string_view>;

// A tmux server of its own, with one window of 80 by 24.
class Terminal {
 public:
  explicit Terminal(const Command& command) {
    const Outcome started = Tmux(Command{"new-session", "-d", "-x", "80", "-y", "24", "sh", "-c",
                                         R"sh(before=$(stty -g); "$@"; echo "status $?"
                                            [ "$(stty -g)" = "$before" ] && echo restored; read x)sh",
                                         "sh"} +
                                 command);
    EXPECT_EQ(started.status, 0) << started;
  }
  ~Terminal() { Tmux({"kill-server"}); }

  Outcome Tmux(const Command& words) const {
    return RunCommand(Command{"tmux", "-f", "/dev/null", "-S", dir_.Path("socket")} + words);
  }
  void Press(const Command& keys) const { Tmux(Command{"send-keys"} + keys); }

  // Waits until `is_right` holds for `screen`.
  [[nodiscard]] bool Shows(const std::function<bool()>& is_right) {
    return WaitUntil([&] {
      screen = Tmux({"capture-pane", "-p"}).out;
      return is_right();
    });
  }
  [[nodiscard]] bool Shows(std::string_view text) {
    return Shows([&] { return Says(screen, text); });
  }
  [[nodiscard]] bool ShowsInOrder(std::string_view first, std::string_view second) {
    return Shows([&] { return Says(screen, second) && screen.find(first) < screen.find(second); });
  }

  // The cell that ends where `title` does, in the first line that has `name`.
  std::string Cell(std::string_view name, std::string_view title) const {
    size_t end = 0;
    for (const std::string_view line : Split(screen, '\n')) {
      if (line.starts_with("CONTAINER")) end = line.find(title) + title.size();
      if (end == 0 || line.find(name) == line.npos || line.size() < end) continue;
      const std::string_view left = line.substr(0, end);
      return std::string(left.substr(left.rfind(' ') + 1));
    }
    return "absent";
  }

  std::string screen;

 private:
  ScratchDir dir_;
};

TEST(Top, ShowsSortsAndRestoresAnEightyColumnTerminal) {
  const TestNode node(Cgroups::kV2, {"--gpus", "2", "--hang", "UVM_MIGRATE=600"});
  Terminal terminal(node.Enter() + Nvtap({"top", "--interval", "200ms"}) + ContainersOf(node));
  ASSERT_TRUE(terminal.Shows("No process is using a GPU.")) << terminal.screen;
  Job big(node, "big", {"context:1", "alloc:4G", "wait:/tmp/end"});
  Job two(node, "two\x1b[2J", {"context:0", "context:1", "managed:1G", "prefetch:0"});
  big.Start();
  two.Start();
  ASSERT_TRUE(big.Reaches("alloc") && two.Reaches("alloc"));
  ASSERT_TRUE(terminal.Shows([&] {
    return terminal.Cell("ml/two", "STUCK") == "1" && terminal.Cell("ml/big", "CALL/s") == "0" &&
           terminal.Cell("ml/two", "OTHER").starts_with("1.") &&
           terminal.Cell("ml/big", "VIDEO").starts_with("4.");
  })) << terminal.screen;
  const std::string pid = Cat(big.container().init_pid(), " nvtap-workload");
  for (const std::string& row : {std::string("ml/big/main"), pid}) {
    EXPECT_EQ(terminal.Cell(row, "GPU"), "1") << terminal.screen;
    EXPECT_EQ(terminal.Cell(row, "CTX"), "1");
    EXPECT_THAT(terminal.Cell(row, "VIDEO"), testing::MatchesRegex(R"(4\.[0-9]G)"));
    EXPECT_EQ(terminal.Cell(row, "ERR/s"), "0");
    EXPECT_THAT(terminal.Cell(row, "SLOWEST"), testing::EndsWith("s"));
    EXPECT_EQ(terminal.Cell(row, "LOST"), "0");
  }
  EXPECT_EQ(terminal.Cell(R"(ml/two\x1b[2J/main)", "GPU"), "0,1") << terminal.screen;
  EXPECT_EQ(terminal.Cell("ml/two", "CTX"), "2");
  EXPECT_TRUE(terminal.ShowsInOrder("ml/big", "ml/two"));

  terminal.Press({"<"});
  EXPECT_TRUE(terminal.Shows("sort: contexts") && terminal.ShowsInOrder("ml/two", "ml/big"));
  EXPECT_TRUE(terminal.Shows(": UVM_MIGRATE") && terminal.Shows("managed 1GiB")) << terminal.screen;
  terminal.Press({"r"});
  EXPECT_TRUE(terminal.Shows("reversed") && terminal.ShowsInOrder("ml/big", "ml/two"));
  terminal.Press({"Down"});
  EXPECT_TRUE(terminal.Shows(Cat("nvtap-workload[", big.container().init_pid(), "]: GPU 1")));
  terminal.Press({"p"});
  EXPECT_TRUE(terminal.Shows([&] { return !Says(terminal.screen, "nvtap-workload"); }));
  terminal.Tmux({"resize-window", "-x", "130", "-y", "24"});
  EXPECT_TRUE(terminal.Shows("STUCK OR SLOWEST CALL")) << terminal.screen;
  terminal.Tmux({"resize-window", "-x", "10", "-y", "3"});
  EXPECT_TRUE(terminal.Shows("< > sort:"));
  terminal.Tmux({"resize-window", "-x", "80", "-y", "24"});
  big.Go("end");
  EXPECT_TRUE(terminal.Shows(
      [&] { return Says(terminal.screen, "ml/two") && !Says(terminal.screen, "ml/big"); }));

  terminal.Press({"q"});
  EXPECT_TRUE(terminal.Shows("status 0\nrestored")) << terminal.screen;
  EXPECT_THAT(terminal.screen, Not(HasSubstr("CONTAINER")));
  kill(node.stand_in_pid(), SIGUSR1);
}

TEST(Top, JoinsLateWithDoubtAndBorrowsAnothersState) {
  const TestNode node(Cgroups::kV2, {"--gpus", "2"});
  const ScratchDir dir;
  Job job(node, "train-0", {"context", "alloc:4G", "wait:/tmp/end"});
  {
    Watcher first(node, {"detect", "--state", dir.Path("state")});
    job.Start();
    ASSERT_TRUE(job.Reaches("alloc"));
    first.Stop();
  }
  const std::string saved = Contents(dir.Path("state/state.pcapng.zst"));
  const auto row_with = [&](const Command& options) {
    Child top(node.Enter() + Nvtap({"top", "--batch", "--interval", "100ms"}) + ContainersOf(node) +
              options);
    EXPECT_TRUE(WaitUntil([&] { return Says(top.out(), "ml/train-0/main"); })) << top.err();
    kill(top.pid(), SIGINT);
    const Outcome outcome = top.Wait();
    EXPECT_EQ(outcome.status, 0) << outcome;
    Words words = Split(std::string_view(outcome.out).substr(outcome.out.find("ml/train-0")));
    words.resize(4);
    return absl::StrJoin(Command(words.begin(), words.end()), " ");
  };
  EXPECT_EQ(row_with({}), "ml/train-0/main ? 0? 0?");
  EXPECT_THAT(row_with({"--state", dir.Path("state")}),
              testing::MatchesRegex(R"(ml/train-0/main 0 1\? 4\.[0-9]G\?)"));
  EXPECT_EQ(Contents(dir.Path("state/state.pcapng.zst")), saved);
}

TEST(Top, MistakesAreNamed) {
  const std::pair<Command, std::string> cases[] = {
      {{"top"}, "needs a terminal"},
      {{"top", "--batch", "--sort", "size"}, "--sort"},
      {{"top", "--batch", "--interval", "1ms"}, "100ms at least"}};
  for (const auto& [words, message] : cases) {
    const Outcome outcome = RunCommand(Nvtap(words) + Command{"--pid", Cat(getpid())});
    EXPECT_EQ(outcome.status, 2) << outcome;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }
  Terminal dumb(Command{"env", "TERM=dumb"} + Nvtap({"top", "--pid", Cat(getpid())}));
  EXPECT_TRUE(dumb.Shows("status 2")) << dumb.screen;
  EXPECT_THAT(dumb.screen, HasSubstr("cannot draw"));
}

TEST(TopTable, TellsAnIdleProcessFromOneWhoseLaunchesAreNotSeen) {
  const Catalog catalog;
  Pipeline pipeline(catalog);
  Activity activity(pipeline);
  script::Script script;
  script.copy = &pipeline;
  for (const char* problem : {"joined", "not-seen"}) {
    ++script.header.pid;
    script.Open(Node::kControl);
    script.Write(
        FactBuilder(RecordType::kFact, "health").Text("source", "queues").Text("problem", problem));
  }
  NodeReport now = activity.MakeReport(script.header.time_ns);
  now.reads_queues = true;
  const NodeReport before = now;
  // Of the host, and of its two processes.
  const auto launches = [&] {
    std::vector<std::string> cells;
    for (const top::Table::Row& row : top::MakeTable(now, &before, {}, 80).rows)
      cells.emplace_back(Split(row.text).back());
    return cells;
  };
  EXPECT_THAT(launches(), ElementsAre("0?", "0", "0?"));
  ++now.containers.at(0).processes.at(0).unread_pushes;
  EXPECT_THAT(launches(), ElementsAre("0?", "0?", "0?"));
}

TEST(TopTable, RatesAreOfTheIntervalAndTheLargestValuesKeepTheirColumns) {
  NodeReport before{.time_ns = 1'000'000'000};
  ContainerReport& container = before.containers.emplace_back();
  container.serial = 1;
  container.label = "a-long-namespace/a-long-pod-name/main";
  container.calls = 1000;
  container.failures = 10;
  NodeReport now = before;
  now.time_ns = 3'000'000'000;
  now.losses = {{LossCause::kRingFull, 1500}};
  ContainerReport& busy = now.containers[0];
  busy.calls = 25'000;
  busy.failures = 13;
  busy.lost = 999'999;
  busy.partial = true;
  busy.slowest = {7'200'000'000'000, "NV2080_CTRL_CMD_GPU_GET_ID"};
  busy.total = {999, {UINT64_MAX, 1000 * kMiB, 0, 0}};
  for (uint64_t gpu = 0; gpu < 8; ++gpu) busy.by_gpu[gpu].contexts = 1;
  ProcessReport& process = busy.processes.emplace_back();
  process.pid = 4'194'304;
  process.comm = "fifteen-letters";
  process.total.contexts = 1500;
  process.partial = true;

  const top::Table table = top::MakeTable(now, &before, {}, 80);
  EXPECT_EQ(table.summary[1], "processes: 1  calls/s: 12k  errors/s: 1.5  lost: 1.5k ring_full");
  EXPECT_THAT(
      (Command{table.titles, table.rows[0].text, table.rows[1].text}),
      ElementsAre(
          "CONTAINER, PID COMMAND    GPU  CTX  VIDEO  OTHER CALL/s ERR/s SLOWEST STUCK LOST",
          "a-long-names~d-name/main  0+7 999?   16E?  1.0G?    12k   1.5  120min     0 1.0M",
          " 4194304 fifteen-letters    ?1.5k?     0?     0?      0     0       -     0    0"));
}

}  // namespace
}  // namespace nvtap
