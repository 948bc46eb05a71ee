#include "capture/driver_events/xid_watch.h"

#include <sys/stat.h>

#include <deque>

#include "base/bounded_map.h"
#include "capture/sequencer.h"
#include "host/driver/driver.h"
#include "host/driver/xid_source.h"
#include "trace/driver_log.h"

namespace nvtap {
namespace {

constexpr size_t kMaxProcesses = 1 << 15;
// The driver's clean-up after a process can raise Xids that name it.
constexpr uint64_t kRememberEndedNs = 10'000'000'000;

bool IsInHostPidNamespace() {
  constexpr ino_t kFirstPidNamespace = 0xeffffffc;  // PROC_PID_INIT_INO
  struct stat facts {};
  return stat("/proc/self/ns/pid", &facts) != 0 || facts.st_ino == kFirstPidNamespace;
}

class XidWatch : public Extension {
 public:
  explicit XidWatch(const CaptureOptions& options) : options_(options) {}

  absl::Status Start(const ExtensionContext& context) override {
    context_.emplace(context);
    log_.emplace(context.catalog, [this](DriverReport report) {
      held_.push_back({std::move(report.fact), report.line.clock_ns.value_or(0),
                       TaskOf({.pid = report.pid, .comm = report.comm})});
    });
    RETURN_IF_ERROR(Open());
    // What is there already is from before the capture, but may hold the only line with a UUID.
    if (source_ != nullptr) source_->Read([this](const auto& line) { log_->LearnUuid(line.text); });
    return absl::OkStatus();
  }

  void Take(const EventHead& head, Bytes event) override {
    const bool ends = head.kind == kEventExit;
    if (source_ == nullptr || (head.kind != kEventOpen && !ends) || head.phase != kPhaseWhole) {
      return;
    }
    const EventTask task = Load<Event>(event.data()).task;
    processes_.Put(task.pid, {task, ends ? head.time_ns : 0}, {task.cgroup_id});
  }

  // An Xid waits until every call that was under way at its time is in the trace, if only as one
  // that is in flight.
  void Tick(uint64_t now_ns) override {
    Collect(now_ns);
    while (!held_.empty() && held_.front().time_ns + kInFlightAfterNs <= now_ns) WriteOldest();
    if (now_ns < next_sweep_ns_) return;
    next_sweep_ns_ = now_ns + kRememberEndedNs / 10;
    processes_.EraseIf([&](uint32_t /*pid*/, const Process& process) {
      return process.ended_ns != 0 && process.ended_ns + kRememberEndedNs <= now_ns;
    });
  }

  void Detach() override { Collect(context_->tracer.NowNs(), true); }

  void Finish(uint64_t /*now_ns*/) override {
    if (log_) log_->Finish();
    while (!held_.empty()) WriteOldest();
  }

 private:
  struct Process {
    EventTask task{};
    uint64_t ended_ns = 0;
  };
  struct Held {
    FactBuilder fact;
    uint64_t time_ns;
    EventTask task;
  };

  absl::Status Open() {
    const std::string& choice = options_.xids;
    if (choice != "auto") {
      ASSIGN_OR_RETURN(source_, choice == "tracepoint" ? XidSource::OpenTracepoint()
                                                       : XidSource::OpenKernelLog(choice));
      return absl::OkStatus();
    }
    // This machine's Xids have nothing to do with devices that are only pretended.
    if (!options_.devices.empty() || FindStandIn(ReadFile("/proc/self/mountinfo").value_or(""))) {
      return absl::OkStatus();
    }
    // The log comes first, since only it names the process and the MIG instance.
    absl::StatusOr<std::unique_ptr<XidSource>> source = XidSource::OpenOwnKernelLog();
    const absl::Status log_status = source.status();
    if (!source.ok()) source = XidSource::OpenTracepoint();
    if (source.ok()) {
      source_ = *std::move(source);
    } else {
      Warn("not-seen", Cat("Xids are not recorded: ", Message(log_status),
                           "; nvtap needs CAP_SYSLOG, or pass --xids off"));
    }
    return absl::OkStatus();
  }

  void Collect(uint64_t now_ns, bool is_last = false) {
    if (source_ == nullptr) return;
    const bool whole = source_->Read(
        [&](DriverLine line) {
          line.clock_ns = now_ns;
          log_->Take(line, context_->driver_version);
        },
        is_last);
    log_->Expire(now_ns);
    if (!whole && !std::exchange(warned_of_overrun_, true)) {
      Warn("overwritten",
           "the kernel log was overwritten before it was read, so Xids may be missing");
    }
  }

  void Warn(std::string_view problem, const std::string& message) {
    context_->records.WriteFact(HealthFact("xids", problem, message), context_->tracer.NowNs());
    options_.warn(message);
  }

  EventTask TaskOf(const Xid& xid) const {
    if (xid.pid == 0 || (xid.pid & NVTAP_HOST_ID) != 0) return {};
    const uint32_t pid = xid.pid | (in_host_namespace_ ? 0 : NVTAP_HOST_ID);
    const Process* known = processes_.Peek(pid);
    EventTask task = known != nullptr ? known->task : EventTask{.pid = pid};
    if (!xid.comm.empty()) {
      char comm[16];
      SetText(comm, xid.comm);
      std::memcpy(task.comm, comm, sizeof comm);
    }
    return task;
  }

  void WriteOldest() {
    const Held& xid = held_.front();
    context_->records.WriteFact(xid.fact, xid.time_ns, xid.task);
    held_.pop_front();
  }

  const CaptureOptions& options_;
  const bool in_host_namespace_ = IsInHostPidNamespace();
  std::optional<ExtensionContext> context_;
  std::optional<DriverLog> log_;
  std::unique_ptr<XidSource> source_;
  std::deque<Held> held_;
  BoundedMap<uint32_t, Process> processes_{kMaxProcesses};
  uint64_t next_sweep_ns_ = 0;
  bool warned_of_overrun_ = false;
};

}  // namespace

std::unique_ptr<Extension> MakeXidWatch(const CaptureOptions& options) {
  return std::make_unique<XidWatch>(options);
}

}  // namespace nvtap
