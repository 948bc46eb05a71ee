#include "capture/queues/file_kernels.h"

#include <sys/stat.h>

#include <chrono>
#include <thread>

#include "capture/confined_parser.h"
#include "host/driver/cuda_libraries.h"
#include "host/proc/proc_folder.h"

namespace nvtap {
namespace {

using Kernels = std::shared_ptr<const ImageKernels>;

constexpr size_t kSearchingThreads = 4;
constexpr size_t kMaxWaitingSearches = 1024;
// Driver 595's libcuda has 87 MiB, with 305 cubins.
constexpr uint64_t kMaxSearchedSize = 512 << 20;
constexpr size_t kMaxCubinsOfFile = 2048;
constexpr size_t kMaxNameBytesOfFile = 8 << 20;
constexpr size_t kMaxKeptNameBytes = 32 << 20;
constexpr int kLooksAtNewFile = 20;
constexpr std::chrono::milliseconds kPauseBetweenLooks(10);

std::vector<FoundImage> WholeCubinsIn(int file, ConfinedParser& parser) {
  struct stat status {};
  std::vector<FoundImage> images;
  if (fstat(file, &status) != 0 || static_cast<uint64_t>(status.st_size) > kMaxSearchedSize)
    return images;
  parser
      .Find(
          file, status.st_size, [](uint64_t) {}, images)
      .IgnoreError();
  std::erase_if(images, [](const FoundImage& image) {
    return image.format != ImageFormat::kCubin || !image.error.empty();
  });
  images.resize(std::min(images.size(), kMaxCubinsOfFile));
  return images;
}

Kernels KernelsIn(int file, bool is_new, std::string_view prefix) {
  ConfinedParser parser;
  std::vector<FoundImage> cubins = WholeCubinsIn(file, parser);
  for (int look = 1; is_new && cubins.empty() && look < kLooksAtNewFile; ++look) {
    std::this_thread::sleep_for(kPauseBetweenLooks);
    cubins = WholeCubinsIn(file, parser);
  }
  const auto all = std::make_shared<ImageKernels>();
  for (const FoundImage& cubin : cubins) {
    const absl::StatusOr<GpuImage> image = parser.DescribeAt(file, cubin.offset, cubin.extent.size);
    if (!image.ok()) break;
    const ImageKernels more(*image);
    if (all->bytes + more.bytes > kMaxNameBytesOfFile) break;
    for (const auto& [print, name] : more.kernels) {
      // One of these is empty, and would make every empty kernel ambiguous.
      if (!name.starts_with("__cuda_syscall_")) all->kernels.emplace_back(print, Cat(prefix, name));
    }
    all->bytes += more.bytes;
  }
  return all;
}

}  // namespace

class FileKernels::Searcher {
 public:
  explicit Searcher(std::shared_ptr<const Uprobes> uprobes) : uprobes_(std::move(uprobes)) {}

  // These two give null if the file has gone.
  Kernels OfLibcuda(uint32_t pid, uint64_t cgroup_id) {
    const std::vector<MappedCode> mapped = ParseMappedCode(ReadMaps(pid));
    const auto libcuda = std::ranges::find_if(mapped, IsLibcudaPath, &MappedCode::path);
    if (libcuda == mapped.end()) return nullptr;
    return Of(OpenFileOf(pid, *libcuda), cgroup_id, false, "libcuda::");
  }

  Kernels OfJitCache(const ProcessFile& file, uint64_t cgroup_id) {
    if (!file.MayBeRead()) return nullptr;
    return Of(file.OpenEvenIfChanged(*uprobes_), cgroup_id, file.state.identity.size == 0, "");
  }

 private:
  Kernels Of(const UniqueFd& file, uint64_t cgroup_id, bool is_new, std::string_view prefix) {
    const std::optional<FileState> state =
        file.valid() ? uprobes_->Identify(file.get(), Uprobes::View::kOpened) : std::nullopt;
    if (!state || !ProcessFile{.state = *state}.MayBeRead()) return nullptr;
    const std::string key = Cat(prefix, KeyOf(state->identity));
    std::unique_lock lock(mutex_);
    if (const Kernels* known = known_.Find(key)) return *known;
    lock.unlock();
    Kernels kernels = KernelsIn(file.get(), is_new, prefix);
    lock.lock();
    known_.Put(key, kernels, {cgroup_id, kernels->bytes + key.size()});
    return kernels;
  }

  const std::shared_ptr<const Uprobes> uprobes_;
  std::mutex mutex_;
  BoundedMap<std::string, Kernels> known_{kMaxKeptNameBytes};
};

FileKernels::FileKernels(std::shared_ptr<const Uprobes> uprobes, std::shared_ptr<KernelNames> names)
    : names_(std::move(names)),
      searcher_(std::make_shared<Searcher>(std::move(uprobes))),
      searching_(kSearchingThreads, kMaxWaitingSearches) {}

template <typename Search>
void FileKernels::Add(uint32_t pid, uint64_t cgroup_id, Search search) {
  searching_.Post(cgroup_id, [search = std::move(search), searcher = searcher_,
                              kernels = names_->Await(pid)]() mutable {
    std::exchange(kernels, nullptr)->Add(search(*searcher));
  });
}

void FileKernels::AddLibcudaOf(uint32_t pid, uint64_t cgroup_id) {
  Add(pid, cgroup_id, [=](Searcher& searcher) { return searcher.OfLibcuda(pid, cgroup_id); });
}

void FileKernels::AddJitCacheFile(const ProcessFile& file, uint64_t cgroup_id) {
  Add(file.pid, cgroup_id,
      [=](Searcher& searcher) { return searcher.OfJitCache(file, cgroup_id); });
}

}  // namespace nvtap
