#include "trace/fact.h"

#include <algorithm>

namespace nvtap {
namespace {

// A field is this, its name and its value, without padding.
struct [[gnu::packed]] FieldHeader {
  FactType type;
  uint8_t name_size;
  uint32_t value_size;
};

// Leaves room in a record for the numbers that follow a long text.
constexpr size_t kMaxFieldsSize = 240 * 1024;

enum Letter : uint8_t { kOfName, kDot, kOther };
constexpr auto kLetters = [] {
  std::array<Letter, 256> letters;
  letters.fill(kOther);
  for (const char c : std::string_view("abcdefghijklmnopqrstuvwxyz0123456789_")) {
    letters[c] = kOfName;
  }
  letters['.'] = kDot;
  return letters;
}();

inline bool IsName(std::string_view text, bool may_have_dots) {
  uint8_t seen = kOfName;
  for (const uint8_t c : AsBytes(text)) seen |= kLetters[c];
  return !text.empty() && seen <= (may_have_dots ? kDot : kOfName);
}

bool IsNumeric(FactType type) { return type >= FactType::kNumber && type <= FactType::kBool; }

// Takes the first field off `fields`, and returns its name. Empty if it is cut short.
[[gnu::always_inline]] inline std::string_view SkipField(Bytes& fields) {
  if (fields.size() < sizeof(FieldHeader)) return {};
  const size_t name_size = fields[offsetof(FieldHeader, name_size)];
  const size_t size =
      sizeof(FieldHeader) + name_size + Load<uint32_t>(&fields[offsetof(FieldHeader, value_size)]);
  if (size > fields.size()) return {};
  const std::string_view name = AsText(fields.subspan(sizeof(FieldHeader), name_size));
  fields = fields.subspan(size);
  return name;
}

// A type from a later release stays unknown.
FactField FieldAt(const uint8_t* start) {
  const auto header = Load<FieldHeader>(start);
  const Bytes name(start + sizeof header, header.name_size);
  const Bytes value(name.data() + name.size(), header.value_size);
  if (IsNumeric(header.type) && value.size() == sizeof FactField::number) {
    return {AsText(name), header.type, Load<uint64_t>(value.data())};
  }
  const bool is_text = header.type == FactType::kText || header.type == FactType::kTexts;
  return is_text ? FactField{AsText(name), header.type, 0, AsText(value)} : FactField{AsText(name)};
}

}  // namespace

std::vector<std::string_view> FactField::texts() const {
  std::vector<std::string_view> list;
  for (std::string_view rest = text; !rest.empty();) list.push_back(TakeUntil(rest, '\0'));
  return list;
}

std::optional<Fact> Fact::Of(const Record& record) {
  if (record.type() != RecordType::kFact && record.type() != RecordType::kOperation) {
    return std::nullopt;
  }
  const std::string_view kind = record.text();
  if (!IsName(kind, true)) return std::nullopt;
  const std::optional<Buffer> fields = record.FindBuffer(Role::kFields, false);
  const Bytes all = fields ? fields->data : Bytes();
  size_t unchecked = all.size();
  for (Bytes rest = all; IsName(SkipField(rest), false);) unchecked = rest.size();
  return Fact(kind, all.first(all.size() - unchecked));
}

std::optional<FactField> Fact::TakeField(Bytes& fields) {
  const uint8_t* const start = fields.data();
  const std::string_view name = SkipField(fields);
  if (name.empty()) return std::nullopt;
  return FieldAt(start);
}

std::optional<FactField> Fact::Find(std::string_view name) const {
  for (Bytes rest = fields_;;) {
    const uint8_t* const start = rest.data();
    const std::string_view next = SkipField(rest);
    if (next.empty()) return std::nullopt;
    if (next == name) return FieldAt(start);
  }
}

std::optional<uint64_t> Fact::Number(std::string_view name) const {
  const std::optional<FactField> field = Find(name);
  return field && IsNumeric(field->type) ? std::optional(field->number) : std::nullopt;
}

std::string_view Fact::Text(std::string_view name) const {
  const std::optional<FactField> field = Find(name);
  return field && field->type == FactType::kText ? field->text : std::string_view();
}

FactBuilder& FactBuilder::Add(std::string_view name, FactType type, std::string_view value) {
  fields_ += AsText(BytesOf(
      FieldHeader{type, static_cast<uint8_t>(name.size()), static_cast<uint32_t>(value.size())}));
  (fields_ += name) += value;
  return *this;
}

FactBuilder& FactBuilder::AddNumber(std::string_view name, FactType type,
                                    std::optional<uint64_t> value) {
  return value ? Add(name, type, AsText(BytesOf(*value))) : Unknown(name);
}

size_t FactBuilder::Room() const {
  return kMaxFieldsSize - std::min(kMaxFieldsSize, fields_.size());
}

void FactBuilder::Restart(std::string_view kind) {
  kind_ = kind;
  fields_.clear();
  cut_ = false;
}

FactBuilder& FactBuilder::Fields(const Fact& other) {
  fields_ += AsText(other.fields());
  return *this;
}

FactBuilder& FactBuilder::Number(std::string_view name, std::optional<uint64_t> value) {
  return AddNumber(name, FactType::kNumber, value);
}

FactBuilder& FactBuilder::Signed(std::string_view name, std::optional<int64_t> value) {
  return AddNumber(name, FactType::kSigned, value);
}

FactBuilder& FactBuilder::Wide(std::string_view name, std::optional<uint64_t> value) {
  return AddNumber(name, FactType::kWide, value);
}

FactBuilder& FactBuilder::Bool(std::string_view name, std::optional<bool> value) {
  return AddNumber(name, FactType::kBool, value);
}

FactBuilder& FactBuilder::Text(std::string_view name, std::string_view value) {
  cut_ |= value.size() > Room();
  return value.empty() ? Unknown(name) : Add(name, FactType::kText, value.substr(0, Room()));
}

FactBuilder& FactBuilder::Texts(std::string_view name, std::span<const std::string> values) {
  std::string joined;
  for (const std::string& value : values) {
    if (joined.size() + value.size() >= Room()) {
      cut_ = true;
      break;
    }
    (joined += UpToNul(value)) += '\0';
  }
  return Add(name, FactType::kTexts, joined);
}

FactBuilder& FactBuilder::Unknown(std::string_view name) {
  return Add(name, FactType::kUnknown, "");
}

void FactBuilder::AddTo(RecordBuilder& record) const {
  record.AddText(kind_);
  if (!cut_) return record.AddBuffer({.role = Role::kFields}, AsBytes(fields_));
  const std::string mark = FactBuilder(type_, "").Bool("cut", true).fields_;
  record.AddBuffer({.role = Role::kFields}, AsBytes(fields_ + mark));
}

FactBuilder HealthFact(std::string_view source, std::string_view problem,
                       std::string_view message) {
  FactBuilder fact(RecordType::kFact, "health");
  fact.Text("source", source).Text("problem", problem).Text("message", message);
  return fact;
}

}  // namespace nvtap
