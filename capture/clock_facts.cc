#include "capture/clock_facts.h"

namespace nvtap {
namespace {

constexpr uint64_t kIntervalNs = 5'000'000'000;

class ClockFacts : public Extension {
 public:
  absl::Status Start(const ExtensionContext& context) override {
    records_ = &context.records;
    return absl::OkStatus();
  }

  void Tick(uint64_t now_ns) override {
    if (now_ns < next_ns_) return;
    if (records_->sequence() == sequence_) {
      records_->WriteFact(FactBuilder(RecordType::kFact, "clock"), now_ns);
    }
    sequence_ = records_->sequence();
    next_ns_ = now_ns + kIntervalNs;
  }

 private:
  EventRecords* records_ = nullptr;
  uint64_t sequence_ = 0;
  uint64_t next_ns_ = 0;
};

}  // namespace

std::unique_ptr<Extension> MakeClockFacts() { return std::make_unique<ClockFacts>(); }

}  // namespace nvtap
