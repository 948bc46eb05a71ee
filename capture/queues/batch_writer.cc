#include "capture/queues/batch_writer.h"

#include <algorithm>

namespace nvtap {
namespace {

constexpr size_t kMaxMappings = 1 << 16;
constexpr size_t kMaxGpus = 255;
constexpr size_t kMaxTexts = 32 << 10;  // One text more still fits in a record.
constexpr size_t kMaxWaiting = 1 << 18;
constexpr uint64_t kNameWaitNs = 10'000'000'000;

}  // namespace

void BatchWriter::Map(uint64_t time_ns, queue::Span span, bool is_video, std::string_view gpu) {
  size_t index = std::ranges::find(gpus_, gpu) - gpus_.begin();
  if (index == kMaxGpus) index = 0;
  if (index == gpus_.size()) gpus_.emplace_back(gpu);
  mappings_.push_back({time_ns, {span, is_video, static_cast<uint8_t>(index)}});
  if (mappings_.size() > kMaxMappings) ApplyMappings(mappings_.front().first);
}

// Memory is not forgotten when it is freed, since a copy is read later than it is made.
void BatchWriter::ApplyMappings(uint64_t until_ns) {
  for (; !mappings_.empty() && mappings_.front().first <= until_ns; mappings_.pop_front()) {
    const Memory& memory = mappings_.front().second;
    auto old = memory_.upper_bound(memory.span.address);
    while (old != memory_.end() && old->second.span.address < memory.span.end())
      old = memory_.erase(old);
    if (memory_.size() < kMaxMappings) memory_[memory.span.end()] = memory;
  }
}

const BatchWriter::Memory* BatchWriter::MemoryAt(uint64_t address) const {
  const auto next = memory_.upper_bound(address);
  return next != memory_.end() && next->second.span.address <= address ? &next->second : nullptr;
}

CopyDirection BatchWriter::DirectionOf(const queue::Sighting& copy) const {
  using enum CopyDirection;
  static constexpr Memory kPush;
  const Memory* source = copy.source == 0 ? &kPush : MemoryAt(copy.source);
  const Memory* target = MemoryAt(copy.event.address);
  if (source == nullptr || target == nullptr) return kUnknown;
  if (source->is_video) return target->is_video ? kDeviceToDevice : kDeviceToHost;
  return target->is_video ? kHostToDevice : kHostToHost;
}

void BatchWriter::Add(QueueFollower::News& news) {
  for (queue::Code& code : news.codes) {
    // It is looked up again when it is first written, by when more modules may have been read.
    Name name{.text = kernels_->Find(code.prints)};
    if (waiting_prints_ + code.prints.size() <= kMaxWaiting * 16)
      name.prints = std::move(code.prints);
    waiting_prints_ += name.prints.size();
    names_.Put(code.id, std::move(name));
  }
  waiting_.insert(waiting_.end(), news.sightings.begin(), news.sightings.end());
  channels_ = std::move(news.channels);
}

bool BatchWriter::Write(uint64_t until_ns, bool may_wait, const EventTask& task, uint32_t flags) {
  size_t written = 0;
  for (; written < waiting_.size(); ++written) {
    const queue::Sighting& sighting = waiting_[written];
    const auto time_ns = static_cast<uint64_t>(sighting.event.time_offset_ns);
    const bool has_room = waiting_.size() - written < kMaxWaiting;
    if (time_ns > until_ns && has_room) break;
    Name* name = sighting.code != 0 ? names_.Find(sighting.code) : nullptr;
    if (name != nullptr && !name->prints.empty()) {
      const bool can_wait =
          may_wait && has_room && (until_ns == UINT64_MAX || until_ns - time_ns < kNameWaitNs);
      if (can_wait && kernels_->awaited != 0) break;
      name->text = kernels_->Find(name->prints);
      waiting_prints_ -= std::exchange(name->prints, {}).size();
    }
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
      event.address = 0;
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
