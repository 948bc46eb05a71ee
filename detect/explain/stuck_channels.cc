#include "detect/explain/stuck_channels.h"

#include <algorithm>

#include "decoder/print/queue_lines.h"
#include "decoder/summary/queue_totals.h"
#include "detect/explain/host_function.h"

namespace nvtap::explain {
namespace {

using Stall = QueueTotals::Stall;
using Stalls = decltype(QueueTotals::stalls);

constexpr char kLazyLoading[] =
    " Loading a kernel, as at its first launch, makes later work wait for all streams; "
    "CUDA_MODULE_LOADING=EAGER avoids most of that.";

// The channel that it waits for, if that is stuck too.
const Stall* BlockerOf(const Stall& stall, const Stalls& stalls) {
  const auto other = stalls.find(stall.event.other_channel);
  return other != stalls.end() ? &other->second : nullptr;
}

// Where the waits lead: to one channel, or to a circle, which is given from its lowest channel on.
std::vector<const Stall*> CauseOf(const Stall& stall, const Stalls& stalls) {
  std::vector<const Stall*> path = {&stall};
  while (const Stall* next = BlockerOf(*path.back(), stalls)) {
    if (const auto again = std::ranges::find(path, next); again != path.end()) {
      path.erase(path.begin(), again);
      const auto channel_of = [](const Stall* each) { return each->event.channel; };
      std::ranges::rotate(path, std::ranges::min_element(path, {}, channel_of));
      return path;
    }
    path.push_back(next);
  }
  return {path.back()};
}

std::string_view AdviceOn(WaitTarget target) {
  if (target == WaitTarget::kChannel) return "Look at that channel, since this one only waits.";
  if (target == WaitTarget::kMemory) {
    return "Look for the code that should write the value. Another stream cannot if it shares this "
           "channel, which a higher CUDA_DEVICE_MAX_CONNECTIONS makes rarer.";
  }
  if (target == WaitTarget::kHost) return kAdviceOnHostFunction;
  return "A kernel or a copy runs long, or never ends. Look for a loop, or a wait for another "
         "stream or GPU. In a job on several GPUs, explain the other processes too.";
}

uint64_t LengthOf(const Stall& stall, uint64_t end_ns) {
  return std::max(stall.event.duration_ns, end_ns - std::min(end_ns, stall.since_ns));
}

std::string BacklogOf(const Stall& stall, uint64_t end_ns) {
  return Cat(stall.event.amount, stall.event.amount == 1 ? " push is" : " pushes are",
             " left, and none has finished for at least ", TimeWords(LengthOf(stall, end_ns)));
}

Finding Describe(const Stall& stall, uint64_t end_ns) {
  const WaitTarget target{stall.event.detail};
  Finding finding{.kind = Kind::kStuck,
                  .message = Cat("On the GPU, ", stall.Text(), "."),
                  .evidence = {BacklogOf(stall, end_ns)},
                  .advice = std::string(AdviceOn(target)),
                  .time_ns = stall.since_ns};
  JsonMembers members = finding.Members();
  members.Number("wait_ns", LengthOf(stall, end_ns));
  members.Name("waits_for", "gpu");
  members.Number("channel", stall.event.channel);
  members.Name("on", NameOf(target));
  return finding;
}

// It is no proof of a deadlock, since no queue shows what the CPU will write.
Finding DescribeCircle(const std::vector<const Stall*>& circle, uint64_t end_ns) {
  Finding finding = Describe(*circle[0], end_ns);
  finding.message = "On the GPU, channels";
  finding.evidence.clear();
  for (const Stall* stall : circle) {
    const char* before = stall == circle[0] ? " " : stall == circle.back() ? " and " : ", ";
    finding.message += Cat(before, stall->event.channel);
    finding.evidence.push_back(Cat(stall->Text(), "; ", BacklogOf(*stall, end_ns)));
  }
  finding.message += " wait for each other.";
  finding.advice =
      Cat("This is a deadlock, unless the CPU or another GPU is to write a value that one of them "
          "waits for.",
          kLazyLoading);
  return finding;
}

}  // namespace

bool HasStuckChannels(const graph::Process& process) {
  const QueueTotals* queues = process.attachments.Find<QueueTotals>();
  return queues != nullptr && !queues->stalls.empty();
}

void FindStuckChannels(const graph::Process& process, uint64_t end_ns,
                       std::vector<Finding>& findings) {
  if (!HasStuckChannels(process)) return;
  const Stalls& stalls = process.attachments.Find<QueueTotals>()->stalls;
  std::vector<Finding> held_up;
  for (const auto& [channel, stall] : stalls) {
    const std::vector<const Stall*> cause = CauseOf(stall, stalls);
    if (std::ranges::count(cause, &stall) == 0) {
      held_up.emplace_back(Describe(stall, end_ns)).advice =
          Cat("Start with channel ", cause[0]->event.channel, ", since this one only waits.");
    } else if (cause.size() == 1) {
      Finding& finding = findings.emplace_back(Describe(stall, end_ns));
      const auto waits_for_it = [&](const auto& each) {
        return BlockerOf(each.second, stalls) == cause[0];
      };
      if (std::ranges::any_of(stalls, waits_for_it)) finding.advice += kLazyLoading;
    } else if (cause[0] == &stall) {
      findings.push_back(DescribeCircle(cause, end_ns));
    }
  }
  std::ranges::move(held_up, std::back_inserter(findings));
}

}  // namespace nvtap::explain
