// A CUDA program to trace. It needs libcuda at run time, and no CUDA toolkit to be built.

#include <cstdio>
#include <thread>
#include <vector>

#include "tools/workload/script.h"
#include "tools/workload/workload.h"

namespace nvtap {
namespace {

constexpr std::string_view kDefaultScript = "context alloc:64M module launch";
constexpr uint64_t kMaxThreads = 64;
constexpr int kStepFailed = 1;
constexpr int kBadUsage = 2;

void PrintHelp() {
  const std::string help = Cat(
      "usage: nvtap-workload [--threads N] [STEP...]\n\n"
      "Initialises CUDA, runs the steps, and frees what they left. It prints a JSON line for each\n"
      "thing that it does. With --threads, each of N threads runs all the steps.\n"
      "The default steps are: ",
      kDefaultScript, "\n\n", StepHelp(),
      "\nSIZE may end in K, M or G. PLACE is a GPU's number or cpu. GPUs, contexts and\n"
      "allocations each count from 0.\n\n"
      "Example: nvtap-workload context:0 context:1 managed:8M prefetch:0 peer:0\n");
  std::fputs(help.c_str(), stdout);
}

int Fail(const absl::Status& status, int exit_status) {
  std::fprintf(stderr, "nvtap-workload: %s\n", Message(status).c_str());
  return exit_status;
}

int Main(std::vector<std::string_view> words) {
  uint64_t thread_count = 1;
  if (!words.empty() && (words[0] == "--help" || words[0] == "-h")) {
    PrintHelp();
    return 0;
  }
  if (!words.empty() && words[0] == "--threads") {
    thread_count = words.size() > 1 ? ParseNumber(words[1]).value_or(0) : 0;
    if (thread_count == 0 || thread_count > kMaxThreads) {
      return Fail(Error("--threads takes a number from 1 to ", kMaxThreads), kBadUsage);
    }
    words.erase(words.begin(), words.begin() + 2);
  }
  if (words.empty()) words = Split(kDefaultScript);
  std::vector<Step> steps;
  for (const std::string_view word : words) {
    const absl::StatusOr<Step> step = ParseStep(word);
    if (!step.ok()) return Fail(step.status(), kBadUsage);
    steps.push_back(*step);
  }

  if (const absl::Status started = StartCuda(); !started.ok()) return Fail(started, kStepFailed);
  std::vector<absl::Status> outcomes(thread_count);
  {
    std::vector<std::jthread> others;
    for (size_t i = 1; i < thread_count; ++i) {
      others.emplace_back([&, i] { outcomes[i] = RunScript(steps); });
    }
    outcomes[0] = RunScript(steps);
  }
  for (const absl::Status& outcome : outcomes) {
    if (!outcome.ok()) return Fail(outcome, kStepFailed);
  }
  return 0;
}

}  // namespace
}  // namespace nvtap

int main(int argc, char** argv) { return nvtap::Main({argv + 1, argv + argc}); }
