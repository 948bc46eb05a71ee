#include "bpf/loader/kernel_tracer.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <ctime>

#include "base/thread.h"
#include "bpf/loader/empty_program.h"
#include "bpf/loader/older_programs.h"
#include "bpf/loader/syscall_probes.h"
#include "trace/record.h"
#include "tracer.skel.h"

namespace nvtap {
namespace {

template <typename A, typename B>
constexpr bool Same(A a, B b) {
  return static_cast<uint64_t>(a) == static_cast<uint64_t>(b);
}
static_assert(Same(kEventNoEntry, kNoEntry) && Same(kEventInferred, kInferred) &&
              Same(kEventFound, kFound) && Same(kEventPathOnly, kPathOnly) &&
              Same(kEventReplaced, kReplaced) && Same(kEventStandIn, kStandIn));
static_assert(Same(kNodeControl, Node::kControl) && Same(kNodeGpu, Node::kGpu) &&
              Same(kNodeUvm, Node::kUvm) && Same(kNodeUvmTools, Node::kUvmTools));
static_assert(Same(kRoleText, Role::kText) && Same(kRoleWrapper, Role::kWrapper) &&
              Same(kRoleArgs, Role::kArgs) && Same(kRoleParams, Role::kParams) &&
              Same(kRoleArgsPointee, Role::kArgsPointee) &&
              Same(kRoleParamsPointee, Role::kParamsPointee));
static_assert(Same(kCopyAtExit, kAtExit) && Same(kCopyTruncated, kTruncated) &&
              Same(kCopyUnreadable, kUnreadable) && Same(kCopyWithheld, kWithheld) &&
              Same(kCopyZeroFilled, kZeroFilled));
static_assert(sizeof(CopyHeader) == sizeof(BufferHeader) &&
              offsetof(CopyHeader, size) == offsetof(BufferHeader, size) &&
              kMaxCopiedBytes == kMaxDirectionSize);
static_assert(sizeof(EventHead) == 40 && sizeof(Event) == 120 &&
              offsetof(Event, head.time_ns) == 0);

constexpr uint32_t kCpusPerRing = 8;
constexpr uint32_t kMebibyte = 1 << 20;

uint64_t MonotonicNs() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * uint64_t{1'000'000'000} + now.tv_nsec;
}

int PrintLibbpfMessage(libbpf_print_level level, const char* format, va_list arguments) {
  return level == LIBBPF_DEBUG ? 0 : std::vfprintf(stderr, format, arguments);
}

absl::Status Refused(std::string_view what) {
  if (errno == EPERM) {
    return Error("the kernel does not let this process use eBPF; run it as root, or with CAP_BPF ",
                 "and CAP_PERFMON, and in a container use --privileged");
  }
  return Error(Message(SystemError("the kernel refused to ", what)),
               "; nvtap needs Linux 5.15 or later, and NVTAP_BPF_LOG=1 shows the details");
}

using KernelTypes = std::unique_ptr<btf, decltype(&btf__free)>;

bool HasFunction(const btf& kernel, const char* name) {
  return btf__find_by_name_kind(&kernel, name, BTF_KIND_FUNC) > 0;
}

absl::StatusOr<KernelTypes> ReadKernelTypes() {
  constexpr const char* kPath = "/sys/kernel/btf/vmlinux";
  KernelTypes types(btf__parse_raw(kPath), btf__free);
  if (types == nullptr) {
    return Error("this kernel has no BTF at ", kPath,
                 "; use one built with CONFIG_DEBUG_INFO_BTF, and in a container mount /sys");
  }
  // By what it has and not by its number, since vendors bring features back to old kernels.
  for (const char* helper : {"bpf_for_each_map_elem", "bpf_task_pt_regs"}) {
    if (HasFunction(*types, helper)) continue;
    return Error("this kernel's eBPF lacks ", helper, "; capturing needs Linux 5.15 or later");
  }
  return types;
}

// The variable lets a new kernel test the path that older ones take.
tracer_bpf* OpenPrograms(const btf& kernel) {
  return HasFunction(kernel, "bpf_loop") && HasFunction(kernel, "bpf_find_vma") &&
                 std::getenv("NVTAP_BPF_NO_LOOP") == nullptr
             ? tracer_bpf__open()
             : OpenProgramsForLinux515();
}

// Where the kernel lacks a type or a function, libbpf looks in the modules, which takes
// CAP_SYS_ADMIN, and version 1.1 then fails the load. It tries only once, so let that be here.
void RuleOutModuleTypes(bpf_program* any) {
  if (uint32_t id = 0; bpf_btf_get_next_id(0, &id) != 0 && errno == EPERM) {
    bpf_program__set_attach_target(any, 0, "nvtap_no_such_function");
  }
}

// On failure errno says why.
bool MayLoadPrograms() {
  return UniqueFd(bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, nullptr, "GPL", kEmptyProgram,
                                std::size(kEmptyProgram), nullptr))
      .valid();
}

absl::Status RunOnce(const bpf_program* program, const std::vector<uint64_t>& arguments = {}) {
  bpf_test_run_opts options{
      .sz = sizeof options,
      .ctx_in = arguments.empty() ? nullptr : arguments.data(),
      .ctx_size_in = static_cast<uint32_t>(arguments.size() * sizeof(uint64_t))};
  return bpf_prog_test_run_opts(bpf_program__fd(program), &options) == 0 ? absl::OkStatus()
                                                                         : Refused("run a program");
}

std::vector<Flood> ReadFloods(int map) {
  std::vector<Flood> floods;
  uint32_t pid = 0;
  for (const uint32_t* last = nullptr; bpf_map_get_next_key(map, last, &pid) == 0; last = &pid) {
    if (Flood flood{}; bpf_map_lookup_elem(map, &pid, &flood) == 0) floods.push_back(flood);
  }
  return floods;
}

template <typename T>
T LoadShared(const T& value) {
  return __atomic_load_n(&value, __ATOMIC_RELAXED);
}

}  // namespace

absl::StatusOr<UniqueFd> OpenIterator(const bpf_program* program, uint32_t pid) {
  bpf_iter_link_info scope{};
  scope.task.pid = pid;
  const bpf_iter_attach_opts options{sizeof options, &scope, sizeof scope};
  bpf_link* link = bpf_program__attach_iter(program, pid != 0 ? &options : nullptr);
  UniqueFd fd(link == nullptr ? -1 : bpf_iter_create(bpf_link__fd(link)));
  const absl::Status status = fd.valid() ? absl::OkStatus() : Refused("list open files");
  bpf_link__destroy(link);
  RETURN_IF_ERROR(status);
  return fd;
}

absl::StatusOr<std::string> ReadIterator(const UniqueFd& iterator) {
  std::string bytes;
  char chunk[4096];
  // The kernel gives EAGAIN after a million descriptors without output.
  for (ssize_t size = 0; (size = read(iterator.get(), chunk, sizeof chunk)) != 0;) {
    if (size < 0 && errno != EAGAIN && errno != EINTR) return Refused("list open files");
    if (size > 0) bytes.append(chunk, size);
  }
  return bytes;
}

absl::StatusOr<std::unique_ptr<KernelTracer>> KernelTracer::Load(
    Settings settings, RingOptions rings, const std::function<void(tracer_bpf&)>& configure,
    std::optional<AttachMethod> method) {
  libbpf_set_print(std::getenv("NVTAP_BPF_LOG") != nullptr ? PrintLibbpfMessage : nullptr);
  ASSIGN_OR_RETURN(const KernelTypes kernel, ReadKernelTypes());
  // The variable lets a new kernel test the path that older ones take.
  settings.can_cast =
      HasFunction(*kernel, "bpf_rdonly_cast") && std::getenv("NVTAP_BPF_NO_CAST") == nullptr;
  std::vector<std::string> passed_over;
  absl::Status status;
  bool uses_fentry = false;  // For the inner hooks, if not for the syscalls.
  for (const AttachMethod tried : kAttachMethods) {
    if (method && tried != *method) continue;
    status = CheckAttachMethod(tried, *kernel);
    if (tried == AttachMethod::kFentry && status.ok()) {
      uses_fentry = true;
      if (!method && ThisKernelPreemptsItself()) {
        status = Error("it would miss calls, since this kernel preempts its own code");
      }
    }
    if (status.ok()) {
      std::unique_ptr<KernelTracer> tracer(new KernelTracer);
      status = tracer->Prepare(settings, rings, configure, tried, uses_fentry, *kernel);
      tracer->passed_over_ = passed_over;
      if (status.ok()) return tracer;
      uses_fentry = false;
    }
    passed_over.push_back(Cat(NameOf(tried), ": ", Message(status)));
  }
  if (!method || *method == AttachMethod::kTracepoint) return status;
  if (!MayLoadPrograms()) return Refused("load a program");
  return Error("cannot attach by ", passed_over[0], "; without --attach, nvtap finds a way");
}

absl::Status KernelTracer::Prepare(Settings settings, RingOptions rings,
                                   const std::function<void(tracer_bpf&)>& configure,
                                   AttachMethod method, bool uses_fentry, const btf& kernel) {
  const int possible_cpus = libbpf_num_possible_cpus();
  if (possible_cpus <= 0) return SystemError("cannot count the CPUs");
  const uint32_t cpus = possible_cpus;
  settings.cpus_per_ring =
      rings.count == 0 ? std::min(cpus, kCpusPerRing) : (cpus + rings.count - 1) / rings.count;
  rings.count = (cpus + settings.cpus_per_ring - 1) / settings.cpus_per_ring;
  if (rings.size == 0) {
    rings.size = std::clamp(std::bit_floor(256 / rings.count), 16U, 64U) * kMebibyte;
  }
  settings.wake_bytes = std::min(kMebibyte, rings.size / 8 / settings.cpus_per_ring);
  if (rings.sheds) settings.check_bytes = std::max(1U, settings.wake_bytes / 8);

  searches_one_process_ = btf__find_by_name_kind(&kernel, "bpf_iter_task_type", BTF_KIND_ENUM) > 0;
  programs_ = OpenPrograms(kernel);
  if (programs_ == nullptr) return SystemError("cannot open the built-in eBPF programs");
  programs_->rodata->settings = settings;
  programs_->bss->selected_cgroup_id = settings.cgroup_id;
  bpf_program__set_autoload(programs_->progs.nvtap_cgroup_gone, settings.cgroup_id != 0);
  bpf_program__set_autoload(programs_->progs.nvtap_cgroup_made, settings.cgroup_id != 0);
  programs_->rodata->page_size = getpagesize();
  bpf_map__set_max_entries(programs_->maps.rings, rings.count);
  bpf_map__set_max_entries(programs_->maps.writers, cpus * kWritersPerCpu);
  bpf_map__set_max_entries(programs_->maps.scratches, cpus * 2);
  probes_ = std::make_unique<SyscallProbes>(method, kernel, *programs_);
  if (uses_fentry) probes_->AddInnerProbes(kernel);
  configure(*programs_);
  RuleOutModuleTypes(programs_->progs.nvtap_set_up);
  absl::StatusOr<RingReader> reader;
  std::thread mapping = StartWithoutSignals(  // While the verifier works.
      "nvtap-rings", [&] { reader = RingReader::Create(rings.count, rings.size); });
  const absl::Status loaded =
      tracer_bpf__load(programs_) == 0 ? absl::OkStatus() : Refused("load nvtap's eBPF programs");
  mapping.join();
  RETURN_IF_ERROR(loaded);
  ASSIGN_OR_RETURN(reader_, std::move(reader));
  for (uint32_t i = 0; i < rings.count; ++i) {
    const int fd = reader_.rings()[i]->fd();
    if (bpf_map_update_elem(bpf_map__fd(programs_->maps.rings), &i, &fd, BPF_ANY) != 0) {
      return Refused("take a ring");
    }
  }
  RETURN_IF_ERROR(RunOnce(programs_->progs.nvtap_set_up));
  // In a time namespace the two clocks differ. Elsewhere the difference is only this call's delay.
  const auto offset_ns = static_cast<int64_t>(programs_->bss->clock_sample_ns - MonotonicNs());
  clock_offset_ns_ = offset_ns <= 0 && offset_ns > -1'000'000 ? 0 : offset_ns;
  return probes_->Place(kernel);
}

KernelTracer::KernelTracer() = default;

KernelTracer::~KernelTracer() {
  probes_.reset();
  tracer_bpf__destroy(programs_);
}

AttachMethod KernelTracer::attach_method() const { return probes_->method(); }

absl::Status KernelTracer::SetPlans(const Plans& plans) {
  const int map = bpf_map__fd(programs_->maps.params_plans);
  for (const uint64_t key : std::exchange(params_keys_, {})) bpf_map_delete_elem(map, &key);
  auto& globals = *programs_->bss;
  static_assert(sizeof globals.request_plans == sizeof plans.requests);
  std::memcpy(globals.request_plans, plans.requests, sizeof plans.requests);
  std::ranges::copy(plans.has_params, globals.has_params_plan);
  std::ranges::copy(plans.structs, globals.struct_plans);
  DriverPlan driver = plans.driver;
  driver.uvm_major = globals.driver.uvm_major;
  globals.driver = driver;
  for (const auto& [key, plan] : plans.params) {
    if (bpf_map_update_elem(map, &key, &plan, BPF_ANY) != 0) return Refused("take the tables");
    params_keys_.push_back(key);
  }
  return absl::OkStatus();
}

void KernelTracer::SetUvmMajor(uint32_t major) {
  // The hooks read this cache line all the time.
  if (programs_->bss->driver.uvm_major != major) programs_->bss->driver.uvm_major = major;
}

uint32_t KernelTracer::uvm_major() const { return LoadShared(programs_->bss->driver.uvm_major); }

void KernelTracer::BackUpReturnProbes() { probes_->BackUpReturnProbes(); }

void KernelTracer::SetJoining(bool joining) { probes_->SetJoining(joining); }

void KernelTracer::Doze() { programs_->bss->reader_dozes = 1; }
bool KernelTracer::dozes() const { return LoadShared(programs_->bss->reader_dozes) != 0; }

absl::Status KernelTracer::SelectProcess(uint32_t pid) {
  return RunOnce(programs_->progs.nvtap_select, {pid, 1});
}

absl::Status KernelTracer::ForgetProcess(uint32_t pid) {
  return RunOnce(programs_->progs.nvtap_select, {pid, 0});
}

bool KernelTracer::HasProcesses() const {
  return LoadShared(programs_->bss->flagged_processes) != 0;
}

bool KernelTracer::cgroup_is_removed() const {
  return LoadShared(programs_->bss->cgroup_is_removed) != 0;
}

absl::Status KernelTracer::Attach() {
  const auto& programs = programs_->progs;
  auto& links = programs_->links;
  for (const auto& [program, link] : {std::pair{programs.nvtap_task_end, &links.nvtap_task_end},
                                      {programs.nvtap_fork, &links.nvtap_fork},
                                      {programs.nvtap_exec, &links.nvtap_exec},
                                      {programs.nvtap_cgroup_made, &links.nvtap_cgroup_made},
                                      {programs.nvtap_cgroup_gone, &links.nvtap_cgroup_gone}}) {
    if (!bpf_program__autoload(program)) continue;
    *link = bpf_program__attach(program);
    if (*link == nullptr) return Refused("attach to a tracepoint");
  }
  return probes_->Start();
}

void KernelTracer::DetachEntries() { probes_->StopEntries(); }

void KernelTracer::Detach() {
  probes_->Stop();
  programs_->bss->sweeps_last = 1;
  tracer_bpf__detach(programs_);
}

void KernelTracer::LeaveOutSearches(tracer_bpf& programs) {
  programs.rodata->may_join = 0;
  bpf_program__set_autoload(programs.progs.nvtap_find_files, false);
  bpf_program__set_autoload(programs.progs.nvtap_find_maps, false);
}

absl::StatusOr<std::vector<Event>> KernelTracer::FindOpenFiles() {
  ASSIGN_OR_RETURN(const UniqueFd fd, OpenIterator(programs_->progs.nvtap_find_files, 0));
  return ReadItems<Event>(fd);
}

absl::StatusOr<UniqueFd> KernelTracer::OpenMappingSearch(uint32_t pid) {
  return OpenIterator(programs_->progs.nvtap_find_maps, pid);
}

// A sweep that fails leaves the files to the next one.
void KernelTracer::SweepFiles() { RunOnce(programs_->progs.nvtap_sweep).IgnoreError(); }

bool KernelTracer::HasOpenFiles() const { return LoadShared(programs_->bss->file_count) > 0; }

uint64_t KernelTracer::NowNs() const { return MonotonicNs() + clock_offset_ns_; }

KernelCounts KernelTracer::Counts() const {
  const auto& globals = *programs_->bss;
  KernelCounts counts{LoadShared(globals.lost_events), LoadShared(globals.lost_exit_count),
                      LoadShared(globals.untracked), LoadShared(globals.shed_events),
                      LoadShared(globals.flooded_events)};
  if (counts.flooded != 0) counts.floods = ReadFloods(bpf_map__fd(programs_->maps.floods));
  const auto& programs = programs_->progs;
  for (const bpf_program* program :
       {programs.nvtap_fork, programs.nvtap_exec, programs.nvtap_task_end}) {
    counts.missed += TimesSkipped(bpf_program__fd(program));
  }
  counts.missed += probes_->Skipped();
  return counts;
}

uint64_t KernelTracer::Produced() const {
  uint64_t produced = 0;
  WriterCounts counts{};
  const int map = bpf_map__fd(programs_->maps.writers);
  for (uint32_t i = 0; bpf_map_lookup_elem(map, &i, &counts) == 0; ++i) produced += counts.produced;
  return produced;
}

bool KernelTracer::ExitWasLost(uint32_t tid, uint64_t began_ns) const {
  uint64_t lost_ns = 0;
  return bpf_map_lookup_elem(bpf_map__fd(programs_->maps.lost_exits), &tid, &lost_ns) == 0 &&
         lost_ns == began_ns;
}

}  // namespace nvtap
