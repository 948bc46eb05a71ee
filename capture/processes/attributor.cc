#include "capture/processes/attributor.h"

#include <algorithm>
#include <set>
#include <thread>

#include "base/bounded_map.h"
#include "base/worker_pool.h"
#include "bpf/loader/processes.h"
#include "capture/processes/process_facts.h"
#include "host/containers/engines.h"
#include "host/containers/given_gpus.h"
#include "host/proc/lineage.h"
#include "host/proc/proc_folder.h"
#include "ioctl-defs/device.h"

namespace nvtap {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Fewer than Attribution keeps, so a container that a reader has forgotten is written again.
constexpr size_t kMaxContainers = 2048;
constexpr size_t kMaxProcesses = 1 << 15;
constexpr size_t kMaxThreads = 16;
constexpr uint64_t kGpuRefreshNs = 1'000'000'000;

// The engine's files come first, and by themselves: the container can make the rest hang.
enum Stage : uint8_t { kEngineFiles, kInside, kComplete };

struct KnownContainer {
  Container container;
  uint64_t init_start_ns = 0;
  std::vector<uint32_t> init_pids;  // One of them may be its number in the host's /proc.
  Stage stage = kEngineFiles;
  // kInside while only its hooks have run: its init still sees the host's /dev.
  Stage last_stage = kComplete;
  std::shared_future<Container> readings[kComplete];
  bool written = false;
  bool is_watched = false;  // It has had its first fact, and the rest may come late.
  std::vector<Device> opened;
};

struct KnownProcess {
  size_t digest = 0;                          // Of the last fact.
  std::shared_ptr<KnownContainer> container;  // Null for a hook, too.
};

// A process whose fact is not written yet.
struct NewProcess {
  ProcessEvent event;
  bool is_placed = false;  // The two members below are set.
  bool is_hook = false;
  std::shared_ptr<KnownContainer> container;
  std::shared_future<std::string> arguments;  // Only of one that was found.
  std::shared_future<Names> ancestors;
};

// A list that lacks some GPUs would make a container's use of them look like a trespass.
void ForgetUuidsUnlessWhole(const GpuListing& listing, GivenGpus& given) {
  if (listing.silent.empty()) return;
  given.uuids.reset();
  given.source.clear();
}

class Attributor : public Extension {
 public:
  Attributor(Host host, std::shared_ptr<const HostHooks> host_hooks,
             std::shared_ptr<std::vector<Gpu>> gpus, std::function<void(const std::string&)> warn)
      : host_(std::make_shared<const Host>(std::move(host))),
        host_hooks_(std::move(host_hooks)),
        gpus_(std::move(gpus)),
        warn_(std::move(warn)) {}

  absl::Status Start(const ExtensionContext& context) override {
    records_ = &context.records;
    observer_ = PlaceOf(OwnProcess(context.tracer)).cgroups;
    const uint64_t now_ns = context.tracer.NowNs();
    ReadGpus(now_ns);
    records_->InOrder([this, now_ns](bool is_last) {
      if (IsReady(gpu_reading_)) WriteGpus(now_ns);
      has_started_ = is_last || !gpu_reading_.valid();
      return has_started_;
    });
    return absl::OkStatus();
  }

  void Take(const EventHead& head, Bytes event) override {
    if (head.kind == kEventProcess) TakeProcess(LoadProcessEvent(event));
    if (head.kind == kEventExit) {
      records_->InOrder([this, pid = head.tid](bool /*is_last*/) {
        processes_.Erase(pid);
        return true;
      });
    }
    // A first open gives a GPU its UUID, and one follows each reload of the driver or change to
    // MIG.
    if (head.kind == kEventOpen) gpus_may_have_changed_ = true;
    if (head.kind == kEventOpen && head.phase == kPhaseWhole) {
      const auto open = Load<Event>(event.data());
      if (Node{open.device.node} == Node::kGpu && head.ret >= 0) opened_.insert(open.device.minor);
      records_->InOrder([this, open](bool /*is_last*/) {
        WriteOpen(open);
        return true;
      });
    }
  }

  void Tick(uint64_t now_ns) override {
    if (has_started_ && IsReady(gpu_reading_)) WriteGpus(now_ns);
    if (gpus_may_have_changed_ && !gpu_reading_.valid() &&
        now_ns >= gpus_read_ns_ + kGpuRefreshNs) {
      ReadGpus(now_ns);
    }
    std::erase_if(incomplete_, [&](const std::shared_ptr<KnownContainer>& known) {
      const auto* current = containers_.Peek(known->container.id);
      if (current == nullptr || *current != known) return true;
      const bool is_done = Advance(*known);
      Write(*known, now_ns);
      return is_done;
    });
  }

  void Finish(uint64_t now_ns) override {
    const Clock::time_point deadline = Clock::now() + 1s;
    records_->ReleaseAll();
    if (gpu_reading_.valid()) gpu_reading_.wait_until(deadline);
    for (const std::shared_ptr<KnownContainer>& known : incomplete_) {
      for (const std::shared_future<Container>& reading : known->readings) {
        if (reading.valid()) reading.wait_until(deadline);
      }
    }
    gpus_may_have_changed_ = false;
    Tick(now_ns);
  }

 private:
  void ReadGpus(uint64_t now_ns) {
    gpus_may_have_changed_ = false;
    gpus_read_ns_ = now_ns;
    gpu_reading_ = driver_reading_.Submit(
        0, [host = host_, opened = opened_] { return ReadGpuListing(host->root(), opened); });
  }

  void WriteGpus(uint64_t now_ns) {
    GpuListing listing = gpu_reading_.get();
    for (const Gpu& gpu : listing.gpus) {
      if (std::ranges::count(*gpus_, gpu) == 0) records_->WriteFact(GpuFact(gpu), now_ns);
    }
    *gpus_ = std::move(listing.gpus);
    const bool is_silent = !listing.silent.empty();
    gpus_may_have_changed_ |= is_silent;
    if (std::exchange(driver_is_silent_, is_silent) || !is_silent) return;
    const std::string message = DescribeSilentGpus(listing.silent);
    records_->WriteFact(HealthFact("driver", "no-answer", message), now_ns);
    if (warn_) warn_(message);
  }

  // Its files are asked for at once, since an engine removes them soon after a container ends.
  void TakeProcess(const ProcessEvent& event) {
    NewProcess process{event};
    if (event.hook_run == 0) Place(process);
    if ((event.head.flags & kEventFound) != 0 && IsInterpreter(ExecutableOf(event))) {
      process.arguments = argument_reading_.Submit(
          {event.task.cgroup_id, event.task.pid},
          [host = host_, pids = PidsOf(event.task.pid, event.host_pid), start_ns = event.start_ns] {
            return host->root()
                .Read(ProcFolder(host->root(), FindPid(*host, pids, start_ns)) + "/cmdline")
                .value_or("");
          });
    }
    if (event.hook_run == 0) {
      process.ancestors =
          argument_reading_.Submit({event.task.cgroup_id, event.task.pid},
                                   [host = host_, event] { return Ancestors(*host, event); });
    }
    records_->InOrder([this, process](bool is_last) mutable {
      if (!process.is_placed) Place(process);
      KnownContainer* known = process.container.get();
      const bool awaits_container = known != nullptr && !known->is_watched && !Advance(*known);
      const bool awaits_proc = (process.arguments.valid() && !IsReady(process.arguments)) ||
                               (process.ancestors.valid() && !IsReady(process.ancestors));
      if (!is_last && (awaits_container || awaits_proc)) return false;
      if (known != nullptr && !std::exchange(known->is_watched, true)) {
        Write(*known, process.event.head.time_ns);
        if (awaits_container) incomplete_.push_back(process.container);
      }
      WriteProcess(process);
      return true;
    });
  }

  void Place(NewProcess& process) {
    const ProcessEvent& event = process.event;
    const ProcessPlace place = PlaceOf(event);
    std::optional<Container> identified = IdentifyContainer(place, observer_);
    const std::string* named = host_hooks_->Peek(uint64_t{event.hook_run});
    process.is_placed = true;
    // A Slurm job has the host's root folder too, and its user names its programs.
    process.is_hook = named != nullptr && !(identified && identified->engine == "slurm");
    // Any user can write a bundle.
    if (process.is_hook && event.euid == 0 && !named->empty()) {
      const CgroupPaths paths{*named};
      identified = IdentifyContainer({paths, paths}, observer_);
    }
    if (!identified) return;
    process.container = process.is_hook ? KnowUnstarted(*std::move(identified))
                                        : Know(*std::move(identified), event, place);
  }

  void WriteProcess(const NewProcess& process) {
    const ProcessEvent& event = process.event;
    const Container* container = process.container ? &process.container->container : nullptr;
    const std::string script = Script(process);
    const std::string cgroup(PlaceOf(event).cgroups.main());
    // Racing threads each send one, and a process that was found sends one at its next call.
    const std::hash<std::string> hash;
    const size_t digest = hash(Cat(event.start_ns, " ", event.exec_id, " ", cgroup, " ", script));
    const KnownProcess* known = processes_.Find(event.task.pid);
    if (known != nullptr && known->digest == digest) return;
    processes_.Put(event.task.pid, {digest, process.is_hook ? nullptr : process.container},
                   {hash(container != nullptr ? container->id : cgroup)});
    FactBuilder fact = ProcessFact(event, script, container, process.is_hook);
    const Names ancestors = IsReady(process.ancestors) ? process.ancestors.get() : Names();
    ancestors.empty() ? fact.Unknown("ancestors") : fact.Texts("ancestors", ancestors);
    records_->WriteFact(fact, event.head.time_ns, event.task, event.task.pid, event.head.flags);
  }

  void WriteOpen(const Event& open) {
    const Device device{Node{open.device.node}, open.device.minor};
    const KnownProcess* process = processes_.Find(open.task.pid);
    if (device.node == Node::kUnknown || process == nullptr || process->container == nullptr)
      return;
    std::vector<Device>& opened = process->container->opened;
    if (std::ranges::count(opened, device) != 0) return;
    opened.push_back(device);
    if ((open.head.flags & kEventFound) != 0) return;
    const Gpu* gpu = device.node == Node::kGpu ? FindGpuByMinor(*gpus_, device.minor) : nullptr;
    records_->WriteFact(DeviceOpenFact(DevicePath(device), gpu, 0), open.head.time_ns, open.task,
                        open.head.tid, open.head.flags & kEventStandIn);
  }

  static std::string Script(const NewProcess& process) {
    const ProcessEvent& event = process.event;
    if ((event.head.flags & kEventFound) == 0) {
      return ScriptOf(ExecutableOf(event), TextOf(event, kTextArguments));
    }
    return IsReady(process.arguments) ? ScriptOf(ExecutableOf(event), process.arguments.get()) : "";
  }

  static Names Ancestors(const Host& host, const ProcessEvent& event) {
    // The event's number for the parent holds even if the process has ended, but only in nvtap's
    // /proc.
    if (host.root_path().empty() && (event.parent_pid & NVTAP_HOST_ID) == 0) {
      return ReadAncestors(host.root(), event.parent_pid, event.start_ns);
    }
    const uint32_t pid = FindPid(host, PidsOf(event.task.pid, event.host_pid), event.start_ns);
    const uint32_t parent = ReadOrigin(host.root(), pid).value_or(ProcessOrigin()).parent;
    return ReadAncestors(host.root(), parent, event.start_ns);
  }

  static std::vector<uint32_t> PidsOf(uint32_t pid, uint32_t host_pid) {
    return {host_pid, pid & ~NVTAP_HOST_ID};
  }

  // 0 if it has ended, or the host's /proc does not show it.
  static uint32_t FindPid(const Host& host, const std::vector<uint32_t>& pids, uint64_t start_ns) {
    const auto found =
        std::ranges::find_if(pids, [&](uint32_t pid) { return host.IsProcess(pid, start_ns); });
    return found != pids.end() ? *found : 0;
  }

  std::shared_ptr<KnownContainer> Know(Container container, const ProcessEvent& event,
                                       const ProcessPlace& place) {
    // An init from outside is that of a pod's shared PID namespace.
    const bool has_init = place.init && place.init->IsWithin(container.cgroup);
    const auto* found = containers_.Find(container.id);
    if (found != nullptr && (*found)->last_stage != kComplete) found = nullptr;
    if (found != nullptr && (*found)->container.cgroup != container.cgroup) {
      container.id = container.cgroup;  // Two cgroups have the same name.
      found = containers_.Find(container.id);
    }
    // With another init it has been restarted.
    if (found != nullptr && (!has_init || (*found)->init_start_ns == event.init_start_ns)) {
      return *found;
    }
    KnownContainer known{std::move(container)};
    if (has_init) {
      known.container.start_ns = BootEpochNs() + event.init_start_ns;
      known.init_start_ns = event.init_start_ns;
      known.init_pids = PidsOf(event.init_pid, event.init_host_pid);
    }
    return Add(std::move(known));
  }

  std::shared_ptr<KnownContainer> KnowUnstarted(Container container) {
    if (const auto* found = containers_.Find(container.id)) return *found;
    return Add({.container = std::move(container), .last_stage = kInside});
  }

  std::shared_ptr<KnownContainer> Add(KnownContainer added) {
    auto known = std::make_shared<KnownContainer>(std::move(added));
    containers_.Put(known->container.id, known);
    StartReading(*known);
    return known;
  }

  // Takes what has been read, and returns whether that is all there will be.
  static bool Advance(KnownContainer& known) {
    while (known.stage != known.last_stage && IsReady(known.readings[known.stage])) {
      known.container = std::exchange(known.readings[known.stage], {}).get();
      known.stage = static_cast<Stage>(known.stage + 1);
      known.written = false;
    }
    if (known.stage != known.last_stage) return !known.readings[known.stage].valid();
    known.container.config.reset();
    return true;
  }

  void StartReading(KnownContainer& known) {
    const WorkerPool::Owner owner(0, ++readings_);
    const std::shared_future<Container> first = engine_reading_.Submit(
        owner, [host = host_, opened = opened_, container = known.container]() mutable {
          ReadEngineFiles(host->root(), container);
          const GpuListing listing = ReadGpuListing(host->root(), opened);
          container.gpus = FindGivenGpus(host->root(), listing.gpus, container, {});
          ForgetUuidsUnlessWhole(listing, container.gpus);
          return std::move(container);
        });
    known.readings[kEngineFiles] = first;
    if (known.last_stage == kInside || !first.valid()) return;
    known.readings[kInside] = inside_reading_.Submit(
        owner, [host = host_, first, pids = known.init_pids, start_ns = known.init_start_ns] {
          Container container = first.get();
          // This is the container's last fact, so a driver that is only busy is worth waiting for.
          GpuListing listing = ReadGpuListing(host->root());
          for (int tries = 0; tries < 300 && !listing.silent.empty(); ++tries) {
            std::this_thread::sleep_for(200ms);
            listing = ReadGpuListing(host->root());
          }
          container.init_pid = FindPid(*host, pids, start_ns);
          host->LookInside(listing.gpus, container);
          ForgetUuidsUnlessWhole(listing, container.gpus);
          return container;
        });
  }

  void Write(KnownContainer& known, uint64_t time_ns) {
    if (std::exchange(known.written, true)) return;
    records_->WriteFact(ContainerFact(known.container, known.stage == kComplete), time_ns);
  }

  const std::shared_ptr<const Host> host_;
  const std::shared_ptr<const HostHooks> host_hooks_;
  const std::shared_ptr<std::vector<Gpu>> gpus_;
  const std::function<void(const std::string&)> warn_;
  EventRecords* records_ = nullptr;
  CgroupPaths observer_;

  std::set<uint32_t> opened_;  // The minors of the GPUs that have been opened.
  std::future<GpuListing> gpu_reading_;
  uint64_t gpus_read_ns_ = 0;
  bool has_started_ = false;  // The first GPU facts no longer hold the other records back.
  bool gpus_may_have_changed_ = false;
  bool driver_is_silent_ = false;

  BoundedMap<std::string, std::shared_ptr<KnownContainer>> containers_{kMaxContainers};  // By id.
  std::vector<std::shared_ptr<KnownContainer>> incomplete_;
  BoundedMap<uint32_t, KnownProcess> processes_{kMaxProcesses};  // By pid.

  // Apart, so that what a container makes hang holds up none of the rest.
  uint64_t readings_ = 0;
  WorkerPool driver_reading_{1, 1};
  WorkerPool engine_reading_{kMaxThreads, kMaxContainers, kMaxThreads};
  WorkerPool inside_reading_{kMaxThreads, kMaxContainers, kMaxThreads};
  WorkerPool argument_reading_{kMaxThreads, kMaxProcesses, kMaxThreads / 4};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Extension>> MakeAttributor(
    const CaptureOptions& options, std::shared_ptr<const HostHooks> host_hooks,
    std::shared_ptr<std::vector<Gpu>> gpus) {
  ASSIGN_OR_RETURN(Host host, Host::Open(options.host_root));
  return std::make_unique<Attributor>(std::move(host), std::move(host_hooks), std::move(gpus),
                                      options.warn);
}

}  // namespace nvtap
