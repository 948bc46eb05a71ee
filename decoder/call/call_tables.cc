#include "decoder/call/call_tables.h"

#include <utility>

#include "decoder/call/call.h"

namespace nvtap {
namespace {

// Only a forged trace comes near it.
constexpr size_t kMaxVersions = 1024;

// The one number that has had two names: NV_ESC_RM_NVLOG_CTRL, then NV_ESC_RM_LOCKLESS_DIAGNOSTIC.
// A test holds this against every table.
constexpr uint32_t kRenamedEscape = 0x5f;

void BindNames(const Abi& abi, VersionTables& tables) {
  tables.xfer = abi.FindRequest("NV_ESC_IOCTL_XFER_CMD");
  if (tables.xfer != nullptr && !tables.xfer->shapes.empty()) {
    tables.xfer_command = Bind(tables.xfer->shapes[0].layout, "cmd");
    tables.xfer_size = Bind(tables.xfer->shapes[0].layout, "size");
  }
  tables.alloc = abi.FindRequest("NV_ESC_RM_ALLOC");
  tables.wait_for_open = abi.FindRequest("NV_ESC_WAIT_OPEN_COMPLETE");
  tables.client_class = abi.FindClass("NV01_ROOT_CLIENT");
  tables.other_root_classes = {abi.FindClass("NV01_ROOT"), abi.FindClass("NV01_ROOT_NON_PRIV")};
}

}  // namespace

CallTables::CallTables(const Catalog& catalog, std::function<void(const std::string&)> on_warning)
    : catalog_(catalog), on_warning_(std::move(on_warning)) {}

void CallTables::Switch(const Record& record) {
  const VersionKey key = current_key_ = KeyOf(record);
  const auto found = versions_.find(key);
  if (found != versions_.end()) {
    current_ = &found->second;
    return;
  }
  last_resolved_ = Resolve(record);
  current_ = &last_resolved_;
  if (versions_.size() < kMaxVersions) versions_.emplace(key, last_resolved_);
}

VersionTables CallTables::Resolve(const Record& record) {
  const std::string_view version = record.driver();
  if (version.empty()) {
    // Without payloads there is next to nothing that a version would add.
    if (!record.Has(kNoPayload)) {
      WarnOfVersion(
          "the driver version is unknown, so structs are shown as bytes; name it with --driver");
    }
    return {.marks = kUnknownDriver};
  }
  const absl::StatusOr<Resolution> resolution = catalog_.Resolve(version);
  if (!resolution.ok()) {
    WarnOfVersion(Cat("the calls of driver \"", Printable(version),
                      "\" are shown as bytes: ", Printable(Message(resolution.status()))));
    return {.marks = kUnknownDriver};
  }
  if (resolution->match == Match::kUnsupported) {
    WarnOfVersion(Cat("driver ", version, " is unsupported, so its calls are shown as numbers and ",
                      "bytes; decoding needs ", catalog_.versions().front(), " or later"));
    return {.marks = kUnsupportedDriver};
  }
  VersionTables tables{.abi = resolution->abi};
  BindNames(*tables.abi, tables);
  if (resolution->match == Match::kInferred) {
    tables.marks = kInferredLayout;
    WarnOfVersion(Cat("driver ", version, " has no table, so its layouts are inferred from ",
                      tables.abi->version(),
                      "; for exact ones, run nvtap-defs-gen on its source and pass --defs"));
  }
  return tables;
}

const VersionTables& CallTables::Newest() {
  if (newest_) return *newest_;
  newest_ = {.abi = catalog_.Load(catalog_.versions().back()).value_or(nullptr),
             .marks = kUnknownDriver};
  if (newest_->abi != nullptr) BindNames(*newest_->abi, *newest_);
  return *newest_;
}

const Request* CallTables::FindVersionlessRequest(Node node, uint32_t number) {
  if (!Device{node}.is_uvm() && number == kRenamedEscape) return nullptr;
  const std::vector<std::string>& versions = catalog_.versions();
  for (size_t i = 0; i < newest_and_oldest_.size(); ++i) {
    const Abi*& abi = newest_and_oldest_[i];
    if (abi == nullptr) {
      abi = catalog_.Load(i == 0 ? versions.back() : versions.front()).value_or(nullptr);
      if (abi == nullptr) continue;
    }
    if (const Request* request = abi->FindRequest(node, number)) return request;
  }
  return nullptr;
}

ResizedLayout CallTables::FindWithSize(const Abi& abi, const Layout& layout, uint32_t size) {
  if (const ResizedLayout* known = resized_.Find(std::pair(&layout, size))) return *known;
  const Abi* other = catalog_.FindAbiWithSize(abi, layout.name, size);
  return resized_[{&layout, size}] = {other,
                                      other == nullptr ? nullptr : other->FindLayout(layout.name)};
}

void CallTables::Warn(const std::string& message) const {
  if (on_warning_) on_warning_(message);
}

// A version that is not remembered would be warned of again and again.
void CallTables::WarnOfVersion(const std::string& message) const {
  if (versions_.size() < kMaxVersions) Warn(message);
}

}  // namespace nvtap
