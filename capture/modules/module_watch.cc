#include "capture/modules/module_watch.h"

#include <sys/stat.h>

#include <filesystem>

#include "base/worker_pool.h"
#include "capture/modules/cuda_process.h"
#include "capture/modules/probes/library_probes.h"
#include "capture/queues/file_kernels.h"
#include "host/driver/cuda_libraries.h"
#include "host/proc/timeout.h"

namespace nvtap {
namespace {

using std::chrono::steady_clock;

constexpr size_t kFindingThreads = 8;
constexpr size_t kMaxSearches = 64;  // Of one process.
constexpr size_t kMaxCopiesPerProcess = 8;
constexpr std::chrono::seconds kStartTimeout(10);
// For which the end of a capture waits without progress. A backlog is hashed at a low priority.
constexpr std::chrono::seconds kEndTimeout(10);
constexpr std::chrono::seconds kBacklogTimeout(60);
constexpr uint64_t kBacklogBytes = 16 << 20;
constexpr size_t kLiftingThreads = 4;
constexpr uint64_t kProbeWaitNs = 30'000'000'000;
constexpr uint64_t kSweepNs = 1'000'000'000;
// Where a return may or may not be probed. Few loads take longer, though they compile PTX.
constexpr uint64_t kReturnWaitNs = 30'000'000'000;

uint64_t SinceEpoch(auto time) { return std::chrono::nanoseconds(time.time_since_epoch()).count(); }

// Also those that a command such as `env` is about to set.
std::vector<std::string> LibraryPaths(const std::vector<std::string>& command) {
  constexpr std::string_view kAssignment = "LD_LIBRARY_PATH=";
  std::vector<std::string> paths;
  for (const std::string& word : command) {
    if (word.starts_with(kAssignment)) paths.push_back(word.substr(kAssignment.size()));
  }
  if (const char* own = std::getenv("LD_LIBRARY_PATH")) paths.emplace_back(own);
  return paths;
}

bool NamesProcesses(const CaptureOptions& options) {
  return !options.command.empty() || !options.pids.empty();
}

class ModuleWatch final : public Extension {
 public:
  ModuleWatch(CaptureOptions options, ProbeLevel level, const UprobeSupport& support,
              ReturnProbes returns, std::shared_ptr<KernelNames> kernel_names)
      : options_(std::move(options)),
        level_(level),
        support_(support),
        returns_(returns),
        kernel_names_(std::move(kernel_names)) {}
  ~ModuleWatch() override {
    if (libraries_ != nullptr) libraries_->Close();
    AwaitClosedLinks();
  }

  void Configure(tracer_bpf& programs) override {
    if (!support_.uprobes) return;
    Uprobes::Configure(programs, support_, level_ != ProbeLevel::kModules);
    if (first_ring_.valid()) return;
    copies_ = ImageCopies::Create();
    has_large_ring_ = NamesProcesses(options_);
    if (copies_.ok()) {  // While the verifier works.
      const size_t size = has_large_ring_ ? kLargeImageRingSize : kSmallImageRingSize;
      first_ring_ = growing_.Submit(0, [copies = *copies_, size] { return copies->AddRing(size); });
    }
  }

  absl::Status Start(const ExtensionContext& context) override {
    tracer_ = &context.tracer;
    records_ = &context.records;
    wait_on_ = context.wait_on;
    if (!support_.uprobes) {
      Warn("unsupported", "this kernel has no uprobes, so module loads are not recorded");
    } else if (const absl::Status status = StartProbes(); !status.ok()) {
      Warn("failed", Cat("module loads are not recorded: ", Message(status)));
    } else if (!support_.sleepable) {
      Warn("unsupported",
           "this kernel has no sleepable uprobes that are safe among tenants, so an image in "
           "memory is hashed only if it is resident and at most 4 MiB");
    } else if (returns_ == ReturnProbes::kNone && NamesProcesses(options_)) {
      Warn("unsupported",
           "return probes can crash containers on this kernel, so loads have no result");
    }
    return absl::OkStatus();
  }

  void Take(const EventHead& head, Bytes event) override {
    if (!recorder_) return;
    if (head.kind == kEventCudaEntry || head.kind == kEventCudaReturn) {
      MakeLargeRing();
      Busy(Load<CudaEvent>(event.data()).task.pid).calls.TakeCall(event);
    } else if (head.kind == kEventCodeFile) {
      const auto file = Load<FileEvent>(event.data());
      Busy(file.task.pid).calls.TakeCodeFile(file);
    } else if (head.kind == kEventCompiledFile) {
      const auto file = Load<FileEvent>(event.data());
      Busy(file.task.pid).calls.TakeCompiledFile(file);
    } else if (head.kind == kEventJitCacheFile && file_kernels_) {
      const auto file = Load<FileEvent>(event.data());
      file_kernels_->AddJitCacheFile(ProcessFile::Opened(file), file.task.cgroup_id);
    } else if (head.kind == kEventLibrary) {
      TakeLibrary(ProcessFile::Opened(Load<FileEvent>(event.data())), head.time_ns);
    } else if (head.kind == kEventNewRoot) {
      const uint32_t pid = Load<FileEvent>(event.data()).task.pid;
      // On another thread than the libraries that the process maps, which are more urgent.
      finding_.Post(uint64_t{pid} << 32, [pid, all = libraries_] { all->ProbeRootOf(pid); });
    } else if (head.kind == kEventCheckpoint) {
      TakeCheckpoint(head.ret, Load<FileEvent>(event.data()).task.pid);
    } else if (head.kind == kEventOpen && head.phase == kPhaseWhole && head.ret >= 0) {
      const auto open = Load<Event>(event.data());
      if (open.device.node != 0) TakeGpuOpen(open);
    } else if (head.kind == kEventExit || head.kind == kEventExec) {
      TakeEnd(Load<Event>(event.data()));
    }
  }

  void Tick(uint64_t now_ns) override {
    if (!recorder_) return;
    SetClock();
    std::erase_if(busy_, [&](const std::shared_ptr<Process>& process) {
      std::erase_if(process->checks, [&](Check& check) { return Settle(*process, check, now_ns); });
      return !process->calls.Tick(now_ns) && process->checks.empty();
    });
    if (!recorder_->save_error.empty() && !std::exchange(told_of_saving_, true)) {
      Warn("failed", Cat("modules are not saved: ", recorder_->save_error));
    }
    if (const absl::Status made = IsReady(large_ring_) ? large_ring_.get() : absl::OkStatus();
        !made.ok()) {
      Warn("failed", Cat("large images in memory are not hashed: ", Message(made)));
    }
    TendCheckpoints();
    if (now_ns < next_sweep_ns_) return;
    next_sweep_ns_ = now_ns + kSweepNs;
    for (const LibraryProbes::Heir& heir : libraries_->DropUnused()) {
      finding_.Post(heir.pid, [heir, all = libraries_] { all->HandOver(heir); });
    }
    // The end of a process is reported only if it has used a GPU.
    std::erase_if(processes_, [&](const auto& entry) {
      CudaProcess& calls = entry.second->calls;
      const bool has_ended = !calls.used_gpu() && !ProcessExists(entry.first);
      if (has_ended) calls.EndCalls(now_ns);
      return has_ended;
    });
  }

  void Detach() override {
    if (libraries_ == nullptr) return;
    Uprobes::Stop(tracer_->programs());
    libraries_->Close();
  }

  void Finish(uint64_t now_ns) override {
    for (const auto& process : busy_) process->calls.EndCalls(now_ns);
    Tick(now_ns);
    const uint64_t total = WaitingBytes();
    uint64_t left = total;
    steady_clock::time_point progressed = steady_clock::now();
    const auto timeout = [&] { return left > kBacklogBytes ? kBacklogTimeout : kEndTimeout; };
    while (!busy_.empty() && steady_clock::now() < progressed + timeout() && wait_on_()) {
      Tick(tracer_->NowNs());
      const uint64_t before = std::exchange(left, WaitingBytes());
      if (left != before) progressed = steady_clock::now();
      if (total > kBacklogBytes && options_.progress) {
        options_.progress("hashing GPU code; Ctrl-C skips the rest", total - left, total);
      }
    }
    for (const auto& process : busy_) {
      process->calls.Abandon();
      for (Check& check : process->checks) ReportUnsettled(*process, check);
    }
  }

 private:
  // Whether a copy of libcuda was probed before its process could load anything, which it cannot
  // before libcuda has opened a GPU.
  struct Check {
    std::shared_future<LibcudaState> library;
    std::optional<Event> open;  // Or the exit of a process that failed before it.
    bool by_search = false;
    bool is_reported = false;  // As unsettled.
  };
  struct Process {
    explicit Process(CudaRecorder& recorder) : calls(recorder) {}

    CudaProcess calls;
    std::set<std::string> mapped;  // By KeyOf.
    uint64_t mapped_ns = 0;
    std::vector<Check> before_open;
    std::list<Check> checks;
  };

  absl::Status StartProbes() {
    tracer_bpf& programs = tracer_->programs();
    const auto uprobes = uprobes_ = std::make_shared<const Uprobes>(programs, support_);
    const uint64_t offset_ns = tracer_->NowNs() - SinceEpoch(steady_clock::now());
    libraries_ = std::make_shared<LibraryProbes>(uprobes, level_, returns_, [offset_ns] {
      return SinceEpoch(steady_clock::now()) + offset_ns;
    });
    ASSIGN_OR_RETURN(const std::shared_ptr<ImageCopies> copies, copies_);
    ASSIGN_OR_RETURN(const int ring, first_ring_.get());
    RETURN_IF_ERROR(
        uprobes->SetImageRing(has_large_ring_ ? kLargeImageRing : kSmallImageRing, ring));
    RETURN_IF_ERROR(Uprobes::WatchForContainers(programs));
    hasher_.emplace(uprobes, copies, options_, kernel_names_);
    if (kernel_names_ != nullptr) file_kernels_.emplace(uprobes, kernel_names_);
    const uint64_t return_wait_ns = returns_ == ReturnProbes::kNone  ? 0
                                    : level_ != ProbeLevel::kModules ? UINT64_MAX
                                                                     : kReturnWaitNs;
    recorder_.emplace(
        CudaRecorder{*records_, *hasher_, level_ != ProbeLevel::kModules, return_wait_ns});
    SetClock();
    WithTimeout(kStartTimeout,
                [all = libraries_, paths = LibraryPaths(options_.command), pids = options_.pids] {
                  all->ProbeHost(paths);
                  for (const uint32_t pid : pids) {
                    all->ProbeMappings(pid);
                    all->ProbeRootOf(pid);
                  }
                  return true;
                });
    return absl::OkStatus();
  }

  // At the first sign of CUDA, which comes a cuInit before its first load.
  void MakeLargeRing() {
    if (std::exchange(has_large_ring_, true)) return;
    large_ring_ = growing_.Submit(0, [copies = *copies_, uprobes = uprobes_]() -> absl::Status {
      ASSIGN_OR_RETURN(const int ring, copies->AddRing(kLargeImageRingSize));
      return uprobes->SetImageRing(kLargeImageRing, ring);
    });
  }

  uint64_t WaitingBytes() const {
    uint64_t bytes = 0;
    for (const auto& process : busy_) bytes += process->calls.WaitingBytes();
    return bytes;
  }

  void SetClock() {
    const uint64_t epoch_ns = SinceEpoch(std::chrono::system_clock::now());
    if (recorder_) recorder_->epoch_offset_ns = epoch_ns - tracer_->NowNs();
    Uprobes::SetTime(tracer_->programs(), epoch_ns / 1'000'000'000);
  }

  Process& Busy(uint32_t pid) {
    std::shared_ptr<Process>& process = processes_[pid];
    if (process == nullptr && recorder_) process = std::make_shared<Process>(*recorder_);
    busy_.insert(process);
    return *process;
  }

  std::shared_future<LibcudaState> Find(uint32_t pid, const std::function<LibcudaState()>& work) {
    const auto result = std::make_shared<std::promise<LibcudaState>>();
    std::shared_future<LibcudaState> future = result->get_future();
    if (!finding_.Post(pid, [result, work] { result->set_value(work()); })) {
      result->set_value({"libcuda", 0, "the process maps too many libraries"});
    }
    return future;
  }

  void TakeLibrary(const ProcessFile& file, uint64_t time_ns) {
    MakeLargeRing();
    const auto probe = [file, all = libraries_] { return all->ProbeFile(file); };
    if (!IsLibcudaPath(file.path)) {
      finding_.Post(file.pid, probe);
      return;
    }
    Process& process = Busy(file.pid);
    process.calls.NoteLibcuda(file.path);
    if (process.mapped.size() >= kMaxCopiesPerProcess) {
      finding_.Post(file.pid, probe);
    } else if (process.mapped.insert(KeyOf(file.state.identity)).second) {
      process.before_open.push_back({Find(file.pid, probe)});
      process.mapped_ns = time_ns;
    }
  }

  // A runtime that refuses its libcuda does so at once, and so outruns the probes on a new copy.
  void TakeEnd(Event end) {
    const auto ended = processes_.extract(end.task.pid);
    if (!ended) return;
    Process& process = *ended.mapped();
    process.calls.EndCalls(end.head.time_ns);
    if (end.head.ret == 0 || process.calls.used_gpu() || process.before_open.empty()) return;
    end.head.time_ns = process.mapped_ns;
    process.checks.push_back({process.before_open.back().library, end});
    busy_.insert(ended.mapped());
  }

  void TakeGpuOpen(const Event& open) {
    const uint32_t pid = open.task.pid;
    Process& process = Busy(pid);
    // NVML may have opened a GPU before libcuda was mapped.
    if (file_kernels_ && (!process.calls.used_gpu() || !process.before_open.empty()))
      file_kernels_->AddLibcudaOf(pid, open.task.cgroup_id);
    for (const Check& check : std::exchange(process.before_open, {})) {
      process.checks.push_back({check.library, open});
    }
    if (!process.calls.used_gpu() && process.mapped.empty()) {
      const auto search = [pid, all = libraries_] { return all->ProbeMappings(pid); };
      process.checks.push_back({Find(pid, search), open, true});
    }
    if (!process.calls.used_gpu()) {
      // One that was restored from a checkpoint has pages without breakpoints.
      finding_.Post(pid, [pid, all = libraries_] { all->RearmLibcuda(pid); });
    }
    process.calls.NoteGpuUse();
  }

  // This races CRIU to the process's memory, so it does not queue behind the searches.
  void TakeCheckpoint(uint32_t tid, uint32_t criu) {
    lifting_.Post(tid, [tid, criu, all = libraries_] { all->Lift(tid, criu); });
  }

  void TendCheckpoints() {
    for (const uint32_t pid : libraries_->Lifted()) {
      lifting_.Post(pid, [pid, all = libraries_] { all->RearmIfReleased(pid); });
    }
    for (const std::string& problem : libraries_->TakeProblems()) Warn("failed", problem);
  }

  static bool Matters(const Process& process, const Check& check) {
    return check.open && (!check.by_search || process.mapped.empty());
  }

  // A file system may hang, and before Linux 6.6 hundreds of probes take many seconds.
  void ReportUnsettled(const Process& process, Check& check) {
    if (!Matters(process, check) || !process.calls.used_gpu() ||
        std::exchange(check.is_reported, true))
      return;
    WriteHealth("no-probe", "loads may be unseen: its libcuda could not be probed in time",
                check.open->task);
  }

  // Returns whether the check is over.
  bool Settle(const Process& process, Check& check, uint64_t now_ns) {
    if (check.library.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
      if (check.open && now_ns > check.open->head.time_ns + kProbeWaitNs)
        ReportUnsettled(process, check);
      return false;
    }
    const LibcudaState& library = check.library.get();
    // A search may find what was mapped after the open, and the event for that may be still to
    // come.
    if (library.checked_ns > now_ns) return false;
    if (library.path.empty() || !Matters(process, check)) return true;
    MakeLargeRing();
    const Event& open = *check.open;
    const bool joined = (open.head.flags & kEventFound) != 0;
    const uint64_t gap_ns =
        library.attached_ns - std::min<uint64_t>(library.attached_ns, open.head.time_ns);
    const bool never = library.attached_ns == 0;
    FactBuilder fact(RecordType::kFact, "libcuda");
    fact.Text("file", library.path)
        .Text("probed", never         ? "never"
                        : joined      ? "joined"
                        : gap_ns != 0 ? "late"
                                      : "in-time")
        .Number("gap_ns", never || joined ? std::nullopt : std::optional(gap_ns));
    records_->WriteFact(fact, open.head.time_ns, open.task, open.head.tid);
    if (!process.calls.used_gpu()) return true;
    if (never) {
      WriteHealth("no-probe", Cat("loads through ", library.path, " are unseen: ", library.error),
                  open.task);
    } else if (gap_ns != 0 && !joined) {
      std::string message = Cat("loads through ", library.path, " were unseen for the first ");
      AppendDuration(message, gap_ns);
      WriteHealth("late-probe", message, open.task);
    }
    return true;
  }

  void WriteHealth(std::string_view problem, std::string_view message, const EventTask& task = {}) {
    records_->WriteFact(HealthFact("modules", problem, message), tracer_->NowNs(), task, task.pid);
  }

  void Warn(std::string_view problem, const std::string& message) {
    WriteHealth(problem, message);
    if (options_.warn) options_.warn(message);
  }

  const CaptureOptions options_;
  const ProbeLevel level_;
  const UprobeSupport support_;
  const ReturnProbes returns_;
  const std::shared_ptr<KernelNames> kernel_names_;
  absl::StatusOr<std::shared_ptr<ImageCopies>> copies_;
  WorkerPool growing_{1, 2};
  std::future<absl::StatusOr<int>> first_ring_;
  std::future<absl::Status> large_ring_;
  bool has_large_ring_ = false;  // Or it is being made.
  std::shared_ptr<const Uprobes> uprobes_;
  KernelTracer* tracer_ = nullptr;
  EventRecords* records_ = nullptr;
  std::function<bool()> wait_on_;

  std::shared_ptr<LibraryProbes> libraries_;
  WorkerPool finding_{kFindingThreads, kMaxSearches};
  WorkerPool lifting_{kLiftingThreads, kMaxSearches};
  std::optional<ImageHasher> hasher_;
  std::optional<FileKernels> file_kernels_;
  std::optional<CudaRecorder> recorder_;  // Set once the probes work.
  std::map<uint32_t, std::shared_ptr<Process>> processes_;
  std::set<std::shared_ptr<Process>> busy_;  // Those with records to come, ended or not.
  uint64_t next_sweep_ns_ = 0;
  bool told_of_saving_ = false;
};

// Unless --api asks for them, only in the processes that the user has named.
ReturnProbes ChooseReturnProbes(const CaptureOptions& options, ProbeLevel level,
                                const UprobeSupport& support) {
  const bool wanted = level != ProbeLevel::kModules || NamesProcesses(options);
  if (!wanted || !support.uprobes || !ReturnProbesAreSafe()) return ReturnProbes::kNone;
  if (support.sessions) return ReturnProbes::kInSession;
  return level != ProbeLevel::kModules ? ReturnProbes::kEverywhere : ReturnProbes::kInEachProcess;
}

absl::Status PrepareFolder(const std::string& path) {
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
    return SystemError("--save-modules cannot make ", Printable(path));
  }
  if (access((path + "/.").c_str(), W_OK) != 0) {
    return SystemError("--save-modules cannot write to ", Printable(path));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Extension>> MakeModuleWatch(
    const CaptureOptions& options, std::shared_ptr<KernelNames> kernel_names) {
  const ProbeLevel level = options.api_launches ? ProbeLevel::kLaunches
                           : options.api        ? ProbeLevel::kApi
                                                : ProbeLevel::kModules;
  UprobeSupport support = UprobeSupport::OfThisKernel();
  // A probe that is a perf event runs under a lock of its CPU, so one that waits for a tenant's
  // page would stop the loads of every other tenant there. Only the user's own command is trusted.
  if (!support.multi_links && options.command.empty()) support.sleepable = false;
  const ReturnProbes returns = ChooseReturnProbes(options, level, support);
  support.sessions = returns == ReturnProbes::kInSession;
  if (level != ProbeLevel::kModules && returns == ReturnProbes::kNone) {
    return Error(support.uprobes ? "--api needs return probes, which can crash containers on this "
                                   "kernel; Linux 6.12.14, 6.13.3 and later are safe"
                                 : "--api needs a kernel with CONFIG_UPROBE_EVENTS, and /sys");
  }
  if (!options.save_modules.empty()) RETURN_IF_ERROR(PrepareFolder(options.save_modules));
  return std::make_unique<ModuleWatch>(options, level, support, returns, std::move(kernel_names));
}

}  // namespace nvtap
