#include "capture/doctor_checks.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include <algorithm>
#include <filesystem>

#include "bpf/loader/uprobes.h"
#include "capture/capture.h"
#include "capture/confined_parser.h"
#include "capture/needed_privileges.h"
#include "host/driver/cuda_libraries.h"
#include "host/driver/driver.h"
#include "host/driver/xid_source.h"

namespace nvtap {
namespace {

constexpr std::pair<uint64_t, uint64_t> kOldestKernel = {5, 15};
constexpr uint64_t kTrialNs = 10'000'000'000;

bool HoldsOrIsAdmin(CapabilitySet wanted) {
  return HoldsAll(wanted) || HoldsAll(Capabilities(CAP_SYS_ADMIN));
}

Judgement CheckKernel() {
  utsname system{};
  uname(&system);
  std::string_view numbers = system.release;
  numbers = numbers.substr(0, numbers.find_first_not_of("0123456789."));
  const auto take_number = [&] { return ParseNumber(TakeUntil(numbers, '.')).value_or(0); };
  const uint64_t major = take_number();
  const std::string kernel = Cat("Linux ", system.release, " on ", system.machine);
  Problems problems;
  // Distributions port features back, so the trial capture has the last word.
  if (std::pair(major, take_number()) < kOldestKernel) {
    problems.Add(Verdict::kWarn, kernel + " is older than nvtap supports",
                 Cat("boot Linux ", kOldestKernel.first, ".", kOldestKernel.second, " or later"));
  }
  if (ReadFile("/sys/kernel/security/lockdown").value_or("").find("[confidentiality]") !=
      std::string::npos) {
    problems.Add(Verdict::kFail, "it is locked down, so eBPF may not read kernel memory",
                 "boot with lockdown=integrity");
  }
  return problems.Or(kernel);
}

Judgement CheckBtf() {
  constexpr char kPath[] = "/sys/kernel/btf/vmlinux";
  if (access(kPath, R_OK) == 0) return {Verdict::kPass, kPath};
  return {Verdict::kFail, Message(SystemError("cannot read ", kPath)),
          "boot a kernel with CONFIG_DEBUG_INFO_BTF; in a container, mount /sys"};
}

Judgement CheckPrivileges() {
  if (!HoldsOrIsAdmin(kBpfCapabilities)) {
    return {Verdict::kFail, "this process may not use eBPF, so it can only read traces",
            "run nvtap as root, or with CAP_BPF and CAP_PERFMON"};
  }
  Problems problems;
  if (!HoldsAll(Capabilities(CAP_SYS_PTRACE))) {
    problems.Add(Verdict::kWarn, "it cannot look into other users' processes and containers",
                 "add CAP_SYS_PTRACE");
  }
  if (!HoldsAll(Capabilities(CAP_DAC_READ_SEARCH)) && !HoldsAll(Capabilities(CAP_DAC_OVERRIDE))) {
    problems.Add(Verdict::kWarn, "it cannot read other users' files", "add CAP_DAC_READ_SEARCH");
  }
  if (!HoldsOrIsAdmin(Capabilities(CAP_CHECKPOINT_RESTORE))) {
    problems.Add(Verdict::kWarn, "it cannot open libraries that were deleted once mapped",
                 "add CAP_CHECKPOINT_RESTORE");
  }
  return problems.Or("it may use eBPF, and read every process's files");
}

Judgement CheckSandbox() {
  absl::Status status = ConfinedParser::Start();
  if (status.ok()) status = CheckSandboxes();
  if (status.ok()) return {Verdict::kPass, "parsers run confined"};
  return {Verdict::kFail, Message(status),
          "use a kernel with CONFIG_SECCOMP_FILTER, and let nvtap call fork and seccomp"};
}

Judgement CheckDriver(const LoadedDriver& driver, bool is_stand_in) {
  if (is_stand_in) return {Verdict::kPass, Cat("the stand-in for ", driver.version, ", no GPU")};
  if (driver.version.empty()) {
    return {Verdict::kFail, "no NVIDIA driver is loaded",
            "load it (nvidia-smi does), or try nvtap without a GPU inside `nvtap-standin run`"};
  }
  return {Verdict::kPass,
          Cat(driver.version, driver.uvm_major == 0 ? "; nvidia-uvm is not loaded yet" : "")};
}

Judgement CheckTables(const Catalog& catalog, const std::string& version) {
  if (version.empty()) return {Verdict::kUnknown, "there is no driver", "name one with --driver"};
  const absl::StatusOr<Resolution> tables = catalog.Resolve(version);
  if (!tables.ok()) {
    return {Verdict::kFail, Message(tables.status()), "run nvtap-defs-gen again, or omit --defs"};
  }
  if (tables->match == Match::kUnsupported) {
    return {Verdict::kFail, Cat("calls to ", version, " can be recorded, but not decoded"),
            Cat("install driver ", catalog.versions().front(), " or later")};
  }
  if (tables->match == Match::kInferred) {
    return {Verdict::kWarn,
            Cat(version, " has no table; its layouts are inferred from ", tables->abi->version()),
            "update nvtap, or run nvtap-defs-gen on the driver's source and pass --defs"};
  }
  return {Verdict::kPass, Cat("exact for ", version)};
}

Judgement JudgeLibcuda(const std::string& path, int file, const std::string& driver) {
  const absl::StatusOr<std::vector<Export>> exports = ConfinedParser().CudaExports(file);
  if (!exports.ok()) return {Verdict::kUnknown, Message(exports.status()), "see the sandbox check"};
  if (std::ranges::count(*exports, "cuModuleLoadData", &Export::name) == 0) {
    return {Verdict::kWarn, path + " has no cuModuleLoadData to probe",
            "install the driver's own libcuda"};
  }
  std::error_code ignored;
  const std::string name =
      std::filesystem::read_symlink(Cat("/proc/self/fd/", file), ignored).filename();
  const std::string version(AsText(Slice(AsBytes(name), sizeof "libcuda.so")));
  // A compat library is meant for an older driver.
  if (IsDriverVersion(version) && !driver.empty() && version != driver &&
      path.find("/compat/") == std::string::npos) {
    return {Verdict::kWarn, Cat(path, " is ", version, " and the driver ", driver),
            "if cuInit fails, install matching versions and load the driver again"};
  }
  return {Verdict::kPass, path};
}

Judgement CheckLibcuda(const RootFolder& host, const std::string& driver) {
  const char* folders = std::getenv("LD_LIBRARY_PATH");
  std::error_code ignored;
  const absl::StatusOr<UniqueFd> cache = host.OpenFile(kLoaderCachePath);
  for (const std::string& path :
       LikelyCudaLibraries(host, {folders != nullptr ? folders : ""},
                           std::filesystem::current_path(ignored).string(),
                           CudaLibrariesInCache(cache.ok() ? cache->get() : -1))) {
    if (!IsLibcudaPath(path)) continue;
    if (const absl::StatusOr<UniqueFd> file = host.OpenFile(path); file.ok()) {
      return JudgeLibcuda(path, file->get(), driver);
    }
  }
  return {Verdict::kWarn, "none is in the usual places, so a first module load may be missed",
          "put its folder in LD_LIBRARY_PATH; in a container, pass --host-root"};
}

Judgement CheckXids() {
  const absl::Status log = XidSource::OpenOwnKernelLog().status();
  if (log.ok()) return {Verdict::kPass, "the kernel log can be read"};
  return {Verdict::kWarn, Message(log), "add CAP_SYSLOG, or name another source with --xids"};
}

// Waits for one ioctl.
class TrialSink : public RecordSink {
 public:
  void Write(const Record& record) override {
    caught_ |= record.type() == RecordType::kIoctl;
    if (record.type() == RecordType::kStart) method_ = record.TextValue("attach");
  }
  bool failed() const override { return caught_; }

  const std::string& method() const { return method_; }

 private:
  bool caught_ = false;
  std::string method_;
};

struct Trial {
  std::string method;
  std::string passed_over;
};

// It opens no GPU, since /dev/full stands for one.
absl::StatusOr<Trial> TryCapture(const Catalog& catalog, Problems& probes) {
  CaptureOptions options;
  options.pids = {static_cast<uint32_t>(getpid())};
  options.driver = catalog.versions().back();
  options.devices = {"/dev/full=nvidiactl"};
  options.duration_ns = kTrialNs;
  options.xids = "off";
  options.warn = [&probes](const std::string& warning) {
    probes.Add(Verdict::kWarn, warning, "boot a current kernel with CONFIG_UPROBE_EVENTS");
  };
  ASSIGN_OR_RETURN(const std::unique_ptr<Capture> capture,
                   Capture::Prepare(options, catalog, nullptr));
  TrialSink sink;
  const auto call = [] { ioctl(UniqueFd(open("/dev/full", O_RDONLY | O_CLOEXEC)).get(), 0, 0); };
  RETURN_IF_ERROR(capture->Run(sink, call).status());
  if (!sink.failed()) return Error("the hooks are attached, but missed a trial ioctl");
  return Trial{sink.method(), Listed(capture->methods_passed_over(), "; ")};
}

}  // namespace

Diagnosis Diagnose(const RootFolder& host, const Catalog& catalog, const std::string& driver) {
  const auto stand_in = FindStandIn(ReadFile("/proc/self/mountinfo").value_or(""));
  const LoadedDriver loaded = stand_in ? LoadedDriver{stand_in->version} : FindLoadedDriver();
  const Judgement btf = CheckBtf();
  const Judgement privileges = CheckPrivileges();
  const Judgement sandbox = CheckSandbox();
  const Judgement xids = CheckXids();

  Problems probes;
  if (!UprobeSupport::OfThisKernel().multi_links && !HoldsAll(Capabilities(CAP_SYS_ADMIN))) {
    probes.Add(Verdict::kWarn, "before Linux 6.6 probes are perf events, which may be refused",
               "add CAP_SYS_ADMIN");
  }
  const absl::StatusOr<Trial> trial = TryCapture(catalog, probes);
  const auto [method, passed_over] = trial.value_or(Trial());
  Judgement hooks{Verdict::kPass, Cat("caught a trial ioctl, attached by ", method,
                                      passed_over.empty() ? "" : Cat(" (", passed_over, ")"))};
  Judgement uprobes = probes.Or("module loads can be recorded");
  if (!trial.ok()) {
    const bool has_cause = btf.verdict == Verdict::kFail || privileges.verdict == Verdict::kFail;
    hooks = {Verdict::kFail, Message(trial.status()),
             has_cause ? "mend the failure above"
                       : "let bpf() through seccomp, AppArmor and SELinux; if it is, report the "
                         "output of `NVTAP_BPF_LOG=1 nvtap doctor`"};
    uprobes = {Verdict::kUnknown, "no capture could be made", "mend the hooks"};
  }
  return {{{"kernel", CheckKernel()},
           {"btf", btf},
           {"privileges", privileges},
           {"hooks", hooks},
           {"uprobes", uprobes},
           {"sandbox", sandbox},
           {"driver", CheckDriver(loaded, stand_in.has_value())},
           {"tables", CheckTables(catalog, driver.empty() ? loaded.version : driver)},
           {"libcuda", CheckLibcuda(host, loaded.version)},
           {"xids", xids}},
          method};
}

}  // namespace nvtap
