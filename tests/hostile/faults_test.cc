// What goes wrong around a live capture: signals, disks, readers and servers.

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "tests/hostile/tenant.h"

namespace nvtap {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// The number right before `words` in `text`.
uint64_t NumberBefore(const std::string& text, std::string_view words) {
  const std::string_view before = std::string_view(text).substr(0, text.find(words));
  const std::optional<uint64_t> number = ParseNumber(before.substr(before.rfind(' ') + 1));
  EXPECT_TRUE(number.has_value()) << "no number before \"" << words << "\" in " << text;
  return number.value_or(0);
}

size_t CallsIn(const std::string& path) {
  return Finished(JsonLines(RunCommand(Nvtap({"read", "--json", path})).out)).size();
}

// A tenant that makes calls when it is told to, and an nvtap that watches it.
class Faults : public testing::Test {
 protected:
  UniqueFd MakePipe(std::string_view name) const {
    EXPECT_EQ(mkfifo(dir_.Path(name).c_str(), 0600), 0);
    return UniqueFd(open(dir_.Path(name).c_str(), O_RDWR | O_CLOEXEC));
  }

  void Watch(const Command& command) {
    MakeCalls(0);
    nvtap_.emplace(command + kScenarioOptions + Command{"--pid", Cat(tenant_.pid())});
    ASSERT_TRUE(WaitUntil([&] { return Says(nvtap_->err(), "capturing"); })) << nvtap_->err();
  }

  // With its standard output going to a pipe that nothing reads yet.
  void WatchIntoPipe(const Command& words) {
    pipe_ = MakePipe("pipe");
    Watch(Command{"sh", "-c", R"(exec "$@" >"$0")", dir_.Path("pipe")} + Nvtap(words) +
          Command{"--ring-size", "256KiB", "--rings", "1"});
  }

  void MakeCalls(uint64_t count) {
    made_ += count;
    EXPECT_TRUE(WriteAll(orders_.get(), AsBytes(Cat(count, "\n"))));
    EXPECT_TRUE(WaitUntil([&] { return tenant_.out().ends_with(Cat("made ", made_, "\n")); }));
  }

  void AwaitStall() {
    MakeCalls(500);
    EXPECT_TRUE(WaitUntil([&] { return Says(nvtap_->err(), "standard output has stalled"); }));
  }

  Outcome Stop(int signal) {
    kill(nvtap_->pid(), signal);
    return nvtap_->Wait();
  }

  // "prog 12", "map 34" and "link 56", as bpftool names them.
  std::vector<Command> KernelObjects() const {
    std::vector<Command> objects;
    for (const auto& entry : fs::directory_iterator(Cat("/proc/", nvtap_->pid(), "/fdinfo"))) {
      const std::string info = ReadFile(entry.path()).value_or("");
      for (std::string_view line : Split(info, '\n')) {
        const std::string kind(TakeUntil(line, '_'));
        if ((kind == "prog" || kind == "map" || kind == "link") && TakeUntil(line, '\t') == "id:") {
          objects.push_back({"bpftool", kind, "show", "id", std::string(line)});
        }
      }
    }
    return objects;
  }

  ScratchDir dir_;
  UniqueFd orders_ = MakePipe("orders");
  UniqueFd pipe_;
  Child tenant_{Command{"sh", "-c", R"(exec "$@" <"$0")", dir_.Path("orders")} +
                Tenant("on-request")};
  std::optional<Child> nvtap_;
  uint64_t made_ = 0;
};

class FileFaults : public Faults, public testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(PlainAndCompressed, FileFaults, testing::Values("t.pcapng", "t.zst"),
                         [](const auto& run) { return run.index == 0 ? "Plain" : "Compressed"; });

// Far too few calls to fill a buffer, so only the flushes can have put them into the file.
TEST_P(FileFaults, SigkillLeavesTheCallsSoFarAndNothingInTheKernel) {
  const std::string path = dir_.Path(GetParam());
  Watch(Nvtap({"record", "-w", path}));
  for (int round = 0; round < 2; ++round) {
    MakeCalls(10);
    ASSERT_TRUE(WaitUntil([&] { return CallsIn(path) == made_; }));
  }
  const std::vector<Command> objects = KernelObjects();
  ASSERT_GT(objects.size(), 10);
  ASSERT_EQ(RunCommand(objects[0]).status, 0);
  EXPECT_EQ(Stop(SIGKILL).status, 128 + SIGKILL);

  const Outcome read = RunCommand(Nvtap({"read", "--json", path}));
  EXPECT_EQ(Finished(JsonLines(read.out)).size(), made_);
  EXPECT_THAT(Where(JsonLines(read.out), "type", "end"), IsEmpty());
  EXPECT_EQ(Says(read.err, "killed or still running"), path.ends_with(".zst")) << read;
  for (const Command& object : objects) {
    EXPECT_TRUE(WaitUntil([&] { return RunCommand(object).status != 0; })) << object[1];
  }
  MakeCalls(1);
}

TEST_P(FileFaults, AFullDiskEndsTheRunWithExactCounts) {
  Child disk({"unshare", "--mount", "sh", "-c",
              R"(mount -t tmpfs -o size=64k tmpfs "$0" && echo ready && exec sleep 600)",
              fs::path(dir_.Write("disk/x", "")).parent_path()});
  ASSERT_TRUE(WaitUntil([&] { return !disk.out().empty(); })) << disk.err();
  const std::string path = Cat("/proc/", disk.pid(), "/root", dir_.Path("disk/"), GetParam());
  Watch(Nvtap({"record", "-w", path}));
  ASSERT_TRUE(WaitUntil([&] {
    MakeCalls(200);
    return Says(nvtap_->err(), "No space left on device");
  }));
  const Outcome outcome = nvtap_->Wait();
  EXPECT_EQ(outcome.status, 2);

  const Outcome read = RunCommand(Nvtap({"read", "--json", path}));
  const std::vector<Json> lines = JsonLines(read.out);
  const std::vector<Json> calls = Finished(lines);
  ASSERT_THAT(calls, Not(IsEmpty()));
  EXPECT_EQ(calls.back().Number("args.in.hClient"), calls.size() - 1);
  const uint64_t all = NumberBefore(outcome.err, " records were not written");
  EXPECT_EQ(NumberBefore(outcome.err, Cat(" of ", all)), all - lines.size());
  EXPECT_GE(NumberBefore(outcome.err, " ioctls captured"), calls.size());
}

TEST_F(Faults, AStalledReaderIsNamedHoldsUpNoWorkloadAndCostsCountedEvents) {
  WatchIntoPipe({"trace", "--json"});
  AwaitStall();
  // Twice what the 64 MiB behind the rings hold, so the loss does not depend on who is faster.
  MakeCalls(600'000);
  // It counts the finished calls in place of passing them on.
  constexpr const char* kCounter = R"(/"type":"end"/ { end = NR }
                                      /^[{]"type":"ioctl"/ { calls += !/"in_flight"/; next }
                                      { print }
                                      END { print "{\"calls\":" calls \
                                                  ",\"after_end\":" (NR - end) "}" })";
  Child reader({"mawk", "-Winteractive", kCounter, dir_.Path("pipe")});
  ASSERT_TRUE(WaitUntil([&] { return Says(reader.out(), R"("type":"loss")"); }));
  pipe_.Reset();
  const Outcome outcome = Stop(SIGINT);
  EXPECT_EQ(outcome.status, 0) << outcome;

  const std::vector<Json> lines = JsonLines(reader.Wait().out);
  const uint64_t lost = NumberBefore(outcome.err, " events lost");
  EXPECT_GT(lost, 10'000);
  EXPECT_EQ(Where(lines, "type", "end").at(0).Number("lost"), lost);
  EXPECT_EQ(lines.back().Number("calls") + lost, made_);
  EXPECT_EQ(lines.back()["after_end"], "0");
}

TEST_F(Faults, AStalledReaderCannotKeepNvtapFromStopping) {
  WatchIntoPipe({"record", "-w", "-"});
  AwaitStall();
  // The first ends the capture, and the next the wait.
  ASSERT_TRUE(WaitUntil([&] {
    kill(nvtap_->pid(), SIGTERM);
    return Says(nvtap_->err(), "told to stop");
  }));
  const Outcome outcome = nvtap_->Wait();
  EXPECT_EQ(outcome.status, 2);
  std::string taken(4 << 20, 0);
  taken.resize(read(pipe_.get(), taken.data(), taken.size()));
  const size_t records = JsonLines(RunCommand(Nvtap({"read", "--json", "-"}), taken).out).size();
  const uint64_t all = NumberBefore(outcome.err, " records were not written");
  EXPECT_EQ(NumberBefore(outcome.err, Cat(" of ", all)), all - records);
}

TEST_F(Faults, ADeadWebhookCostsOnlyItsOwnAlerts) {
  // Bound, so that the port is the test's own, but never listening.
  const UniqueFd server(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  ASSERT_EQ(bind(server.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(getsockname(server.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);
  const std::string url = Cat("http://127.0.0.1:", ntohs(address.sin_port));
  const std::string policy =
      dir_.Write("policy", "version: 1\ncustom_rules: [{name: any-call, filter: 'type == ioctl'}]");
  Watch(Command{"env", "no_proxy=*"} +
        Nvtap({"detect", "--json", "--policy", policy, "--post", url, "-w", dir_.Path("t")}));
  MakeCalls(100);
  ASSERT_TRUE(WaitUntil([&] { return Says(nvtap_->err(), "cannot send alerts to " + url); }));
  MakeCalls(100);
  const Outcome outcome = Stop(SIGINT);
  EXPECT_EQ(outcome.status, 2);
  const std::vector<Json> alerts = JsonLines(outcome.out);
  EXPECT_EQ(Where(alerts, "rule", "any-call").back().Number("count"), made_);
  EXPECT_THAT(outcome.err,
              HasSubstr(Cat(alerts.size(), " of ", alerts.size(), " alerts did not reach ", url)));
  EXPECT_THAT(outcome.err, HasSubstr("200 ioctls captured, 0 events lost"));
  EXPECT_EQ(CallsIn(dir_.Path("t")), made_);
}

TEST(FailedStart, AnUnwritableFolderIsNamedBeforeTheCommandRuns) {
  const ScratchDir dir;
  const std::string folder = fs::path(dir.Write("locked/x", "")).parent_path();
  for (const Command& words : {Command{"record", "-w", folder + "/t"},
                               {"detect", "--evidence", folder},
                               {"trace", "--save-modules", folder}}) {
    const Outcome outcome =
        RunCommand(Command{"unshare", "--mount", "sh", "-c",
                           R"(mount -t tmpfs -o ro,mode=700 tmpfs "$0" && exec "$@")", folder} +
                   Nvtap(words) + kScenarioOptions + Command{"--", "touch", dir.Path("ran")});
    EXPECT_EQ(outcome.status, 2) << words[1];
    EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr(folder), HasSubstr("Read-only file system")));
    EXPECT_FALSE(fs::remove(dir.Path("ran"))) << words[1];
  }
}

// These are found out only after the file is open, some of them after the hooks are in place.
TEST(FailedStart, LeavesAnOldTraceAsItWasAndMakesNoNewOne) {
  const ScratchDir dir;
  const std::string no_program = dir.Write("script", "#!/no/such/interpreter\n");
  fs::permissions(no_program, fs::perms::owner_all);
  const std::pair<std::string, Command> failures[] = {
      {"record", {"--", no_program}},
      {"detect", {"--", no_program}},
      {"record", {"--xids", dir.Path("no-log"), "--", "true"}},
      {"trace", {"--objects", "--at", "teatime", "--", "true"}}};
  for (const auto& [command, options] : failures) {
    for (const std::string& path : {dir.Write("old.zst", "precious"), dir.Path("new")}) {
      const Outcome outcome =
          RunCommand(Nvtap({command, "--force", "-w", path}) + kScenarioOptions + options);
      EXPECT_EQ(outcome.status, 2) << outcome;
    }
    EXPECT_EQ(Contents(dir.Path("old.zst")), "precious") << command << options[0];
    EXPECT_FALSE(fs::remove(dir.Path("new"))) << command << options[0];
  }
}

}  // namespace
}  // namespace nvtap
