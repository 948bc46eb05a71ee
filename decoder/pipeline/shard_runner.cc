#include "decoder/pipeline/shard_runner.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <thread>

#include "base/thread.h"

namespace nvtap {
namespace {

// Large enough that waking a thread is rare, and small enough that the records are still in the
// shared cache when their shards come to them.
constexpr size_t kBatchItems = 2048;
constexpr size_t kBatchBytes = 1 << 20;
constexpr size_t kBatchesInFlight = 4;
constexpr size_t kAhead = 3;  // Items, for prefetching.

}  // namespace

struct ShardRunner::Item {
  Record record;
  uint32_t order = 0;  // Within the batch.
  Route route;
};

// One shard's share of a batch.
struct ShardRunner::Part {
  // What one item gave: the text up to here, and then perhaps work.
  struct Result {
    uint32_t order = 0;
    size_t text_end = 0;
    std::function<void()> work;
  };
  struct Kept {
    explicit Kept(const SeenRecord& original)
        : call(original.call != nullptr ? *original.call : Call()),
          seen{original.record, original.call != nullptr ? &call : nullptr, original.maker,
               original.trace, original.clock_ns} {
      call.site = nullptr;
    }
    Call call;
    SeenRecord seen;
  };

  // The dispatcher's, which all shards may read once the batch is submitted.
  std::vector<Item> items;
  uint64_t items_before = 0;  // That this shard was given in earlier batches.

  // The shard's own until its items are done.
  alignas(kCacheLine) std::string text;
  std::vector<Result> results;
  std::vector<Kept> kept;  // It never moves, as there is room for one of each item.
  std::exception_ptr failure;

  size_t merged_results = 0;
  size_t merged_text = 0;
};

struct ShardRunner::Batch {
  explicit Batch(size_t shards) : parts(shards) {}

  std::vector<Part> parts;
  uint32_t items = 0;
  size_t bytes = 0;
  std::unique_ptr<uint8_t[]> copies;  // Of records that were not lent.
  size_t copied = 0;
  bool holds_loan = false;
  std::vector<std::shared_ptr<const void>> alive;
};

struct ShardRunner::Worker {
  Doorbell has_work;
  std::thread thread;
};

// One shard with the batches that wait for it. It is run by whichever thread has claimed it.
class ShardRunner::Lane final : public Output {
 public:
  Lane(const Catalog& catalog, ShardRunner& runner, size_t index)
      : shard(catalog, [this] { AwaitTurn(); }), runner_(runner), index_(index) {}

  void Give(Batch& batch) {
    batches_.Push(&batch);
    batches_.Publish();
    given_.store(given() + batch.parts[index_].items.size());
    worker().has_work.Ring();
  }
  uint64_t given() const { return given_.load(); }

  bool CanRun() const { return !HasDone(given()) && !is_claimed_.load(); }
  // Goes on with its oldest batch, until it has done `limit` items in all. False if it cannot.
  bool TryRun(uint64_t limit = UINT64_MAX) {
    if (!CanRun() || is_claimed_.exchange(true)) return false;
    if (!HasDone(std::min(given(), limit))) Run(limit);
    is_claimed_.store(false);
    worker().has_work.Ring();
    runner_.batch_done_.Ring();
    return true;
  }

  // With sequential consistency, as a Doorbell needs.
  bool HasDone(uint64_t items) const { return done_.load() >= items; }

  std::string& text() override {
    if (part_ != nullptr) return part_->text;
    runner_.wants_attention_ = true;
    return runner_.text_;
  }

  void InOrder(std::function<void()> work) override {
    if (part_ == nullptr) {
      runner_.wants_attention_ = true;
      return work();
    }
    part_->results.push_back({item_->order, noted_text_ = part_->text.size(), std::move(work)});
  }

  Shard shard;

 private:
  const SeenRecord& Keep(const SeenRecord& seen) override {
    if (part_ == nullptr) return seen;
    std::vector<Part::Kept>& kept = part_->kept;
    if (kept.empty()) kept.reserve(part_->items.size());
    if (kept.empty() || &kept.back().seen.record != &seen.record) kept.emplace_back(seen);
    return kept.back().seen;
  }

  Worker& worker() const { return runner_.workers_[index_ % runner_.workers_.size()]; }

  void Run(uint64_t limit) {
    batch_ = batches_.Peek().front();
    Part& part = batch_->parts[index_];
    const size_t end = std::min<uint64_t>(part.items.size(), limit - part.items_before);
    try {
      if (!has_failed_) Work(part, done_.load() - part.items_before, end);
    } catch (...) {  // Out of memory.
      has_failed_ = true;
      part.failure = std::current_exception();
    }
    part_ = nullptr;
    if (end == part.items.size()) batches_.Release(1);
    done_.store(part.items_before + end);
  }

  void Work(Part& part, size_t begin, size_t end) {
    part_ = &part;
    noted_text_ = part.text.size();
    const std::span<const Item> items = part.items;
    const uint64_t before = part.items_before;
    for (size_t i = begin; i < end; ++i) {
      done_.store(before + i, std::memory_order_release);
      if (i + 2 * kAhead < items.size()) {
        // Other cores wrote these two.
        Prefetch<sizeof(Item)>(&items[i + 2 * kAhead]);
        const Item& later = items[i + kAhead];
        later.record.PrefetchOutline();
        later.record.PrefetchParams();
        if (later.route.process != items[i + kAhead - 1].route.process) {
          Shard::Expect(*later.route.process, *later.route.graph);
        }
      }
      item_ = &items[i];
      shard.Take(item_->record, item_->route);
      if (part.text.size() != noted_text_) InOrder(nullptr);
    }
  }

  // No other lane can wait for this one before it has come as far, and one that no thread runs is
  // run here, so the wait is short and ends.
  void AwaitTurn() const {
    if (part_ == nullptr) return;
    for (size_t i = 0; i < runner_.lanes_.size(); ++i) {
      if (i == index_) continue;
      const Part& part = batch_->parts[i];
      const auto later = std::ranges::lower_bound(part.items, item_->order, {}, &Item::order);
      const uint64_t needed = part.items_before + (later - part.items.begin());
      constexpr int kYields = 64;
      Lane& other = *runner_.lanes_[i];
      for (int tries = 0; !other.HasDone(needed); ++tries) {
        if (other.TryRun(needed)) continue;
        tries < kYields ? std::this_thread::yield()
                        : std::this_thread::sleep_for(std::chrono::microseconds(50));
      }
    }
  }

  ShardRunner& runner_;
  const size_t index_;
  SpscRing<Batch*> batches_{2 * kBatchesInFlight};       // So it is never full.
  alignas(kCacheLine) std::atomic<uint64_t> given_ = 0;  // Both count items.
  alignas(kCacheLine) std::atomic<uint64_t> done_ = 0;
  std::atomic<bool> is_claimed_ = false;
  // The claimant's own. Without a part, the dispatcher is using the shard directly.
  alignas(kCacheLine) Batch* batch_ = nullptr;
  Part* part_ = nullptr;
  const Item* item_ = nullptr;
  size_t noted_text_ = 0;
  bool has_failed_ = false;
};

ShardRunner::ShardRunner(const Catalog& catalog, size_t shards, std::string& text,
                         std::function<void()> on_text)
    : text_(text),
      on_text_(std::move(on_text)),
      // Three busy threads on two CPUs leave one CPU idle for a sixth of the time.
      workers_(shards == 2 && CountCpus() <= 2 ? 1 : shards),
      filling_(std::make_unique<Batch>(shards)) {
  for (size_t i = 0; i < shards; ++i) lanes_.push_back(std::make_unique<Lane>(catalog, *this, i));
  SetDirect(false);
}

ShardRunner::~ShardRunner() { Stop(); }

// Only with the first batch, since a capture must fork its helpers before there are threads.
void ShardRunner::Start() {
  stops_ = false;
  for (size_t i = 0; i < workers_.size(); ++i) {
    if (workers_[i].thread.joinable()) continue;
    workers_[i].thread = StartWithoutSignals("nvtap-shard", [this, i] { Serve(i); });
  }
}

void ShardRunner::Serve(size_t worker) {
  const Lanes own = Lanes(lanes_).subspan(worker, lanes_.size() / workers_.size());
  const auto has_work = [own] { return std::ranges::any_of(own, &Lane::CanRun); };
  while (!stops_) {
    workers_[worker].has_work.SleepUntil([&] { return has_work() || stops_; });
    for (const auto& lane : own) lane->TryRun();
  }
}

void ShardRunner::Stop() {
  stops_ = true;
  for (Worker& worker : workers_) worker.has_work.Ring();
  for (Worker& worker : workers_) {
    if (worker.thread.joinable()) worker.thread.join();
  }
  for (const auto& lane : lanes_) {
    while (lane->TryRun()) {
    }
  }
  // The shards never heard of these.
  for (Part& part : filling_->parts) {
    for (const Item& item : std::exchange(part.items, {})) {
      if (item.route.change == Change::kProcessBegins) delete item.route.process;
    }
  }
  for (const auto& batch : in_flight_) batch->alive.clear();
  filling_->alive.clear();
  needed_by_record_.clear();
}

Shard& ShardRunner::shard(size_t index) { return lanes_[index]->shard; }
Output& ShardRunner::output(size_t index) { return *lanes_[index]; }

void ShardRunner::SetDirect(bool on) {
  if (on) Sync();
  direct_ = on || lanes_.size() == 1 ? &shard(0) : nullptr;
}

void ShardRunner::Borrow(Bytes bytes, std::shared_ptr<const void> owner) {
  // One shard is done with each record at once, so the buffer can be used again while it is hot.
  if (lanes_.size() == 1) return;
  loan_ = bytes;
  lender_ = std::move(owner);
  filling_->holds_loan = false;
}

void ShardRunner::KeepAlive(std::shared_ptr<const void> thing) {
  needed_by_record_.push_back(std::move(thing));
  wants_attention_ = true;
}

inline void ShardRunner::Retain(Record& record) {
  Batch& batch = *filling_;
  const Bytes bytes = record.bytes();
  batch.bytes += bytes.size();
  if (std::less_equal()(loan_.data(), bytes.data()) &&
      std::less()(bytes.data(), loan_.data() + loan_.size())) {
    if (!std::exchange(batch.holds_loan, true)) batch.alive.push_back(lender_);
    return;
  }
  if (batch.copies == nullptr) {
    batch.copies = std::make_unique_for_overwrite<uint8_t[]>(kBatchBytes + kMaxRecordSize);
  }
  const MutableBytes copy(&batch.copies[batch.copied], bytes.size());
  std::ranges::copy(bytes, copy.begin());
  batch.copied += copy.size();
  record = record.At(copy.data());
}

Route& ShardRunner::Enqueue(size_t shard, const Record& record) {
  if (filling_->bytes >= kBatchBytes) Submit();  // One record can end a great many processes.
  Batch& batch = *filling_;
  Item& item = batch.parts[shard].items.emplace_back(record, batch.items++);
  // A shard's core has read these lines, and each store would wait for it to let go.
  Prefetch<sizeof item, PrefetchFor::kWriting>(&item, 4 * kAhead * sizeof item);
  Retain(item.record);
  wants_attention_ |= batch.items >= kBatchItems || batch.bytes >= kBatchBytes;
  return item.route;
}

void ShardRunner::Attend() {
  wants_attention_ = false;
  if (filling_->items != 0 || !in_flight_.empty()) {
    std::ranges::move(needed_by_record_, std::back_inserter(filling_->alive));
  }
  needed_by_record_.clear();
  if (filling_->items >= kBatchItems || filling_->bytes >= kBatchBytes) Submit();
  on_text_();
}

void ShardRunner::Submit() {
  if (filling_->items != 0 && !workers_.back().thread.joinable()) Start();
  Batch& batch = *in_flight_.emplace_back(std::move(filling_));
  for (size_t i = 0; i < lanes_.size(); ++i) batch.parts[i].items_before = lanes_[i]->given();
  for (size_t i = 0; i < lanes_.size(); ++i) {
    if (!batch.parts[i].items.empty()) lanes_[i]->Give(batch);
  }
  if (spare_.empty()) spare_.push_back(std::make_unique<Batch>(lanes_.size()));
  filling_ = std::move(spare_.back());
  spare_.pop_back();
  while (!in_flight_.empty() && (in_flight_.size() > kBatchesInFlight || IsDone(*in_flight_[0]))) {
    MergeOldest();
  }
}

bool ShardRunner::IsDone(const Batch& batch) const {
  for (size_t i = 0; i < lanes_.size(); ++i) {
    const Part& part = batch.parts[i];
    if (!lanes_[i]->HasDone(part.items_before + part.items.size())) return false;
  }
  return true;
}

void ShardRunner::MergeOldest() {
  Batch& batch = *in_flight_.front();
  // Where a lane lacks a thread of its own, this one works in place of waiting.
  const Lanes shared = Lanes(lanes_).first(workers_.size() < lanes_.size() ? lanes_.size() : 0);
  while (!IsDone(batch)) {
    if (std::ranges::any_of(shared, [](const auto& lane) { return lane->TryRun(); })) continue;
    batch_done_.SleepUntil(
        [&] { return IsDone(batch) || std::ranges::any_of(shared, &Lane::CanRun); });
  }
  for (const Part& part : batch.parts) {
    if (part.failure != nullptr) std::rethrow_exception(part.failure);
  }
  for (;;) {
    Part* next = nullptr;
    for (Part& part : batch.parts) {
      if (part.merged_results == part.results.size()) continue;
      if (next == nullptr ||
          part.results[part.merged_results].order < next->results[next->merged_results].order) {
        next = &part;
      }
    }
    if (next == nullptr) break;
    const Part::Result& result = next->results[next->merged_results++];
    text_.append(next->text, next->merged_text, result.text_end - next->merged_text);
    next->merged_text = result.text_end;
    if (result.work) result.work();
    on_text_();
  }
  for (Part& part : batch.parts) {
    part.items.clear();
    part.text.clear();
    part.results.clear();
    part.kept.clear();
    part.merged_results = part.merged_text = 0;
  }
  batch.alive.clear();
  batch.items = batch.bytes = batch.copied = 0;
  batch.holds_loan = false;
  spare_.push_back(std::move(in_flight_.front()));
  in_flight_.erase(in_flight_.begin());
}

void ShardRunner::Sync() {
  if (filling_->items != 0 || !filling_->alive.empty()) Submit();
  while (!in_flight_.empty()) MergeOldest();
}

double ShardRunner::fill() const {
  return static_cast<double>(in_flight_.size()) / kBatchesInFlight;
}

}  // namespace nvtap
