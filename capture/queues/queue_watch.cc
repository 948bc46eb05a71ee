#include "capture/queues/queue_watch.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <list>
#include <map>
#include <set>
#include <thread>

#include "bpf/loader/kernel_tracer.h"
#include "capture/queues/batch_writer.h"
#include "decoder/pipeline/pipeline.h"

namespace nvtap {
namespace {

using queue::Span;

// Each costs a thread and a sandbox.
constexpr size_t kMaxFollowed = 256;
constexpr size_t kMaxProcesses = 4096;
constexpr size_t kMaxRegions = 4096;
// Before it, the driver maps system memory in a way that no other process can read (nv-mmap.c).
constexpr uint64_t kFirstReadableDriver = 545;
constexpr uint64_t kSearchNs = 5'000'000'000;
constexpr uint64_t kEndNs = 10'000'000'000;

// A mapping from before the capture, and the N of its GPU's /dev/nvidiaN.
struct FoundOnGpu {
  Span span;
  uint32_t minor = 0;
};

struct Process {
  EventTask task{};
  uint32_t flags = 0;
  std::vector<Span> regions;
  FoundOnGpu latest_found;
  std::vector<FoundOnGpu> found_pools;  // Until the GPUs have been listed.
  size_t channels = 0;                  // Those that have ended too.
  uint64_t used_gpu_ns = 0;  // When it made its latest channel, or was found with a pool.
  uint64_t teardown_ns = 0;  // When it began to destroy channels that are still being followed.
  uint64_t ended_ns = 0;
  bool joined = false;
  bool is_stale = false;  // The follower has not heard of the regions or the channels.
  bool is_refused = false;
  std::unique_ptr<QueueFollower> follower;
  std::optional<BatchWriter> writer;
  std::set<std::string_view> told;
};

bool MayBePool(const Span& span) {
  return span.end() <= queue::Scheduler::kLowAddresses && span.size >= 4 * queue::Slice::kAlignment;
}

std::string WhyNotFound(const QueueFollower::News& news) {
  if (news.channels_found != 0) {
    return Cat("some of its command queues are not seen, as with a video codec, a context that ",
               "ended at once, or more than ", queue::Reader::kMaxChannels, " channels");
  }
  if (news.read_error != 0) {
    return Cat("its command queues are not seen: its memory cannot be read: ",
               std::strerror(news.read_error));
  }
  return "its command queues are not seen: none was found in system memory, as with confidential "
         "computing, a client other than libcuda, or a process that ended at once";
}

class QueueWatch final : public Extension, private Observer {
 public:
  QueueWatch(const CaptureOptions& options, std::shared_ptr<KernelNames> names,
             std::shared_ptr<const std::vector<Gpu>> gpus)
      : options_(options), names_(std::move(names)), gpus_(std::move(gpus)) {
    budget_->bytes_per_second = options.queue_budget;
  }

  absl::Status Start(const ExtensionContext& context) override {
    context_.emplace(context);
    calls_.emplace(context.catalog);
    calls_->FollowObjects();
    calls_->ObserveAll(*this);
    context.records.Tap([this](const Record& record) { calls_->Write(record); });
    return absl::OkStatus();
  }

  // What was read last goes before the record of the end.
  void Take(const EventHead& head, Bytes event) override {
    if (head.kind != kEventExit && head.kind != kEventExec) return;
    const uint32_t pid = Load<Event>(event.data()).task.pid;
    // Its number is free at once, for another process or the next program.
    std::shared_ptr<Process> process;
    if (auto known = processes_.extract(pid)) {
      process = std::make_shared<Process>(std::move(known.mapped()));
    }
    names_->Forget(pid);
    if (process == nullptr) return;
    context_->records.InOrder([this, process](bool is_last) {
      const bool is_done = End(*process, true);
      if (!is_done && is_last) ended_.push_back(std::move(*process));
      return is_done || is_last;
    });
  }

  void Tick(uint64_t now_ns) override {
    for (auto& [pid, process] : processes_) {
      Follow(process);
      Collect(process, now_ns, false);
      process.writer->Write(now_ns, true, process.task, process.flags);
    }
    ended_.remove_if([&](Process& process) {
      const bool may_wait = now_ns < process.ended_ns + kEndNs;
      return End(process, may_wait) || !may_wait;
    });
  }

  bool wants_tick() const override { return true; }

  void Detach() override {
    for (auto& [pid, process] : processes_) {
      if (process.follower != nullptr) process.follower->Stop();
    }
  }

  void Finish(uint64_t /*now_ns*/) override {
    context_->records.ReleaseAll();
    for (auto& [pid, process] : std::exchange(processes_, {})) ended_.push_back(std::move(process));
    for (Process& process : ended_) End(process, true);
    for (; !ended_.empty(); Tick(context_->tracer.NowNs())) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

 private:
  // Null if there are too many.
  Process* ProcessOf(const Record& record) {
    const RecordHeader& header = record.header();
    const uint32_t pid = header.pid | (record.Has(kHostPid) ? NVTAP_HOST_ID : 0);
    const auto describe = [&](Process& process) {
      process.task.pid = pid;
      process.task.cgroup_id = header.cgroup_id;
      process.flags = header.flags & kStandIn;
      if (!process.writer) std::memcpy(process.task.comm, header.comm, sizeof header.comm);
    };
    if (processes_.size() >= kMaxProcesses && !processes_.contains(pid)) {
      if (std::exchange(turned_away_, pid) == pid) return nullptr;
      Process refused;
      describe(refused);
      Refuse(refused, Cat("more than ", kMaxProcesses, " processes use the driver"));
      return nullptr;
    }
    Process& process = processes_[pid];
    describe(process);
    if (!process.writer) process.writer.emplace(context_->records, names_->Of(pid));
    return &process;
  }

  // The control device maps system memory, and only that is ever read. The GPUs' devices map video
  // memory and registers, and a read of managed memory would move it.
  void OnRecord(const Observation& seen) override {
    const Record& record = seen.record;
    const bool maps = record.type() == RecordType::kMmap;
    if ((!maps && record.type() != RecordType::kMunmap) || record.Has(kInFlight | kExitLost))
      return;
    const auto body = record.body<MapBody>();
    const Node node = body.call.device.node;
    // The CPU can reach these, and no call in the capture maps them for the GPU.
    const bool is_gpus = maps && (node == Node::kUvm || (node == Node::kGpu && record.Has(kFound)));
    if ((node != Node::kControl && !is_gpus) || body.call.ret < 0) return;
    Process* process = ProcessOf(record);
    if (process == nullptr) return;
    const Span span{body.address, body.length};
    if (is_gpus && node == Node::kGpu) process->latest_found = {span, body.call.device.minor};
    if (is_gpus)
      return process->writer->Map(context_->records.KernelTimeOf(record), span, true, "");
    std::erase_if(process->regions, [&](const Span& old) { return old.Overlaps(span); });
    std::erase_if(process->found_pools, [&](const auto& old) { return old.span.Overlaps(span); });
    if (maps && (body.protection & PROT_READ) != 0 && process->regions.size() < kMaxRegions) {
      process->regions.push_back(span);
    }
    if (maps && record.Has(kFound) && MayBePool(span)) {
      // libcuda puts a context's pool right after its rings, which are in video memory.
      if (process->latest_found.span.end() == span.address)
        process->found_pools.push_back({span, process->latest_found.minor});
      process->joined = true;
      process->used_gpu_ns = context_->tracer.NowNs();
    }
    process->is_stale = true;
  }

  void OnOperation(const Observation& seen, const Operation& operation,
                   graph::Process& owner) override {
    using enum OperationKind;
    const bool maps = operation.kind == kMemoryMap && operation.space == "gpu";
    if (operation.kind == kChannelDestroy) {
      const auto found = processes_.find(owner.pid.value_or(0));
      if (found == processes_.end() || found->second.teardown_ns != 0) return;
      found->second.teardown_ns = context_->records.KernelTimeOf(seen.record);
    }
    Process* process = maps || operation.kind == kChannelCreate ? ProcessOf(seen.record) : nullptr;
    if (process == nullptr) return;
    if (maps) {
      const std::string_view kind = operation.memory_kind;
      return process->writer->Map(context_->records.KernelTimeOf(seen.record),
                                  {operation.address.value_or(0), operation.size.value_or(0)},
                                  kind.empty() ? std::nullopt : std::optional(kind == "video"),
                                  operation.gpu.uuid);
    }
    process->used_gpu_ns = context_->tracer.NowNs();
    ++process->channels;
    process->is_stale = true;
  }

  // Empty if the process can be followed.
  std::string ObstacleTo(const Process& process) const {
    std::string_view version = context_->driver_version;
    if (ParseNumber(TakeUntil(version, '.')).value_or(kFirstReadableDriver) <
        kFirstReadableDriver) {
      return Cat("they need driver ", kFirstReadableDriver, " or later");
    }
    if ((process.task.pid & NVTAP_HOST_ID) != 0) return "it is outside nvtap's PID namespace";
    // No cgroup gets more than is left for the others.
    size_t taken = 0;
    for (const auto& [pid, other] : processes_) {
      if (other.follower != nullptr)
        taken += other.task.cgroup_id == process.task.cgroup_id ? 2 : 1;
    }
    return taken < kMaxFollowed ? "" : "too many processes are being followed";
  }

  void NameFoundPools(Process& process) const {
    std::erase_if(process.found_pools, [&](const FoundOnGpu& pool) {
      const Gpu* gpu = FindGpuByMinor(*gpus_, pool.minor);
      if (gpu != nullptr) process.writer->Map(0, pool.span, false, gpu->uuid);
      return gpu != nullptr;
    });
  }

  void Follow(Process& process) {
    NameFoundPools(process);
    if (process.used_gpu_ns == 0 || process.is_refused || !std::exchange(process.is_stale, false))
      return;
    if (process.follower == nullptr) {
      if (const std::string obstacle = ObstacleTo(process); !obstacle.empty())
        return Refuse(process, obstacle);
      const uint64_t steady_ns =
          std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
      process.follower = std::make_unique<QueueFollower>(QueueFollower::Options{
          process.task.pid, process.joined, context_->tracer.NowNs() - steady_ns, budget_});
      if (process.joined) {
        Tell(process, "joined",
             "it ran before the capture began, so its older kernels have no names");
      }
    }
    process.follower->Expect(process.regions, process.channels);
  }

  void Refuse(Process& process, const std::string& reason) {
    process.is_refused = true;
    Tell(process, "not-seen", "its command queues are not seen: " + reason);
  }

  // Returns whether no more will come.
  bool Collect(Process& process, uint64_t now_ns, bool is_ending) {
    if (process.follower == nullptr) return true;
    QueueFollower::News news = process.follower->TakeNews();
    for (const queue::Sighting& sighting : news.sightings) {
      if (sighting.event.kind == QueueEventKind::kLoss) {
        Tell(process, "lost", "some of its pushes could not be read, which channel.loss counts");
      } else if (sighting.event.kind == QueueEventKind::kPushes) {
        Tell(process, "budget",
             "some of its pushes were only counted, since --queue-budget was spent");
      }
    }
    if (!news.failure.empty()) {
      Refuse(process, news.failure);
    } else if (news.channels_found < std::max<size_t>(process.channels, 1) &&
               (is_ending ? news.is_last : now_ns > process.used_gpu_ns + kSearchNs)) {
      Tell(process, "not-seen", WhyNotFound(news));
    }
    if (news.ending != QueueFollower::Ending::kAtRest) {
      const bool was_busy = news.ending == QueueFollower::Ending::kBusy;
      Tell(process, "unfinished",
           Cat("it ended while ", was_busy ? "it was busy" : "nvtap was held up",
               ", so its last pushes may be missing"));
    }
    if (news.looked_ns && *news.looked_ns < std::exchange(process.teardown_ns, 0)) {
      Tell(process, "unfinished", "a context ended too soon, so its last pushes may be missing");
    }
    process.writer->Add(news);
    return news.is_last;
  }

  bool End(Process& process, bool may_wait) {
    if (process.ended_ns == 0) process.ended_ns = context_->tracer.NowNs();
    Follow(process);
    if (process.follower != nullptr) process.follower->Stop();
    const bool has_ended = Collect(process, 0, true);
    if (!has_ended && !may_wait)
      Tell(process, "unfinished", "its last pushes could not be read in time");
    return process.writer->Write(UINT64_MAX, may_wait, process.task, process.flags) && has_ended;
  }

  void Tell(Process& process, std::string_view problem, const std::string& message) {
    if (!process.told.insert(problem).second) return;
    context_->records.WriteFact(HealthFact("queues", problem, message), context_->tracer.NowNs(),
                                process.task, process.task.pid, process.flags);
    if (options_.warn && warned_.insert(message).second) {
      options_.warn(Cat("process ", process.task.pid & ~NVTAP_HOST_ID, ": ", message));
    }
  }

  const CaptureOptions& options_;
  const std::shared_ptr<KernelNames> names_;
  const std::shared_ptr<const std::vector<Gpu>> gpus_;
  const std::shared_ptr<QueueBudget> budget_ = std::make_shared<QueueBudget>();
  std::optional<ExtensionContext> context_;
  std::map<uint32_t, Process> processes_;
  std::list<Process> ended_;  // They wait for their last news, or for names.
  uint32_t turned_away_ = 0;  // The latest, so that it is reported once.
  std::set<std::string> warned_;
  std::optional<Pipeline> calls_;  // For what the calls have mapped and made.
};

}  // namespace

std::unique_ptr<Extension> MakeQueueWatch(const CaptureOptions& options,
                                          std::shared_ptr<KernelNames> names,
                                          std::shared_ptr<const std::vector<Gpu>> gpus) {
  return std::make_unique<QueueWatch>(options, std::move(names), std::move(gpus));
}

}  // namespace nvtap
