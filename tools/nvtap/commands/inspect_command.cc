#include "tools/nvtap/commands/inspect_command.h"

#include "capture/confined_parser.h"
#include "host/audit/container_audit.h"
#include "host/audit/embedded.h"
#include "host/audit/report.h"
#include "host/containers/container_id.h"
#include "host/proc/proc_folder.h"
#include "host/sandbox/bounded_child.h"
#include "tools/nvtap/cli/console.h"
#include "tools/nvtap/cli/shared_flags.h"

namespace nvtap {
namespace {

constexpr char kInspectExamples[] = R"(Examples:
  nvtap inspect                          the node, and every container that has to do with GPUs
  nvtap inspect 4242 --json              the container of a process
  nvtap inspect trainer --cuda           also ask the container's own libcuda

Exit status: 0 no check failed, 1 some check failed, 2 error.)";

constexpr char kErrorMark = '!';

absl::StatusOr<Advisories> LoadAdvisories(const std::string& path) {
  if (path.empty()) return ParseAdvisories(EmbeddedAdvisories());
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  const absl::StatusOr<Advisories> advisories = ParseAdvisories(text);
  return advisories.ok() ? advisories : Error(Printable(path), ", ", advisories.status().message());
}

// Whatever touches a container's files runs in a child, since they may never answer.
absl::StatusOr<std::string> Bounded(int seconds,
                                    const std::function<absl::StatusOr<std::string>()>& work) {
  absl::StatusOr<std::string> answer = RunInChild(seconds, [&](int out) {
    const absl::StatusOr<std::string> text = work();
    std::ignore = WriteAll(out, AsBytes(text.ok() ? *text : kErrorMark + Message(text.status())));
  });
  if (answer.ok() && answer->starts_with(kErrorMark)) return Error(answer->substr(1));
  return answer;
}

class Inspection {
 public:
  Inspection(const InspectCommand& command, const Host& host)
      : command_(command), host_(host), node_(ReadNodeFacts(host.root(), host.root_path())) {}

  absl::StatusOr<int> Run(const Advisories& advisories) {
    if (command_.target.empty()) {
      const Report report{.node = node_, .checks = AuditNode(host_.root(), node_, advisories)};
      RETURN_IF_ERROR(Show(Pack(report)));
    }
    ASSIGN_OR_RETURN(const std::string pids,
                     Bounded(command_.timeout_seconds, [&] { return FindTargets(); }));
    for (const std::string_view pid : Split(pids)) {
      RETURN_IF_ERROR(Inspect(ParseNumber(pid).value_or(0)));
    }
    RETURN_IF_ERROR(Print(command_.json ? TallyAsJson(tally_) : TallyAsText(tally_)));
    return tally_.Of(Verdict::kFail) > 0 ? 1 : 0;
  }

 private:
  // Process ids, with blanks between them.
  absl::StatusOr<std::string> FindTargets() const {
    const std::string& target = command_.target;
    std::string pids;
    if (target.empty()) {
      for (const uint32_t pid : host_.ListInitPids()) pids += Cat(pid, " ");
      return pids;
    }
    const bool is_number = target.find_first_not_of("0123456789") == std::string::npos;
    if (is_number && host_.root().Stat("/proc/" + target)) return target;
    const absl::StatusOr<Container> container = host_.FindContainer(target);
    if (container.ok()) return Cat(container->init_pid);
    return Error(is_number ? Cat("there is no process ", target, ", and ") : "",
                 container.status().message());
  }

  absl::Status Inspect(uint32_t pid) {
    const bool is_whole_node = command_.target.empty();
    const int seconds = command_.timeout_seconds + (command_.cuda ? kCudaTimeoutSeconds : 0);
    const auto packed = Bounded(seconds, [&]() -> absl::StatusOr<std::string> {
      ASSIGN_OR_RETURN(GpuAccess access, ObserveGpuAccess(host_, node_, pid));
      const GpuSets sets = CompareGpus(node_, access);
      if (is_whole_node && !InvolvesGpus(access, sets)) return "";
      if (command_.cuda) access.cuda = AskCuda(host_, pid);
      return Pack({node_, pid, &access, &sets, AuditContainer(node_, access, sets)});
    });
    if (packed.ok()) return Show(*packed);
    if (!is_whole_node) {
      return Error("cannot inspect process ", pid, ": ", Printable(Message(packed.status())));
    }
    if (!host_.root().Stat(Cat("/proc/", pid))) return absl::OkStatus();  // It has ended.
    const Judgement judgement{Verdict::kUnknown, Message(packed.status()),
                              "run nvtap as root; look for a hung process or file system there"};
    // Its cgroup, which it cannot make hang, still says which container it is.
    const CgroupPaths cgroups =
        ParseCgroupPaths(host_.root().Read(ProcFolder(host_.root(), pid) + "/cgroup").value_or(""));
    GpuAccess unread;
    unread.container = IdentifyContainer({cgroups, cgroups}, {});
    return Show(Pack({node_, pid, &unread, nullptr, {{"inspection", judgement}}}));
  }

  // A line with a digit for each verdict, and then the output.
  std::string Pack(const Report& report) const {
    std::string packed;
    for (const Check& check : report.checks)
      packed += Cat(static_cast<int>(check.judgement.verdict));
    return Cat(packed, "\n", command_.json ? ReportAsJson(report) : ReportAsText(report));
  }

  // Nothing at all stands for a container that was passed over.
  absl::Status Show(std::string_view packed) {
    if (packed.empty()) ++tally_.passed_over;
    for (const char digit : TakeUntil(packed, '\n')) ++tally_.verdicts.at(digit - '0');
    return Print(packed);
  }

  const InspectCommand& command_;
  const Host& host_;
  const NodeFacts node_;
  Tally tally_;
};

absl::StatusOr<int> Inspect(const InspectCommand& command) {
  ASSIGN_OR_RETURN(const Advisories advisories, LoadAdvisories(command.advisories));
  ASSIGN_OR_RETURN(const Host host, Host::Open(command.host_root));
  // Without a sandbox the engines' files would read as empty, and the verdicts would be wrong.
  RETURN_IF_ERROR(ConfinedParser::Start());
  RETURN_IF_ERROR(CheckSandboxes());
  return Inspection(command, host).Run(advisories);
}

}  // namespace

int RunInspect(const InspectCommand& command) {
  const absl::StatusOr<int> status = Inspect(command);
  return status.ok() ? *status : ExitStatusOf(status.status());
}

void AddInspectCommand(Command program) {
  const auto options = std::make_shared<InspectCommand>();
  const Command inspect = program.Add("inspect", "Audit GPU isolation", kInspectExamples);
  inspect.Argument("TARGET", options->target, "A process id, or a container's id or name");
  AddJsonFlag(inspect, options->json);
  inspect.Switch("--cuda", options->cuda, "Run libcuda there, with the container's privileges");
  inspect.Option("--host-root", "DIR", options->host_root,
                 "Where the host's root folder is mounted");
  inspect.Option("--advisories", "FILE", options->advisories,
                 "Use this list, not the built-in one");
  inspect
      .Option("--timeout", "SECONDS", options->timeout_seconds, "For each container (default 30)")
      .Between(1, 3600);
  inspect.Runs([options] { return RunInspect(*options); });
}

}  // namespace nvtap
