#include "capture/queues/built_in_kernels.h"

#include "capture/confined_parser.h"

namespace nvtap {
namespace {

constexpr size_t kSearchingThreads = 4;
constexpr size_t kMaxWaitingSearches = 1024;
constexpr size_t kMaxLibcudas = 32;
// Driver 595's library has 87 MiB, with 305 cubins whose names take under 100 KiB.
constexpr uint64_t kMaxLibcudaSize = 512 << 20;
constexpr size_t kMaxBuiltInImages = 2048;
constexpr size_t kMaxBuiltInBytes = 1 << 20;

// Null if the file has gone.
std::shared_ptr<const ImageKernels> Search(const ProcessFile& library, const Uprobes& uprobes) {
  const UniqueFd file = library.Open(uprobes);
  if (!file.valid()) return nullptr;
  ConfinedParser parser;
  std::vector<FoundImage> images;
  parser
      .Find(
          file.get(), library.state.identity.size, [](uint64_t) {}, images)
      .IgnoreError();
  images.resize(std::min(images.size(), kMaxBuiltInImages));
  const auto all = std::make_shared<ImageKernels>();
  for (const FoundImage& found : images) {
    const absl::StatusOr<GpuImage> image =
        parser.DescribeAt(file.get(), found.offset, found.extent.size);
    if (!image.ok()) break;
    const ImageKernels more(*image);
    if (all->bytes + more.bytes > kMaxBuiltInBytes) break;
    for (const auto& [print, name] : more.kernels)
      all->kernels.emplace_back(print, "libcuda::" + name);
    all->bytes += more.bytes;
  }
  return library.IsStill(file.get(), uprobes) ? all : nullptr;
}

}  // namespace

class BuiltInKernels::Libraries {
 public:
  explicit Libraries(std::shared_ptr<const Uprobes> uprobes) : uprobes_(std::move(uprobes)) {}

  std::shared_ptr<const ImageKernels> KernelsOf(const ProcessFile& library, uint64_t cgroup_id) {
    const std::string key = KeyOf(library.state.identity);
    std::unique_lock lock(mutex_);
    if (const auto* known = known_.Find(key)) return *known;
    lock.unlock();
    std::shared_ptr<const ImageKernels> kernels = Search(library, *uprobes_);
    lock.lock();
    if (kernels != nullptr) known_.Put(key, kernels, {cgroup_id});
    return kernels;
  }

 private:
  const std::shared_ptr<const Uprobes> uprobes_;
  std::mutex mutex_;
  BoundedMap<std::string, std::shared_ptr<const ImageKernels>> known_{kMaxLibcudas};
};

BuiltInKernels::BuiltInKernels(std::shared_ptr<const Uprobes> uprobes,
                               std::shared_ptr<KernelNames> names)
    : names_(std::move(names)),
      libraries_(std::make_shared<Libraries>(std::move(uprobes))),
      searching_(kSearchingThreads, kMaxWaitingSearches) {}

void BuiltInKernels::Add(const ProcessFile& libcuda, uint64_t cgroup_id) {
  if (libcuda.state.identity.size > kMaxLibcudaSize || !libcuda.MayBeRead()) return;
  searching_.Post(cgroup_id, [libcuda, cgroup_id, libraries = libraries_,
                              kernels = names_->Await(libcuda.pid)]() mutable {
    std::exchange(kernels, nullptr)->Add(libraries->KernelsOf(libcuda, cgroup_id));
  });
}

}  // namespace nvtap
