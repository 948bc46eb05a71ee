#include <gmock/gmock.h>

#include "tests/capture/live.h"
#include "tests/support/standin.h"
#include "tests/support/users.h"

namespace nvtap {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

class Report {
 public:
  explicit Report(const Command& doctor) : outcome_(RunCommand(doctor + Command{"--json"})) {
    for (const Json& check : Where(JsonLines(outcome_.out), "type", "check")) {
      EXPECT_EQ(check["remedy"] == "null", check["verdict"] == "pass") << check;
    }
  }

  int status() const { return outcome_.status; }
  Json summary() const { return Where(JsonLines(outcome_.out), "type", "summary").at(0); }
  // "VERDICT: REASON; REMEDY"
  std::string operator[](std::string_view name) const {
    const Json check = Where(JsonLines(outcome_.out), "check", name).at(0);
    return Cat(check["verdict"], ": ", check["reason"], "; ", check["remedy"]);
  }

 private:
  Outcome outcome_;
};

// The start of a command line to which `folder` looks empty.
Command Hiding(const std::string& folder) {
  return {"unshare", "--mount", "sh", "-c", R"(mount -t tmpfs tmpfs "$0" && exec "$@")", folder};
}

TEST(Doctor, PassesWhereACaptureWorksAndNamesItsMethod) {
  const Report report(UnderLibcuda() + Nvtap({"doctor"}));
  EXPECT_EQ(report.status(), 0);
  for (const char* check : {"kernel", "btf", "privileges", "hooks", "uprobes", "sandbox"}) {
    EXPECT_THAT(report[check], testing::StartsWith("pass")) << check;
  }
  const std::string release = RunCommand({"uname", "-r"}).out;
  EXPECT_THAT(report["kernel"], HasSubstr(release.substr(0, release.size() - 1)));
  EXPECT_THAT(report["driver"], HasSubstr("pass: the stand-in for " + LibcudaVersions().front()));
  EXPECT_THAT(report["tables"], HasSubstr("pass: exact"));
  EXPECT_THAT(report["libcuda"], HasSubstr("pass: " + NvidiaFolder(LibcudaVersions().front())));
  std::string cheapest;
  for (const char* method : {"tracepoint", "kprobe", "fentry"}) {
    const Command trace = Nvtap({"trace", "--no-modules", "--attach", method, "--", "true"});
    if (RunCommand(UnderStandIn() + trace).status == 0) cheapest = method;
  }
  EXPECT_EQ(report.summary()["attach"], cheapest);
  EXPECT_EQ(report.summary()["fail"], "0");
}

TEST(Doctor, TellsAnOrdinaryUserWhatIsMissing) {
  const PublicDir dir;
  const Command doctor = {dir.Copy(BuildPath("bin/nvtap")), "doctor"};
  const Report none(UnderStandIn() + AsUser(4321) + doctor);
  EXPECT_EQ(none.status(), 1);
  EXPECT_THAT(none["privileges"], ContainsRegex("^fail.*CAP_BPF and CAP_PERFMON"));
  EXPECT_THAT(none["hooks"], testing::StartsWith("fail"));
  EXPECT_THAT(none["uprobes"], testing::StartsWith("unknown"));
  EXPECT_EQ(none.summary()["attach"], "null");

  const Outcome text = RunCommand(UnderStandIn() + AsUser(4321, {"bpf", "perfmon"}) + doctor);
  EXPECT_EQ(text.status, 0) << text;
  EXPECT_THAT(text.out, ContainsRegex("warn +privileges [^\n]*\n +remedy: add CAP_SYS_PTRACE"));
  EXPECT_THAT(text.out, ContainsRegex("pass +hooks [^\n]*attached by"));
}

TEST(Doctor, FailsWithoutBtfOrADriver) {
  const Report report(Hiding("/sys/kernel/btf") + Hiding("/sys/module") + Nvtap({"doctor"}));
  EXPECT_EQ(report.status(), 1);
  EXPECT_THAT(report["btf"], ContainsRegex("^fail.*CONFIG_DEBUG_INFO_BTF"));
  EXPECT_THAT(report["hooks"], testing::StartsWith("fail"));
  EXPECT_THAT(report["driver"], ContainsRegex("^fail.*nvidia-smi"));
  EXPECT_THAT(report["tables"], testing::StartsWith("unknown"));
}

TEST(Doctor, FailsWhereParsersCannotBeConfined) {
  const Command refuse_seccomp = {"strace", "-fqqo/dev/null", "--seccomp-bpf", "--trace=seccomp",
                                  "--inject=seccomp:error=EINVAL"};
  EXPECT_THAT(Report(UnderStandIn() + refuse_seccomp + Nvtap({"doctor"}))["sandbox"],
              ContainsRegex("^fail: cannot confine.*CONFIG_SECCOMP_FILTER"));
}

TEST(Doctor, JudgesTablesAndLibcudaAgainstTheDriver) {
  const ScratchDir empty;
  const Command mismatched =
      UnderStandIn({"--driver", "580.126.09"}) +
      Command{"env", "LD_LIBRARY_PATH=" + NvidiaFolder(DebianLibcudaVersion())};
  const Report newer(mismatched + Nvtap({"doctor", "--driver", "999.1.2"}));
  EXPECT_EQ(newer.status(), 0);
  EXPECT_THAT(newer["tables"], ContainsRegex("^warn: 999.1.2.*inferred.*nvtap-defs-gen"));
  EXPECT_THAT(newer["libcuda"], ContainsRegex("^warn.*" + DebianLibcudaVersion() + ".*580.126.09"));

  const Report older(mismatched +
                     Nvtap({"doctor", "--driver", "470.82.01", "--host-root", empty.Path()}));
  EXPECT_EQ(older.status(), 1);
  EXPECT_THAT(older["tables"], ContainsRegex("^fail.*install driver 515"));
  EXPECT_THAT(older["libcuda"], testing::StartsWith("warn: none"));
}

}  // namespace
}  // namespace nvtap
