#include <algorithm>

#include "absl/strings/str_format.h"
#include "decoder/print/operation_printer.h"
#include "decoder/summary/queue_summary.h"
#include "decoder/summary/summary.h"

namespace nvtap {
namespace {

constexpr size_t kCommandsShown = 20;

std::string Counted(uint64_t count, std::string_view noun) {
  return Cat(count, " ", noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string DurationText(uint64_t ns, bool known) {
  std::string text;
  known ? AppendDuration(text, ns) : text.push_back('-');
  return text;
}

void AppendHeading(std::string& out, std::string_view heading, TextStyle style) {
  style.Paint(out += '\n', Color::kName, heading);
  out += '\n';
}

void AppendHeadline(std::string& out, const Summary& summary, TextStyle style) {
  const CallStatistics& calls = summary.calls;
  out += Cat(Counted(calls.calls(), "call"), summary.is_filtered ? " selected, " : ", ",
             calls.failed(), " failed, ");
  if (calls.unknown_status() != 0) out += Cat(calls.unknown_status(), " of unknown status, ");
  style.Paint(out, calls.lost() == 0 ? Color::kGood : Color::kBad, Cat(calls.lost(), " lost"));
  if (summary.cuts != 0) out += Cat(", records cut out in ", Counted(summary.cuts, "place"));
  if (calls.stand_in()) out += " (made on a stand-in, not on a real GPU)";
  out += '\n';
}

void AppendUnseen(std::string& out, const CoverageReport& coverage, TextStyle style) {
  if (coverage.causes.empty()) return;
  AppendHeading(out, "Not seen", style);
  for (const std::string& clause : coverage.Unseen()) out += Cat("  ", clause, "\n");
}

void AppendCommands(std::string& out, const Summary& summary, TextStyle style) {
  if (summary.commands.empty()) return;
  static constexpr char kRow[] = "%9s %7s %8s %8s %8s %8s %8s  %s";
  AppendHeading(
      out, absl::StrFormat(kRow, "calls", "failed", "total", "p50", "p90", "p99", "max", "command"),
      style);
  size_t shown = 0;
  for (const Summary::Command* command : summary.commands) {
    const auto& [name, row] = *command;
    if (shown >= kCommandsShown && row.failed == 0 && !style.verbose) continue;
    ++shown;
    const LatencyHistogram& latency = row.latency;
    const auto time = [&](uint64_t ns) { return DurationText(ns, latency.count() != 0); };
    absl::StrAppendFormat(&out, kRow, Cat(row.calls), Cat(row.failed), time(latency.total()),
                          time(latency.Percentile(50)), time(latency.Percentile(90)),
                          time(latency.Percentile(99)), time(latency.max()), CommandText(name));
    out += '\n';
  }
  if (shown < summary.commands.size()) {
    out += Cat("  and ", summary.commands.size() - shown, " more with no failures; -v lists all\n");
  }
}

void AppendNotes(std::string& out, std::string_view heading, const std::vector<CallNote>& notes,
                 TextStyle style) {
  if (notes.empty()) return;
  AppendHeading(out, heading, style);
  for (const CallNote& note : notes) {
    const RecordHeader& header = note.header;
    out += ' ';
    if ((header.flags & kNoTime) == 0) AppendTimeOfDay(out += ' ', header.time_ns);
    if (header.pid != 0) AppendProcess(out += ' ', note.comm(), header.pid, header.tid);
    AppendDeviceName(out += ' ', note.body.device);
    (out += ' ') += CommandText(note.command);
    if ((header.flags & kInFlight) == 0) out += Cat(" = ", ResultText(note));
    if ((header.flags & kNoDuration) == 0) {
      AppendDuration(out += (header.flags & (kInFlight | kNoEntry)) != 0 ? " <at least " : " <",
                     note.body.duration_ns);
      out += '>';
    }
    out += Cat(" seq=", header.sequence, "\n");
  }
}

void AppendWaits(std::string& out, const std::vector<Wait>& waits, TextStyle style) {
  if (!waits.empty()) AppendHeading(out, "Still waiting in libcuda", style);
  for (const Wait& wait : waits) {
    const RecordHeader& header = wait.call.header;
    AppendTimeOfDay(out += "  ", wait.since_ns.value_or(0));
    AppendProcess(out += ' ', wait.call.comm(), header.pid, header.tid);
    if (!wait.function.empty()) AppendPrintable(out += ' ', wait.function);
    if (wait.place == Wait::Place::kGpu) out += " waits for the GPU";
    AppendDuration(out += " <at least ", wait.ns);
    out += Cat("> seq=", header.sequence, "\n");
  }
}

void AppendBlocked(std::string& out, const Summary& summary, TextStyle style) {
  const CallStatistics& calls = summary.calls;
  AppendNotes(out, "Still in the driver", summary.in_flight, style);
  AppendWaits(out, summary.waits, style);
  if (!summary.in_flight.empty() || !summary.waits.empty()) return;
  if (!calls.shows_calls_in_flight()) {
    const bool of_kernel = summary.faults != nullptr && summary.faults->from_kernel_log();
    out += Cat("\nA ", of_kernel ? "kernel" : "call",
               " log does not show whether anything is blocked in the driver.\n");
  } else if (calls.lost() != 0 || summary.cuts != 0) {
    out += "\nNothing is known to be blocked in the driver, but records are missing.\n";
  } else {
    out += Cat("\nNothing ", summary.is_filtered ? "that the filter selects " : "",
               "is blocked in the driver.\n");
  }
}

void AppendOperations(std::string& out, const Summary& summary, TextStyle style) {
  const std::span<const uint64_t> counts = summary.operations;
  if (std::all_of(counts.begin(), counts.end(), [](uint64_t count) { return count == 0; })) return;
  AppendHeading(out, "Operations", style);
  for (size_t kind = 0; kind < counts.size(); ++kind) {
    if (counts[kind] == 0) continue;
    absl::StrAppendFormat(&out, "%9d  %s\n", counts[kind], Absl(OperationNames()[kind]));
  }
}

std::string AmountText(std::optional<uint64_t> amount, bool bytes) {
  std::string text = amount ? "" : "unknown";
  if (amount) bytes ? AppendSize(text, *amount) : AppendDecimal(text, *amount);
  return text;
}

void AppendGauge(std::string& out, std::string_view indent, std::string_view label,
                 const Gauge& gauge, bool partial) {
  const bool bytes = label != "contexts";
  const std::string amounts =
      Cat("live ", AmountText(partial ? gauge.seen_live() : gauge.live(), bytes), ", peak ",
          AmountText(partial ? gauge.seen_peak() : gauge.peak(), bytes), ", ",
          bytes ? Counted(gauge.additions(), "allocation") : Cat(gauge.additions(), " made"));
  absl::StrAppendFormat(&out, "%s%-9s%s\n", Absl(indent), Absl(label),
                        !partial                 ? amounts
                        : gauge.additions() == 0 ? "unknown"
                                                 : Cat("unknown (the trace shows ", amounts, ")"));
}

void AppendUsage(std::string& out, const Usage& usage, bool partial, bool of_one_gpu) {
  const std::string_view indent = of_one_gpu ? "    " : "  ";
  AppendGauge(out, indent, "contexts", usage.contexts, partial);
  for (size_t kind = 0; kind < usage.memory.size(); ++kind) {
    if (usage.memory[kind].additions() == 0 && kind != static_cast<size_t>(MemoryKind::kVideo)) {
      continue;
    }
    AppendGauge(out, indent, kMemoryKindNames[kind], usage.memory[kind], partial);
  }
}

template <typename ProcessOrCgroup>
void AppendTotals(std::string& out, std::string_view heading, const ProcessOrCgroup& user,
                  TextStyle style) {
  AppendHeading(out, Cat(heading, user.partial ? " [partial]" : ""), style);
  AppendUsage(out, user.usage, user.partial, false);
  for (const graph::Gpu* gpu : UsedGpus(user)) {
    out += Cat("  on ", gpu->uuid.empty() ? "a GPU of unknown UUID" : gpu->uuid.view(),
               gpu->pci.empty() ? "" : " at ", gpu->pci.view(), "\n");
    AppendUsage(out, gpu->usage, user.partial, true);
  }
}

std::string HeadingOf(const graph::Process& process) {
  std::string heading = "Process ";
  AppendProcess(heading, process.comm(), process.pid.value_or(0), 0);
  AppendContainerLabel(heading, process.who());
  if (process.group->is_named() && process.group->container == nullptr) {
    heading += Cat(" in cgroup ", process.group->cgroup_id);
  }
  if (process.exited) heading += ", exited";
  if (process.over_limit) heading += ", more than nvtap can follow";
  return heading;
}

}  // namespace

void AppendSummaryText(std::string& out, const Summary& summary, TextStyle style) {
  AppendHeadline(out, summary, style);
  if (summary.faults != nullptr) summary.faults->AppendText(out, style);
  if (summary.coverage != nullptr) AppendUnseen(out, *summary.coverage, style);
  if (summary.cuda != nullptr) summary.cuda->AppendText(out, style);
  AppendCommands(out, summary, style);
  AppendNotes(out, "Slowest calls", summary.calls.slowest(), style);
  AppendBlocked(out, summary, style);
  AppendNotes(out, "Last failures", summary.calls.LastFailures(), style);
  AppendOperations(out, summary, style);
  if (summary.uvm != nullptr) summary.uvm->AppendText(out, style);
  for (const graph::Process* process : summary.processes) {
    AppendTotals(out, HeadingOf(*process), *process, style);
    AppendQueueText(out, *process, style);
  }
  if (summary.forgotten_processes != 0) {
    out += Cat("\nNot listed: ", Counted(summary.forgotten_processes, "process"), " that ended.\n");
  }
  if (summary.ignored_records != 0) {
    out += Cat("\nNot listed: the processes of the traces after the first ", kMaxTraces, ".\n");
  }
  for (const graph::Group* group : summary.containers) {
    const ContainerFacts& container = *group->container;
    AppendTotals(out,
                 Cat("Container ", container.label, container.image.empty() ? "" : " of ",
                     Printable(container.image), ", ", Counted(group->processes, "process")),
                 *group, style);
  }
  for (const graph::Group* cgroup : summary.cgroups) {
    // A cgroup of one process would only repeat it.
    if (cgroup->processes < 2 && !style.verbose) continue;
    AppendTotals(out,
                 Cat("Cgroup ", cgroup->cgroup_id, ", ", Counted(cgroup->processes, "process")),
                 *cgroup, style);
  }
}

}  // namespace nvtap
