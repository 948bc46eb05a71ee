#include "decoder/call/xid_calls.h"

#include "trace/xid.h"

namespace nvtap {
namespace {

constexpr size_t kMaxWaiting = 1 << 14;
constexpr size_t kMaxEnded = 1 << 12;
constexpr size_t kMaxListed = 64;
// A live Xid has the time at which it was read, and the call that raised it may be over by then.
constexpr uint64_t kLatenessNs = 50'000'000;

std::string TextOf(const Call& call) {
  const RecordHeader& header = call.record->header();
  const std::string request =
      call.request != nullptr ? Cat(call.request_name()) : Cat("ioctl:", Hex(call.number));
  const std::string name = call.id && call.name().empty() ? Hex(*call.id) : Cat(call.name());
  return Cat(call.record->comm(), "[", header.pid, "] ", request, name.empty() ? "" : " ", name,
             " seq=", header.sequence);
}

}  // namespace

void XidCalls::Note(const Record& record, const Call* call, GpuName gpu) {
  saw_calls_ |= call != nullptr;
  if (!Concerns(record, call)) return;
  const RecordHeader& header = record.header();
  if (record.type() == RecordType::kExit) {
    waiting_.erase(waiting_.lower_bound({header.trace_id, header.pid, 0}),
                   waiting_.upper_bound({header.trace_id, header.pid, UINT32_MAX}));
  }
  if (call == nullptr || record.Has(kNoTime)) return;
  const auto thread = std::tuple(header.trace_id, header.pid, header.tid);
  waiting_.erase(thread);
  Span span{header.time_ns, header.time_ns + call->body.call.duration_ns, std::string(gpu.pci),
            std::string(gpu.uuid), TextOf(*call)};
  if (!record.Has(kInFlight)) {
    if (ended_.size() == kMaxEnded) ended_.pop_front();
    ended_.push_back(std::move(span));
  } else if (waiting_.size() < kMaxWaiting) {
    span.ended_ns = UINT64_MAX;
    waiting_.emplace(thread, std::move(span));
  }
}

Record XidCalls::Annotate(const Record& record) {
  const std::optional<Fact> xid = Fact::Of(record);
  if (!xid || xid->kind() != kXidKind || !saw_calls_ || record.Has(kNoTime)) return record;
  const uint64_t time_ns = record.time_ns();
  const std::string_view pci = xid->Text("gpu_pci");
  const std::string_view uuid = xid->Text("gpu_uuid");
  std::vector<std::string> on_gpu;
  std::vector<std::string> unplaced;
  const auto consider = [&](const Span& span) {
    if (span.began_ns > time_ns || span.ended_ns < time_ns - std::min(time_ns, kLatenessNs)) return;
    const bool is_same =
        span.gpu_pci.empty() ? !uuid.empty() && span.gpu_uuid == uuid : span.gpu_pci == pci;
    // Another UUID may be that of a MIG instance of this GPU.
    if (!is_same && !span.gpu_pci.empty()) return;
    std::vector<std::string>& list = is_same ? on_gpu : unplaced;
    if (list.size() < kMaxListed) list.push_back(span.text);
  };
  for (const auto& [thread, span] : waiting_) consider(span);
  for (const Span& span : ended_) consider(span);

  FactBuilder fact(record.type(), kXidKind);
  fact.Fields(*xid).Texts("in_flight", on_gpu).Texts("maybe_in_flight", unplaced);
  annotated_.Start(record.header(), {});
  fact.AddTo(annotated_);
  return annotated_.Finish();
}

}  // namespace nvtap
