#include "decoder/filter/filter.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "decoder/call/cuda_results.h"
#include "decoder/call/syscall_names.h"
#include "decoder/filter/facts.h"
#include "decoder/filter/program.h"

namespace nvtap {
namespace filter {
namespace {

using enum Relation;
using Kind = Syntax::Kind;

bool HasBits(Number number, Number mask) {
  if (!(number >= INT64_MIN && number <= UINT64_MAX)) return false;
  const uint64_t bits = number < 0 ? static_cast<uint64_t>(static_cast<int64_t>(number))
                                   : static_cast<uint64_t>(number);
  return (bits & static_cast<uint64_t>(mask)) != 0;
}

// kNotEqual counts as kEqual here.
bool Compare(const Value& value, Relation relation, const Literal& literal) {
  if (relation == kContains) return value.text.find(literal.text) != std::string_view::npos;
  if (relation == kStartsWith || literal.is_digest) return value.text.starts_with(literal.text);
  if (relation == kEndsWith) return value.text.ends_with(literal.text);
  if (!value.number || !literal.number) {
    if (relation != kEqual && relation != kNotEqual) return false;
    return value.uuid.empty() ? value.text == literal.text
                              : std::ranges::equal(value.uuid, literal.uuid);
  }
  switch (relation) {
    case kLess:
      return *value.number < *literal.number;
    case kLessOrEqual:
      return *value.number <= *literal.number;
    case kGreater:
      return *value.number > *literal.number;
    case kGreaterOrEqual:
      return *value.number >= *literal.number;
    case kHasBits:
      return HasBits(*value.number, *literal.number);
    default:
      return *value.number == *literal.number;
  }
}

// `visit` hands the field's values to a Visitor.
template <typename Visit>
bool Holds(const Test& test, const Visit& visit) {
  bool present = false;
  const bool found = visit([&](const Value& value) {
    present = true;
    if (test.relation == kPresent) return !value.is_flag || value.number != 0;
    return std::ranges::any_of(test.literals, [&](const Literal& literal) {
      return Compare(value, test.relation, literal);
    });
  });
  return test.relation == kNotEqual ? present && !found : found;
}

bool HoldsForValue(const Test& test, const Value& value) {
  return Holds(test, [&](Visitor visitor) { return visitor(value); });
}

bool HoldsForMaker(const Test& test, const ProcessFacts* who) {
  return who != nullptr && Holds(test, [&](Visitor visitor) {
           const auto text = [&](std::string_view value) {
             return !value.empty() && visitor({.text = value});
           };
           if (test.of_maker->text == nullptr) {
             const std::optional<uint64_t> number = test.of_maker->number(*who);
             return number && visitor({.number = *number});
           }
           return text(test.of_maker->text(*who)) ||
                  (test.is_container() && who->container != nullptr &&
                   (text(who->container->short_id()) || text(who->container->name)));
         });
}

// Nothing if the fact leaves this field to its record's header.
std::optional<bool> HoldsForFact(const Test& test, const Fact& fact, bool is_operation) {
  if (test.is_type())
    return HoldsForValue(test, {.text = is_operation ? kOperationType : fact.kind()});
  if (test.field == "op") return is_operation && HoldsForValue(test, {.text = fact.kind()});
  if (test.field == "failed") {
    const std::optional<bool> failed = HasFailed(fact);
    return failed && HoldsForValue(test, {.number = *failed ? 1 : 0, .is_flag = true});
  }
  if (test.field == "result_name") {
    const std::string_view name = CudaResultName(fact);
    return !name.empty() && HoldsForValue(test, {.text = name});
  }
  std::string_view name = test.field;
  if (name.starts_with(kFactPrefix)) name.remove_prefix(kFactPrefix.size());
  const std::optional<FactField> field = fact.Find(name);
  if (!field) return std::nullopt;
  return Holds(test, [&](Visitor visitor) { return VisitFactField(*field, visitor); });
}

bool HoldsForRecord(const Test& test, const Record& record, const Call* call,
                    const ProcessFacts* who) {
  if (test.of_maker != nullptr) return HoldsForMaker(test, who);
  if (const std::optional<Fact> fact = call == nullptr ? Fact::Of(record) : std::nullopt) {
    const std::optional<bool> holds =
        HoldsForFact(test, *fact, record.type() == RecordType::kOperation);
    if (holds) return *holds;
  }
  return Holds(test, [&](Visitor visitor) {
    if (test.path) return call != nullptr && VisitStructField(*test.path, *call, visitor);
    return test.of_record != nullptr && test.of_record->visit(record, call, visitor);
  });
}

bool HoldsForOperation(const Test& test, const Operation& operation) {
  if (test.of_maker != nullptr) return HoldsForMaker(test, operation.who);
  const OperationField* field = test.of_operation;
  if (field == nullptr) return test.is_type() && HoldsForValue(test, {.text = kOperationType});
  const OperationValue value = field->read(operation);
  if (!value.known || !field->BelongsTo(operation.kind)) return false;
  using Type = OperationField::Type;
  return HoldsForValue(test,
                       field->type == Type::kText
                           ? Value{.text = value.text}
                           : Value{.number = value.number, .is_flag = field->type == Type::kBool});
}

// In this order, `and` is the least of its operands and `or` the greatest.
enum Answer : uint8_t { kNo, kMaybe, kYes };

Answer AnswerOf(bool holds) { return holds ? kYes : kNo; }

template <typename Judge>
Answer Evaluate(const Expression& expression, const Judge& judge) {
  if (expression.kind == Kind::kTest) return judge(expression.test);
  if (expression.kind == Kind::kNot) {
    return static_cast<Answer>(kYes - Evaluate(expression.operands[0], judge));
  }
  const Answer decisive = expression.kind == Kind::kOr ? kYes : kNo;
  auto answer = static_cast<Answer>(kYes - decisive);
  for (const Expression& operand : expression.operands) {
    const Answer one = Evaluate(operand, judge);
    if (one == decisive) return decisive;
    if (one == kMaybe) answer = kMaybe;
  }
  return answer;
}

// Whether an ioctl can match if nothing is known of it but what `judge` says of one field.
bool MayMatch(const Expression& root, std::string_view field,
              absl::FunctionRef<Answer(const Test&)> judge) {
  return kNo != Evaluate(root, [&](const Test& test) {
           if (test.field == field) return judge(test);
           if (test.of_maker != nullptr) return kMaybe;
           if (!test.is_type()) return test.of_record == nullptr && !test.path ? kNo : kMaybe;
           return AnswerOf(HoldsForValue(test, {.text = RecordTypeName(RecordType::kIoctl)}));
         });
}

bool MayMatch(const Expression& root, std::string_view field, const Value& value) {
  return MayMatch(root, field,
                  [&](const Test& test) { return AnswerOf(HoldsForValue(test, value)); });
}

void ForEachTest(const Expression& expression, absl::FunctionRef<void(const Test&)> action) {
  if (expression.kind == Kind::kTest) action(expression.test);
  for (const Expression& operand : expression.operands) ForEachTest(operand, action);
}

void ResolveTimes(Expression& expression, uint64_t start_ns) {
  for (Literal& literal : expression.test.literals) {
    if (literal.moment) literal.number = std::exchange(literal.moment, {})->Resolve(start_ns);
  }
  for (Expression& operand : expression.operands) ResolveTimes(operand, start_ns);
}

// The literals that a field of a matching ioctl must be among; nothing if it may be anything else.
std::optional<std::vector<Literal>> Choices(const Expression& root, std::string_view field,
                                            bool is_number) {
  const auto judge_any_other = [](const Test& test) {
    return test.relation == kEqual ? kNo : kMaybe;
  };
  if (MayMatch(root, field, judge_any_other)) return std::nullopt;
  std::vector<Literal> choices;
  ForEachTest(root, [&](const Test& test) {
    if (test.field != field) return;
    for (const Literal& literal : test.literals) {
      const Value value = is_number ? Value{.number = literal.number} : Value{.text = literal.text};
      if (MayMatch(root, field, value)) choices.push_back(literal);
    }
  });
  return choices;
}

template <typename T>
void SortDistinct(std::vector<T>& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

std::optional<std::vector<uint32_t>> Pids(const Expression& root) {
  const std::optional<std::vector<Literal>> choices = Choices(root, "pid", true);
  if (!choices) return std::nullopt;
  std::vector<uint32_t> pids;
  for (const Literal& literal : *choices) {
    const Number number = literal.number.value_or(0);
    if (number >= 1 && number <= UINT32_MAX) pids.push_back(static_cast<uint32_t>(number));
  }
  SortDistinct(pids);
  return pids;
}

std::optional<std::vector<std::string>> Comms(const Expression& root) {
  const std::optional<std::vector<Literal>> choices = Choices(root, "comm", false);
  if (!choices) return std::nullopt;
  std::vector<std::string> comms;
  for (const Literal& literal : *choices) comms.push_back(literal.text);
  SortDistinct(comms);
  return comms;
}

std::optional<std::vector<Device>> Devices(const Expression& root) {
  std::vector<Device> devices;
  for (const Device device : AllDevices()) {
    const bool may_match = device.node == Node::kUnknown
                               ? MayMatch(root, "dev", [](const Test&) { return kNo; })
                               : MayMatch(root, "dev", Value{.text = PathOf(device)});
    if (may_match) devices.push_back(device);
  }
  if (devices.size() == AllDevices().size()) return std::nullopt;
  std::ranges::sort(devices, {},
                    [](Device device) { return std::pair(device.node, device.minor); });
  return devices;
}

// Such as module loads and launches, which are shown among the calls.
bool NamesOnlyRecordedOperations(const Test& test) {
  return test.field == "op" && test.relation == Relation::kEqual &&
         std::ranges::all_of(test.literals, [](const Literal& literal) {
           return std::ranges::count(FactValuesOf("op"), literal.text) != 0;
         });
}

}  // namespace
}  // namespace filter

struct Filter::Program {
  bool Matches(const Record& record, const Call* call, const ProcessFacts* who) const {
    return filter::kYes == filter::Evaluate(root, [&](const filter::Test& test) {
             return filter::AnswerOf(filter::HoldsForRecord(test, record, call, who));
           });
  }

  filter::Expression root;
  std::string call_only_field;
  std::string operation_only_field;
};

absl::StatusOr<Filter> Filter::Compile(std::string_view text, const Catalog& catalog) {
  if (std::ranges::all_of(text, absl::ascii_isspace)) return Filter();
  ASSIGN_OR_RETURN(const filter::Syntax syntax, filter::Parse(text));
  const auto program = std::make_shared<Program>();
  ASSIGN_OR_RETURN(program->root, filter::Compile(syntax, text, catalog));
  filter::ForEachTest(program->root, [&](const filter::Test& test) {
    if (test.of_maker != nullptr) return;
    const bool of_calls = test.of_record != nullptr || test.path || test.of_facts ||
                          filter::NamesOnlyRecordedOperations(test);
    const bool of_operations = test.of_operation != nullptr || test.is_type() || test.of_facts;
    if (!of_operations && program->call_only_field.empty()) program->call_only_field = test.field;
    if (!of_calls && program->operation_only_field.empty()) {
      program->operation_only_field = test.field;
    }
  });
  filter::AllDevices();  // Builds the list now, so that matching does not.
  return Filter(program);
}

bool Filter::Matches(const Call& call, const ProcessFacts* who) const {
  return program_ == nullptr || program_->Matches(*call.record, &call, who);
}

bool Filter::Matches(const Record& record, const ProcessFacts* who) const {
  return program_ == nullptr || program_->Matches(record, nullptr, who);
}

bool Filter::Matches(const Operation& operation) const {
  return program_ == nullptr ||
         filter::kYes == filter::Evaluate(program_->root, [&](const filter::Test& test) {
           return filter::AnswerOf(filter::HoldsForOperation(test, operation));
         });
}

bool Filter::has_relative_times() const {
  bool found = false;
  if (program_ == nullptr) return false;
  filter::ForEachTest(program_->root, [&](const filter::Test& test) {
    for (const filter::Literal& literal : test.literals) found |= literal.moment.has_value();
  });
  return found;
}

Filter Filter::StartingAt(uint64_t start_ns) const {
  if (program_ == nullptr) return *this;
  const auto program = std::make_shared<Program>(*program_);
  filter::ResolveTimes(program->root, start_ns);
  return Filter(program);
}

std::string_view Filter::call_only_field() const {
  return program_ == nullptr ? std::string_view() : program_->call_only_field;
}

std::string_view Filter::operation_only_field() const {
  return program_ == nullptr ? std::string_view() : program_->operation_only_field;
}

std::vector<std::string> Filter::ValuesAskedOf(std::string_view field) const {
  std::vector<std::string> values;
  if (program_ == nullptr) return values;
  filter::ForEachTest(program_->root, [&](const filter::Test& test) {
    if (test.field != field || test.relation != filter::Relation::kEqual) return;
    for (const filter::Literal& literal : test.literals) values.push_back(literal.text);
  });
  return values;
}

bool Filter::NeedsOperation(absl::FunctionRef<bool(std::string_view)> is_such) const {
  const auto judge_any_other = [&](const filter::Test& test) {
    const bool asks_only_for_such =
        test.field == "op" && test.relation == filter::Relation::kEqual &&
        std::ranges::all_of(test.literals, is_such, &filter::Literal::text);
    return asks_only_for_such ? filter::kNo : filter::kMaybe;
  };
  return program_ != nullptr && filter::Evaluate(program_->root, judge_any_other) == filter::kNo;
}

IoctlConditions Filter::ioctl_conditions() const {
  if (program_ == nullptr) return {};
  return {filter::Pids(program_->root), filter::Comms(program_->root),
          filter::Devices(program_->root)};
}

bool Filter::MayMatchRequest(std::string_view request) const {
  return program_ == nullptr ||
         filter::MayMatch(program_->root, "request", filter::Value{.text = request});
}

bool Filter::MayMatchName(std::string_view name) const {
  return program_ == nullptr ||
         filter::MayMatch(program_->root, "name", filter::Value{.text = name}) ||
         (name.empty() && filter::MayMatch(program_->root, "name",
                                           [](const filter::Test&) { return filter::kNo; }));
}

}  // namespace nvtap
