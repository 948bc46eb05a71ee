#include "host/containers/document.h"

#include "host/containers/bolt_file.h"
#include "host/containers/document_packing.h"
#include "host/sandbox/sandbox.h"

namespace nvtap {
namespace {

constexpr uint32_t kCpuSeconds = 10;
constexpr size_t kMaxErrorSize = 200;

// For a sandbox, which may only pread.
template <std::string (*pack)(std::string_view)>
std::string PackFile(const Sandbox::Input& input) {
  std::string text;
  char chunk[1 << 14];
  while (text.size() <= RootFolder::kMaxFileSize) {
    const ssize_t size = pread(input.file, chunk, sizeof chunk, static_cast<off_t>(text.size()));
    if (size < 0) return PackError(Message(SystemError("cannot read it")));
    if (size == 0) return pack(text);
    text.append(chunk, size);
  }
  return PackError(Cat("it is larger than ", RootFolder::kMaxFileSize, " bytes"));
}

absl::StatusOr<Document> Parse(Sandbox::Job job, std::string_view text, int file = -1) {
  absl::StatusOr<std::string> packed = Sandbox({.cpu_seconds = kCpuSeconds}).Run(job, text, file);
  RETURN_IF_ERROR(packed.status());
  if (packed->starts_with(kPackedError)) return Error(Printable(packed->substr(1, kMaxErrorSize)));
  return Document::Unpack(*std::move(packed));
}

absl::StatusOr<Document> Read(Sandbox::Job job, const RootFolder& root, std::string_view path,
                              std::string_view request = "") {
  ASSIGN_OR_RETURN(const UniqueFd file, root.OpenFile(path));
  absl::StatusOr<Document> document = Parse(job, request, file.get());
  if (!document.ok()) return Error(Printable(path), ": ", Message(document.status()));
  return document;
}

}  // namespace

Document Document::Unpack(std::string packed) {
  Document owner;
  owner.whole_ = std::make_shared<const std::string>(std::move(packed));
  std::string_view rest = *owner.whole_;
  return owner.Take(rest);
}

Document Document::Take(std::string_view& rest) const {
  const std::string_view start = std::exchange(rest, "");
  if (start.size() < kPackedHeadSize) return {};
  const auto size = Load<uint32_t>(AsBytes(start).data() + 1);
  if (size > start.size() - kPackedHeadSize) return {};
  rest = start.substr(kPackedHeadSize + size);
  Document value;
  value.whole_ = whole_;
  value.kind_ = start[0];
  value.body_ = start.substr(kPackedHeadSize, size);
  return value;
}

bool Document::is_map() const { return kind_ == kPackedMap; }

Document Document::operator[](std::string_view key) const {
  for (std::string_view rest = is_map() ? body_ : ""; !rest.empty();) {
    const bool is_wanted = Take(rest).body_ == key;
    Document value = Take(rest);
    if (is_wanted) return value;
  }
  return {};
}

std::string Document::Text() const { return std::string(kind_ == kPackedText ? body_ : ""); }

std::optional<uint64_t> Document::Number() const {
  if (kind_ != kPackedNumber || body_.size() != sizeof(uint64_t)) return std::nullopt;
  return Load<uint64_t>(AsBytes(body_).data());
}

std::vector<Document> Document::Items() const {
  std::vector<Document> items;
  for (std::string_view rest = kind_ == kPackedList ? body_ : ""; !rest.empty();) {
    items.push_back(Take(rest));
  }
  return items;
}

std::vector<std::string> Document::Texts() const {
  std::vector<std::string> texts;
  for (const Document& item : Items()) {
    if (item.kind_ == kPackedText) texts.push_back(item.Text());
  }
  return texts;
}

std::vector<std::pair<std::string, Document>> Document::Members() const {
  std::vector<std::pair<std::string, Document>> members;
  for (std::string_view rest = is_map() ? body_ : ""; !rest.empty();) {
    std::string key = Take(rest).Text();
    members.emplace_back(std::move(key), Take(rest));
  }
  return members;
}

Document ParseJson(std::string_view text) {
  if (text.empty()) return {};
  const auto job = [](const Sandbox::Input& input) { return PackJson(input.request); };
  return Parse(job, text).value_or(Document());
}

Document ReadJson(const RootFolder& root, std::string_view path) {
  return Read(PackFile<PackJson>, root, path).value_or(Document());
}

Document ReadBolt(const RootFolder& root, std::string_view path, std::string_view bucket) {
  const auto job = [](const Sandbox::Input& input) {
    return PackBoltBucket(input.file, input.request);
  };
  return Read(job, root, path, bucket).value_or(Document());
}

absl::StatusOr<Document> ReadYaml(const RootFolder& root, std::string_view path) {
  return Read(PackFile<PackYaml>, root, path);
}

}  // namespace nvtap
