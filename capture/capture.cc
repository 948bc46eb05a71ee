#include "capture/capture.h"

#include <sys/utsname.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>

#include "base/worker_pool.h"
#include "bpf/loader/ring_backlog.h"
#include "capture/confined_parser.h"
#include "capture/kernel_settings.h"
#include "capture/needed_privileges.h"
#include "capture/processes/child.h"
#include "capture/processes/late_join.h"
#include "capture/processes/selection.h"
#include "capture/processes/signal_relay.h"
#include "capture/waiter.h"
#include "decoder/graph/handlers/handler.h"
#include "host/proc/processes.h"
#include "trace/io/waiting_output.h"

namespace nvtap {
namespace {

constexpr int kPollMs = 20;
// After a quiet second the reader wakes this seldom, or at the next event.
constexpr uint64_t kQuietNs = 1'000'000'000;
constexpr uint64_t kDozeMs = 500;
constexpr uint64_t kTickNs = 20'000'000;
constexpr uint64_t kChoresNs = 100'000'000;
// A sweep takes up to 2 ms, as much as all else that an idle capture does in three seconds.
constexpr uint64_t kQuietSweepNs = 15'000'000'000;
// For the processes that a command leaves behind when it is told to stop.
constexpr uint64_t kGraceNs = 2'000'000'000;
// For what is under way in the kernel to finish.
constexpr uint64_t kSettleNs = 1'000'000'000;
constexpr uint64_t kLastClosesNs = 250'000'000;
constexpr size_t kMaxBacklogBytes = 256 << 20;
constexpr size_t kMaxWarnings = 1024;
constexpr uint64_t kTerminationNs = 10'000'000'000;

uint64_t EpochNs() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

uint64_t RandomId() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

LoadedDriver FindDriver(const std::optional<StandInMount>& stand_in, const std::string& named) {
  LoadedDriver driver = stand_in ? LoadedDriver{stand_in->version} : FindLoadedDriver();
  if (!named.empty()) driver.version = named;
  return driver;
}

std::vector<std::string_view> ObjectControls() {
  std::vector<std::string_view> names;
  for (const graph::CallHandler& handler : graph::ControlHandlers()) names.push_back(handler.name);
  return names;
}

}  // namespace

class Capture::State {
 public:
  State(CaptureOptions options, const Catalog& catalog)
      : options_(std::move(options)), catalog_(catalog) {
    if (!options_.warn) return;
    options_.warn = [this, warn = options_.warn](const std::string& message) {
      if (!reads_rings_) return warn(message);
      warning_.Post(0, [warn, message] { warn(message); });
    };
  }

  absl::Status Prepare(const Filter* filter) {
    RETURN_IF_ERROR(ConfinedParser::Start());
    stand_in_ = FindStandIn(ReadFile("/proc/self/mountinfo").value_or(""));
    ASSIGN_OR_RETURN(Settings settings, MakeSettings(options_, stand_in_));
    // The queues are found through calls that a filter might leave out.
    filtered_ = filter != nullptr && !options_.queues;
    if (filtered_) command_filter_ = PushDown(*filter, settings);
    const LoadedDriver driver = FindDriver(stand_in_, options_.driver);
    if (driver.version.empty() && options_.devices.empty() && !options_.waits_for_driver) {
      return Error(
          "no NVIDIA driver is loaded; load it (nvidia-smi does), give --wait-for-driver, ",
          "or try nvtap without a GPU inside `nvtap-standin run`");
    }
    ASSIGN_OR_RETURN(processes_, SelectProcesses(options_));
    ASSIGN_OR_RETURN(waiter_,
                     Waiter::Create(options_.on_hangup != nullptr, !options_.command.empty()));
    if (!options_.command.empty()) {
      ASSIGN_OR_RETURN(
          child_, TracedChild::Fork(options_.command, options_.command_user, Waiter::OriginalMask(),
                                    options_.command_output_to_stderr));
    } else if (!options_.command_user.empty()) {
      return Error("--user is for a command after --");
    }
    RETURN_IF_ERROR(DropUnneededPrivileges(options_));
    ASSIGN_OR_RETURN(extensions_, MakeExtensions(options_));
    const auto configure = [this](tracer_bpf& programs) {
      if (!joins()) KernelTracer::LeaveOutSearches(programs);
      for (const auto& extension : extensions_) extension->Configure(programs);
    };
    ASSIGN_OR_RETURN(
        tracer_,
        KernelTracer::Load(settings, {options_.ring_count, options_.ring_size, options_.sheds},
                           configure, ForcedAttachMethod(options_.attach)));
    for (const auto& ring : tracer_->reader().rings()) RETURN_IF_ERROR(waiter_.AddRing(ring->fd()));
    RETURN_IF_ERROR(FollowDriver(driver));
    if (child_ != nullptr) RETURN_IF_ERROR(tracer_->SelectProcess(child_->pid()));
    for (const uint32_t pid : options_.pids) RETURN_IF_ERROR(tracer_->SelectProcess(pid));
    return absl::OkStatus();
  }

  absl::StatusOr<CaptureResult> Run(RecordSink& sink, const std::function<void()>& on_ready) {
    sink_ = &sink;
    records_.emplace(EventRecords::Options{RandomId(), EpochNs() - tracer_->NowNs(), filtered_},
                     sink);
    records_->SetDriver(version_);
    sequencer_.emplace(*records_, extensions_, [this](uint32_t tid, uint64_t began_ns) {
      return tracer_->ExitWasLost(tid, began_ns);
    });
    records_->WriteNote(RecordType::kStart, tracer_->NowNs(),
                        BytesOf(StartBody{Source::kCapture, options_.snaplen}), Description(),
                        stand_in_ || !options_.devices.empty() ? uint32_t{kStandIn} : 0);
    RETURN_IF_ERROR(Begin());
    on_ready();
    reads_rings_ = true;
    const absl::Status status = Watch();
    if (!options_.outlasts_command && child_ != nullptr && !CommandRuns() &&
        tracer_->HasProcesses() && options_.warn) {
      options_.warn(
          "processes that the command started still run, and are no longer followed; nvtap record "
          "waits for them");
    }
    CaptureResult result = End();
    reads_rings_ = false;
    AwaitWarnings();
    // Many programs take a second SIGTERM to mean "at once".
    if (is_time_up_ && CommandRuns() && !got_sigterm_) {
      child_->Signal(SIGTERM);
      result.duration_ended_command = terminated_command_ = true;
    }
    RETURN_IF_ERROR(status);
    return result;
  }

  int AwaitCommand() {
    if (!relay_) return 0;
    if (CommandRuns()) {
      if (!terminated_command_ && options_.warn) {
        options_.warn(Cat("the capture has ended; waiting for ", Printable(options_.command[0]),
                          ", which runs on untraced"));
      }
      // It may run for days, so nothing is left in the kernel.
      sequencer_.reset();
      extensions_.clear();
      tracer_.reset();
    }
    while (CommandRuns()) Wait(kDozeMs);
    const int status = child_->Poll().value_or(0);
    return terminated_command_ && status == 128 + SIGTERM ? 0 : status;
  }

  const std::string& version() const { return version_; }
  bool on_stand_in() const { return stand_in_.has_value(); }
  const KernelTracer& tracer() const { return *tracer_; }
  const RingReader& reader() const { return tracer_->reader(); }

 private:
  // Whether processes that ran before nvtap are traced.
  bool joins() const { return child_ == nullptr || !processes_.empty(); }

  bool CommandRuns() { return relay_ && !child_->Poll(); }

  bool IsReload(int signal) const { return signal == SIGHUP && options_.on_hangup; }

  // Returns the signal that came, or 0.
  int Wait(int timeout_ms) {
    if (relay_ && relay_->holds_signals()) timeout_ms = std::min(timeout_ms, kPollMs);
    const std::optional<CaughtSignal> signal = waiter_.Wait(timeout_ms);
    const int number = signal ? signal->number : 0;
    if (signal && !IsReload(number)) {
      was_told_to_stop_ |= number != SIGUSR1 && number != SIGUSR2 && number != SIGALRM;
      if (was_told_to_stop_) WaitingOutput::NoteStopSignal();
      got_sigterm_ |= number == SIGTERM;
      if (relay_) relay_->Take(*signal);
    }
    if (relay_) relay_->Poll();
    return number;
  }

  void AwaitWarnings() {
    const std::future<void> said = warning_.Submit(0, [] {});
    if (said.valid()) said.wait_for(std::chrono::nanoseconds(kGraceNs));
  }

  void AskForDriver() {
    if (driver_reading_.valid()) return;
    uvm_major_when_asked_ = tracer_->uvm_major();
    driver_reading_ = reading_.Submit(
        0, [stand_in = stand_in_, named = options_.driver] { return FindDriver(stand_in, named); });
    // The rings are idle, and the answer would otherwise lie unread for the whole doze.
    if (tracer_->dozes()) driver_reading_.wait_for(std::chrono::milliseconds(kPollMs));
  }

  absl::Status TakeDriver() {
    return IsReady(driver_reading_) ? FollowDriver(driver_reading_.get()) : absl::OkStatus();
  }

  // Operators unload the driver to upgrade it, and UVM gets a new major each time it loads.
  absl::Status FollowDriver(const LoadedDriver& driver) {
    // One that the hooks have noticed meanwhile is newer than the answer.
    if (tracer_->uvm_major() == uvm_major_when_asked_) tracer_->SetUvmMajor(driver.uvm_major);
    if (abi_ != nullptr && (driver.version.empty() || driver.version == version_)) {
      return absl::OkStatus();
    }
    version_ = driver.version;
    ASSIGN_OR_RETURN(Resolution tables,
                     catalog_.Resolve(version_.empty() ? catalog_.versions().back() : version_));
    if (version_.empty()) tables.match = Match::kInferred;
    abi_ = tables.abi;
    ASSIGN_OR_RETURN(const std::unique_ptr<Plans> plans,
                     MakePlans(tables, command_filter_, ObjectControls()));
    if (records_) records_->SetDriver(version_);
    return tracer_->SetPlans(*plans);
  }

  std::string Description() const {
    utsname system{};
    uname(&system);
    return Cat("kernel=", system.release, "\nattach=", NameOf(tracer_->attach_method()),
               "\nrings=", tracer_->reader().rings().size(), "\nnode=", system.nodename,
               "\nsources=", SourceNames(options_), "\n");
  }

  absl::Status Begin() {
    joining_ = joins();
    tracer_->SetJoining(joining_);
    RETURN_IF_ERROR(tracer_->Attach());
    std::optional<RingBacklog> backlog;
    if (joining_) {
      backlog.emplace(
          [this](RingBacklog::Take take) { tracer_->reader().Drain(tracer_->NowNs(), take); },
          kMaxBacklogBytes);
    }
    for (const ProcessHandle& process : processes_) {
      if (process.HasEnded()) RETURN_IF_ERROR(tracer_->ForgetProcess(process.pid()));
    }
    const ExtensionContext context{*tracer_, *records_, catalog_, version_,
                                   [this] { return WaitOn(); }};
    for (const auto& extension : extensions_) RETURN_IF_ERROR(extension->Start(context));
    if (backlog) {
      RETURN_IF_ERROR(JoinRunningProcesses(*tracer_, *abi_, options_.snaplen, *sequencer_));
      backlog->Replay([this](Bytes event) { sequencer_->Take(event); });
    }
    if (child_ == nullptr) return absl::OkStatus();
    relay_.emplace(*child_);
    absl::Status released = child_->Release();
    if (!released.ok()) relay_.reset();
    return released;
  }

  // Returns whether every event up to now has been taken.
  bool Drain(uint64_t now_ns) {
    return tracer_->reader().Drain(now_ns, [this, now_ns](Bytes event) {
      last_event_ns_ = now_ns;
      sequencer_->Take(event);
    });
  }

  // The kernel is told a whole poll before the first long wait, so no event slips in between.
  int NextWaitMs(uint64_t now_ns, uint64_t deadline_ns) {
    if (now_ns < last_event_ns_ + kQuietNs ||
        std::ranges::any_of(extensions_, &Extension::wants_tick))
      return kPollMs;
    if (tracer_->dozes()) return std::min(kDozeMs, (deadline_ns - now_ns) / 1'000'000 + 1);
    tracer_->Doze();
    return kPollMs;
  }

  // The hook sees a process end before the kernel closes its files; the waits come after that.
  bool TracedProcessesEnded() {
    return (child_ != nullptr || !processes_.empty()) && (child_ == nullptr || child_->Poll()) &&
           std::ranges::all_of(processes_, &ProcessHandle::HasEnded) && !tracer_->HasProcesses();
  }

  absl::Status Watch() {
    uint64_t now_ns = tracer_->NowNs();
    const uint64_t end_ns = options_.duration_ns != 0 ? now_ns + options_.duration_ns : UINT64_MAX;
    uint64_t deadline_ns = end_ns;
    uint64_t next_tick_ns = 0;
    uint64_t next_chores_ns = now_ns + kChoresNs;
    last_event_ns_ = now_ns;
    bool interrupted = false;
    for (bool drained = false;
         now_ns < deadline_ns && !sink_->failed() && !TracedProcessesEnded();) {
      const int signal = Wait(drained ? NextWaitMs(now_ns, deadline_ns) : 0);
      if (IsReload(signal)) options_.on_hangup();
      // The way to a complete trace of a command that is stuck for good.
      if (signal == SIGINT && std::exchange(interrupted, true)) break;
      if (was_told_to_stop_ && child_ == nullptr) break;
      if ((was_told_to_stop_ || (!options_.outlasts_command && child_ != nullptr)) &&
          !CommandRuns()) {
        deadline_ns = std::min(deadline_ns, tracer_->NowNs() + kGraceNs);
      }
      const bool ticks = tracer_->NowNs() >= next_tick_ns;
      if (ticks) RETURN_IF_ERROR(TakeDriver());
      if (ticks) tracer_->BackUpReturnProbes();
      const KernelCounts counts = ticks ? tracer_->Counts() : KernelCounts();
      now_ns = tracer_->NowNs();
      drained = Drain(now_ns);
      if (ticks && drained) {
        sequencer_->Tick(now_ns, counts);
        for (const auto& extension : extensions_) extension->Tick(now_ns);
        // The first pause tells the sink that it has all that was there before the capture.
        if (next_tick_ns == 0) records_->InOrder([this](bool) { return has_opened_ = true; });
        if (has_opened_) sink_->Flush();
        next_tick_ns = now_ns + kTickNs;
      }
      if (now_ns >= next_chores_ns) {
        RETURN_IF_ERROR(DoChores(now_ns));
        next_chores_ns = now_ns + kChoresNs;
      }
    }
    is_time_up_ = now_ns >= end_ns;
    return absl::OkStatus();
  }

  absl::Status DoChores(uint64_t now_ns) {
    if (now_ns < last_event_ns_ + kQuietNs || now_ns >= swept_ns_ + kQuietSweepNs) {
      tracer_->SweepFiles();
      swept_ns_ = now_ns;
    }
    if (joining_ && !sequencer_->has_blocked_calls()) {
      joining_ = false;
      tracer_->SetJoining(false);
    }
    const bool was_removed = std::exchange(cgroup_is_removed_, tracer_->cgroup_is_removed());
    if (cgroup_is_removed_ && !was_removed && options_.warn) {
      options_.warn(
          "the chosen cgroup is gone, so nothing is watched until one is made at its path");
    }
    AskForDriver();
    return TakeDriver();
  }

  // Whoever sends SIGTERM sends SIGKILL soon after, which would cost the end of the trace.
  bool WaitOn() {
    if (has_opened_) sink_->Flush();
    // Most ends take a moment, and a long one should take little CPU time.
    const int signal = Wait(tracer_->NowNs() < ended_ns_ + kSettleNs ? 1 : kPollMs);
    return signal != SIGINT && signal != SIGTERM && !sink_->failed() &&
           (!got_sigterm_ || tracer_->NowNs() < ended_ns_ + kTerminationNs);
  }

  // Whoever is reading an ended process's memory or /proc, as nvtap may be, holds its files.
  void FindLastCloses() {
    const uint64_t deadline_ns = TracedProcessesEnded() ? tracer_->NowNs() + kLastClosesNs : 0;
    for (tracer_->SweepFiles(); tracer_->HasOpenFiles() && tracer_->NowNs() < deadline_ns;
         tracer_->SweepFiles()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }

  CaptureResult End() {
    ended_ns_ = tracer_->NowNs();
    tracer_->DetachEntries();
    // Lets the short calls return, and the last processes close their files.
    Wait(1);
    Drain(tracer_->NowNs());
    for (const auto& extension : extensions_) extension->Detach();
    tracer_->Detach();
    FindLastCloses();

    CaptureResult result;
    KernelCounts counts;
    const uint64_t deadline_ns = tracer_->NowNs() + kSettleNs;
    for (bool settled = false; !settled && tracer_->NowNs() < deadline_ns;) {
      const bool drained = Drain(tracer_->NowNs());
      counts = tracer_->Counts();
      const uint64_t lost = counts.lost + counts.shed + counts.flooded;
      result.events = {tracer_->Produced(), sequencer_->delivered(), lost};
      settled = drained && result.events.produced == result.events.delivered + lost;
    }
    for (const auto& extension : extensions_) extension->Finish(tracer_->NowNs());
    sequencer_->Finish(tracer_->NowNs(), counts);
    records_->WriteNote(RecordType::kEnd, tracer_->NowNs(), BytesOf(result.events));
    sink_->Flush();
    result.ioctls = records_->ioctls();
    result.lost_exits = counts.lost_exits;
    result.missed = counts.missed;
    return result;
  }

  CaptureOptions options_;
  const Catalog& catalog_;
  std::optional<StandInMount> stand_in_;
  CommandFilter command_filter_;
  bool filtered_ = false;
  std::string version_;
  const Abi* abi_ = nullptr;

  Waiter waiter_;
  std::vector<ProcessHandle> processes_;
  bool cgroup_is_removed_ = false;
  std::unique_ptr<TracedChild> child_;
  std::optional<SignalRelay> relay_;  // Once the command has been started.
  bool was_told_to_stop_ = false;
  bool got_sigterm_ = false;
  bool has_opened_ = false;
  bool is_time_up_ = false;
  bool terminated_command_ = false;
  std::unique_ptr<KernelTracer> tracer_;
  bool joining_ = false;
  uint64_t last_event_ns_ = 0;
  uint64_t swept_ns_ = 0;
  uint64_t ended_ns_ = 0;

  // While the rings are read, other threads wait for /proc and for the terminal.
  bool reads_rings_ = false;
  WorkerPool reading_{1, 1};
  WorkerPool warning_{1, kMaxWarnings};
  std::future<LoadedDriver> driver_reading_;
  uint32_t uvm_major_when_asked_ = 0;

  RecordSink* sink_ = nullptr;
  std::optional<EventRecords> records_;
  Extensions extensions_;  // They use the members above until they are destroyed.
  std::optional<Sequencer> sequencer_;
};

absl::StatusOr<std::unique_ptr<Capture>> Capture::Prepare(const CaptureOptions& options,
                                                          const Catalog& catalog,
                                                          const Filter* filter) {
  auto state = std::make_unique<State>(options, catalog);
  RETURN_IF_ERROR(state->Prepare(filter));
  return std::unique_ptr<Capture>(new Capture(std::move(state)));
}

Capture::Capture(std::unique_ptr<State> state) : state_(std::move(state)) {}
Capture::~Capture() = default;

const std::string& Capture::driver_version() const { return state_->version(); }
bool Capture::on_stand_in() const { return state_->on_stand_in(); }
const std::vector<std::string>& Capture::methods_passed_over() const {
  return state_->tracer().passed_over();
}

double Capture::RingFill() const {
  double fill = 0;
  for (const auto& ring : state_->reader().rings()) fill = std::max(fill, ring->Fill());
  return fill;
}

absl::StatusOr<CaptureResult> Capture::Run(RecordSink& sink,
                                           const std::function<void()>& on_ready) {
  return state_->Run(sink, on_ready);
}

int Capture::AwaitCommand() { return state_->AwaitCommand(); }

}  // namespace nvtap
