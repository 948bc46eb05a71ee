#include "tools/standin/faults.h"

#include <algorithm>
#include <cstring>

namespace nvtap::standin {
namespace {

constexpr uint64_t kDefaultHangSeconds = 60;
constexpr uint64_t kMaxHangSeconds = 3600;

int FindErrno(std::string_view name) {
  for (int error = 1; error <= EHWPOISON; ++error) {
    const char* known = strerrorname_np(error);
    if (known != nullptr && name == known) return error;
  }
  return 0;
}

absl::Status UnknownName(const Abi& abi, std::string_view name) {
  std::vector<std::string_view> names;
  for (const Request& request : abi.requests()) names.push_back(request.name);
  for (const Control& control : abi.controls()) names.push_back(control.name);
  for (const Class& object_class : abi.classes()) names.push_back(object_class.name);
  const std::string_view nearest = NearestWord(name, names);
  return Error("driver ", abi.version(), " has no request, control or class '", Printable(name),
               "'", nearest.empty() ? "" : Cat("; did you mean ", nearest, "?"));
}

bool HasStatus(const Request& request) {
  return !request.shapes.empty() && request.shapes.front().status.bound();
}

}  // namespace

absl::StatusOr<Faults::Rule> Faults::TakeSelector(const Abi& abi, std::string_view& text) {
  Rule rule{.text = std::string(text)};
  const std::string_view selector = TakeUntil(text, '=');
  std::string_view place = selector;
  const std::string_view name = TakeUntil(place, '@');
  rule.request = abi.FindRequest(name);
  rule.control = abi.FindControl(name);
  rule.object_class = abi.FindClass(name);
  if (name == kOpen || name == kInformation) {
    rule.action = name;
  } else if (name.empty() || (!rule.request && !rule.control && !rule.object_class)) {
    return UnknownName(abi, name);
  }
  if (name == selector) return rule;
  const bool onward = place.ends_with('+');
  rule.first = ParseNumber(place.substr(0, place.size() - (onward ? 1 : 0))).value_or(0);
  if (rule.first == 0) {
    return Error("in '", Printable(rule.text),
                 "', @ takes a call's number, from 1, as in @3 or @3+");
  }
  if (!onward) rule.last = rule.first;
  return rule;
}

absl::Status Faults::AddFailure(const Abi& abi, std::string_view text) {
  ASSIGN_OR_RETURN(Rule rule, TakeSelector(abi, text));
  if (rule.action == kInformation)
    return Error("a read of `information` can only be held, with --hang");
  rule.fault.error = FindErrno(text);
  for (const NamedValue& status : abi.statuses()) {
    if (status.name == text) rule.fault.status = status.value;
  }
  if (rule.fault.error == 0 && rule.fault.status == 0) {
    return Error("'", Printable(rule.text),
                 "' must end in a status or an errno, such as =NV_ERR_NO_MEMORY or =EIO");
  }
  if (rule.fault.status != 0 &&
      (rule.request != nullptr ? !HasStatus(*rule.request) : rule.action == kOpen)) {
    return Error(rule.request != nullptr ? rule.request->name : kOpen,
                 " has no status; fail it with an errno, such as =EIO");
  }
  rules_.push_back(std::move(rule));
  return absl::OkStatus();
}

absl::Status Faults::AddHang(const Abi& abi, std::string_view text) {
  ASSIGN_OR_RETURN(Rule rule, TakeSelector(abi, text));
  const uint64_t seconds = text.empty() ? kDefaultHangSeconds : ParseNumber(text).value_or(0);
  if (seconds == 0 || seconds > kMaxHangSeconds) {
    return Error("in '", Printable(rule.text), "', a hang lasts from 1 to ", kMaxHangSeconds,
                 " whole seconds");
  }
  rule.fault.delay = std::chrono::seconds(seconds);
  rules_.push_back(std::move(rule));
  return absl::OkStatus();
}

void Faults::Rule::Apply(Fault& total) {
  ++seen;
  if (seen < first || seen > last) return;
  total.delay = std::max(total.delay, fault.delay);
  if (total.status == 0 && total.error == 0) {
    total.status = fault.status;
    total.error = fault.error;
  }
}

Fault Faults::Match(const Ioctl& call) {
  Fault fault;
  for (Rule& rule : rules_) {
    const bool named = rule.request != nullptr   ? rule.request == call.known
                       : rule.control != nullptr ? rule.control == call.control
                                                 : rule.object_class == call.object_class;
    if (named && rule.action.empty()) rule.Apply(fault);
  }
  return fault;
}

Fault Faults::Match(std::string_view action) {
  Fault fault;
  for (Rule& rule : rules_) {
    if (rule.action == action) rule.Apply(fault);
  }
  return fault;
}

bool Faults::HoldsInformation() const {
  return std::ranges::count(rules_, kInformation, &Rule::action) != 0;
}

std::vector<std::string> Faults::Unused() const {
  std::vector<std::string> unused;
  for (const Rule& rule : rules_) {
    if (rule.seen < rule.first) unused.push_back(rule.text);
  }
  return unused;
}

}  // namespace nvtap::standin
