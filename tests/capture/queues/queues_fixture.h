#ifndef NVTAP_TESTS_CAPTURE_QUEUES_QUEUES_FIXTURE_H_
#define NVTAP_TESTS_CAPTURE_QUEUES_QUEUES_FIXTURE_H_

#include <gtest/gtest.h>

#include <map>
#include <thread>

#include "tests/capture/live.h"
#include "tests/support/standin.h"

namespace nvtap {

using Counts = std::map<std::string, int>;

inline constexpr char kEndOfKnownWork[] = R"("kernel":"large")";

// In a launch loop, each launch is a push.
inline uint64_t AccountedIn(const std::vector<Json>& lines) {
  uint64_t pushes = Where(lines, "op", "kernel.launch").size();
  for (const char* op : {"channel.pushes", "channel.loss"}) {
    for (const Json& line : Where(lines, "op", op)) pushes += line.Number("pushes");
  }
  return pushes;
}

inline uint64_t BytesCopied(const std::vector<Json>& lines, const char* direction) {
  uint64_t bytes = 0;
  for (const Json& copy : Where(lines, "direction", direction)) bytes += copy.Number("bytes");
  return bytes;
}

inline void Await(const Child& run, const std::function<bool()>& is_done) {
  EXPECT_TRUE(WaitUntil([&] { return run.HasEnded() || is_done(); }) && is_done()) << run.err();
}

inline Command Python(const std::string& job) {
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
      return AccountedIn(WholeJsonLines(run.out())) >= launches;
    });
  }
  // The job prints "ready" and waits for its last file but one. It ends with a grid of height 77.
  std::vector<Json> Join(const Command& stand_in, const Command& job) {
    const ScratchDir dir;
    return JoinWhen("ready", stand_in, job + Command{dir.Path("join"), dir.Path("go")}, dir,
                    ",77,");
  }
  // The job prints `ready`, and then waits in turn for the files "join" and "go" in `dir`.
  std::vector<Json> JoinWhen(const std::string& ready, const Command& stand_in, const Command& job,
                             const ScratchDir& dir, const std::string& awaited) {
    const char* script = R"(log=$1 ready=$2 words=$3; shift 3
        "${@:1:words}" >"$log" &
        until grep -qs "$ready" "$log"; do sleep 0.02; done
        exec "${@:words+1}" --pid $!)";
    Child run(stand_in +
              Command{"bash", "-c", script, "bash", dir.Path("log"), ready, Cat(job.size())} + job +
              Tracer());
    Await(run, [&] { return Says(run.err(), "ran before the capture"); });
    // The first search is not reported.
    std::this_thread::sleep_for(std::chrono::seconds(1));
    dir.Write("join", "");
    Await(run, [&] { return Says(run.out(), awaited); });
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

}  // namespace nvtap

#endif  // NVTAP_TESTS_CAPTURE_QUEUES_QUEUES_FIXTURE_H_
