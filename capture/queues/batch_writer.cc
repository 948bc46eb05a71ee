#include "capture/queues/batch_writer.h"

#include <algorithm>

namespace nvtap {
namespace {

constexpr size_t kMaxMappings = 1 << 16;
constexpr size_t kMaxGpus = 255;
constexpr size_t kMaxTexts = 32 << 10;  // One text more still fits in a record.
constexpr size_t kMaxWaiting = 1 << 18;
constexpr size_t kWeightOfEntry = 16;
constexpr uint64_t kNameWaitNs = 10'000'000'000;

}  // namespace

void BatchWriter::Map(uint64_t time_ns, queue::Span span, std::optional<bool> is_video,
                      std::string_view gpu) {
  size_t index = std::ranges::find(gpus_, gpu) - gpus_.begin();
  if (index == kMaxGpus) index = 0;
  if (index == gpus_.size()) gpus_.emplace_back(gpu);
  mappings_.push_back({time_ns, {span, is_video, static_cast<uint8_t>(index)}});
  if (mappings_.size() > kMaxMappings) ApplyMappings(mappings_.front().first);
}

// Memory is not forgotten when it is freed, since a copy is read later than it is made.
void BatchWriter::ApplyMappings(uint64_t until_ns) {
  for (; !mappings_.empty() && mappings_.front().first <= until_ns; mappings_.pop_front()) {
    const uint64_t time_ns = mappings_.front().first;
    Memory& memory = mappings_.front().second;
    const auto replace = [&](const Memory& old) {
      const bool switches = old.is_video != memory.is_video;
      memory.switched_ns = std::max(memory.switched_ns, switches ? time_ns : old.switched_ns);
    };
    auto old = memory_.upper_bound(memory.span.address);
    const auto overlaps = [&] {
      return old != memory_.end() && old->second.span.Overlaps(memory.span);
    };
    const auto found = FoundAfter(memory.span.address);
    if (!overlaps() && found != found_.end() && found->span.Overlaps(memory.span))
      replace({found->span, found->is_video});
    for (; overlaps(); old = memory_.erase(old)) replace(old->second);
    if (memory_.size() < kMaxMappings) memory_[memory.span.end()] = memory;
  }
}

const BatchWriter::Memory* BatchWriter::MemoryAt(uint64_t address) const {
  const auto next = memory_.upper_bound(address);
  return next != memory_.end() && next->second.span.address <= address ? &next->second : nullptr;
}

std::vector<QueueFollower::FoundMemory>::const_iterator BatchWriter::FoundAfter(
    uint64_t address) const {
  return std::ranges::upper_bound(found_, address, {},
                                  [](const auto& each) { return each.span.end(); });
}

BatchWriter::Memory BatchWriter::SideAt(uint64_t address) const {
  if (const Memory* memory = MemoryAt(address)) return *memory;
  const auto found = FoundAfter(address);
  if (found == found_.end() || address < found->span.address) return {};
  return {found->span, found->is_video};
}

CopyDirection BatchWriter::DirectionOf(const queue::Sighting& copy) const {
  using enum CopyDirection;
  const Memory source = copy.source == 0 ? Memory{.is_video = false} : SideAt(copy.source);
  const Memory target = SideAt(copy.event.address);
  if (!source.is_video || !target.is_video) return kUnknown;
  // Its memory may have been freed and its addresses taken before it was read. Then the other end
  // decides, since libcuda leaves copies within a side to kernels and the CPU.
  const uint64_t earliest_ns = copy.event.time_offset_ns - copy.event.duration_ns;
  const bool doubts_source = source.switched_ns > earliest_ns;
  const bool doubts_target = target.switched_ns > earliest_ns;
  if (doubts_source && doubts_target) return kUnknown;
  const bool from_video = doubts_source ? !*target.is_video : *source.is_video;
  const bool to_video = doubts_target ? !from_video : *target.is_video;
  if (from_video) return to_video ? kDeviceToDevice : kDeviceToHost;
  return to_video ? kHostToDevice : kHostToHost;
}

void BatchWriter::Add(QueueFollower::News& news) {
  for (queue::Code& code : news.codes) {
    // Settle looks again, when more modules may have been read, unless a burst evicts the prints.
    names_.Put(code.id, {kernels_->Find(code.prints)});
    const Charge charge{.weight = code.prints.size() + kWeightOfEntry};
    unsettled_.Put(code.id, {std::move(code.prints)}, charge);
  }
  waiting_.insert(waiting_.end(), news.sightings.begin(), news.sightings.end());
  channels_ = std::move(news.channels);
  if (!news.found_memory.empty()) found_ = std::move(news.found_memory);
}

// False if the launch is to wait for the modules that are being read. Only a kernel's first does,
// and if that is in vain, the later ones get the name once it is there.
bool BatchWriter::Settle(uint32_t code, Name& name, bool can_wait) {
  Unsettled* unsettled = unsettled_.FindCheaply(code);
  if (unsettled == nullptr || unsettled->missed_in_batch == batches_) return true;
  const bool awaits_modules = kernels_->awaited != 0;
  if (awaits_modules && can_wait && unsettled->missed_in_batch == 0) return false;
  name.text = kernels_->Find(unsettled->prints);
  unsettled->missed_in_batch = batches_;
  if (!awaits_modules || !name.text.empty()) unsettled_.Erase(code);
  return true;
}

bool BatchWriter::Write(uint64_t until_ns, bool may_wait, const EventTask& task, uint32_t flags) {
  size_t written = 0;
  for (; written < waiting_.size(); ++written) {
    const queue::Sighting& sighting = waiting_[written];
    const auto time_ns = static_cast<uint64_t>(sighting.event.time_offset_ns);
    const bool has_room = waiting_.size() - written < kMaxWaiting;
    if (time_ns > until_ns && has_room) break;
    Name* name = sighting.code != 0 ? names_.Find(sighting.code) : nullptr;
    const bool can_wait =
        may_wait && has_room && (until_ns == UINT64_MAX || until_ns - time_ns < kNameWaitNs);
    if (name != nullptr && !Settle(sighting.code, *name, can_wait)) break;
    ApplyMappings(time_ns);
    const uint8_t channel = sighting.event.channel;
    const Memory* pool = channel < channels_.size() ? MemoryAt(channels_[channel]) : nullptr;
    const uint8_t gpu = pool != nullptr ? pool->gpu : 0;
    if (gpu != gpu_ || events_.size() == kMaxQueueBatch || texts_.size() > kMaxTexts)
      Flush(task, flags);
    gpu_ = gpu;
    QueueEvent& event = events_.emplace_back(sighting.event);
    event.kernel = kNoKernel;
    if (name != nullptr && !name->text.empty()) {
      if (std::exchange(name->batch, batches_) != batches_) {
        name->index = text_count_++;
        (texts_ += name->text) += '\0';
      }
      event.kernel = name->index;
    }
    if (event.kind == QueueEventKind::kCopy) {
      event.detail = static_cast<uint8_t>(DirectionOf(sighting));
      event.address = event.duration_ns = 0;
    }
  }
  waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<ptrdiff_t>(written));
  Flush(task, flags);
  return waiting_.empty();
}

void BatchWriter::Flush(const EventTask& task, uint32_t flags) {
  if (events_.empty()) return;
  const int64_t time_ns = events_.back().time_offset_ns;
  for (QueueEvent& event : events_) event.time_offset_ns -= time_ns;
  const Buffer buffers[] = {
      {{.role = Role::kQueueEvents},
       {reinterpret_cast<const uint8_t*>(events_.data()), events_.size() * sizeof(QueueEvent)}},
      {{.role = Role::kQueueKernels}, AsBytes(texts_)},
      {{.role = Role::kQueueGpu}, AsBytes(gpus_[gpu_])}};
  records_.WriteOwned(RecordType::kQueues, time_ns, task, flags, {}, buffers);
  events_.clear();
  texts_.clear();
  text_count_ = 0;
  ++batches_;
}

}  // namespace nvtap
