#include "ioctl-defs/abi_loader.h"

#include <algorithm>

#include "ioctl-defs/scalar_types.h"

namespace nvtap {
namespace {

constexpr uint64_t kMaxStructSize = 1 << 28;
constexpr int kMaxNesting = 32;

std::optional<uint32_t> Parse32(std::string_view word) {
  const std::optional<uint64_t> number = ParseNumber(word);
  if (!number || *number > UINT32_MAX) return std::nullopt;
  return static_cast<uint32_t>(*number);
}

std::optional<Privilege> ParsePrivilege(std::string_view word) {
  for (const Privilege privilege : {Privilege::kUser, Privilege::kAdmin, Privilege::kKernel,
                                    Privilege::kInternal, Privilege::kUnknown}) {
    if (word == PrivilegeName(privilege)) return privilege;
  }
  return std::nullopt;
}

// The tables write "-" for what is absent.
std::string_view UnlessDash(std::string_view word) { return word == "-" ? "" : word; }

// Names are printed as they are, in text and in JSON.
bool IsName(std::string_view word) {
  return !word.empty() && std::ranges::all_of(word, [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '.' || c == '-';
  });
}

// Takes what follows the first "[" of "u8[4][16]".
bool ParseDimensions(std::string_view text, Field& field) {
  uint64_t count = 1;
  for (int dimensions = 1; !text.empty(); ++dimensions) {
    const uint32_t length = Parse32(TakeUntil(text, ']')).value_or(0);
    count *= length;
    if (count == 0 || count > kMaxStructSize || !TakeUntil(text, '[').empty()) return false;
    field.count = count;
    field.row_count = dimensions > 1 ? length : 0;
  }
  return true;
}

// The levels of structs in `layout`; more than kMaxNesting if it holds itself.
int Nesting(const Layout& layout, int level, absl::flat_hash_map<const Layout*, int>& known) {
  if (const auto found = known.find(&layout); found != known.end()) return found->second;
  if (level > kMaxNesting) return level;
  int deepest = 0;
  for (const Field& field : layout.fields) {
    if (field.layout != nullptr && deepest <= kMaxNesting) {
      deepest = std::max(deepest, Nesting(*field.layout, level + 1, known));
    }
  }
  return known[&layout] = deepest + 1;
}

}  // namespace

class AbiLoader {
 public:
  AbiLoader(const TableSet& tables, size_t version, Abi& abi)
      : tables_(tables), version_(version), abi_(abi) {}

  absl::Status Load() {
    abi_.version_ = tables_.versions()[version_];
    RETURN_IF_ERROR(ForEach(kValues, &AbiLoader::AddValueSet));
    RETURN_IF_ERROR(ForEach(kStructs, &AbiLoader::DeclareLayout));
    RETURN_IF_ERROR(ForEach(kStructs, &AbiLoader::AddFields));
    RETURN_IF_ERROR(ForEach(kStructs, &AbiLoader::CheckNesting));
    RETURN_IF_ERROR(ForEach(kRequests, &AbiLoader::AddRequest));
    RETURN_IF_ERROR(ForEach(kClasses, &AbiLoader::AddClass));
    RETURN_IF_ERROR(ForEach(kControls, &AbiLoader::AddControl));
    RETURN_IF_ERROR(ForEach(kStatuses, &AbiLoader::AddStatus));
    for (const Request& request : abi_.requests_) {
      abi_.request_by_number_.emplace(Abi::RequestKey(request.space, request.number), &request);
    }
    for (const Class& item : abi_.classes_) abi_.class_by_number_.emplace(item.number, &item);
    for (const Control& item : abi_.controls_) abi_.control_by_number_.emplace(item.number, &item);
    for (const NamedValue& item : abi_.statuses_) abi_.status_by_number_.emplace(item.value, &item);
    return absl::OkStatus();
  }

 private:
  // What is wrong with an entry, or null.
  using Problem = const char*;
  static constexpr Problem kMalformed = "is malformed";
  static constexpr Problem kUnknownStruct = "names a struct that this version lacks";

  absl::Status ForEach(Table table, Problem (AbiLoader::*add)(const Entry&)) {
    for (const Entry& entry : tables_.entries(table)) {
      if (!entry.HoldsFor(version_)) continue;
      if (const Problem problem = IsName(entry.name) ? (this->*add)(entry) : kMalformed) {
        return Error(tables_.Place(table, entry.line), ": ", Printable(entry.name), " ", problem);
      }
    }
    return absl::OkStatus();
  }

  // Lines are "NAME VALUE", or "NAME mask MASK" with that range's values below it.
  Problem AddValueSet(const Entry& entry) {
    ValueSet& set = abi_.value_sets_.emplace_back();
    set.name = entry.name;
    abi_.value_set_by_name_.emplace(set.name, &set);
    for (std::string_view text = entry.body, name; !(name = TakeWord(text)).empty();) {
      const std::string_view word = TakeWord(text);
      const std::optional<uint64_t> number = ParseNumber(word == "mask" ? TakeWord(text) : word);
      if (!number || !IsName(name) || (word == "mask" && *number == 0)) return kMalformed;
      if (word == "mask") {
        set.ranges.push_back({name, *number});
      } else {
        (set.ranges.empty() ? set.values : set.ranges.back().values).push_back({name, *number});
      }
    }
    return nullptr;
  }

  Problem DeclareLayout(const Entry& entry) {
    std::string_view words = entry.attributes;
    const std::string_view keyword = TakeWord(words);
    const std::optional<uint32_t> size = Parse32(TakeWord(words));
    if (!size || *size > kMaxStructSize || (keyword != "struct" && keyword != "union")) {
      return kMalformed;
    }
    Layout& layout = abi_.layouts_.emplace_back(Layout{entry.name, *size, keyword == "union"});
    return abi_.layout_by_name_.emplace(entry.name, &layout).second
               ? nullptr
               : "is defined twice for this version";
  }

  // Lines are "OFFSET NAME TYPE", and then perhaps "enum NAME" and "bits FIRST WIDTH".
  Problem AddFields(const Entry& entry) {
    Layout& layout = *abi_.layout_by_name_[entry.name];
    layout.fields.reserve(std::ranges::count(entry.body, '\n'));
    for (std::string_view text = entry.body; !text.empty();) {
      std::string_view line = TakeUntil(text, '\n');
      const std::string_view first = TakeWord(line);
      if (first.empty()) continue;
      const std::optional<uint32_t> offset = Parse32(first);
      Field& field = layout.fields.emplace_back();
      field.name = TakeWord(line);
      field.type = TakeWord(line);
      std::string_view dimensions = field.type;
      if (!SetElementType(abi_, TakeUntil(dimensions, '['), field)) return kUnknownStruct;
      if (!offset || !IsName(field.name) || field.element_size == 0 ||
          !ParseDimensions(dimensions, field) || !ParseFieldOptions(line, field)) {
        return "has a malformed field";
      }
      field.offset = *offset;
      if (*offset + uint64_t{field.element_size} * std::max(field.count, 1U) > layout.size) {
        return "has a field beyond its end";
      }
    }
    return nullptr;
  }

  bool ParseFieldOptions(std::string_view words, Field& field) const {
    for (std::string_view option; !(option = TakeWord(words)).empty();) {
      if (field.kind == FieldKind::kStruct) return false;
      if (option == "enum") {
        field.values = abi_.FindValueSet(TakeWord(words));
        continue;
      }
      const uint64_t first = Parse32(TakeWord(words)).value_or(UINT32_MAX);
      const uint64_t width = Parse32(TakeWord(words)).value_or(0);
      if (option != "bits" || width == 0 || first + width > 8 * field.element_size) return false;
      field.bit_offset = first;
      field.bit_width = width;
    }
    return true;
  }

  Problem CheckNesting(const Entry& entry) {
    return Nesting(*abi_.FindLayout(entry.name), 1, nesting_) > kMaxNesting
               ? "holds itself, or is nested too deeply"
               : nullptr;
  }

  // "NUMBER PRIVILEGE" starts every request, class and control.
  template <typename Item>
  static bool ParseIdentity(const Entry& entry, std::string_view& words, Item& item) {
    words = entry.attributes;
    const std::optional<uint32_t> number = Parse32(TakeWord(words));
    const std::optional<Privilege> privilege = ParsePrivilege(TakeWord(words));
    item.name = UnlessDash(entry.name);
    item.number = number.value_or(0);
    item.privilege = privilege.value_or(Privilege::kUnknown);
    return number && privilege;
  }

  Problem ParseParams(std::string_view word, const Layout*& params) const {
    params = abi_.FindLayout(word);
    return params != nullptr || word == "-" ? nullptr : kUnknownStruct;
  }

  Problem AddRequest(const Entry& entry) {
    Request& request = abi_.requests_.emplace_back();
    std::string_view words;
    if (!ParseIdentity(entry, words, request)) return kMalformed;
    const std::string_view space = TakeWord(words);
    if (space != "escape" && space != "uvm" && space != "uvm-tools") return kMalformed;
    request.space = space == "escape" ? RequestSpace::kEscape
                    : space == "uvm"  ? RequestSpace::kUvm
                                      : RequestSpace::kUvmTools;
    for (std::string_view type; !(type = TakeWord(words)).empty();) {
      request.is_array = type.ends_with("[]");
      const Layout* layout = abi_.FindLayout(TakeUntil(type, '['));
      if (layout == nullptr) return kUnknownStruct;
      if (layout->size != 0) request.shapes.push_back({layout});
    }
    return nullptr;
  }

  Problem AddClass(const Entry& entry) {
    Class& item = abi_.classes_.emplace_back();
    std::string_view words;
    if (!ParseIdentity(entry, words, item)) return kMalformed;
    const std::string_view resource = TakeWord(words);
    item.resource = UnlessDash(resource);
    return IsName(resource) ? ParseParams(TakeWord(words), item.params) : kMalformed;
  }

  Problem AddControl(const Entry& entry) {
    Control& item = abi_.controls_.emplace_back();
    std::string_view words;
    if (!ParseIdentity(entry, words, item)) return kMalformed;
    return ParseParams(TakeWord(words), item.params);
  }

  Problem AddStatus(const Entry& entry) {
    std::string_view words = entry.attributes;
    const std::optional<uint32_t> number = Parse32(TakeWord(words));
    if (!number) return kMalformed;
    abi_.statuses_.push_back({entry.name, *number});
    return nullptr;
  }

  const TableSet& tables_;
  const size_t version_;
  Abi& abi_;
  absl::flat_hash_map<const Layout*, int> nesting_;
};

absl::StatusOr<std::unique_ptr<Abi>> LoadAbi(const TableSet& tables, size_t version,
                                             const Annotations& annotations,
                                             AnnotationReport* report) {
  auto abi = std::make_unique<Abi>();
  RETURN_IF_ERROR(AbiLoader(tables, version, *abi).Load());
  Annotate(annotations, *abi, report);
  return abi;
}

}  // namespace nvtap
