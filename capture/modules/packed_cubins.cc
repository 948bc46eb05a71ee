#include "capture/modules/packed_cubins.h"

#include <vector>

#include "capture/confined_parser.h"

namespace nvtap {
namespace {

constexpr uint64_t kMaxLibrarySize = uint64_t{2} << 30;
constexpr size_t kMaxCubins = 4096;
constexpr size_t kMaxOfOneSize = 8;

struct Cubin {
  FoundImage found;
  std::optional<std::string> sha256;  // Worked out when one of its size is loaded.
};
using CubinsBySize = std::multimap<uint64_t, Cubin>;

CubinsBySize BySize(std::vector<FoundImage> images) {
  CubinsBySize cubins;
  for (FoundImage& image : images) {
    const uint64_t unpacked = image.extent.largest_expansion;
    if (cubins.size() == kMaxCubins) break;
    if (cubins.count(unpacked) < kMaxOfOneSize) cubins.emplace(unpacked, Cubin{std::move(image)});
  }
  return cubins;
}

// Asks the store about one library, and a parser about what the store lacks.
class LibraryReader {
 public:
  LibraryReader(const ProcessFile& library, const Uprobes& uprobes, DigestStore& store,
                uint64_t cgroup_id)
      : library_(library), uprobes_(uprobes), store_(store), cgroup_id_(cgroup_id) {}

  // Nothing if the file has gone or changed. If the parser fails the answer is empty, and is not
  // stored.
  template <typename Answer, typename Parse>
  std::optional<Answer> Ask(const std::string& question, const Parse& parse) {
    const std::string key = Cat(question, " ", KeyOf(library_.state.identity));
    if (std::optional<Answer> stored = store_.Find<Answer>(key)) return stored;
    if (!file_.valid()) file_ = library_.Open(uprobes_);
    if (!file_.valid()) return std::nullopt;
    const absl::StatusOr<Answer> answer = parse(file_.get());
    if (!library_.IsStill(file_.get(), uprobes_)) return std::nullopt;
    if (answer.ok()) store_.Keep(key, *answer, cgroup_id_);
    return answer.value_or(Answer());
  }

 private:
  const ProcessFile& library_;
  const Uprobes& uprobes_;
  DigestStore& store_;
  const uint64_t cgroup_id_;
  UniqueFd file_;
};

}  // namespace

struct PackedCubins::Library {
  std::mutex mutex;
  std::optional<CubinsBySize> cubins;
};

bool PackedCubins::MayHoldAny(const ProcessFile& library) {
  const std::string_view path = library.path;
  return path.substr(path.rfind('/') + 1).starts_with("libcu") &&
         library.state.identity.size <= kMaxLibrarySize;
}

std::shared_ptr<PackedCubins::Library> PackedCubins::Known(const ProcessFile& library) {
  const std::string key = KeyOf(library.state.identity);
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Library>& known = libraries_[key];
  if (known == nullptr) known = std::make_shared<Library>();
  return known;
}

std::optional<uint64_t> PackedCubins::Find(const ProcessFile& library, const GpuCode& cubin,
                                           uint64_t cgroup_id) {
  const std::shared_ptr<Library> known = Known(library);
  const std::lock_guard lock(known->mutex);
  LibraryReader reader(library, uprobes_, store_, cgroup_id);
  if (!known->cubins) {
    auto images = reader.Ask<std::vector<FoundImage>>("packed cubins", [&](int file) {
      return ConfinedParser().FindPacked(file, library.state.identity.size);
    });
    if (!images) return std::nullopt;
    known->cubins = BySize(*std::move(images));
  }
  for (auto [next, end] = known->cubins->equal_range(cubin.size); next != end; ++next) {
    Cubin& packed = next->second;
    if (!packed.sha256) {
      packed.sha256 = reader.Ask<std::string>(
          Cat("packed cubin ", packed.found.offset),
          [&](int file) { return ConfinedParser().HashPacked(file, packed.found); });
      if (!packed.sha256) return std::nullopt;
    }
    if (packed.sha256 == cubin.sha256) return packed.found.offset;
  }
  return std::nullopt;
}

}  // namespace nvtap
