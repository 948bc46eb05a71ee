#include "capture/modules/image_hasher.h"

#include <fcntl.h>

#include <atomic>
#include <condition_variable>
#include <map>

#include "base/bounded_map.h"
#include "base/thread.h"
#include "capture/confined_parser.h"
#include "capture/modules/digest_store.h"
#include "capture/modules/packed_cubins.h"
#include "decoder/image/source.h"
#include "host/driver/cuda_libraries.h"
#include "host/proc/proc_folder.h"

namespace nvtap {
namespace {

// These four are for one cgroup, and each pool has more threads for the others.
constexpr size_t kHashingThreads = 2;
constexpr size_t kMaxLibraryThreads = 16;
constexpr size_t kOpeningThreads = 8;
constexpr size_t kMaxWaitingImages = 65536;
constexpr size_t kMaxOpenFiles = 512;
// Of the images that are read from files at one time. Unpacking one takes several times its size.
constexpr uint64_t kMaxBytesAtOnce = 256 << 20;
constexpr size_t kMaxCacheBytes = 64 << 20;
constexpr uint64_t kMaxSavedBytes = uint64_t{8} << 30;

std::shared_ptr<WorkerPool> MakeHashingPool(size_t threads) {
  return std::make_shared<WorkerPool>(threads + 1, kMaxWaitingImages, threads);
}

struct OpenFile {
  std::weak_ptr<const UniqueFd> fd;
  uint64_t cgroup_id = 0;
};

struct Job {
  ImageRequest request;
  std::promise<HashedImage> result;
  std::shared_ptr<const UniqueFd> file;
  std::optional<ProcessFile> mapped_file;  // It may have the bytes that were copied.
  uint64_t mapped_offset = 0;
  std::optional<HashedImage> cached;
  std::shared_ptr<ProcessKernels> kernels;
};

// An estimate, with the allocator's share.
size_t BytesHeldBy(const GpuCode& code) {
  size_t bytes = 512;
  for (const std::string& name : code.kernels) bytes += 64 + name.size();
  return bytes;
}

std::string CacheKey(const ImageRequest& request, const ProcessFile& file) {
  return Cat(KeyOf(file.state.identity), request.offset, " ", request.size);
}

std::string_view ReasonFor(uint8_t outcome) {
  switch (outcome) {
    case kImageUnreadable:
      return "unreadable";
    case kImageUnknownFormat:
      return "unknown-format";
    case kImageTooLarge:
      return "too-large";
    case kImageCannotSleep:
      return "no-sleepable-uprobes";
    default:
      return "overload";
  }
}

}  // namespace

ImageRequest ImageRequest::Of(const ImageEvent& event) {
  const bool began = event.outcome == kImageCopied || event.outcome == kImageRingFull ||
                     event.outcome == kImageUnreadable || event.outcome == kImageCannotSleep;
  ImageRequest request{.pid = event.call.task.pid,
                       .cgroup_id = event.call.task.cgroup_id,
                       .copy = began ? event.id : 0,
                       .outcome = event.outcome,
                       .origin = event.origin,
                       .size = event.size,
                       .is_device_linked = event.is_device_linked != 0,
                       .address = event.address};
  if (event.origin == kOriginFile || event.origin == kOriginModifiedFile) {
    request.file = ProcessFile::Mapped(event);
    request.offset = event.offset;
    request.room = std::min<uint64_t>(event.area_end - event.address, kMaxImageSize);
    request.reads_file = request.may_cache = event.file_is_settled != 0;
  }
  return request;
}

ImageRequest ImageRequest::Of(const FileEvent& event) {
  return {.pid = event.task.pid,
          .cgroup_id = event.task.cgroup_id,
          .origin = kOriginFile,
          .file = ProcessFile::Opened(event),
          .reads_file = true};
}

class ImageHasher::Shared {
 public:
  Shared(std::shared_ptr<const Uprobes> uprobes, std::shared_ptr<ImageCopies> copies,
         const CaptureOptions& options, bool lists_kernels)
      : uprobes_(std::move(uprobes)),
        copies_(std::move(copies)),
        save_folder_(options.save_modules),
        lists_kernels_(lists_kernels),
        store_(options.keep_digests) {}

  void Fetch(Job& job) {
    const ImageRequest& request = job.request;
    if (request.copy != 0 && request.origin == kOriginUnknown) FindLateFile(job);
    // Any write to a mapping marks all of it, and cuFFT keeps its code among its variables.
    if (request.origin == kOriginModifiedFile && request.file && request.file->MayBeRead()) {
      job.mapped_file = request.file;
      job.mapped_offset = request.offset;
      job.file = Open(*request.file, request.cgroup_id);
    }
    if (request.copy != 0) copies_->Await(request.copy, request.cgroup_id);
    if (!request.reads_file || !request.file || !request.file->MayBeRead()) return;
    job.cached = FindCached(request);
    if (!job.cached) job.cached = FindStored(request);
    if (!job.cached) job.file = Open(*request.file, request.cgroup_id);
  }

  void Refuse(Job& job) {
    copies_->Take(job.request.copy);
    job.result.set_value({.reason = "overload"});
  }

  HashedImage Finish(const Job& job) {
    const ImageRequest& request = job.request;
    const std::optional<std::string> copy = copies_->Take(request.copy);
    if (const auto cached = job.cached ? job.cached : FindCached(request)) return *cached;
    HashedImage result{.reason = ReasonFor(request.outcome)};
    if (request.reads_file && request.file) {
      result = job.file != nullptr
                   ? HashFile(request, *request.file, job.file->get())
                   : HashedImage{.reason = request.file->MayBeRead() ? "file-gone" : "fuse"};
    }
    if (result.code != nullptr || !copy) return result;
    result = Summarize(ConfinedParser().Describe(*copy), "memory");
    if (IsToBeSaved(result)) Save(*copy, result);
    result.twin = FindTwin(request, *copy);
    if (!result.twin) FindPackedTwin(request, result);
    std::string stored;
    if (job.mapped_file && job.file != nullptr &&
        ReadAt(job.file->get(), job.mapped_offset, copy->size(), stored).ok() && stored == *copy) {
      result.twin = job.mapped_file;
      result.twin_offset = job.mapped_offset;
    }
    return result;
  }

 private:
  // A probe cannot always wait for the address space's lock, but a reader of /proc can.
  void FindLateFile(Job& job) {
    const ImageRequest& request = job.request;
    const std::optional<MappedCode> mapped = FindMapping(ReadMaps(request.pid), request.address);
    UniqueFd file = mapped ? OpenFileOf(request.pid, *mapped) : UniqueFd();
    const std::optional<FileState> state =
        file.valid() ? uprobes_->Identify(file.get(), Uprobes::View::kMapped) : std::nullopt;
    if (!state || state->unlinked) return;
    job.mapped_file = {request.pid, *state, mapped->path, mapped->start, mapped->end};
    job.mapped_offset = mapped->offset + (request.address - mapped->start);
    if (job.mapped_file->MayBeRead())
      job.file = Open(*job.mapped_file, request.cgroup_id, std::move(file));
  }

  void FindPackedTwin(const ImageRequest& request, HashedImage& image) {
    const GpuCode* code = image.code.get();
    if (code == nullptr || code->format != ImageFormat::kCubin || code->sha256.empty()) return;
    for (const ProcessFile& library : request.libraries) {
      if (const std::optional<uint64_t> offset = packed_.Find(library, *code, request.cgroup_id)) {
        image.twin = library;
        image.twin_offset = *offset;
        return;
      }
    }
  }

  // A burst of loads from one library shares one descriptor. No cgroup gets more descriptors than
  // are left for the others.
  std::shared_ptr<const UniqueFd> Open(const ProcessFile& file, uint64_t cgroup_id,
                                       UniqueFd at_hand = {}) {
    const std::string key = KeyOf(file.state.identity);
    std::unique_lock lock(mutex_);
    if (auto known = open_files_[key].fd.lock()) return known;
    std::erase_if(open_files_, [](const auto& entry) { return entry.second.fd.expired(); });
    const size_t own = std::ranges::count_if(
        open_files_, [&](const auto& entry) { return entry.second.cgroup_id == cgroup_id; });
    if (open_files_.size() + own >= kMaxOpenFiles) return nullptr;
    lock.unlock();
    auto opened = std::make_shared<const UniqueFd>(at_hand.valid() ? std::move(at_hand)
                                                                   : file.Open(*uprobes_));
    if (!opened->valid()) return nullptr;
    lock.lock();
    open_files_[key] = {opened, cgroup_id};
    return opened;
  }

  std::optional<HashedImage> FindCached(const ImageRequest& request) {
    if (!request.may_cache || !request.file) return std::nullopt;
    const std::lock_guard lock(mutex_);
    const HashedImage* found = cache_.Find(CacheKey(request, *request.file));
    if (found == nullptr || found->code->size > request.room) return std::nullopt;
    return *found;
  }

  // The names in each entry of a fatbin are many, and are kept only for a run that lists them.
  std::string StoreKey(const ImageRequest& request, const ProcessFile& file) const {
    return Cat(lists_kernels_ ? "image with code prints " : "image ", CacheKey(request, file));
  }

  std::optional<HashedImage> FindStored(const ImageRequest& request) {
    if (!request.may_cache || !request.file) return std::nullopt;
    std::optional<GpuImage> image = store_.Find<GpuImage>(StoreKey(request, *request.file));
    if (!image || image->size > request.room) return std::nullopt;
    HashedImage result = Summarize(*std::move(image), "cache");
    if (IsToBeSaved(result)) return std::nullopt;
    Cache(request, *request.file, result);
    return result;
  }

  void Cache(const ImageRequest& request, const ProcessFile& file, const HashedImage& image) {
    const std::lock_guard lock(mutex_);
    cache_.Put(CacheKey(request, file),
               {.code = image.code,
                .reason = image.reason,
                .read_from = "cache",
                .all_kernels = image.all_kernels,
                .ptx_archs = image.ptx_archs},
               {request.cgroup_id,
                BytesHeldBy(*image.code) + (lists_kernels_ ? image.all_kernels->bytes : 0)});
  }

  // Half of the room is the most for one image, so that a large one does not hold up the rest.
  absl::StatusOr<GpuImage> DescribeInTurn(const ImageRequest& request, int fd) {
    const uint64_t share = request.may_cache ? std::min(request.size, kMaxBytesAtOnce / 2) : 0;
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, [&] { return bytes_in_work_ + share <= kMaxBytesAtOnce; });
    bytes_in_work_ += share;
    lock.unlock();
    absl::StatusOr<GpuImage> image = ConfinedParser().DescribeAt(fd, request.offset, request.room);
    lock.lock();
    bytes_in_work_ -= share;
    has_room_.notify_all();
    return image;
  }

  // Only what nvtap has read itself is cached: a copy is in the hands of its process.
  HashedImage HashFile(const ImageRequest& request, const ProcessFile& file, int fd) {
    absl::StatusOr<GpuImage> image = DescribeInTurn(request, fd);
    if (image.ok() && !lists_kernels_) {
      for (FatbinEntry& entry : image->entries)
        entry = {{.format = entry.format, .archs = entry.archs}};
    }
    std::optional<GpuImage> to_keep;
    if (image.ok() && request.may_cache && store_.keeps()) to_keep = *image;
    HashedImage result = Summarize(std::move(image), "file");
    if (result.code == nullptr) return result;
    const uint64_t size = result.code->size;
    if (size == 0) return {.reason = "bad-image"};
    std::string bytes;
    const bool saves = IsToBeSaved(result);
    if ((saves && !ReadAt(fd, request.offset, size, bytes).ok()) || !file.IsStill(fd, *uprobes_)) {
      return {.reason = "file-changed"};
    }
    // A caller of the linker may state less than the file has.
    if (request.size != 0 && request.size < size) return {.reason = "bad-image"};
    if (saves) Save(bytes, result);
    if (!request.may_cache) return result;
    Cache(request, file, result);
    if (to_keep) store_.Keep(StoreKey(request, file), *std::move(to_keep), request.cgroup_id);
    return result;
  }

  HashedImage Summarize(absl::StatusOr<GpuImage> image, std::string_view read_from) const {
    if (!image.ok()) return {.reason = "parser-failed"};
    const auto all_kernels =
        lists_kernels_ ? std::make_shared<const ImageKernels>(*image) : nullptr;
    std::set<std::string> ptx_archs;
    const auto note_ptx = [&](const GpuCode& part) {
      if (part.format == ImageFormat::kCubin || part.format == ImageFormat::kFatbin) return;
      ptx_archs.insert(part.archs.begin(), part.archs.end());
    };
    note_ptx(*image);
    std::ranges::for_each(image->entries, note_ptx);
    const auto code = std::make_shared<GpuCode>(*std::move(image));
    code->kernel_prints = std::vector<uint64_t>();
    const std::string_view reason = !code->sha256.empty()                   ? ""
                                    : code->format == ImageFormat::kUnknown ? "unknown-format"
                                                                            : "bad-image";
    return {.code = code,
            .reason = reason,
            .read_from = read_from,
            .all_kernels = all_kernels,
            .ptx_archs = {ptx_archs.begin(), ptx_archs.end()}};
  }

  std::optional<ProcessFile> FindTwin(const ImageRequest& request, const std::string& bytes) const {
    for (const ProcessFile& file : request.lookalikes) {
      const UniqueFd fd = file.MayBeRead() ? file.Open(*uprobes_) : UniqueFd();
      if (!fd.valid()) continue;
      const uint64_t size = ConfinedParser().MeasureAt(fd.get(), 0, bytes.size() + 1).value_or(0);
      std::string contents;
      if (size != 0 && (size == bytes.size() || size + 1 == bytes.size()) &&
          ReadAt(fd.get(), 0, size, contents).ok() && bytes.starts_with(contents)) {
        return file;
      }
    }
    return std::nullopt;
  }

  std::string SavedPath(const GpuCode& code) const {
    return Cat(save_folder_, "/", code.sha256, ".", NameOf(code.format));
  }

  bool IsToBeSaved(const HashedImage& result) const {
    return !save_folder_.empty() && result.code != nullptr && !result.code->sha256.empty() &&
           access(SavedPath(*result.code).c_str(), F_OK) != 0;
  }

  void Save(std::string_view bytes, HashedImage& result) {
    const GpuCode& code = *result.code;
    const std::string path = SavedPath(code);
    if (saved_bytes_.fetch_add(RoundUp(code.size, 4096)) > kMaxSavedBytes) {
      result.save_error = Cat("the limit of ", kMaxSavedBytes >> 30, " GiB is reached");
      return;
    }
    std::string draft = save_folder_ + "/.part-XXXXXX";
    const UniqueFd file(mkostemp(draft.data(), O_CLOEXEC));
    if (!file.valid() || !WriteAll(file.get(), AsBytes(bytes.substr(0, code.size))) ||
        rename(draft.c_str(), path.c_str()) != 0) {
      result.save_error = Message(SystemError("cannot write to ", Printable(save_folder_)));
      if (file.valid()) unlink(draft.c_str());
    }
  }

  const std::shared_ptr<const Uprobes> uprobes_;
  const std::shared_ptr<ImageCopies> copies_;
  const std::string save_folder_;
  const bool lists_kernels_;
  std::atomic<uint64_t> saved_bytes_ = 0;
  DigestStore store_;
  PackedCubins packed_{*uprobes_, store_};

  std::mutex mutex_;
  std::condition_variable has_room_;
  uint64_t bytes_in_work_ = 0;
  std::map<std::string, OpenFile> open_files_;
  BoundedMap<std::string, HashedImage> cache_{kMaxCacheBytes};
};

ImageHasher::ImageHasher(std::shared_ptr<const Uprobes> uprobes,
                         std::shared_ptr<ImageCopies> copies, const CaptureOptions& options,
                         std::shared_ptr<KernelNames> kernel_names)
    : kernel_names_(std::move(kernel_names)),
      shared_(std::make_shared<Shared>(std::move(uprobes), std::move(copies), options,
                                       kernel_names_ != nullptr)),
      hashing_(MakeHashingPool(kHashingThreads)),
      hashing_libraries_(MakeHashingPool(std::min(CountCpus(), kMaxLibraryThreads))),
      opening_(2 * kOpeningThreads, kMaxWaitingImages, kOpeningThreads) {}

std::future<HashedImage> ImageHasher::Hash(ImageRequest request) {
  const WorkerPool::Owner owner(request.cgroup_id, request.pid);
  const bool in_library = request.may_cache;
  const WorkerPool::Owner hasher(owner.tenant, in_library ? ++requests_ : owner.strand);
  const std::weak_ptr next = in_library ? hashing_libraries_ : hashing_;
  const auto job = std::make_shared<Job>(Job{std::move(request)});
  std::future<HashedImage> result = job->result.get_future();
  if (kernel_names_ != nullptr) job->kernels = kernel_names_->Await(job->request.pid);
  const auto finish = [job, shared = shared_] {
    HashedImage image = shared->Finish(*job);
    if (const auto kernels = std::move(job->kernels)) kernels->Add(image.all_kernels);
    job->result.set_value(std::move(image));
  };
  const auto fetch = [job, finish, hasher, next, shared = shared_] {
    shared->Fetch(*job);
    const std::shared_ptr<WorkerPool> hashing = next.lock();
    if (hashing == nullptr || !hashing->Post(hasher, finish)) shared->Refuse(*job);
  };
  // Its copy is left to be abandoned, since this thread must not wait for the copies' lock.
  if (!opening_.Post(owner, fetch)) job->result.set_value({.reason = "overload"});
  return result;
}

}  // namespace nvtap
