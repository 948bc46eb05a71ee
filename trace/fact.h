#ifndef NVTAP_TRACE_FACT_H_
#define NVTAP_TRACE_FACT_H_

// Facts are the records that are few and varied: a process, a container, a module's digest. Each
// carries the names and types of its fields, so a reader can show one that it has never heard of.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "trace/record.h"

namespace nvtap {

// The kind of the facts that mark alerts in an exported trace.
inline constexpr std::string_view kAlertKind = "alert";

// The values are stored in traces.
enum class FactType : uint8_t {
  kUnknown = 0,  // The field belongs to the fact, but its value is not known.
  kNumber = 1,
  kSigned = 2,
  kWide = 3,  // An address or a mask, shown in hexadecimal.
  kBool = 4,
  kText = 5,
  kTexts = 6,  // Each ends in a NUL.
};

struct FactField {
  std::string_view name;  // Lower-case letters, digits and "_".
  FactType type = FactType::kUnknown;
  uint64_t number = 0;
  std::string_view text;

  std::vector<std::string_view> texts() const;
};

// A view of a kFact or kOperation record.
class Fact {
 public:
  // Nothing for any other record, or if the kind is not a name.
  static std::optional<Fact> Of(const Record& record);
  // Takes the first field off what `fields()` gave; nothing if none is left.
  static std::optional<FactField> TakeField(Bytes& fields);

  std::string_view kind() const { return kind_; }  // "process", "module.load"
  Bytes fields() const { return fields_; }         // Up to the first that is not well formed.
  std::optional<FactField> Find(std::string_view name) const;
  // Both give nothing for a field that is absent, unknown or of the other sort.
  std::optional<uint64_t> Number(std::string_view name) const;
  std::string_view Text(std::string_view name) const;

 private:
  Fact(std::string_view kind, Bytes fields) : kind_(kind), fields_(fields) {}

  std::string_view kind_;
  Bytes fields_;
};

// A text or a list is cut where the record would grow too large, and a field "cut" then says so.
class FactBuilder {
 public:
  // `type` is kFact, or kOperation for what --ops shows.
  FactBuilder(RecordType type, std::string_view kind) : type_(type), kind_(kind) {}

  // Begins another fact in the same storage.
  void Restart(std::string_view kind);

  FactBuilder& Fields(const Fact& other);
  FactBuilder& Number(std::string_view name, std::optional<uint64_t> value);
  FactBuilder& Signed(std::string_view name, std::optional<int64_t> value);
  FactBuilder& Wide(std::string_view name, std::optional<uint64_t> value);
  FactBuilder& Bool(std::string_view name, std::optional<bool> value);
  FactBuilder& Text(std::string_view name, std::string_view value);  // Empty: unknown.
  FactBuilder& Texts(std::string_view name, std::span<const std::string> values);
  FactBuilder& Unknown(std::string_view name);

  RecordType type() const { return type_; }
  // To follow RecordBuilder::Start with type() and no body.
  void AddTo(RecordBuilder& record) const;

 private:
  FactBuilder& Add(std::string_view name, FactType type, std::string_view value);
  FactBuilder& AddNumber(std::string_view name, FactType type, std::optional<uint64_t> value);
  size_t Room() const;

  RecordType type_;
  std::string kind_;
  std::string fields_;
  bool cut_ = false;
};

// Says that a source has missed something, or may have.
FactBuilder HealthFact(std::string_view source, std::string_view problem, std::string_view message);

}  // namespace nvtap

#endif  // NVTAP_TRACE_FACT_H_
