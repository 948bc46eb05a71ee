// What every command owes a terminal and a pipe.

#include <csignal>

#include "tests/tools/viewers/traces.h"

namespace nvtap {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class TerminalTest : public testing::Test {
 protected:
  std::string OnTerminal(const std::string& arguments, const std::string& variables = "") const {
    const std::string line = Cat("cd '", dir_.Path(), "'; TERM=xterm NO_COLOR= ", variables, " '",
                                 BuildPath("bin/nvtap"), "' ", arguments);
    return RunCommand({"script", "-qc", line, "/dev/null"}).out;
  }

  ScratchDir dir_;
  const std::string log_ = dir_.Write("log", Cat(kLogHeader, FailedFree()));
};

TEST_F(TerminalTest, LongReadsShowProgressAndLeaveNoTraceOfIt) {
  std::string text(kLogHeader);
  const std::string line = FailedFree(Cat(R"("unknown":")", std::string(1 << 20, 'x'), "\","));
  for (int i = 0; i < 17; ++i) text += line;
  const std::string path = dir_.Write("long", text);
  for (const char* command : {"read long --summary", "export long -o out", "diff long log",
                              "detect long", "learn long -o policy"}) {
    const std::string screen = OnTerminal(command);
    EXPECT_THAT(screen, ContainsRegex(R"(reading \[[# ]{24}\] [0-9]+ of 17 MiB)")) << command;
    EXPECT_THAT(screen, Not(ContainsRegex("of 17 MiB([^\r]|\r[^\x1b]|$)"))) << command;
  }
  EXPECT_THAT(OnTerminal("read long --summary | cat"), Not(HasSubstr("reading [")));
  EXPECT_EQ(RunCommand(Nvtap({"read", path, "--summary"})).err, "");
}

TEST_F(TerminalTest, NoColorIsObeyed) {
  dir_.Write("other", kLogHeader);
  for (const char* command : {"read log", "read log --summary", "diff log other"}) {
    EXPECT_THAT(OnTerminal(command), HasSubstr("\033[")) << command;
    EXPECT_THAT(OnTerminal(command, "NO_COLOR=1"), Not(HasSubstr("\033["))) << command;
  }
}

// Also where SIGPIPE is ignored, as under systemd and Python.
TEST_F(TerminalTest, AClosedPipeEndsQuietly) {
  const std::string example = SourcePath("examples/workload.pcapng.zst");
  for (const Command& command :
       {Nvtap({"read", example}), Nvtap({"read", example, "-w", "-"}),
        Nvtap({"export", example, "-o", "-"}), Nvtap({"diff", example, log_}),
        Nvtap({"abi", "list"}), Nvtap({"trace"}) + kScenarioOptions + Command{"--", "true"},
        Nvtap({"record", "-w", "-"}) + kScenarioOptions + Command{"--", "true"}}) {
    for (const char* action : {"-", "''"}) {
      const std::string script = Cat("trap ", action, R"( PIPE; exec > >(:); wait $!; "$@")");
      const Outcome outcome = RunCommand(Command{"bash", "-c", script, "bash"} + command);
      EXPECT_EQ(outcome.status, 128 + SIGPIPE) << command[1];
      EXPECT_THAT(outcome.err, Not(ContainsRegex("pipe|cannot"))) << command[1];
    }
  }
}

}  // namespace
}  // namespace nvtap
