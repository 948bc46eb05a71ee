#include "service/enforcement/enforcer.h"

#include <sys/syscall.h>

#include <algorithm>
#include <csignal>

#include "absl/time/clock.h"
#include "host/containers/containers.h"
#include "host/proc/lineage.h"
#include "service/enforcement/held_cgroup.h"

namespace nvtap {

absl::StatusOr<Enforcer> Enforcer::Open(const std::string& host_root) {
  RETURN_IF_ERROR(HeldCgroup::CheckWritable(host_root));
  ASSIGN_OR_RETURN(RootFolder own_root, RootFolder::Open("/"));
  return Enforcer(host_root, std::move(own_root));
}

bool Enforcer::StartedAt(uint32_t pid, std::optional<uint64_t> start_ns) const {
  const std::optional<ProcessOrigin> origin = ReadOrigin(own_root_, pid);
  return origin && start_ns && origin->start_ticks == TicksAt(*start_ns - BootEpochNs());
}

absl::StatusOr<std::string_view> Enforcer::ActOnContainer(Alert& alert,
                                                          const std::string& cgroup) const {
  const std::vector<HeldCgroup> candidates = HeldCgroup::Open(host_root_, cgroup);
  for (const HeldCgroup& held : candidates) {
    const std::vector<uint32_t> pids = held.Pids();
    if (std::ranges::count(pids, getpid()) != 0) return "nvtap itself runs in it";
    // An engine may give the path to a later container, which has neither of these processes.
    const bool is_same = std::ranges::any_of(pids, [&](uint32_t pid) {
      return (pid == alert.process.pid && StartedAt(pid, alert.process.start_ns)) ||
             StartedAt(pid, alert.container.start_ns);
    });
    if (!is_same && (pids.empty() || !held.HasId(alert.process.cgroup_id))) continue;
    const bool freezes = alert.action->kind == Remedy::Kind::kFreeze;
    RETURN_IF_ERROR(freezes ? held.Freeze() : held.Kill());
    if (freezes) alert.action->undo = held.ThawCommand();
    return "";
  }
  return candidates.empty() ? "it has ended, or nvtap's mounts do not show its cgroup"
                            : "it has ended";
}

absl::StatusOr<std::string_view> Enforcer::ActOnProcess(Alert& alert,
                                                        const std::string& cgroup) const {
  const uint32_t pid = alert.process.pid;
  // What is checked after this holds for the descriptor's process, or else that one has ended.
  const UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  const auto has_it = [pid](const HeldCgroup& held) {
    return std::ranges::count(held.Pids(), pid) != 0;
  };
  if (!process.valid() || !StartedAt(pid, alert.process.start_ns) ||
      std::ranges::none_of(HeldCgroup::Open(host_root_, cgroup), has_it)) {
    return "it has ended, or is outside nvtap's PID namespace";
  }
  const bool freezes = alert.action->kind == Remedy::Kind::kFreeze;
  if (syscall(SYS_pidfd_send_signal, process.get(), freezes ? SIGSTOP : SIGKILL, nullptr, 0) != 0) {
    return SystemError("cannot signal process ", pid);
  }
  if (freezes) alert.action->undo = Cat("kill -CONT ", pid);
  return "";
}

void Enforcer::Act(Alert& alert, const std::string& cgroup) {
  Action& action = *alert.action;
  const Clock::time_point now = Clock::now();
  while (!deeds_.empty() && now - deeds_.front().time >= std::chrono::minutes(1))
    deeds_.pop_front();
  const size_t own = std::ranges::count(deeds_, alert.container.id, &Deed::container);

  const absl::StatusOr<std::string_view> held_back =
      deeds_.size() >= kMaxActions || own >= kMaxActionsPerContainer
          ? std::string_view("the limit on actions in a minute is reached")
      : action.target == Remedy::Target::kContainer ? ActOnContainer(alert, cgroup)
                                                    : ActOnProcess(alert, cgroup);
  using enum Action::Outcome;
  action.outcome = !held_back.ok() ? kFailed : held_back->empty() ? kDone : kWithheld;
  action.reason = held_back.ok() ? std::string(*held_back) : Message(held_back.status());
  if (action.outcome != kDone) return;
  action.time_ns = absl::GetCurrentTimeNanos();
  deeds_.push_back({now, alert.container.id});
}

}  // namespace nvtap
