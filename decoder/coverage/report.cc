#include "decoder/coverage/report.h"

#include "absl/strings/ascii.h"
#include "base/text.h"

namespace nvtap {
namespace {

// Empty if both are 0.
std::string CountWorkloads(uint64_t containers, uint64_t host_processes) {
  std::string text;
  if (containers != 0) text = Cat(containers, containers == 1 ? " container" : " containers");
  if (host_processes == 0) return text;
  return Cat(text, text.empty() ? "" : " and ", host_processes,
             host_processes == 1 ? " host process" : " host processes");
}

// `whose` is empty for the node.
std::string Clause(const BlindSpot& spot, std::string_view whose) {
  const std::string of = whose.empty() ? "" : Cat(" of ", whose);
  if (spot.hides_code()) {
    return Cat("the GPU code", of, " was not all seen, because ", spot.message);
  }
  if (spot.source == "calls") return Cat("calls", of, " went unseen, because ", spot.message);
  return Cat(whose.empty() ? "" : Cat("for ", whose, ", "), spot.message);
}

void AddNames(JsonMembers members, const BlindSpot& spot) {
  members.Text("source", spot.source);
  members.Text("problem", spot.problem);
  members.Text("message", spot.message);
  members.Number("ts_ns", spot.time_ns, spot.time_ns != 0);
}

}  // namespace

std::string BlindSpot::Sentence(std::string_view who) const {
  std::string whose(is_of_node() ? "" : who);
  if (!is_of_node() && who.empty()) {
    whose = Cat(Printable(process->comm), "[", process->pid, "]");
    AppendContainerLabel(whose, process.get());
  }
  std::string sentence = Clause(*this, whose) + ".";
  if (!sentence.starts_with("nvtap")) sentence[0] = absl::ascii_toupper(sentence[0]);
  return sentence;
}

std::string CoverageReport::Watched() const {
  const std::string text = CountWorkloads(containers, host_processes);
  return text.empty() ? "0 processes" : text;
}

std::vector<std::string> CoverageReport::Unseen() const {
  std::vector<std::string> clauses;
  clauses.reserve(causes.size());
  for (const Cause& cause : causes) {
    clauses.push_back(Clause(cause.first, CountWorkloads(cause.containers, cause.host_processes)));
    if (cause.count > 1 && cause.first.proof != BlindSpot::Proof::kDeduced) {
      clauses.back() += Cat(" (", cause.count, " in all)");
    }
  }
  return clauses;
}

void CoverageReport::AddJson(JsonMembers members) const {
  members.Number("containers", containers);
  members.Number("host_processes", host_processes);
  members.Bool("complete", causes.empty());
  members.Objects("causes", causes, [](JsonMembers inner, const Cause& cause) {
    AddNames(inner, cause.first);
    inner.Number("count", cause.count);
    inner.Number("containers", cause.containers);
    inner.Number("host_processes", cause.host_processes);
  });
  members.Objects("blind_spots", spots, [](JsonMembers inner, const BlindSpot& spot) {
    AddNames(inner, spot);
    inner.Number("count", spot.count);
    inner.Number("seq", spot.sequence, spot.sequence != 0);
    inner.Number("pid", spot.process->pid, !spot.is_of_node());
    inner.Text("comm", spot.process->comm);
    AddAttribution(inner, spot.process->if_attributed());
  });
}

}  // namespace nvtap
