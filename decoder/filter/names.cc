#include "decoder/filter/names.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "decoder/call/marks.h"
#include "decoder/call/syscall_names.h"
#include "decoder/filter/facts.h"
#include "decoder/filter/program.h"

namespace nvtap::filter {
namespace {

template <typename Items>
void AddNames(Words& words, const Items& items) {
  for (const auto& item : items) words.push_back(item.name);
}

std::vector<const Layout*> RootsOf(const StructPath& path, const Abi& abi) {
  std::vector<const Layout*> roots;
  if (path.in_params) {
    for (const Control& control : abi.controls()) roots.push_back(control.params);
    for (const Class& made : abi.classes()) roots.push_back(made.params);
  } else {
    for (const Request& request : abi.requests()) {
      for (const ArgsShape& shape : request.shapes) roots.push_back(shape.layout);
    }
  }
  return roots;
}

void FollowIn(const Abi& abi, const StructPath& path, PathEnds& result) {
  std::vector<const Layout*> layouts = RootsOf(path, abi);
  for (size_t at = 0; at < path.steps.size(); ++at) {
    const StructPath::Step& step = path.steps[at];
    std::erase(layouts, nullptr);
    if (at > result.failed_step) result.alternatives.clear();
    result.failed_step = std::max(result.failed_step, at);
    std::vector<const Layout*> inner;
    for (const Layout* layout : layouts) {
      if (at == result.failed_step) AddNames(result.alternatives, layout->fields);
      const Field* field = layout->Find(step.name);
      if (field != nullptr && step.follows_pointer) {
        field = field->pointee ? field->pointee->element : nullptr;
      } else if (field != nullptr && step.index && *step.index >= field->count) {
        field = nullptr;
      }
      if (field == nullptr) continue;
      inner.push_back(field->layout);
      if (at + 1 == path.steps.size()) result.ends.push_back({&abi, field});
    }
    if (inner.empty()) return;
    layouts = std::move(inner);
  }
}

}  // namespace

Words ValuesOf(std::string_view field, const Abi& abi) {
  Words words;
  if (field == "request") AddNames(words, abi.requests());
  if (field == "name") AddNames(words, abi.controls());
  if (field == "name" || field == "class") AddNames(words, abi.classes());
  if (field == "status") AddNames(words, abi.statuses());
  if (field == "marks") AddNames(words, MarkNames());
  if (field == "op") words.assign(OperationNames().begin(), OperationNames().end());
  if (field == "dev") {
    for (const Device device : AllDevices()) words.push_back(PathOf(device));
  }
  if (field == "errno") {
    constexpr int kLastErrno = 4095;
    for (int error = 1; error <= kLastErrno; ++error) words.push_back(ErrnoName(-error));
  }
  if (field == "type") {
    words.push_back(kOperationType);
    for (int type = 1; type <= UINT8_MAX; ++type) {
      words.push_back(RecordTypeName(static_cast<RecordType>(type)));
    }
    // A filter sees only the operations within such a record.
    std::erase(words, RecordTypeName(RecordType::kQueues));
  }
  std::ranges::copy(FactValuesOf(field), std::back_inserter(words));
  std::erase(words, "");
  return words;
}

Words ValuesOf(const Field& field, const Abi& abi) {
  Words words;
  if (field.meaning == Meaning::kStatus) AddNames(words, abi.statuses());
  if (field.meaning == Meaning::kClass) AddNames(words, abi.classes());
  if (field.meaning == Meaning::kControl) AddNames(words, abi.controls());
  if (field.values != nullptr) AddNames(words, field.values->values);
  std::erase(words, "");
  return words;
}

bool InSomeVersion(const Catalog& catalog, std::string_view word,
                   absl::FunctionRef<bool(const Abi&)> holds) {
  return std::ranges::any_of(catalog.VersionsThatMention(word), [&](std::string_view version) {
    const absl::StatusOr<const Abi*> abi = catalog.Load(version);
    return abi.ok() && holds(**abi);
  });
}

std::string_view NearestName(std::string_view word, const Words& names) {
  std::string_view shortest;
  for (const std::string_view name : names) {
    if (word.empty() || !absl::EndsWithIgnoreCase(Absl(name), Absl(word))) continue;
    const size_t prefix = name.size() - word.size();
    const bool whole_words = prefix == 0 || name[prefix - 1] == '_' || name[prefix - 1] == '.';
    if (whole_words && (shortest.empty() || name.size() < shortest.size())) shortest = name;
  }
  return shortest.empty() ? NearestWord(word, names) : shortest;
}

PathEnds FollowPath(const StructPath& path, const Catalog& catalog, const Abi& first) {
  PathEnds result;
  FollowIn(first, path, result);
  if (result.ends.empty()) {
    InSomeVersion(catalog, path.steps[result.failed_step].name, [&](const Abi& abi) {
      FollowIn(abi, path, result);
      return !result.ends.empty();
    });
  }
  return result;
}

}  // namespace nvtap::filter
