#include "detect/explain/old_libcuda.h"

#include "detect/rules/describe.h"

namespace nvtap::explain {

void OldLibcuda::TakeCudaCall(const Observation& seen, const Fact& fact) {
  const std::optional<uint64_t> version = fact.Number("cuda_version");
  went_on_ |= fact.Text("function") != "cuDriverGetVersion";
  // Without its file, the process was forked or joined, and may have started CUDA unseen.
  if (version && !query_ && !fact.Text("library").empty())
    query_ = {seen.record.header(), *version, detect::BoundedText(fact, "library")};
}

std::string OldLibcuda::Words(const Query& query) {
  return Cat(" Its libcuda, ", Printable(query.library), ", supports CUDA ", query.version / 1000,
             ".", query.version % 1000 / 10, ", which a runtime of a later major version refuses.");
}

std::string OldLibcuda::Caveat() const {
  if (!query_ || went_on_) return "";
  return Cat(" Process ", query_->header.pid, " never started CUDA, though.", Words(*query_));
}

std::optional<Finding> OldLibcuda::Conclude() const {
  if (!query_ || went_on_) return std::nullopt;
  Finding finding{
      .kind = Kind::kOldLibcuda,
      .message = "The process failed without starting CUDA." + Words(*query_),
      .evidence = {Cite(query_->header, "cuDriverGetVersion was the only CUDA call")},
      .advice = Cat("Use a build of the program for CUDA ", query_->version / 1000,
                    ", upgrade the driver, or install NVIDIA's cuda-compat package. If the driver "
                    "is newer than this file, take the file out of the library path.")};
  finding.Place(query_->header);
  JsonMembers members = finding.Members();
  members.Text("library", query_->library);
  members.Number("cuda_version", query_->version);
  return finding;
}

}  // namespace nvtap::explain
