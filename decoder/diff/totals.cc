#include "decoder/diff/totals.h"

#include <algorithm>

#include "base/text.h"
#include "decoder/coverage/report.h"
#include "decoder/summary/call_note.h"
#include "trace/sources.h"

namespace nvtap::diff {
namespace {

constexpr size_t kMaxEntries = 1 << 16;
constexpr size_t kMaxTextSize = 1024;
// Less than this is what two runs of one program differ by.
constexpr uint64_t kLeastDifferenceNs = 50'000'000;
constexpr uint64_t kLeastRatio = 2;

uint64_t Gap(const TimeDifference& times) {
  return std::max(times.a.ns, times.b.ns) - std::min(times.a.ns, times.b.ns);
}

}  // namespace

void Totals::AddTime(std::string name, uint64_t ns) {
  if (times_.size() >= kMaxEntries && !times_.contains(name)) return;
  Time& time = times_[std::move(name)];
  ++time.calls;
  time.ns += ns;
}

void Totals::Add(const Record& record, const Call* call) {
  if (record.is_call()) {
    if (record.Has(kInFlight | kExitLost | kNoEntry | kNoDuration | kFound)) return;
    return AddTime(CommandText(NoteOf(record, call).command), record.body<CallBody>().duration_ns);
  }
  if (record.type() == RecordType::kStart) watched_modules_ |= HasSource(record, kModulesSource);
  const std::optional<Fact> fact = Fact::Of(record);
  if (!fact) return;
  const auto text = [&](std::string_view name) {
    return std::string(fact->Text(name).substr(0, kMaxTextSize));
  };
  const bool is_load = fact->kind() == "module.load";
  has_cuda_calls_ |= fact->kind() == "cuda.call";
  const std::optional<uint64_t> ns = fact->Number("duration_ns");
  if (ns && (fact->Number("returned") == 1 || (is_load && !has_cuda_calls_)))
    AddTime(text("function"), *ns);

  const std::string digest = text(fact->Text("code_sha256").empty() ? "sha256" : "code_sha256");
  if (!is_load || digest.empty() || modules_.size() >= kMaxEntries) return;
  std::string archs(fact->Find("archs").value_or(FactField()).text.substr(0, kMaxTextSize));
  std::ranges::replace(archs, '\0', ' ');
  if (!archs.empty()) archs.pop_back();
  const std::string_view kernels = fact->Find("kernels").value_or(FactField()).text;
  modules_.try_emplace(digest, Module{text("sha256"), text("file"), std::move(archs),
                                      std::string(UpToNul(kernels.substr(0, kMaxTextSize))),
                                      kernels.find("11EmptyKernelIvE") != kernels.npos});
}

std::vector<const Totals::Module*> Totals::Unmatched(const Totals& other) const {
  std::vector<const Module*> modules;
  for (const auto& [digest, module] : modules_) {
    if (!other.modules_.contains(digest)) modules.push_back(&module);
  }
  return modules;
}

// CUB asks for the attributes of its EmptyKernel, which most modules of a library like PyTorch
// have, and the runtime loads another of them in each run.
std::vector<const Totals::Module*> Totals::ModulesNotIn(const Totals& other) const {
  if (!other.watched_modules_ && other.modules_.empty()) return {};
  std::vector<const Module*> modules = Unmatched(other);
  const std::vector<const Module*> theirs = other.Unmatched(*this);
  const auto is_drawn = [](const std::vector<const Module*>& side) {
    return side.size() == 1 && side[0]->has_cub;
  };
  // Another module of that file, which both have, shows it to be the same library.
  const auto is_from_it = [&](const auto& entry) {
    return entry.second.file == modules[0]->file && other.modules_.contains(entry.first);
  };
  if (is_drawn(modules) && is_drawn(theirs) && !modules[0]->file.empty() &&
      modules[0]->file == theirs[0]->file && std::ranges::any_of(modules_, is_from_it))
    return {};
  std::ranges::stable_sort(modules, {}, &Module::file);
  return modules;
}

std::vector<TimeDifference> CompareTimes(const Totals& a, const Totals& b) {
  std::vector<TimeDifference> differences;
  for (const auto& [name, time] : a.times()) {
    const auto other = b.times().find(name);
    if (other == b.times().end()) continue;
    const TimeDifference times{name, time, other->second};
    const uint64_t less_ns = std::min(time.ns, other->second.ns);
    if (Gap(times) >= std::max(kLeastDifferenceNs, (kLeastRatio - 1) * less_ns))
      differences.push_back(times);
  }
  std::ranges::stable_sort(differences, std::greater(), Gap);
  return differences;
}

}  // namespace nvtap::diff
