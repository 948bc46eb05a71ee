#include "detect/explain/kernel_images.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "decoder/call/cuda_results.h"
#include "decoder/print/demangle.h"
#include "detect/rules/describe.h"

namespace nvtap::explain {
namespace {

constexpr size_t kMaxSources = 1024;
constexpr size_t kMaxArchs = 64;
constexpr size_t kMaxArchSize = 16;
constexpr uint64_t kLongCompileNs = 5'000'000'000;

// The class of a context's compute object shows even in a log without parameters.
constexpr std::pair<uint32_t, uint32_t> kCapabilityOfClass[] = {
    {0xc0c0, 60}, {0xc1c0, 61}, {0xc3c0, 70},  {0xc5c0, 75},  {0xc6c0, 80},  {0xc7c0, 86},
    {0xc9c0, 89}, {0xcbc0, 90}, {0xcdc0, 100}, {0xcdc0, 103}, {0xcec0, 120}, {0xcec0, 121}};

std::vector<std::string> ArchsIn(const FactField& field) {
  std::vector<std::string> archs;
  for (const std::string_view arch : field.texts()) {
    if (archs.size() < kMaxArchs) archs.push_back(Printable(arch.substr(0, kMaxArchSize)));
  }
  return archs;
}

}  // namespace

bool CanRun(uint32_t capability, std::string_view arch, bool is_ptx) {
  const char suffix = arch.ends_with('a') || arch.ends_with('f') ? arch.back() : '\0';
  if (suffix != '\0') arch.remove_suffix(1);
  const std::optional<uint64_t> target = ParseNumber(arch.substr(arch.find('_') + 1));
  if (!target) return true;  // Nothing is known against it.
  if (suffix == 'a') return *target == capability;
  return *target <= capability && (*target / 10 == capability / 10 || (is_ptx && suffix == '\0'));
}

bool MayLackCode(std::string_view result) {
  return result == "CUDA_ERROR_NO_BINARY_FOR_GPU" || result == "CUDA_ERROR_INVALID_SOURCE";
}

void KernelImages::TakeCall(const Call& call, uint64_t time_ns) {
  if (call.object_class == nullptr || call.failed()) return;
  went_on_ns_ = std::max(went_on_ns_, time_ns);
  for (const auto& [number, capability] : kCapabilityOfClass) {
    if (call.object_class->number == number) capabilities_.insert(capability);
  }
}

void KernelImages::TakeRefusal(const Observation& seen, const Fact& fact) {
  if (refusal_ && refusal_->is_of_launch) return;
  Refusal& refusal = refusal_.emplace(
      Refusal{seen.record.header(), Printable(detect::BoundedText(fact, "function")),
              CudaResultName(fact), RecentStacks::Of(seen.record, seen.process)});
  const auto launches = [](const Frame& frame) { return frame.function.starts_with("cudaLaunch"); };
  refusal.is_of_launch =
      refusal.function.starts_with("cuLaunch") ||
      (refusal.stack != nullptr && std::ranges::any_of(*refusal.stack, launches));
}

// NCCL asks for the attributes of all its kernels, and does without those for other GPUs.
bool KernelImages::NeededCode() const {
  return refusal_ && (refusal_->is_of_launch || went_on_ns_ <= refusal_->header.time_ns);
}

void KernelImages::TakeFact(const Observation& seen, const Fact& fact) {
  const bool is_load = fact.kind() == "module.load";
  if (!is_load && fact.kind() != "cuda.call") return;
  const std::string_view result = CudaResultName(fact);
  if (!is_load) {
    if (MayLackCode(result) && !LoadsModule(fact.Text("function"))) TakeRefusal(seen, fact);
    missed_symbol_ |= result == "CUDA_ERROR_NOT_FOUND";
    return;
  }

  const RecordHeader& header = seen.record.header();
  went_on_ns_ = std::max(went_on_ns_, header.time_ns);
  const FactField archs = fact.Find("archs").value_or(FactField());
  // An older trace does not say which of a fatbin's are PTX, so any may be.
  const FactField ptx_archs =
      fact.Find("ptx_archs").value_or(fact.Text("format") == "cubin" ? FactField() : archs);
  if (archs.text.empty() || sources_.size() >= kMaxSources) return;
  std::string_view kernels = fact.Find("kernels").value_or(FactField()).text;
  Source source{detect::BoundedText(fact, "file"), ArchsIn(archs), ArchsIn(ptx_archs),
                fact.Number("device_linked") == 1};
  if (HasFailed(fact) == false) NoteCompiling(source, fact.Number("duration_ns").value_or(0));
  const bool was_refused = result == "CUDA_ERROR_NO_BINARY_FOR_GPU";
  Load load{header, Printable(detect::BoundedText(fact, "function")),
            Printable(Demangle(TakeUntil(kernels, '\0'))), was_refused, HasFailed(fact) == true};
  Load& first = sources_.try_emplace(std::move(source), std::move(load)).first->second;
  if (!refusal_ || !refusal_->is_of_launch || header.time_ns <= refusal_->header.time_ns)
    first.latest_ns = std::max(first.latest_ns, header.time_ns);
}

bool KernelImages::Fits(const Source& source) const {
  return std::ranges::any_of(capabilities_, [&](uint32_t capability) {
    return std::ranges::any_of(source.archs, [&](const std::string& arch) {
      return CanRun(capability, arch, std::ranges::count(source.ptx_archs, arch) != 0);
    });
  });
}

// An architecture that has PTX may have machine code too, so only one that is too old is certain.
void KernelImages::NoteCompiling(const Source& source, uint64_t duration_ns) {
  if (!Fits(source) || Fits({.archs = source.archs})) return;
  compiled_ns_ += duration_ns;
  if (duration_ns > slowest_compile_.first) slowest_compile_ = {duration_ns, source.file};
}

std::string KernelImages::CaveatOnCompiling(uint32_t pid) const {
  if (compiled_ns_ < kLongCompileNs) return "";
  const std::string& file = slowest_compile_.second;
  return Cat(" Process ", pid, " spent ", TimeWords(compiled_ns_), " compiling PTX, since ",
             file.empty() ? "a module" : Printable(file), " has no machine code for this GPU.");
}

// libcuda links such a module anew if its parts have PTX, which the trace does not show. If none
// fits, the load succeeds all the same, and the module is empty.
bool KernelImages::MayBeRelinked(const Source& source, const Load& load) const {
  return source.is_device_linked && !load.was_refused && !missed_symbol_ &&
         Fits({.archs = source.archs, .ptx_archs = source.archs});
}

bool KernelImages::Conclude(std::vector<Finding>& findings) const {
  // A library that supports the GPU also loads the code that it has for others.
  std::set<std::string_view> supported;
  for (const auto& [source, load] : sources_) {
    if (!source.file.empty() && Fits(source)) supported.insert(source.file);
  }
  // Unless it loads eagerly, the runtime loads code just before it asks for it.
  const auto latest = std::ranges::max_element(
      sources_, {}, [](const auto& entry) { return entry.second.latest_ns; });
  bool any_lacks_code = false;
  std::set<std::string_view> reported;
  for (const auto& [source, load] : sources_) {
    if (!load.was_refused && (capabilities_.empty() || Fits(source))) continue;
    any_lacks_code = true;
    const bool was_needed = NeededCode() && (&load == &latest->second || Fits(latest->first));
    const bool is_unusable = !supported.contains(source.file) && !MayBeRelinked(source, load);
    if ((was_needed || is_unusable) && reported.insert(source.file).second)
      findings.push_back(Describe(source, load));
  }
  return !reported.empty() || (any_lacks_code && !NeededCode());
}

Finding KernelImages::Describe(const Source& source, const Load& load) const {
  std::vector<std::string> gpus;
  gpus.reserve(capabilities_.size());
  for (const uint32_t capability : capabilities_) gpus.push_back(Cat("sm_", capability));
  Finding finding{.kind = Kind::kNoKernelImage, .stack = refusal_ ? refusal_->stack : nullptr};
  finding.Place(load.header);
  finding.message =
      Cat(source.file.empty() ? "A module" : Printable(source.file), " has no code for this GPU",
          gpus.empty() ? "" : Cat(", which is ", absl::StrJoin(gpus, " or ")),
          ": it was built for ", absl::StrJoin(source.archs, ", "), ".");
  finding.evidence = {
      Cite(load.header, Cat(load.function, load.failed ? " refused it" : " loaded it",
                            load.kernel.empty() ? "" : ", with the kernel ", load.kernel))};
  if (refusal_) {
    finding.evidence.push_back(
        Cite(refusal_->header, Cat(refusal_->function, " = ", refusal_->result)));
  }
  finding.advice = Cat("Install a build that supports this GPU, or build with nvcc -arch=",
                       gpus.size() == 1 ? gpus[0] : "native", ".");
  JsonMembers members = finding.Members();
  members.Text("file", source.file);
  members.Key("archs").Texts(source.archs);
  members.Key("gpu_archs").Texts(gpus);
  return finding;
}

}  // namespace nvtap::explain
