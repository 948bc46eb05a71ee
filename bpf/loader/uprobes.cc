#include "bpf/loader/uprobes.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cstdlib>
#include <thread>

#include "base/queue.h"
#include "base/worker_pool.h"
#include "bpf/loader/empty_program.h"
#include "tracer.skel.h"

namespace nvtap {
namespace {

static_assert(std::has_unique_object_representations_v<FileIdentity>);

constexpr const char* kUprobeType = "/sys/bus/event_source/devices/uprobe/type";

// Linux 6.6 has these; Debian 12's headers and libbpf do not.
constexpr auto kAttachUprobeMulti = static_cast<bpf_attach_type>(48);
constexpr auto kAttachUprobeSession = static_cast<bpf_attach_type>(57);  // Linux 6.13.
struct MultiLinkRequest {
  uint32_t program = 0;
  uint32_t target = 0;
  uint32_t attach_type = kAttachUprobeMulti;
  uint32_t link_flags = 0;
  const char* path = nullptr;
  const uint64_t* offsets = nullptr;
  const uint64_t* counter_offsets = nullptr;
  const uint64_t* cookies = nullptr;
  uint32_t count = 0;
  uint32_t at_return = 0;
  uint32_t pid = 0;
  uint32_t unused = 0;
};

UniqueFd CreateLink(const MultiLinkRequest& request) {
  return UniqueFd(syscall(SYS_bpf, BPF_LINK_CREATE, &request, sizeof request));
}

UniqueFd LoadEmptyProbe(uint32_t flags, bpf_attach_type attach_type) {
  const bpf_prog_load_opts options{
      .sz = sizeof options, .expected_attach_type = attach_type, .prog_flags = flags};
  return UniqueFd(bpf_prog_load(BPF_PROG_TYPE_KPROBE, nullptr, "GPL", kEmptyProgram,
                                std::size(kEmptyProgram), &options));
}

// A kernel that has them gets as far as finding that the path is no regular file.
bool HasLinks(bpf_attach_type type) {
  const UniqueFd program = LoadEmptyProbe(0, type);
  const uint64_t offset = 0;
  return program.valid() &&
         !CreateLink({.program = static_cast<uint32_t>(program.get()),
                      .attach_type = type,
                      .path = "/",
                      .offsets = &offset,
                      .count = 1})
              .valid() &&
         errno == EBADF;
}

struct Closings {
  static constexpr size_t kMaxThreads = 64;

  WorkerPool pool{kMaxThreads, SIZE_MAX, kMaxThreads};
  std::atomic<size_t> unfinished = 0;
  Queue<bool> progress{1};
};

// Never destroyed, since threads that were left behind may use it.
Closings& TheClosings() {
  static auto* const closings = new Closings;
  return *closings;
}

UniqueFd Duplicate(int fd) { return UniqueFd(fcntl(fd, F_DUPFD_CLOEXEC, 0)); }

// Made from anywhere but the kernel's trampoline, the syscall raises SIGILL, unless it is filtered.
[[maybe_unused]] bool PassesSeccomp(uint32_t call) {
  sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  const sock_fprog filter{std::size(rules), rules};
  const pid_t child = fork();
  if (child == 0) {
    signal(SIGILL, [](int) { _exit(0); });
    const sigset_t none{};
    sigprocmask(SIG_SETMASK, &none, nullptr);
    const bool filters = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
    _exit(filters && (syscall(call) != -1 || errno != ENOSYS) ? 0 : 1);
  }
  int status = -1;
  return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

}  // namespace

// The variables let a new kernel test the paths that older ones take.
UprobeSupport UprobeSupport::OfThisKernel() {
  const bool multi_links =
      std::getenv("NVTAP_BPF_NO_MULTI") == nullptr && HasLinks(kAttachUprobeMulti);
  return {.uprobes = access(kUprobeType, F_OK) == 0 && LoadEmptyProbe(0, {}).valid(),
          .sleepable = std::getenv("NVTAP_BPF_NO_SLEEP") == nullptr &&
                       LoadEmptyProbe(BPF_F_SLEEPABLE, {}).valid(),
          .multi_links = multi_links,
          .sessions = multi_links && std::getenv("NVTAP_BPF_NO_SESSIONS") == nullptr &&
                      HasLinks(kAttachUprobeSession)};
}

// Under a filter, a kernel without the syscall answers as a faulty one does. Its types tell which.
bool ReturnProbesAreSafe([[maybe_unused]] uint32_t return_syscall) {
#ifdef __x86_64__
  return PassesSeccomp(return_syscall) ||
         ReadFile("/sys/kernel/btf/vmlinux").value_or("").find("sys_uretprobe") ==
             std::string::npos;
#else
  return true;
#endif
}

void Uprobes::Configure(tracer_bpf& programs, const UprobeSupport& support, bool counts_ioctls) {
  programs.rodata->settings.counts_ioctls = counts_ioctls;
  programs.rodata->probes_enabled = 1;
  programs.rodata->probes_can_sleep = support.sleepable;
  programs.rodata->probes_are_sessions = support.sessions;
  bpf_program* probe = programs.progs.nvtap_cuda_call;
  for (bpf_program* program :
       {probe, programs.progs.nvtap_identify, programs.progs.nvtap_module_exec}) {
    bpf_program__set_autoload(program, true);
  }
  if (support.sleepable) bpf_program__set_flags(probe, BPF_F_SLEEPABLE);
  if (support.multi_links) {
    bpf_program__set_expected_attach_type(
        probe, support.sessions ? kAttachUprobeSession : kAttachUprobeMulti);
  }
}

absl::Status Uprobes::WatchForContainers(tracer_bpf& programs) {
  programs.links.nvtap_module_exec = bpf_program__attach(programs.progs.nvtap_module_exec);
  return programs.links.nvtap_module_exec != nullptr ? absl::OkStatus()
                                                     : SystemError("cannot watch for containers");
}

absl::Status Uprobes::SetImageRing(uint32_t slot, int ring) const {
  return bpf_map_update_elem(image_rings_.get(), &slot, &ring, BPF_ANY) == 0
             ? absl::OkStatus()
             : SystemError("the kernel refused the ring for images");
}

// Some file systems keep whole seconds.
void Uprobes::SetTime(tracer_bpf& programs, int64_t epoch_s) {
  auto& settled_s = programs.bss->files_settled_before_s;
  if (settled_s != epoch_s - 1) settled_s = epoch_s - 1;
}

void Uprobes::Stop(tracer_bpf& programs) { programs.bss->probes_stopped = 1; }

Uprobes::Uprobes(const tracer_bpf& programs, const UprobeSupport& support)
    : support_(support),
      probe_(Duplicate(bpf_program__fd(programs.progs.nvtap_cuda_call))),
      identify_(Duplicate(bpf_program__fd(programs.progs.nvtap_identify))),
      muted_sets_(Duplicate(bpf_map__fd(programs.maps.muted_sets))),
      image_rings_(Duplicate(bpf_map__fd(programs.maps.image_rings))) {}

// Returns come first, so that no entry is without one.
absl::Status Uprobes::Attach(int file, std::span<const ProbeSite> sites, uint32_t set, uint32_t pid,
                             std::vector<UniqueFd>& links) const {
  const std::string path = Cat("/proc/self/fd/", file);
  for (const bool at_return : {true, false}) {
    std::vector<ProbeSite> some;
    for (const auto& [offset, cookie] : sites) {
      if (at_return == (!support_.sessions && (cookie & kCookieAtReturn) != 0)) {
        some.push_back({offset, cookie | uint64_t{set} << kCookieSetShift});
      }
    }
    if (some.empty()) continue;
    RETURN_IF_ERROR(support_.multi_links ? AttachAll(path, some, at_return, pid, links)
                                         : AttachEach(path, some, at_return, pid, links));
  }
  return absl::OkStatus();
}

void Uprobes::Mute(uint32_t set) const {
  const bool present = true;
  bpf_map_update_elem(muted_sets_.get(), &set, &present, BPF_ANY);
}

void Uprobes::Unmute(uint32_t set) const { bpf_map_delete_elem(muted_sets_.get(), &set); }

absl::Status Uprobes::AttachAll(const std::string& path, std::span<const ProbeSite> sites,
                                bool at_return, uint32_t pid, std::vector<UniqueFd>& links) const {
  std::vector<uint64_t> offsets;
  std::vector<uint64_t> cookies;
  for (const ProbeSite& site : sites) {
    offsets.push_back(site.offset);
    cookies.push_back(site.cookie);
  }
  UniqueFd link =
      CreateLink({.program = static_cast<uint32_t>(probe_.get()),
                  .attach_type = support_.sessions ? kAttachUprobeSession : kAttachUprobeMulti,
                  .path = path.c_str(),
                  .offsets = offsets.data(),
                  .cookies = cookies.data(),
                  .count = static_cast<uint32_t>(sites.size()),
                  .at_return = at_return,
                  .pid = pid});
  if (!link.valid()) return SystemError("the kernel refused the uprobes");
  links.push_back(std::move(link));
  return absl::OkStatus();
}

absl::Status Uprobes::AttachEach(const std::string& path, std::span<const ProbeSite> sites,
                                 bool at_return, uint32_t pid, std::vector<UniqueFd>& links) const {
  ASSIGN_OR_RETURN(const std::string type, ReadFile(kUprobeType));
  for (const ProbeSite& site : sites) {
    perf_event_attr request{};
    request.size = sizeof request;
    request.type = ParseNumber(type.substr(0, type.find('\n'))).value_or(0);
    request.config = at_return ? 1 : 0;
    request.uprobe_path = reinterpret_cast<uintptr_t>(path.c_str());
    request.probe_offset = site.offset;
    const UniqueFd event(syscall(SYS_perf_event_open, &request,
                                 pid != 0 ? static_cast<int>(pid) : -1, pid != 0 ? -1 : 0, -1,
                                 PERF_FLAG_FD_CLOEXEC));
    bpf_link_create_opts options{.sz = sizeof options};
    options.perf_event.bpf_cookie = site.cookie;
    UniqueFd link(
        event.valid() ? bpf_link_create(probe_.get(), event.get(), BPF_PERF_EVENT, &options) : -1);
    if (!link.valid()) return SystemError("the kernel refused a uprobe");
    links.push_back(std::move(link));
  }
  return absl::OkStatus();
}

std::optional<FileState> Uprobes::Identify(int file, View view) const {
  IdentifyRequest request{.fd = static_cast<uint64_t>(file)};
  void* page = nullptr;
  if (view == View::kMapped) {
    page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, file, 0);
    if (page == MAP_FAILED) return std::nullopt;
    request.address = reinterpret_cast<uintptr_t>(page);
  }
  // It fails while another thread changes nvtap's own mappings.
  constexpr int kAttempts = 200;
  bool found = false;
  for (int attempt = 0; attempt < kAttempts && !found; ++attempt) {
    if (attempt != 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    bpf_test_run_opts run{.sz = sizeof run, .ctx_in = &request, .ctx_size_in = sizeof request};
    if (bpf_prog_test_run_opts(identify_.get(), &run) != 0) break;
    found = run.retval == 0;
  }
  if (page != nullptr) munmap(page, 1);
  return found ? std::optional(request.state) : std::nullopt;
}

void CloseLinks(std::vector<UniqueFd> links) {
  Closings& closings = TheClosings();
  for (UniqueFd& link : links) {
    const WorkerPool::Owner owner(0, link.get());
    ++closings.unfinished;
    closings.pool.Post(owner, [&closings, own = std::make_shared<UniqueFd>(std::move(link))] {
      own->Reset();
      --closings.unfinished;
      closings.progress.TryPush(true);
    });
  }
}

void AwaitClosedLinks() {
  constexpr std::chrono::seconds kLongestStall(30);
  Closings& closings = TheClosings();
  while (closings.unfinished != 0 &&
         closings.progress.PopUntil(std::chrono::steady_clock::now() + kLongestStall)) {
  }
}

std::string PathOf(const SeenFile& file) {
  const std::vector<std::string_view> names =
      Split({file.path, std::min<size_t>(file.path_size, sizeof file.path)}, '\0');
  std::string path = file.path_is_whole != 0 || names.empty() ? "" : "...";
  for (auto name = names.rbegin(); name != names.rend(); ++name) path += Cat("/", *name);
  return path;
}

}  // namespace nvtap
