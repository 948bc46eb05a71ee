#ifndef NVTAP_DECODER_PIPELINE_SHARD_RUNNER_H_
#define NVTAP_DECODER_PIPELINE_SHARD_RUNNER_H_

#include <memory>
#include <vector>

#include "base/ring.h"
#include "decoder/pipeline/shard.h"

namespace nvtap {

// Takes records to their shards in batches, and merges what those give in the order of the records.
// With one shard there are no threads or batches. All methods belong to the dispatcher's thread.
class ShardRunner {
 public:
  // `text` gets the merged text, and `on_text` hears that it has grown.
  ShardRunner(const Catalog& catalog, size_t shards, std::string& text,
              std::function<void()> on_text);
  ~ShardRunner();

  size_t size() const { return lanes_.size(); }
  // Both only while the shards are idle.
  Shard& shard(size_t index);
  Output& output(size_t index);

  // Records that lie in `bytes` need no copy.
  void Borrow(Bytes bytes, std::shared_ptr<const void> owner);
  // The route is made where it is to lie, since a copy would wait for the stores that made it.
  template <typename MakeRoute>
  [[gnu::always_inline]] void Send(size_t shard, const Record& record, MakeRoute route) {
    if (direct_ != nullptr) return direct_->Take(record, route());
    new (&Enqueue(shard, record)) Route(route());
  }
  // Until the records that have been sent, and the one in hand, are merged.
  void KeepAlive(std::shared_ptr<const void> thing);
  // After all that belongs to one record has been sent.
  void EndRecord() {
    if (wants_attention_) Attend();
  }

  // Returns once all that has been sent is merged, and the shards are idle.
  void Sync();
  // Ends the threads. What has not been merged is dropped.
  void Stop();
  // While it is on, each record is done when Send returns.
  void SetDirect(bool on);

  // How many of the batches are in use, from 0 to 1.
  double fill() const;

 private:
  struct Item;
  struct Part;
  struct Batch;
  struct Worker;
  class Lane;
  using Lanes = std::span<const std::unique_ptr<Lane>>;

  Route& Enqueue(size_t shard, const Record& record);
  void Retain(Record& record);
  void Attend();
  void Start();
  void Serve(size_t worker);
  void Submit();
  bool IsDone(const Batch& batch) const;
  void MergeOldest();

  Doorbell batch_done_;
  std::string& text_;
  const std::function<void()> on_text_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<Worker> workers_;
  std::atomic<bool> stops_ = false;
  Shard* direct_ = nullptr;
  bool wants_attention_ = false;
  std::unique_ptr<Batch> filling_;
  std::vector<std::shared_ptr<const void>> needed_by_record_;
  std::vector<std::unique_ptr<Batch>> in_flight_;  // The oldest first.
  std::vector<std::unique_ptr<Batch>> spare_;
  Bytes loan_;
  std::shared_ptr<const void> lender_;
};

}  // namespace nvtap

#endif  // NVTAP_DECODER_PIPELINE_SHARD_RUNNER_H_
