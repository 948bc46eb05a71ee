#include "detect/explain/stuck_threads.h"

#include <algorithm>
#include <cstring>

#include "detect/explain/stuck_channels.h"

namespace nvtap::explain {
namespace {

using enum Wait::Place;

constexpr uint64_t kStuckAfterNs = 1'000'000'000;

bool LibcudaCalls(std::string_view function, const Stack* stack) {
  if (stack == nullptr) return false;
  const auto in_libcuda = std::ranges::find_if(*stack, IsInLibcuda);
  return in_libcuda != stack->end() &&
         std::any_of(stack->begin(), in_libcuda,
                     [&](const Frame& frame) { return frame.function.ends_with(function); });
}

std::string_view AdviceFor(const Wait& wait, const Stack* stack, const graph::Process& process) {
  const Wait::Place place = wait.place;
  if (wait.tries != 0) {
    return "The driver answers so while a debugger has halted the GPU, and from a suspend until "
           "its resume. Look for cuda-gdb on this GPU, and run `dmesg | nvtap explain -`.";
  }
  if (wait.compiles) {
    return "Code that was not built for this GPU can take minutes to compile. Install a build for "
           "this GPU, or let later runs reuse the result: put CUDA_CACHE_PATH in a lasting folder, "
           "and raise CUDA_CACHE_MAXSIZE.";
  }
  if (place == kCuda && (LibcudaCalls("recvmsg", stack) || LibcudaCalls("connect", stack))) {
    return "It waits for a daemon, usually that of MPS, which serves one user at a time. Read its "
           "control.log and server.log, and check CUDA_MPS_PIPE_DIRECTORY.";
  }
  if (place == kCuda && LibcudaCalls("nanosleep", stack)) {
    return "It pauses, perhaps between tries of a call that the driver refuses. --duration 15 "
           "shows that call.";
  }
  if (place != kDriver && HasStuckChannels(process))
    return "Work on the GPU is stuck, so start with the first finding about a channel.";
  if (place == kCuda && wait.spins) {
    return "It spins until earlier work on the GPU is done, as when a queue is full, so the cause "
           "lies before this call. --queues shows after which kernel the GPU is stuck.";
  }
  if (place == kCuda && wait.sleeps) {
    return "It sleeps until the GPU has done its work, or another thread lets go of a lock. "
           "--queues shows whether the GPU is stuck, and after which kernel.";
  }
  if (place == kGpu) {
    return "Its work has not finished: --queues shows where that stands, and "
           "CUDA_LAUNCH_BLOCKING=1 makes the stack show the launch. In a job on several GPUs, "
           "explain the other processes too, since a collective waits for all.";
  }
  if (place == kDriver) {
    return "Run `dmesg | nvtap explain -` for errors of the GPU, and `nvtap explain` alone to see "
           "whether other processes are stuck too.";
  }
  return "It may wait for another thread or for room to launch, or libcuda may be compiling PTX. "
         "--stacks shows which.";
}

Finding Describe(const Wait& wait, const graph::Process& process, int signal) {
  const RecordHeader& header = wait.call.header;
  Finding finding{.kind = Kind::kStuck};
  finding.Place(header);
  finding.time_ns = wait.since_ns;
  finding.stack = RecentStacks::Between(wait.since_ns.value_or(0), UINT64_MAX, header.tid, process);
  finding.advice = AdviceFor(wait, finding.stack.get(), process);
  const std::string function =
      Printable(wait.function.empty() && finding.stack != nullptr ? CudaFunctionIn(*finding.stack)
                                                                  : wait.function);

  finding.message = Cat(header.tid != 0 ? Cat("Thread ", header.tid) : "A thread",
                        signal != 0 ? " had" : " has", " been ");
  if (wait.place == kGpu) {
    finding.message += Cat("waiting for the GPU", function.empty() ? "" : " in ", function);
    finding.evidence = {
        Cite(header, Cat("the first of ", wait.polls, " polls, one each second, with ",
                         wait.call.command.name))};
  } else if (wait.tries != 0) {
    finding.message += Cat("told by the driver to retry ", wait.name(),
                           function.empty() ? "" : " from ", function, ",");
    finding.evidence = {
        Cite(header, Cat(CallWords(wait.call), " = ", ResultText(wait.call),
                         wait.tries == 1 ? "" : Cat(", the first of ", wait.tries, " tries")))};
  } else if (wait.place == kDriver) {
    const std::string_view name = wait.name();
    finding.message += Cat("blocked in the driver, in ", name == "unknown" ? "an ioctl" : name,
                           function.empty() ? "" : " from ", function, ",");
    finding.evidence = {Cite(header, Cat(CallWords(wait.call), " did not return"))};
  } else if (wait.compiles && wait.function.empty()) {
    finding.message += "compiling PTX";
    finding.evidence = {Cite(header, "it was first seen in libcuda's compiler")};
  } else {
    finding.message +=
        Cat(wait.compiles ? "compiling PTX in " : "in ", function.empty() ? "libcuda" : function);
    finding.evidence = {
        Cite(header, Cat(function.empty() ? "the call" : function, " did not return"))};
  }
  finding.message +=
      wait.ns != 0 ? Cat(" for at least ", TimeWords(wait.ns)) : " since its last line";
  if (signal != 0) finding.message += Cat(" when ", SignalWords(signal), " ended the process");
  finding.message += '.';

  JsonMembers members = finding.Members();
  members.Number("wait_ns", wait.ns, wait.ns != 0);
  members.Name("waits_for", wait.place == kGpu ? "gpu" : wait.place == kDriver ? "driver" : "cuda");
  members.Text("function", function);
  members.Name("request", wait.place == kDriver ? wait.call.command.request : "");
  members.Name("name", wait.place == kDriver ? wait.call.command.name : "");
  return finding;
}

}  // namespace

void AddWaitWithoutCall(Finding& finding, uint64_t wait_ns, std::string_view waits_for) {
  JsonMembers members = finding.Members();
  members.Number("wait_ns", wait_ns);
  members.Name("waits_for", waits_for);
  for (const char* key : {"function", "request", "name"}) members.Name(key, "");
}

bool HasLasted(const Wait& wait) {
  // One poll is also what a kernel that runs for a second leaves.
  if (wait.place == kGpu && wait.function.empty()) return wait.polls >= 2;
  // Nothing says when these began, or how long after them their log ended.
  return wait.ns >= kStuckAfterNs || (wait.call.header.flags & (kNoEntry | kNoPayload)) != 0;
}

void FindStuckThreads(const std::vector<Wait>& waits, const std::optional<Finding>& host_function,
                      const graph::Process& process, int signal, std::vector<Finding>& findings) {
  const auto waits_for_work = [](const Wait& wait) {
    return HasLasted(wait) && wait.place != kDriver && !wait.compiles;
  };
  if (host_function && (std::ranges::any_of(waits, waits_for_work) || HasStuckChannels(process)))
    findings.push_back(*host_function);
  for (const Wait& wait : waits) {
    if (!HasLasted(wait)) continue;
    findings.push_back(Describe(wait, process, signal));
    if (host_function && waits_for_work(wait))
      findings.back().advice =
          Cat("Start with the host function of thread ", host_function->tid, ".");
  }
}

std::optional<Stop> Stop::Of(const Record& record, const Fact& fact) {
  if (fact.kind() != "stopped") return std::nullopt;
  return Stop{record.header(),
              fact.Text("by") == "signal"     ? By::kSignal
              : fact.Text("by") == "debugger" ? By::kDebugger
              : fact.Text("by") == "exit"     ? By::kExit
                                              : By::kFreezer,
              fact.Number("duration_ns").value_or(0)};
}

// The fact comes each second for as long as it holds.
bool Stop::HoldsAt(uint64_t end_ns) const {
  return end_ns <= header.time_ns + kStuckAfterNs * 3 / 2;
}

Finding Stop::Describe() const {
  constexpr std::pair<const char*, const char*> kWords[] = {
      {"stopped by a signal",
       "Resume it with `fg` or `kill -CONT`. Ctrl-Z stops a job, and so does reading the terminal "
       "in the background."},
      {"held by a debugger",
       "Let it go on, or detach. TracerPid in its /proc/PID/status names the debugger."},
      {"frozen with its cgroup",
       "Thaw it, as with `docker unpause` or `scontrol resume`. `nvtap detect --enforce` freezes "
       "too."},
      {"stuck in its exit",
       "No signal can end it. Its thread's /proc/PID/task/TID/stack shows whether the driver "
       "holds it, and `dmesg | nvtap explain -` why. The GPU may need a reset."}};
  const auto& [state, advice] = kWords[static_cast<size_t>(by)];
  Finding finding{
      .kind = Kind::kStuck,
      .message = Cat("The process has been ", state, " for at least ", TimeWords(ns), "."),
      .evidence = {Cite(header, Cat("thread ", header.tid, " cannot run"))},
      .advice = advice};
  finding.Place(header);
  AddWaitWithoutCall(finding, ns, by == By::kExit ? "exit" : "resume");
  return finding;
}

}  // namespace nvtap::explain
