#include "capture/modules/digest_store.h"

#include <sys/stat.h>

#include "capture/modules/file_walk.h"
#include "host/containers/containers.h"

namespace nvtap {
namespace {

// Raise it when an answer's fields change.
constexpr std::string_view kAnswersVersion = "1";
constexpr std::string_view kStoredSuffix = ".digests";
constexpr size_t kStoredBlockSize = 4096;
constexpr size_t kChecksumDigits = 64;

}  // namespace

DigestStore::DigestStore(std::string folder, size_t max_bytes)
    : folder_(std::move(folder)),
      prefix_(keeps() ? Cat(folder_, "/", BootId(), "-", kAnswersVersion, "-") : ""),
      files_(max_bytes, [](const std::string& path, std::monostate) { unlink(path.c_str()); }) {}

void DigestStore::FindEarlierFiles() {
  mkdir(folder_.c_str(), 0700);
  std::vector<WalkedFile> found = WalkFiles({folder_}, [](const absl::Status&) {});
  std::ranges::sort(found, {}, [](const WalkedFile& file) { return file.changed.tv_sec; });
  for (const WalkedFile& file : found) {
    if (file.path.starts_with(prefix_) && file.path.ends_with(kStoredSuffix)) {
      files_.Put(file.path, {}, {.weight = RoundUp(file.size, kStoredBlockSize)});
    } else if (file.path.find(kStoredSuffix, folder_.size()) != std::string::npos) {
      unlink(file.path.c_str());  // Of an earlier boot, or unfinished.
    }
  }
}

std::string DigestStore::PathOf(std::string_view key) const {
  return Cat(prefix_, Sha256Hex(AsBytes(key)), kStoredSuffix);
}

// A file is the digest of the answer, and then the answer.
absl::StatusOr<std::string> DigestStore::Read(std::string_view key) {
  if (!keeps()) return Error("nothing is kept");
  std::call_once(has_listed_, [this] { FindEarlierFiles(); });
  const std::string path = PathOf(key);
  if (const std::lock_guard lock(mutex_); files_.Find(path) == nullptr) return Error("not kept");
  ASSIGN_OR_RETURN(std::string stored, ReadFile(path));
  if (!stored.starts_with(Sha256Hex(Slice(AsBytes(stored), kChecksumDigits)))) {
    return Error("it is damaged");
  }
  return std::move(stored.erase(0, kChecksumDigits));
}

void DigestStore::Write(std::string_view key, std::string_view answer, uint64_t cgroup_id) {
  std::call_once(has_listed_, [this] { FindEarlierFiles(); });
  const std::string path = PathOf(key);
  const std::string stored = Cat(Sha256Hex(AsBytes(answer)), answer);
  if (!ReplaceFile(path, stored).ok()) return;
  const std::lock_guard lock(mutex_);
  files_.Put(path, {}, {cgroup_id, RoundUp(stored.size(), kStoredBlockSize)});
}

}  // namespace nvtap
