#include "capture/modules/probes/library_probes.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "capture/confined_parser.h"
#include "capture/modules/probes/breakpoints.h"
#include "host/proc/proc_folder.h"

namespace nvtap {
namespace {

constexpr size_t kMaxLibraries = 256;
constexpr size_t kMaxUsersWithReturns = 64;
constexpr size_t kMaxMappings = 2048;
constexpr uint64_t kKeepUnusedNs = 2'000'000'000;

absl::StatusOr<ProbeSites> FindSites(int file, ProbeLevel level, ReturnProbes returns) {
  ASSIGN_OR_RETURN(const std::vector<Export> exports, ConfinedParser().CudaExports(file));
  return ChooseProbeSites(exports, level, returns);
}

uint64_t MountOf(int file) {
  struct statx status {};
  statx(file, "", AT_EMPTY_PATH, STATX_MNT_ID, &status);
  return status.stx_mnt_id;
}

// Those with libcuda's name come first.
std::vector<MappedCode> MappingsOf(uint32_t pid) {
  std::vector<MappedCode> mappings = ParseMappedCode(ReadMaps(pid));
  std::ranges::partition(mappings, [](const MappedCode& code) { return IsLibcudaPath(code.path); });
  mappings.resize(std::min(mappings.size(), kMaxMappings));
  return mappings;
}

// A number from /proc/ID/status, or 0.
uint32_t StatusOf(uint32_t id, std::string_view name) {
  const std::string status = ReadFile(Cat("/proc/", id, "/status")).value_or("");
  for (std::string_view line : Split(status, '\n')) {
    if (TakeUntil(line, '\t') == name) return ParseNumber(line).value_or(0);
  }
  return 0;
}

LibcudaState NotProbed(const std::string& path, std::string error) {
  return {IsLibcudaPath(path) ? path : "", 0, std::move(error)};
}

}  // namespace

bool ProcessExists(uint32_t pid) {
  return (pid & NVTAP_HOST_ID) == 0 && (kill(pid, 0) == 0 || errno == EPERM);
}

void LibraryProbes::ProbeHost(const std::vector<std::string>& library_paths) {
  ProbeLikely("/proc/self", kHost, library_paths);
}

void LibraryProbes::ProbeRootOf(uint32_t pid) {
  constexpr std::string_view kVariable = "LD_LIBRARY_PATH=";
  const std::string top = ProcFolder(pid);
  const std::string environment = ReadFile(top + "/environ").value_or("");
  std::vector<std::string> paths;
  for (const std::string_view entry : Split(environment, '\0')) {
    if (entry.starts_with(kVariable)) paths.emplace_back(entry.substr(kVariable.size()));
  }
  ProbeLikely(top, pid, paths);
}

void LibraryProbes::ProbeLikely(const std::string& top, uint32_t pid,
                                const std::vector<std::string>& paths) {
  const absl::StatusOr<RootFolder> root = RootFolder::Open(top + "/root");
  if (!root.ok()) return;
  std::error_code ignored;
  const std::string folder = std::filesystem::read_symlink(top + "/cwd", ignored);
  std::vector<std::string> cached;
  if (const absl::StatusOr<UniqueFd> cache = root->OpenFile(kLoaderCachePath); cache.ok()) {
    cached = ConfinedParser().CachedLibraries(cache->get()).value_or(cached);
  }
  for (const std::string& path : LikelyCudaLibraries(*root, paths, folder, cached)) {
    if (const absl::StatusOr<UniqueFd> file = root->OpenFile(path); file.ok()) {
      Probe(file->get(), pid, path, Use::kLikely);
    }
  }
}

LibcudaState LibraryProbes::ProbeFile(const ProcessFile& file) {
  if (returns_ != ReturnProbes::kInEachProcess) {
    const std::lock_guard lock(mutex_);
    const auto* known = opened_.Find(KeyOf(file.state.identity));
    if (const auto library = known == nullptr ? nullptr : known->lock()) {
      return AddUser(*library, file.pid, file.path);
    }
  }
  if (const UniqueFd opened = file.Open(*uprobes_); opened.valid()) {
    return Probe(opened.get(), file.pid, file.path, Use::kMapped);
  }
  LibcudaState mapped = ProbeMappings(file.pid);
  return mapped.path == file.path || mapped.path == file.path + " (deleted)"
             ? mapped
             : NotProbed(file.path, "the file was gone before it could be opened");
}

LibcudaState LibraryProbes::ProbeMappings(uint32_t pid) {
  LibcudaState result;
  for (const MappedCode& code : MappingsOf(pid)) {
    // Reading the symbols of every library is the last resort.
    if (result.attached_ns != 0 && !IsLibcudaPath(code.path) &&
        code.path.find("/libnv") == std::string::npos) {
      continue;
    }
    const UniqueFd file = OpenFileOf(pid, code);
    LibcudaState state = file.valid() ? Probe(file.get(), pid, code.path, Use::kMapped)
                                      : NotProbed(code.path, "the file cannot be opened");
    if (!state.path.empty() && result.attached_ns == 0) result = std::move(state);
  }
  result.checked_ns = now_ns_();
  return result;
}

LibcudaState LibraryProbes::Probe(int file, uint32_t pid, const std::string& path, Use use) {
  const std::optional<FileState> real = uprobes_->Identify(file, Uprobes::View::kMapped);
  const std::optional<FileState> opened = uprobes_->Identify(file, Uprobes::View::kOpened);
  struct stat status {};
  if (!real || !opened || fstat(file, &status) != 0) {
    return NotProbed(path, "the file cannot be identified");
  }
  const Inode inode{real->identity.device, real->identity.inode, real->identity.generation};
  std::unique_lock lock(mutex_);
  std::shared_ptr<Library> library = libraries_.contains(inode) ? libraries_[inode] : nullptr;
  lock.unlock();
  absl::StatusOr<ProbeSites> sites = ProbeSites();
  if (library == nullptr) {
    sites = FindSites(file, level_, returns_);
    if (!sites.ok()) return NotProbed(path, Message(sites.status()));
    if (sites->everywhere.empty()) return NotProbed(path, "it has none of libcuda's functions");
    const std::string cgroups = ReadFile(ProcFolder(pid) + "/cgroup").value_or("");
    lock.lock();
    if (!HasRoomFor(cgroups)) return NotProbed(path, "too many copies are probed");
    library = libraries_.try_emplace(inode, std::make_shared<Library>()).first->second;
    library->used_ns = now_ns_();
    library->cgroups = cgroups;
    lock.unlock();
  }

  const std::lock_guard attaching(library->attaching);
  const std::tuple version{status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  if (library->version != version) {
    if (sites->everywhere.empty()) sites = FindSites(file, level_, returns_);
    if (!sites.ok()) return NotProbed(path, Message(sites.status()));
    Attach(*library, file, *std::move(sites));
  }
  const uint64_t mount = MountOf(file);
  lock.lock();
  const bool is_new = std::exchange(library->version, version) != version;
  const bool takes_over = is_new || !library->users.contains(library->holder);
  const bool moves = !is_new && takes_over && library->mount != mount;
  if (takes_over) std::tie(library->holder, library->mount) = std::pair(pid, mount);
  opened_[KeyOf(opened->identity)] = library;
  LibcudaState state = AddUser(*library, pid, path);
  lock.unlock();
  if (use == Use::kMapped) AttachReturns(*library, file, pid);
  if (moves) Move(*library, file);
  return state;
}

void LibraryProbes::Attach(Library& library, int file, ProbeSites sites) {
  std::vector<UniqueFd> links;
  std::unique_lock lock(mutex_);
  if (closed_) return;
  links.swap(library.links);
  for (auto& [pid, user] : library.users) {
    std::ranges::move(std::exchange(user.return_links, {}), std::back_inserter(links));
  }
  lock.unlock();
  links.clear();  // If the file was overwritten, these are in the wrong places.
  const uint32_t set = uprobes_->NewSet();
  const absl::Status status = uprobes_->Attach(file, sites.everywhere, set, 0, links);
  lock.lock();
  library.sites = std::move(sites);
  library.set = set;
  library.attached_ns = status.ok() ? now_ns_() : 0;
  library.error = Message(status);
  if (status.ok() && !closed_) links.swap(library.links);
  CloseLinks(std::move(links));
}

// The new probes are in place before the old ones go, so no load is missed.
void LibraryProbes::Move(Library& library, int file) {
  std::vector<UniqueFd> links;
  const uint32_t set = uprobes_->NewSet();
  uprobes_->Mute(set);
  const bool attached = uprobes_->Attach(file, library.sites.everywhere, set, 0, links).ok();
  const std::lock_guard lock(mutex_);
  if (attached && !closed_) {
    uprobes_->Unmute(set);
    uprobes_->Mute(std::exchange(library.set, set));
    links.swap(library.links);
  }
  CloseLinks(std::move(links));
}

// If this fails, the process's loads have no result.
void LibraryProbes::AttachReturns(Library& library, int file, uint32_t pid) {
  const auto has_returns = [](const auto& user) { return !user.second.return_links.empty(); };
  std::unique_lock lock(mutex_);
  if (library.sites.in_each_process.empty() || !library.users[pid].return_links.empty() ||
      std::ranges::count_if(library.users, has_returns) >= ssize_t{kMaxUsersWithReturns}) {
    return;
  }
  lock.unlock();
  std::vector<UniqueFd> links;
  uprobes_->Attach(file, library.sites.in_each_process, 0, pid, links).IgnoreError();
  lock.lock();
  if (!closed_) links.swap(library.users[pid].return_links);
  CloseLinks(std::move(links));
}

// No container gets more than is left for the others.
bool LibraryProbes::HasRoomFor(const std::string& cgroups) const {
  const size_t own = std::ranges::count_if(
      libraries_, [&](const auto& entry) { return entry.second->cgroups == cgroups; });
  return libraries_.size() + own < kMaxLibraries;
}

LibcudaState LibraryProbes::AddUser(Library& library, uint32_t pid, const std::string& path) {
  library.users[pid].path = path;
  library.used_ns = now_ns_();
  if (!library.sites.loads_modules) return NotProbed(path, "it has none of libcuda's functions");
  return {path, library.attached_ns, library.error};
}

std::vector<LibraryProbes::Heir> LibraryProbes::DropUnused() {
  const std::lock_guard lock(mutex_);
  const uint64_t now_ns = now_ns_();
  std::vector<Heir> heirs;
  for (const auto& [inode, library] : libraries_) {
    auto& users = library->users;
    if (!users.empty()) library->used_ns = now_ns;
    for (auto user = users.begin(); user != users.end();) {
      const bool has_ended = user->first != kHost && !ProcessExists(user->first);
      if (has_ended) CloseLinks(std::move(user->second.return_links));
      user = has_ended ? users.erase(user) : std::next(user);
    }
    if (users.contains(library->holder)) continue;
    const auto heir = std::ranges::find_if(users, [](auto& user) { return !user.second.was_heir; });
    if (heir == users.end()) continue;
    heir->second.was_heir = true;
    heirs.push_back({heir->first, heir->second.path});
  }
  std::erase_if(libraries_, [&](const auto& entry) {
    Library& library = *entry.second;
    if (!library.users.empty() || entry.second.use_count() > 1 ||
        now_ns < library.used_ns + kKeepUnusedNs) {
      return false;
    }
    CloseLinks(std::move(library.links));
    return true;
  });
  return heirs;
}

void LibraryProbes::HandOver(const Heir& heir) {
  const absl::StatusOr<RootFolder> root = RootFolder::Open(ProcFolder(heir.pid) + "/root");
  const absl::StatusOr<UniqueFd> file = root.ok() ? root->OpenFile(heir.path) : root.status();
  if (file.ok()) Probe(file->get(), heir.pid, heir.path, Use::kLikely);
}

void LibraryProbes::ForEachProbed(uint32_t pid, bool only_libcuda, MappingVisitor visit) {
  for (const MappedCode& code : MappingsOf(pid)) {
    if (only_libcuda && !IsLibcudaPath(code.path)) return;
    const UniqueFd file = OpenFileOf(pid, code);
    const std::optional<FileState> real = uprobes_->Identify(file.get(), Uprobes::View::kMapped);
    if (!real) continue;
    std::unique_lock lock(mutex_);
    const auto found =
        libraries_.find({real->identity.device, real->identity.inode, real->identity.generation});
    if (found == libraries_.end() || closed_) continue;
    const std::shared_ptr<Library> library = found->second;
    lock.unlock();
    const std::lock_guard attaching(library->attaching);
    visit(*library, code, file.get());
  }
}

void LibraryProbes::Lift(uint32_t tid, uint32_t criu) {
  if (StatusOf(tid, "TracerPid:") != criu) return;
  const uint32_t pid = StatusOf(tid, "Tgid:");
  if (Lifted().contains(pid)) return;
  absl::Status status;
  bool has_probes = false;
  ForEachProbed(pid, false, [&](const Library& library, const MappedCode& code, int file) {
    has_probes = true;
    status.Update(LiftBreakpoints(pid, code, file, library.sites.everywhere));
  });
  const std::lock_guard lock(mutex_);
  if (has_probes) lifted_.insert(pid);
  if (status.ok()) return;
  problems_.push_back(Cat("a checkpoint of process ", pid, " holds nvtap's breakpoints, so it can ",
                          "be restored only under nvtap: ", Message(status)));
}

void LibraryProbes::RearmIfReleased(uint32_t pid) {
  if (StatusOf(pid, "TracerPid:") != 0) return;
  std::unique_lock lock(mutex_);
  if (lifted_.erase(pid) == 0) return;
  lock.unlock();
  Rearm(pid, false);
}

void LibraryProbes::RearmLibcuda(uint32_t pid) {
  if (!Lifted().contains(pid)) Rearm(pid, true);
}

// The kernel sets the breakpoints for a new probe, and leaves those that another probe wants.
void LibraryProbes::Rearm(uint32_t pid, bool only_libcuda) {
  ForEachProbed(pid, only_libcuda, [&](const Library& library, const MappedCode& code, int file) {
    if (library.attached_ns == 0) return;
    const std::vector<ProbeSite> missing =
        MissingBreakpoints(pid, code, file, library.sites.everywhere);
    if (missing.empty()) return;
    const uint32_t set = uprobes_->NewSet();
    uprobes_->Mute(set);
    std::vector<UniqueFd> links;
    uprobes_->Attach(file, missing, set, pid, links).IgnoreError();
    CloseLinks(std::move(links));
  });
}

std::set<uint32_t> LibraryProbes::Lifted() {
  const std::lock_guard lock(mutex_);
  return lifted_;
}

std::vector<std::string> LibraryProbes::TakeProblems() {
  const std::lock_guard lock(mutex_);
  return std::exchange(problems_, {});
}

void LibraryProbes::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (const auto& [inode, library] : libraries_) {
    CloseLinks(std::exchange(library->links, {}));
    for (auto& [pid, user] : library->users) CloseLinks(std::exchange(user.return_links, {}));
  }
}

}  // namespace nvtap
