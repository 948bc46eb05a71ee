#include "detect/explain/finding.h"

#include "absl/strings/str_format.h"

namespace nvtap::explain {
namespace {

constexpr std::array<std::string_view, kKindCount> kKindNames = {
    "driver-error",    "no-kernel-image", "failed",       "old-libcuda", "stuck",
    "orphaned-memory", "growing-memory",  "driver-error", "blind-spot"};

std::string_view NameOf(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }

const ProcessFacts* Attributed(const Finding& finding) {
  return finding.who != nullptr ? finding.who->if_attributed() : nullptr;
}

}  // namespace

void Finding::Place(const RecordHeader& header) {
  pid = header.pid;
  tid = header.tid;
  comm = UpToNul({header.comm, sizeof header.comm});
  if ((header.flags & kNoTime) == 0) time_ns = header.time_ns;
}

void AppendText(std::string& out, const Finding& finding, size_t number, TextStyle style) {
  if (number > 1) out += '\n';
  out += Cat(number, ". ");
  style.Paint(out, finding.kind < Kind::kGrowingMemory ? Color::kBad : Color::kDoubt,
              finding.message);
  out += '\n';
  if (finding.pid != 0) {
    AppendProcess(out += "   Process: ", finding.comm, finding.pid, finding.tid);
    AppendContainerLabel(out, Attributed(finding));
    out += '\n';
  }
  for (const std::string& line : finding.evidence) out += Cat("   Evidence: ", line, "\n");
  if (finding.stack != nullptr && !finding.stack->empty()) {
    out += "   Stack, innermost first:\n";
    AppendStackText(out, *finding.stack, "     ", style.verbose);
  }
  if (!finding.advice.empty()) out += Cat("   Try: ", finding.advice, "\n");
}

void AppendJson(std::string& out, const Finding& finding) {
  JsonLine line(out, "finding");
  line.Name("kind", NameOf(finding.kind));
  line.Text("message", finding.message);
  line.Number("pid", finding.pid, finding.pid != 0);
  line.Number("tid", finding.tid, finding.tid != 0);
  line.Text("comm", finding.comm);
  line.Number("ts_ns", finding.time_ns);
  AddAttribution(line, Attributed(finding));
  if (!finding.members.empty()) (out += ',') += finding.members;
  line.Key("evidence").Texts(finding.evidence);
  line.Text("advice", finding.advice);
  AddStack(line, finding.stack.get());
}

std::string SizeWords(uint64_t bytes) {
  constexpr const char* kUnits[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  size_t unit = 0;
  while (bytes >> 10 * unit >= 1024) ++unit;
  const double amount = static_cast<double>(bytes) / static_cast<double>(uint64_t{1} << 10 * unit);
  const bool is_whole = bytes % (uint64_t{1} << 10 * unit) == 0;
  return absl::StrFormat("%.*f %s", is_whole || amount >= 100 ? 0 : 1, amount, kUnits[unit]);
}

std::string SignalWords(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? Cat("SIG", name) : Cat("signal ", signal);
}

std::string TimeWords(uint64_t ns) {
  const double seconds = static_cast<double>(ns) / 1e9;
  if (seconds < 1) return Cat(ns / 1'000'000, " ms");
  return seconds < 600 ? absl::StrFormat("%.1f s", seconds) : Cat(ns / 60'000'000'000, " minutes");
}

std::string ProcessWords(std::string_view comm, uint32_t pid) {
  std::string words;
  AppendProcess(words, comm, pid, 0);
  return words;
}

std::string Cite(const RecordHeader& header, std::string_view what) {
  std::string line;
  if ((header.flags & kNoTime) == 0) AppendTimeOfDay(line, header.time_ns);
  return Cat(line, line.empty() ? "" : " ", what, " (record ", header.sequence, ")");
}

std::string CallWords(const CallNote& call) {
  const Device device = call.body.device;
  if (device.node == Node::kUnknown) return CommandText(call.command);
  return Cat(CommandText(call.command), call.header.type == RecordType::kIoctl ? " on " : " of ",
             DevicePath(device));
}

}  // namespace nvtap::explain
