#include "capture/driver_events/uvm_watch.h"

#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <set>

#include "capture/driver_events/managed_ranges.h"
#include "capture/driver_events/uvm_target.h"

namespace nvtap {
namespace {

constexpr uint32_t kMaxQueueEntries = 1 << 24;
// Each costs a thread and, once attached, a pinned queue. libcuda opens two.
constexpr size_t kMaxFiles = 1024;
constexpr size_t kMaxFilesOfProcess = 8;
constexpr std::chrono::seconds kTimeout(1);

template <typename Item>
Buffer BufferOf(Role role, std::span<const Item> items) {
  return {{.role = role}, {reinterpret_cast<const uint8_t*>(items.data()), items.size_bytes()}};
}

struct UvmFile {
  EventTask owner{};
  uint32_t flags = 0;  // RecordFlags.
  ManagedRanges ranges;
  std::unique_ptr<UvmTarget> target;  // Null while there is nothing to follow.
  uint32_t format = 0;
  bool inferred = false;
  // Written one tick after it was taken, when the mmaps before its events have been seen.
  UvmNews news;
  std::optional<uint64_t> mapped_ns;  // Of its first mapping. 0 if that was found.
  std::optional<uint64_t> attached_ns;
  bool has_told_of_delay = false;
  bool failed = false;
  bool owner_ended = false;
  bool gone = false;      // Closed, or its owner has ended.
  bool released = false;  // It went before the capture ended, whenever its last news comes.
};

class UvmWatch : public Extension {
 public:
  explicit UvmWatch(const CaptureOptions& options) : options_(options) {}

  absl::Status Start(const ExtensionContext& context) override {
    context_.emplace(context);
    return absl::OkStatus();
  }

  void Take(const EventHead& head, Bytes bytes) override {
    if (head.kind >= kFirstExtensionEvent ||
        (head.phase != kPhaseEntry && head.phase != kPhaseWhole)) {
      return;
    }
    const auto event = Load<Event>(bytes.data());
    const bool of_uvm = Node{event.device.node} == Node::kUvm && event.file_id != 0;
    if (of_uvm && (head.kind == kEventOpen || head.kind == kEventMmap)) return Use(event);
    if (head.kind == kEventClose && of_uvm) {
      if (const auto file = files_.find(event.file_id); file != files_.end()) End(*file);
    } else if (head.kind == kEventExit || head.kind == kEventMunmap || head.kind == kEventMmap) {
      for (auto& file : files_) {
        if (file.second.owner.pid != event.task.pid) continue;
        if (head.kind == kEventExit) {
          End(file);
          file.second.owner_ended = true;
        } else {
          file.second.ranges.Unmap(event.map.address, ReplacedLength(event), head.time_ns);
        }
      }
      if (head.kind == kEventExit) told_.erase(event.task.pid);
    }
  }

  bool wants_tick() const override { return true; }

  void Tick(uint64_t /*now_ns*/) override {
    for (auto& file : files_) Advance(file);
    std::erase_if(
        files_, [](const auto& file) { return file.second.gone && file.second.target == nullptr; });
  }

  // Before the last search for closed files, which cannot find one that nvtap still holds.
  void Detach() override {
    detached_ = true;
    for (auto& [id, file] : files_) {
      if (file.target != nullptr) file.target->Stop();
    }
    const auto deadline = std::chrono::steady_clock::now() + kTimeout;
    for (auto& [id, file] : files_) {
      if (file.target != nullptr && !file.news.is_last) file.target->WaitForLastNews(deadline);
    }
  }

  void Finish(uint64_t /*now_ns*/) override {
    for (auto& file : files_) {
      End(file);
      if (file.second.target != nullptr) {
        Warn(file.second.owner, "the driver does not answer, so its last events are missing");
      }
    }
    if (dropped_ != 0) {
      options_.warn(Cat("the driver dropped ", dropped_, " UVM events; try a larger --uvm-queue"));
    }
  }

 private:
  using Entry = std::pair<const uint64_t, UvmFile>;

  static uint64_t ReplacedLength(const Event& event) {
    const bool replaces = event.head.kind == kEventMunmap || (event.map.flags & MAP_FIXED) != 0;
    return replaces ? event.map.length : 0;
  }

  void Warn(const EventTask& task, const std::string& problem) {
    if (told_.insert(task.pid).second) {
      context_->records.WriteFact(
          HealthFact("uvm", "not-seen", "its UVM events were not all seen: " + problem),
          context_->tracer.NowNs(), task, task.pid);
    }
    if (!warned_.insert(problem).second) return;
    options_.warn(Cat("UVM events of process ", task.pid & ~NVTAP_HOST_ID, ": ", problem));
  }

  void Use(const Event& event) {
    if (!files_.contains(event.file_id) && !HasRoomFor(event.task)) return;
    const auto [entry, is_new] = files_.try_emplace(event.file_id);
    UvmFile& file = entry->second;
    if (is_new) file.owner = event.task;
    file.flags = event.head.flags & uint32_t{kStandIn};
    if (event.head.kind == kEventMmap) {
      // The driver maps only where the offset is the address. A found mapping is of unknown age.
      const uint64_t mapped_ns = (event.head.flags & kFound) != 0 ? 0 : event.head.time_ns;
      file.ranges.Map(event.map.offset, event.map.length, mapped_ns);
      if (!file.mapped_ns) file.mapped_ns = mapped_ns;
    }
    if (file.target != nullptr) return file.target->Nudge();
    if (event.fd < 0 || file.failed || detached_) return;
    if (const absl::Status status = Follow(file, event); !status.ok()) {
      file.failed = true;
      Warn(event.task, Message(status));
    }
  }

  bool HasRoomFor(const EventTask& task) {
    const size_t own = std::ranges::count_if(files_, [&](const Entry& file) {
      return file.second.owner.pid == task.pid && !file.second.gone;
    });
    const size_t of_cgroup = std::ranges::count_if(
        files_, [&](const Entry& file) { return file.second.owner.cgroup_id == task.cgroup_id; });
    // No cgroup gets more than is left for the others.
    const bool has_room = own < kMaxFilesOfProcess && files_.size() + of_cgroup < kMaxFiles;
    if (!has_room) Warn(task, "too many UVM files are open to follow them all");
    return has_room;
  }

  absl::Status Follow(UvmFile& file, const Event& event) {
    if ((event.task.pid & NVTAP_HOST_ID) != 0) return Error("it is outside nvtap's PID namespace");
    const std::string& version = context_->driver_version;
    if (version.empty()) return Error("the driver version is unknown; name it with --driver");
    ASSIGN_OR_RETURN(const Resolution tables, context_->catalog.Resolve(version));
    if (tables.match == Match::kUnsupported) return Error("driver ", version, " is too old");
    if (!tools_ || tools_->abi != tables.abi) {
      ASSIGN_OR_RETURN(tools_, UvmToolsAbi::Bind(*tables.abi));
    }
    file.owner = event.task;
    file.gone = file.released = false;
    file.format = tools_->format;
    file.inferred = tables.match != Match::kExact;
    file.target = std::make_unique<UvmTarget>(
        *tools_, UvmTarget::Options{event.task.pid, event.fd, options_.uvm_queue,
                                    context_->tracer.clock_offset_ns()});
    return absl::OkStatus();
  }

  // No mmap is still to come, so everything that has been read can go before the record of the end.
  void End(Entry& file) {
    file.second.gone = true;
    file.second.released |= !detached_;
    if (file.second.target != nullptr) file.second.target->Stop();
    Advance(file);
    Advance(file);
  }

  void Advance(Entry& entry) {
    UvmFile& file = entry.second;
    if (file.target == nullptr) return;
    WriteNews(entry.first, file);
    if (file.owner_ended) told_.erase(file.owner.pid);  // Its number is free again.
    if (file.news.is_last) file.target = nullptr;
    file.news = file.target != nullptr ? file.target->TakeNews() : UvmNews();
  }

  void WriteNews(uint64_t id, UvmFile& file) {
    UvmNews& news = file.news;
    EventRecords& records = context_->records;
    const uint64_t now_ns = context_->tracer.NowNs();
    if (news.attached_ns) {
      if (!file.attached_ns) file.attached_ns = news.attached_ns;
      FactBuilder fact(RecordType::kOperation, "uvm.attach");
      fact.Number("file", id).Number("format", file.format).Number("queue", options_.uvm_queue);
      if (file.inferred) fact.Bool("layout_inferred", true);
      records.WriteFact(fact, *news.attached_ns, file.owner, 0, file.flags);
    }
    for (std::span<UvmEvent> rest = news.events; !rest.empty();) {
      const std::span<UvmEvent> batch = rest.first(std::min(rest.size(), kMaxUvmBatch));
      rest = rest.subspan(batch.size());
      Join(batch, file.ranges, now_ns);
      const Buffer buffers[] = {BufferOf<UvmEvent>(Role::kUvmEvents, batch),
                                BufferOf<UvmRange>(Role::kUvmRanges, batch_ranges_),
                                BufferOf<UvmGpuUuid>(Role::kUvmGpus, news.gpus)};
      records.WriteOwned(RecordType::kUvmEvents, now_ns, file.owner, file.flags,
                         BytesOf(UvmBody{id}), buffers);
    }
    if (news.dropped != 0) {
      dropped_ += news.dropped;
      records.WriteOwned(RecordType::kLoss, now_ns, file.owner, 0,
                         BytesOf(LossBody{news.dropped, LossCause::kUvmDropped}));
    }
    if (news.detached_ns) {
      FactBuilder fact(RecordType::kOperation, "uvm.detach");
      fact.Number("file", id).Text("cause", file.released ? "released" : news.detach_cause);
      records.WriteFact(fact, *news.detached_ns, file.owner, 0, file.flags);
    }
    if (!news.error.empty()) {
      file.failed = true;
      Warn(file.owner, news.error);
    } else if (news.is_last && file.mapped_ns && !file.attached_ns) {
      Warn(file.owner, "it was done with its UVM file before nvtap could attach");
    } else if (file.mapped_ns > 0 && file.mapped_ns < file.attached_ns && !file.has_told_of_delay) {
      file.has_told_of_delay = true;
      Warn(file.owner, "it had managed memory before nvtap could attach");
    }
  }

  // Gives each event its range, and makes its time relative to the record's.
  void Join(std::span<UvmEvent> batch, const ManagedRanges& ranges, uint64_t record_ns) {
    batch_ranges_.clear();
    for (UvmEvent& event : batch) {
      const std::optional<UvmRange> range = event.kind == UvmEventKind::kReplay
                                                ? std::nullopt
                                                : ranges.Find(event.address, event.time_offset_ns);
      event.time_offset_ns -= static_cast<int64_t>(record_ns);
      if (!range) continue;
      // Looking further back would save little.
      constexpr ptrdiff_t kLookBack = 16;
      const auto recent = batch_ranges_.end() - std::min(kLookBack, std::ssize(batch_ranges_));
      event.range = std::find(recent, batch_ranges_.end(), *range) - batch_ranges_.begin();
      if (event.range == batch_ranges_.size()) batch_ranges_.push_back(*range);
    }
  }

  const CaptureOptions& options_;
  std::optional<ExtensionContext> context_;
  std::optional<UvmToolsAbi> tools_;
  std::map<uint64_t, UvmFile> files_;  // By file id.
  std::vector<UvmRange> batch_ranges_;
  std::set<std::string> warned_;
  std::set<uint32_t> told_;  // The processes that have a health fact.
  uint64_t dropped_ = 0;
  bool detached_ = false;
};

// The rest is for the headers and 254 GPUs.
static_assert(kMaxUvmBatch * (sizeof(UvmEvent) + sizeof(UvmRange)) + 8192 < kMaxRecordSize);

}  // namespace

absl::StatusOr<std::unique_ptr<Extension>> MakeUvmWatch(const CaptureOptions& options) {
  const uint32_t entries = options.uvm_queue;
  if (!std::has_single_bit(entries) || entries < 2 || entries > kMaxQueueEntries) {
    return Error("--uvm-queue takes a power of two from 2 to ", kMaxQueueEntries, ", not ",
                 entries);
  }
  return std::make_unique<UvmWatch>(options);
}

}  // namespace nvtap
