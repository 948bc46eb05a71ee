#include "trace/xid.h"

#include <charconv>

#include "absl/strings/str_format.h"
#include "trace/xid_codes.h"

namespace nvtap {
namespace {

constexpr size_t kMaxKnownGpus = 1024;
constexpr size_t kMaxUuidSize = 64;
constexpr size_t kNowhere = std::string_view::npos;

bool Skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool SkipPast(std::string_view& text, std::string_view word) {
  const size_t at = text.find(word);
  if (at != kNowhere) text.remove_prefix(at + word.size());
  return at != kNowhere;
}

std::optional<uint32_t> TakeNumber(std::string_view& text, int base = 10) {
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (error != std::errc()) return std::nullopt;
  text.remove_prefix(end - text.data());
  return value;
}

// The kernel log leaves out the function, which is 0 for a GPU. Empty if malformed.
std::string TakePciAddress(std::string_view& text) {
  Skip(text, "PCI:");
  const std::optional<uint32_t> domain = TakeNumber(text, 16);
  const std::optional<uint32_t> bus = Skip(text, ":") ? TakeNumber(text, 16) : std::nullopt;
  const std::optional<uint32_t> slot = Skip(text, ":") ? TakeNumber(text, 16) : std::nullopt;
  const std::optional<uint32_t> function = Skip(text, ".") ? TakeNumber(text, 16) : 0;
  if (!domain || !bus || !slot || !function) return "";
  return absl::StrFormat("%04x:%02x:%02x.%x", *domain, *bus, *slot, *function);
}

std::string_view TakeItem(std::string_view& text) {
  const std::string_view item = text.substr(0, text.find(", "));
  text.remove_prefix(std::min(text.size(), item.size() + 2));
  return item;
}

void TakeProcess(std::string_view& text, Xid& xid) {
  if (!Skip(text, "pid=")) return;
  std::string_view pid = TakeItem(text);
  Skip(pid, "'");
  xid.pid = TakeNumber(pid).value_or(0);
  if (Skip(text, "name=")) xid.comm = TakeItem(text);
  if (xid.comm == "<unknown>") xid.comm = "";
}

struct FirmwareCall {
  std::string_view function;
  std::optional<uint32_t> first_word;
};

// "function 76 (GSP_RM_CONTROL) (0x20801813 0x4c)". 515 has no number and no brackets around the
// name, and later drivers add a sequence number.
std::optional<FirmwareCall> FindFirmwareCall(std::string_view text) {
  if (!SkipPast(text, "Expected function ")) return std::nullopt;
  if (TakeNumber(text)) Skip(text, " (");
  FirmwareCall call{.function = text.substr(0, text.find_first_of(") "))};
  if (SkipPast(text, "(0x")) call.first_word = TakeNumber(text, 16);
  if (!text.starts_with(' ')) call.first_word.reset();  // The line was cut within it.
  return call;
}

std::string_view NameIn(const Abi& abi, bool is_control, uint32_t id) {
  const Control* control = is_control ? abi.FindControl(id) : nullptr;
  const Class* made = is_control ? nullptr : abi.FindClass(id);
  return control != nullptr ? control->name : made != nullptr ? made->name : "";
}

}  // namespace

std::optional<Xid> ParseXid(std::string_view text) {
  if (!Skip(text, "Xid (")) return std::nullopt;
  Xid xid{.pci = TakePciAddress(text)};
  if (Skip(text, " GPU-I:")) xid.gpu_instance = TakeNumber(text);
  if (Skip(text, " GPU-CI:")) xid.compute_instance = TakeNumber(text);
  const std::optional<uint32_t> code = Skip(text, "): ") ? TakeNumber(text) : std::nullopt;
  // Without its comma, the code may have lost digits.
  if (xid.pci.empty() || !code || !Skip(text, ",")) return std::nullopt;
  Skip(text, " ");
  xid.code = *code;
  TakeProcess(text, xid);
  xid.message = text;
  return xid;
}

void XidDescriber::Learn(std::string_view text) {
  if (!Skip(text, "GPU at ")) return;
  const std::string pci = TakePciAddress(text);
  if (pci.empty() || !Skip(text, ": ") || !text.starts_with("GPU-")) return;
  if (uuids_.size() < kMaxKnownGpus) uuids_[pci] = TakeUntil(text, ' ').substr(0, kMaxUuidSize);
}

FactBuilder XidDescriber::Describe(const Xid& xid, std::string_view driver) const {
  const XidMeaning meaning = ExplainXid(xid.code);
  const auto uuid = uuids_.find(xid.pci);
  FactBuilder fact(RecordType::kOperation, kXidKind);
  fact.Number("code", xid.code)
      .Text("class", meaning.class_name)
      .Text("meaning", meaning.text)
      .Text("gpu_pci", xid.pci)
      .Text("gpu_uuid", uuid != uuids_.end() ? uuid->second : std::string_view())
      .Number("gpu_instance", xid.gpu_instance)
      .Number("compute_instance", xid.compute_instance);
  AddFirmwareCall(fact, xid.message, driver);
  fact.Text("message", xid.message);
  return fact;
}

void XidDescriber::AddFirmwareCall(FactBuilder& fact, std::string_view message,
                                   std::string_view driver) const {
  const std::optional<FirmwareCall> call = FindFirmwareCall(message);
  if (!call) return;
  fact.Text("rpc", call->function);
  const bool is_control = call->function == "GSP_RM_CONTROL";
  if (!call->first_word || (!is_control && call->function != "GSP_RM_ALLOC")) return;

  const uint32_t id = *call->first_word;
  const Resolution tables = catalog_.Resolve(driver).value_or(Resolution());
  std::string_view name;
  if (tables.abi != nullptr) {
    if (tables.match != Match::kUnsupported) name = NameIn(*tables.abi, is_control, id);
  } else {
    // Numbers go out of use, so the newest branch that has this one names it.
    const std::vector<std::string>& versions = catalog_.versions();
    std::string_view branch;
    for (auto version = versions.rbegin(); version != versions.rend() && name.empty(); ++version) {
      if (!branch.empty() && version->starts_with(branch)) continue;
      branch = std::string_view(*version).substr(0, version->find('.'));
      const Abi* abi = catalog_.Load(*version).value_or(nullptr);
      if (abi != nullptr) name = NameIn(*abi, is_control, id);
    }
  }
  fact.Wide("rpc_id", id).Text("rpc_name", name);
  if (!name.empty() && (tables.abi == nullptr || tables.match != Match::kExact)) {
    fact.Bool("rpc_name_inferred", true);
  }
}

}  // namespace nvtap
