#ifndef NVTAP_TESTS_TOOLS_EXPLAIN_EXPLAINED_H_
#define NVTAP_TESTS_TOOLS_EXPLAIN_EXPLAINED_H_

#include <gmock/gmock.h>

#include "base/text.h"
#include "tests/support/container.h"
#include "tests/support/files.h"
#include "tests/support/json.h"
#include "tests/support/standin.h"

namespace nvtap {

inline constexpr uint64_t kSecondNs = 1'000'000'000;
inline constexpr uint64_t kGiB = 1 << 30;

inline Command Nvtap(const Command& arguments) {
  return Command{BuildPath("bin/nvtap")} + arguments;
}

inline std::string JobPath() { return SourcePath("tests/field/programs/cuda_job.py"); }

inline Command Job(const Command& arguments) {
  return Command{"/usr/bin/python3", JobPath()} + arguments;
}

inline Command Explain(const Command& job) { return Nvtap({"explain", "--json", "--"}) + job; }

// Runs where the node's libcuda is found.
inline Command On(const TestNode& node) {
  return node.Enter() + Command{"env", "LD_LIBRARY_PATH=" + NvidiaFolder(node.driver())};
}

// `run` is of `nvtap explain --json`, whose exit status must fit.
inline std::vector<Json> FindingsOf(const Outcome& run) {
  std::vector<Json> findings = JsonLines(run.out);
  EXPECT_EQ(run.status, findings.empty() ? 0 : 1) << run.out << run;
  return findings;
}

// The values of one key of each frame.
inline std::vector<std::string> Frames(const Json& line, const std::string& key) {
  std::vector<std::string> values;
  for (size_t i = 0; line[Cat("stack.", i, ".library")] != "absent"; ++i) {
    values.push_back(line[Cat("stack.", i, ".", key)]);
  }
  return values;
}

// "function:line" for each frame in the Python job's file.
inline std::vector<std::string> JobFrames(const Json& line) {
  std::vector<std::string> frames;
  for (size_t i = 0; i < Frames(line, "file").size(); ++i) {
    const std::string at = Cat("stack.", i, ".");
    if (line[at + "file"].ends_with("/cuda_job.py")) {
      frames.push_back(Cat(line[at + "function"], ":", line[at + "line"]));
    }
  }
  return frames;
}

// The same for the line of the job's source that has `text`.
inline std::string JobFrame(std::string_view function, std::string_view text) {
  const std::string source = Contents(JobPath());
  const std::string_view before = std::string_view(source).substr(0, source.find(text));
  return Cat(function, ":", std::ranges::count(before, '\n') + 1);
}

inline std::vector<std::string> FramesOfExhaust() {
  return {JobFrame("allocate", "# allocates"), JobFrame("größe_wählen", "# chooses"),
          JobFrame("exhaust", "# sorts"), JobFrame("<module>", "globals()[sys")};
}

inline void ExpectTheLineOfFreedCode(const Command& forget) {
  const std::vector<Json> findings = FindingsOf(RunCommand(
      UnderLibcuda() + Nvtap({"explain", "--json", "--"}) + forget + Command{StopScript("$PPID")}));
  ASSERT_THAT(findings, testing::SizeIs(1));
  EXPECT_THAT(JobFrames(findings[0]),
              testing::ElementsAre(JobFrame("allocate", "# allocates"), "<module>:7",
                                   JobFrame("forget", "30 * 1024 * MIB"),
                                   JobFrame("<module>", "globals()[sys")));
}

// The number after `word`, once the child has printed its line.
inline std::string AwaitNumber(const Child& child, std::string_view word) {
  // Unbuffered, Python writes a line in pieces.
  const auto has_whole_line = [&] {
    const std::string so_far = child.out();
    return so_far.find('\n', so_far.find(word)) != std::string::npos;
  };
  EXPECT_TRUE(WaitUntil(has_whole_line)) << child.err();
  const std::string out = child.out();
  const size_t start = out.find_first_of("0123456789", out.find(word));
  return out.substr(start, out.find_first_not_of("0123456789", start) - start);
}

}  // namespace nvtap

#endif  // NVTAP_TESTS_TOOLS_EXPLAIN_EXPLAINED_H_
