#include "decoder/summary/queue_totals.h"

#include <algorithm>

#include "decoder/print/queue_lines.h"

namespace nvtap {
namespace {

constexpr size_t kMaxKernelBytes = 4 << 20;

}  // namespace

std::string QueueTotals::Stall::Text() const {
  const std::string name = Cat("channel ", event.channel);
  const std::string after = kernel.empty() ? "" : Cat(", after kernel ", KernelText(kernel));
  switch (WaitTarget{event.detail}) {
    case WaitTarget::kChannel:
      return Cat(
          name, " is stuck waiting for ",
          event.other_channel != 0 ? Cat("channel ", event.other_channel) : "another channel",
          after);
    case WaitTarget::kMemory:
      return Cat(name, " is stuck waiting for a value at ", Hex(event.address), after);
    case WaitTarget::kHost:
      return Cat(name, " is stuck waiting for a host function", after);
    default:
      return kernel.empty()
                 ? Cat(name, " finishes none of its work")
                 : Cat(name, " has not finished the work up to kernel ", KernelText(kernel));
  }
}

// A name is looked up once for each batch.
void QueueTotals::Add(const Record& record) {
  const QueueBatch batch(record);
  std::map<std::pair<uint16_t, uint64_t>, uint64_t> launched;
  for (size_t i = 0; i < batch.size(); ++i) {
    const QueueEvent event = batch[i];
    if (event.kind == QueueEventKind::kLaunch) {
      ++launched[{event.kernel, event.code}];
    } else {
      Add(batch, event, record.header().time_ns + event.time_offset_ns);
    }
  }
  for (const auto& [kernel, count] : launched)
    CountLaunches(batch, {.code = kernel.second, .kernel = kernel.first}, count);
}

void QueueTotals::CountLaunches(const QueueBatch& batch, const QueueEvent& event, uint64_t count) {
  launches += count;
  std::string label = KernelLabel(batch, event);
  if (!kernels_.contains(label)) {
    kernel_bytes_ += 80 + label.size();
    if (kernel_bytes_ > kMaxKernelBytes) label = "(others)";
  }
  kernels_[label] += count;
}

void QueueTotals::Add(const QueueBatch& batch, const QueueEvent& event, uint64_t time_ns) {
  using enum QueueEventKind;
  switch (event.kind) {
    case kLaunch:
      return CountLaunches(batch, event, 1);
    case kCopy: {
      Copies& sum = copies[event.detail < copies.size() ? event.detail : 0];
      ++sum.count;
      sum.bytes += event.amount;
      break;
    }
    case kWait:
      ++waits;
      break;
    case kStall:
      stalls[event.channel] = {event, event.code != 0 ? KernelLabel(batch, event) : "",
                               std::string(batch.gpu_uuid()),
                               time_ns - std::min(time_ns, event.duration_ns)};
      break;
    case kResume:
      stalls.erase(event.channel);
      break;
    case kLoss:
      lost_pushes += event.amount;
      break;
    case kPushes:
      counted_pushes += event.amount;
  }
}

std::vector<std::pair<std::string_view, uint64_t>> QueueTotals::Kernels() const {
  std::vector<std::pair<std::string_view, uint64_t>> sorted(kernels_.begin(), kernels_.end());
  std::ranges::stable_sort(sorted, std::greater(), &std::pair<std::string_view, uint64_t>::second);
  return sorted;
}

}  // namespace nvtap
