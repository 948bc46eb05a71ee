#include "decoder/summary/queue_summary.h"

#include "absl/strings/str_format.h"
#include "decoder/print/operation_printer.h"
#include "decoder/print/queue_lines.h"
#include "decoder/summary/queue_totals.h"

namespace nvtap {

void AppendQueueText(std::string& out, const graph::Process& process, TextStyle style) {
  constexpr size_t kKernelsShown = 10;
  const QueueTotals* totals = process.attachments.Find<QueueTotals>();
  if (totals == nullptr) return;
  out += Cat("  kernel launches: ", totals->launches, "\n");
  const auto kernels = totals->Kernels();
  const size_t shown = style.verbose ? kernels.size() : std::min(kernels.size(), kKernelsShown);
  for (const auto& [kernel, launches] : std::span(kernels).first(shown)) {
    out += Cat(absl::StrFormat("  %10d  ", launches),
               style.verbose ? Printable(kernel) : KernelText(kernel), "\n");
  }
  if (shown < kernels.size())
    out += Cat("    and ", kernels.size() - shown, " more kernels; -v lists all\n");
  for (size_t i = 0; i < totals->copies.size(); ++i) {
    if (totals->copies[i].count == 0) continue;
    const std::string_view direction = NameOf(static_cast<CopyDirection>(i));
    out += Cat("  copied ", direction.empty() ? "in an unknown direction" : direction, ": ");
    AppendSize(out, totals->copies[i].bytes);
    out += Cat(" in ", totals->copies[i].count,
               totals->copies[i].count == 1 ? " piece\n" : " pieces\n");
  }
  const auto warn = [&](const std::string& text) {
    style.Paint(out += "  ", Color::kBad, text);
    out += '\n';
  };
  if (totals->lost_pushes != 0) warn(Cat("pushes lost: ", totals->lost_pushes));
  if (totals->counted_pushes != 0) warn(Cat("pushes only counted: ", totals->counted_pushes));
  for (const auto& [channel, stall] : totals->stalls) warn(stall.Text());
}

void AddQueueJson(JsonMembers members, const graph::Process& process) {
  const QueueTotals* totals = process.attachments.Find<QueueTotals>();
  if (totals == nullptr) return;
  JsonObject queues(members.Key("queues"));
  queues.Number("launches", totals->launches);
  queues.Objects("kernels", totals->Kernels(), [](JsonMembers inner, const auto& kernel) {
    inner.Text("label", kernel.first);
    inner.Number("launches", kernel.second);
  });
  {
    JsonObject copied(queues.Key("copied_bytes"));
    for (size_t i = 0; i < totals->copies.size(); ++i) {
      copied.Number(i == 0 ? "unknown" : NameOf(static_cast<CopyDirection>(i)),
                    totals->copies[i].bytes);
    }
  }
  queues.Number("waits", totals->waits);
  queues.Number("lost_pushes", totals->lost_pushes);
  queues.Number("counted_pushes", totals->counted_pushes);
  queues.Objects("stalls", totals->stalls, [](JsonMembers inner, const auto& stall) {
    inner.Number("channel", stall.first);
    inner.Text("message", stall.second.Text());
  });
}

}  // namespace nvtap
