#include "tools/nvtap/cli/unrecorded.h"

#include <map>

#include "capture/modules/cuda_functions.h"
#include "decoder/print/queue_lines.h"
#include "tools/nvtap/cli/console.h"
#include "trace/sources.h"

namespace nvtap {
namespace {

// By the name of a source, which is also that of its flag: something that only it records.
using Needs = std::map<std::string_view, std::string>;

Needs NeedsOf(const Filter& filter) {
  Needs needs;
  for (const std::string& operation : filter.ValuesAskedOf("op")) {
    if (operation == "cuda.call") needs.try_emplace("api", operation);
    if (IsQueueOperation(operation)) needs.try_emplace("queues", operation);
  }
  for (const std::string& name : filter.ValuesAskedOf("function")) {
    if (!name.starts_with("cu")) continue;  // Call sites have functions too.
    const std::optional<uint16_t> index = FindCudaFunction(name);
    if (!index || CudaFunctions()[*index].name != name) {
      Warn(Cat("no function is recorded as ", Printable(name), "; nvtap probes the main ones of ",
               "libcuda, under names such as ",
               index ? CudaFunctions()[*index].name : "cuMemAlloc"));
    } else if (const ProbeLevel level = CudaFunctions()[*index].level;
               level != ProbeLevel::kModules) {
      needs.try_emplace(level == ProbeLevel::kApi ? "api" : "api-launches", name);
    }
  }
  return needs;
}

}  // namespace

void WarnOfUnrecorded(const Filter& filter, Pipeline& pipeline) {
  Needs needs = NeedsOf(filter);
  if (needs.empty()) return;
  pipeline.Tap([unsaid = std::move(needs)](const Record& record) mutable {
    if (record.type() != RecordType::kStart) return;
    std::erase_if(unsaid, [&](const auto& need) {
      if (HasSource(record, need.first)) return false;
      Warn(Cat(need.second, " is recorded only by a capture with --", need.first));
      return true;
    });
  });
}

}  // namespace nvtap
