#ifndef NVTAP_BASE_JSON_WRITER_H_
#define NVTAP_BASE_JSON_WRITER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/text.h"

// Appends compact JSON to a string. The string's last character tells whether a comma is due, so
// the writers hold no state, and only the innermost open object or list may be written to.
//
//   JsonLine line(out, "gpu");
//   line.Number("minor", minor);
//   JsonObject memory(line.Key("memory"));
//   memory.Number("bytes", bytes);  // Both end with their scope, so read `out` only after it.

namespace nvtap {

// In a large file the compiler calls std::string for each character, which doubles what JSON costs.
template <typename... Parts>
[[gnu::flatten]] std::string& AppendParts(std::string& out, Parts... parts) {
  ((out += parts), ...);
  return out;
}

// The place for exactly one value: after a key, in a list, or at the end of a string.
class JsonValue {
 public:
  JsonValue(std::string& out) : out_(out) {}  // NOLINT(google-explicit-constructor)

  void Null() { AppendParts(out_, std::string_view("null")); }
  void Bool(bool value) { AppendParts(out_, std::string_view(value ? "true" : "false")); }
  void Number(uint64_t value) { AppendDecimal(out_, value); }
  void Signed(int64_t value) { AppendSigned(out_, value); }
  // In hexadecimal and quoted, since readers keep only 53 bits of a number.
  void Wide(uint64_t value) {
    Quoted([value](std::string& out) { AppendHex(out, value); });
  }
  // From nvtap or its tables, so it needs no escaping.
  void Name(std::string_view name) { AppendParts(out_, '"', name, '"'); }
  void Text(std::string_view text) { AppendJsonString(out_, text); }
  template <typename Range>
  void Texts(const Range& texts);
  // What `append` adds must need no escaping.
  template <typename Append>
  void Quoted(const Append& append) {
    AppendParts(out_, '"');
    append(out_);
    AppendParts(out_, '"');
  }
  // For a value that is JSON already.
  std::string& raw() { return out_; }

 private:
  std::string& out_;
};

// Adds members to an open object, or to a string that holds members alone. A value that is not
// `known` is null.
class JsonMembers {
 public:
  explicit JsonMembers(std::string& out) : out_(out) {}

  // `key` needs no escaping.
  [[gnu::flatten]] JsonValue Key(std::string_view key) {
    Separate();
    return AppendParts(out_, '"', key, '"', ':');
  }
  JsonValue Key(std::string_view prefix, std::string_view key) {
    Separate();
    return AppendParts(out_, '"', prefix, key, '"', ':');
  }
  JsonValue EscapedKey(std::string_view key) {
    Separate();
    AppendJsonString(out_, key);
    return out_ += ':';
  }

  void Null(std::string_view key) { Key(key).Null(); }
  void Bool(std::string_view key, bool value, bool known = true) {
    known ? Key(key).Bool(value) : Null(key);
  }
  void Number(std::string_view key, uint64_t value, bool known = true) {
    known ? Key(key).Number(value) : Null(key);
  }
  void Number(std::string_view key, std::optional<uint64_t> value) {
    Number(key, value.value_or(0), value.has_value());
  }
  void Signed(std::string_view key, int64_t value, bool known = true) {
    known ? Key(key).Signed(value) : Null(key);
  }
  void Wide(std::string_view key, uint64_t value, bool known = true) {
    known ? Key(key).Wide(value) : Null(key);
  }
  // For these three, empty is unknown.
  void Name(std::string_view key, std::string_view name) {
    name.empty() ? Null(key) : Key(key).Name(name);
  }
  void Text(std::string_view key, std::string_view text) {
    text.empty() ? Null(key) : Key(key).Text(text);
  }
  void Raw(std::string_view key, std::string_view json) {
    json.empty() ? Null(key) : void(Key(key).raw() += json);
  }
  // A list with an object for each item, which `add_members(JsonMembers, item)` fills.
  template <typename Range, typename AddMembers>
  void Objects(std::string_view key, const Range& items, const AddMembers& add_members);

 protected:
  std::string& out() { return out_; }

 private:
  void Separate() {
    if (!out_.empty() && out_.back() != '{') out_ += ',';
  }

  std::string& out_;
};

class JsonObject : public JsonMembers {
 public:
  explicit JsonObject(JsonValue place) : JsonMembers(place.raw()) { out() += '{'; }
  JsonObject(const JsonObject&) = delete;
  ~JsonObject() { out() += '}'; }
};

// An object on a line of its own, whose first member is "type".
class JsonLine : public JsonMembers {
 public:
  JsonLine(std::string& to, std::string_view type) : JsonMembers(to) {
    JsonValue(to += "{\"type\":").Name(type);
  }
  JsonLine(const JsonLine&) = delete;
  ~JsonLine() { out() += "}\n"; }
};

class JsonList {
 public:
  explicit JsonList(JsonValue place) : out_(place.raw()) { out_ += '['; }
  JsonList(const JsonList&) = delete;
  ~JsonList() { out_ += ']'; }

  JsonValue Item() { return out_.back() == '[' ? out_ : out_ += ','; }

 private:
  std::string& out_;
};

template <typename Range>
void JsonValue::Texts(const Range& texts) {
  JsonList list(*this);
  for (const auto& text : texts) list.Item().Text(text);
}

template <typename Range, typename AddMembers>
void JsonMembers::Objects(std::string_view key, const Range& items, const AddMembers& add_members) {
  JsonList list(Key(key));
  for (const auto& item : items) add_members(JsonObject(list.Item()), item);
}

// The object that `add_members(JsonMembers)` fills.
template <typename AddMembers>
std::string JsonObjectOf(const AddMembers& add_members) {
  std::string json;
  add_members(JsonObject(json));
  return json;
}

}  // namespace nvtap

#endif  // NVTAP_BASE_JSON_WRITER_H_
