#include "ioctl-defs/annotator.h"

#include "absl/container/flat_hash_set.h"
#include "base/text.h"
#include "ioctl-defs/scalar_types.h"

namespace nvtap {
namespace {

enum class Fit : uint8_t {
  kApplied,
  kAbsent,  // It names a value or a member that this version does not have.
  kMisfit,
};

bool IsInteger(const Field& field) {
  return field.kind == FieldKind::kUnsigned || field.kind == FieldKind::kSigned;
}

// `names` may give alternatives for a field that was renamed, as in "count|numEntries".
Slot BindInteger(const Layout& layout, std::string_view names) {
  while (!names.empty()) {
    const Slot slot = layout.Bind(TakeUntil(names, '|'));
    if (slot.bound() && slot.count() == 0 && IsInteger(*slot.field())) return slot;
  }
  return {};
}

Fit SetMeaning(Field& field, Meaning meaning, bool fits) {
  if (fits) field.meaning = meaning;
  return fits ? Fit::kApplied : Fit::kMisfit;
}

}  // namespace

class Annotator {
 public:
  explicit Annotator(Abi& abi) : abi_(abi) {}

  void Run(const Annotations& annotations, AnnotationReport* report) {
    for (Layout& layout : abi_.layouts_) {
      for (Field& field : layout.fields) {
        if (field.kind == FieldKind::kChar && field.count != 0) field.meaning = Meaning::kString;
        for (const Annotation* annotation : annotations.Matching(layout.name, field.name)) {
          // The lines that follow a "pointer" describe what it points to.
          const bool describes_pointee =
              field.pointee && annotation->verb != "pointer" && annotation->verb != "workload-data";
          const Fit fit =
              Apply(*annotation, layout, describes_pointee ? abi_.pointee_elements_.back() : field);
          if (report == nullptr) continue;
          if (fit == Fit::kApplied) report->applied_lines.insert(annotation->line);
          if (fit == Fit::kMisfit && annotation->layout == layout.name &&
              annotation->field == field.name) {
            report->misfits.push_back(Cat("line ", annotation->line, " does not fit ", layout.name,
                                          " ", field.name, " (", field.type, ") in ",
                                          abi_.version()));
          }
        }
      }
    }
    for (Request& request : abi_.requests_) {
      for (ArgsShape& shape : request.shapes) CompleteShape(shape);
    }
  }

 private:
  using Words = std::vector<std::string_view>;

  Fit Apply(const Annotation& annotation, const Layout& layout, Field& field) {
    const std::string_view verb = annotation.verb;
    const Words& words = annotation.words;
    const bool is_word = IsInteger(field) && field.element_size == 4;
    const bool is_bytes = field.element_size == 1 && field.kind != FieldKind::kStruct;
    if (verb == "plain") {
      field.values = nullptr;
      return SetMeaning(field, Meaning::kPlain, true);
    }
    if (verb == "string") return SetMeaning(field, Meaning::kString, is_bytes);
    if (verb == "uuid") return SetMeaning(field, Meaning::kUuid, is_bytes && field.count >= 16);
    if (verb == "status") {
      if (words == Words{"reported"}) reported_statuses_.insert(&field);
      return SetMeaning(field, Meaning::kStatus, is_word);
    }
    if (verb == "class") return SetMeaning(field, Meaning::kClass, is_word);
    if (verb == "control") return SetMeaning(field, Meaning::kControl, is_word);
    if (verb == "descriptor") {
      return SetMeaning(field, Meaning::kDescriptor, is_word && field.count == 0);
    }
    if (verb == "secret") return SetMeaning(field, Meaning::kSecret, true);
    if (verb == "workload-data") {
      field.pointee.reset();
      return SetMeaning(field, Meaning::kWorkloadData, field.element_size == 8);
    }
    if ((verb == "values" || verb == "flags") && !words.empty()) return SetValues(words[0], field);
    if (verb == "count" && words.size() == 1 && field.count != 0) {
      const Slot count = BindInteger(layout, words[0]);
      if (count.bound()) field.used_count = count;
      return count.bound() ? Fit::kApplied : Fit::kMisfit;
    }
    if (verb == "case" && words.size() == 3) return AddCase(words, layout, field);
    if (verb == "pointer" && words.size() == 3) return SetPointee(words, layout, field);
    if (verb == "selects" && !words.empty() && is_word) return AddLink(words, layout, field);
    return Fit::kMisfit;
  }

  Fit SetValues(std::string_view name, Field& field) {
    const ValueSet* values = abi_.FindValueSet(name);
    if (values == nullptr) return Fit::kAbsent;
    if (!IsInteger(field)) return Fit::kMisfit;
    field.values = values;
    return Fit::kApplied;
  }

  Fit AddCase(const Words& words, const Layout& layout, Field& field) const {
    const Slot selector = BindInteger(layout, words[0]);
    if (!selector.bound() || field.layout == nullptr) return Fit::kMisfit;
    // NVIDIA makes a struct of a union that has only one member left.
    if (!field.layout->is_union) {
      return field.layout->fields.size() == 1 ? Fit::kAbsent : Fit::kMisfit;
    }
    std::optional<uint64_t> value = ParseNumber(words[1]);
    if (!value) value = abi_.FindConstant(words[1]);
    if (const Control* control = value ? nullptr : abi_.FindControl(words[1])) {
      value = control->number;
    }
    const Field* member = field.layout->Find(words[2]);
    if (!value || member == nullptr) return Fit::kAbsent;
    field.selector = selector;
    field.cases.push_back({*value, member});
    return Fit::kApplied;
  }

  Fit SetPointee(const Words& words, const Layout& layout, Field& field) {
    Field element{.name = field.name, .type = words[1]};
    Pointee pointee{.read_by_driver = words[0] != "out", .written_by_driver = words[0] != "in"};
    std::string_view count = words[2];
    pointee.squared = count.ends_with("^2");
    count = TakeUntil(count, '^');
    const std::optional<uint64_t> fixed = ParseNumber(count);
    pointee.fixed_count = fixed.value_or(1);
    pointee.count = BindInteger(layout, count);
    if (field.element_size != 8 || field.count != 0 || field.meaning == Meaning::kWorkloadData ||
        (words[0] != "in" && words[0] != "out" && words[0] != "inout") ||
        (!fixed && !pointee.count.bound()) || !SetElementType(abi_, words[1], element) ||
        element.element_size == 0) {
      return Fit::kMisfit;
    }
    if (element.kind == FieldKind::kChar) element.meaning = Meaning::kString;
    pointee.element = &abi_.pointee_elements_.emplace_back(element);
    field.pointee = pointee;
    return Fit::kApplied;
  }

  // Only the pointer must be there: the size and the flags came in later versions.
  Fit AddLink(const Words& words, const Layout& layout, Field& field) {
    const bool is_class = words[0] == "class";
    const auto word = [&](size_t i) { return i < words.size() ? words[i] : ""; };
    const ParamsLink link{
        .kind = is_class ? ParamsLink::Kind::kClass : ParamsLink::Kind::kControl,
        .id = layout.Bind(field.name),
        .pointer = layout.Bind(word(1)),
        .size = BindInteger(layout, word(2)),
        .flags = BindInteger(layout, word(3)),
        .serialized_flag = word(4).empty() ? 0 : abi_.FindConstant(word(4)).value_or(0)};
    if ((!is_class && words[0] != "control") || (words.size() > 1 && link.pointer.size() != 8)) {
      return Fit::kMisfit;
    }
    links_[&layout] = link;
    return SetMeaning(field, is_class ? Meaning::kClass : Meaning::kControl, true);
  }

  static void BindHandles(ArgsShape& shape) {
    const auto first = [&](std::initializer_list<std::string_view> paths) {
      for (const std::string_view path : paths) {
        if (const Slot slot = shape.layout->Bind(path); slot.bound()) return slot;
      }
      return Slot();
    };
    shape.client = first({"hClient", "hRoot"});
    shape.object = first({"hObject"});
    const bool duplicates = first({"hClientSrc"}).bound();
    shape.changed =
        duplicates ? shape.object : first({"hObjectNew", "hObjectOld", "params.hObjectNew"});
    shape.changed_client = duplicates ? shape.client : first({"hRoot", "params.hRoot"});
  }

  // The wrappers that add a descriptor keep the real struct in a member named "params".
  void CompleteShape(ArgsShape& shape) {
    BindHandles(shape);
    const Slot wrapped = shape.layout->Bind("params");
    const bool wraps = wrapped.bound() && wrapped.field()->layout != nullptr;
    const Layout& inner = wraps ? *wrapped.field()->layout : *shape.layout;
    const auto outer = [&](const Slot& slot) { return wraps ? wrapped.Member(slot) : slot; };
    for (const Field& field : inner.fields) {
      if (field.meaning == Meaning::kStatus && field.count == 0 &&
          !reported_statuses_.contains(&field)) {
        shape.status = outer(inner.Bind(field.name));
      }
    }
    if (const auto found = links_.find(&inner); found != links_.end()) {
      shape.params = found->second;
      ParamsLink& link = shape.params;
      for (Slot* slot : {&link.id, &link.pointer, &link.size, &link.flags}) *slot = outer(*slot);
    }
  }

  Abi& abi_;
  absl::flat_hash_map<const Layout*, ParamsLink> links_;
  absl::flat_hash_set<const Field*> reported_statuses_;
};

void Annotate(const Annotations& annotations, Abi& abi, AnnotationReport* report) {
  Annotator(abi).Run(annotations, report);
}

}  // namespace nvtap
