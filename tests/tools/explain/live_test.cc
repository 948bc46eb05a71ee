#include <elf.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "tests/support/container.h"
#include "tests/support/fixtures.h"
#include "tests/tools/explain/explained.h"

namespace nvtap {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ContainsRegex;
using testing::Each;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Le;
using testing::Matches;
using testing::Not;
using testing::SizeIs;
using testing::StartsWith;
using testing::Value;

TEST(Explain, FindsNothingInAHealthyRun) {
  for (const std::string& version : LibcudaVersions()) {
    const Outcome run =
        RunCommand(UnderLibcuda(version) + Nvtap({"explain", "--"}) +
                   Workload({"context", "alloc:64M", "managed:2M", "module", "launch"}));
    EXPECT_EQ(run.status, 0) << version << run.out << run;
    EXPECT_THAT(run.out,
                ContainsRegex("No findings in [0-9]+ calls.* [1-9] failed and did no harm"));
  }
}

TEST(Explain, NamesTheFailureThatMatteredWithWhatWasFree) {
  const ScratchDir dir;
  const std::string trace = dir.Path("run.pcapng");
  const Outcome run = RunCommand(UnderLibcuda() + Nvtap({"explain", "--json", "-w", trace, "--"}) +
                                 Workload({"context", "alloc:4G", "meminfo", "alloc:30G"}));
  const std::vector<Json> findings = FindingsOf(run);
  ASSERT_THAT(findings, SizeIs(1));
  const Json& failed = findings[0];
  EXPECT_EQ(failed["kind"], "failed");
  EXPECT_EQ(failed["function"], "cuMemAlloc");
  EXPECT_EQ(failed["result"], "CUDA_ERROR_OUT_OF_MEMORY");
  EXPECT_EQ(failed["status"], "NV_ERR_NO_MEMORY");
  EXPECT_THAT(failed["message"],
              ContainsRegex("cuMemAlloc of 30 GiB failed: out of memory; [0-9.]+ GiB were free"));
  EXPECT_THAT(run.err, HasSubstr(Cat("\"free\":", failed["free_bytes"], ",")));
  // The return probe on cuMemAlloc has taken its return address off the stack.
  EXPECT_THAT(Frames(failed, "function"),
              AllOf(Contains("cuMemAlloc_v2"), Contains(StartsWith("nvtap::RunScript(")),
                    Contains("main")));
  for (const char* shards : {"1", "3"}) {
    EXPECT_EQ(RunCommand(Nvtap({"explain", "--json", "--shards", shards, trace})).out, run.out);
  }
}

// The GPU has 24 GiB, and the job holds 4 of them and a context.
TEST(Explain, CountsAsFreeWhatAPoolTookBeforeItWasRefused) {
  EXPECT_THAT(
      Column(FindingsOf(RunCommand(UnderLibcuda() + Explain(Job({"overdraw_pool"})))), "message"),
      ElementsAre("cuMemAllocAsync of 40 GiB failed: out of memory; 19.9 GiB were free."));
}

TEST(Explain, FindsAFailureInATraceWithoutCudaCalls) {
  const ScratchDir dir;
  const std::string trace = dir.Path("run.pcapng");
  RunCommand(UnderLibcuda(LibcudaVersions().front(),
                          {"--fail", "KEPLER_CHANNEL_GROUP_A=NV_ERR_INVALID_STATE"}) +
             Nvtap({"record", "-w", trace, "--"}) + Workload({"context"}));
  const std::vector<Json> findings = FindingsOf(RunCommand(Nvtap({"explain", "--json", trace})));
  EXPECT_THAT(Column(findings, "name"), ElementsAre("KEPLER_CHANNEL_GROUP_A"));
  EXPECT_THAT(Column(findings, "status"), ElementsAre("NV_ERR_INVALID_STATE"));
}

// libcuda compares the versions itself, and NVML has the driver do it.
TEST(Explain, NamesBothVersionsOfAMismatchInAPlainRecording) {
  const std::string library = DebianLibcudaVersion();
  const std::string module = LibcudaVersions().front();
  const Command older = {"env", "LD_LIBRARY_PATH=" + NvidiaFolder(library)};
  for (const Command& job : {Workload({"context"}), {NvidiaFolder(library) + "/nvidia-smi"}}) {
    const ScratchDir dir;
    const std::string trace = dir.Path("run.pcapng");
    RunCommand(UnderLibcuda(module) + Nvtap({"record", "-w", trace, "--"}) + older + job);
    EXPECT_THAT(Column(FindingsOf(RunCommand(Nvtap({"explain", "--json", trace}))), "message"),
                ElementsAre(HasSubstr(
                    Cat("library has version ", library, ", but the kernel module has ", module))));
  }
  const Outcome newer =
      RunCommand(UnderLibcuda(library) + Nvtap({"explain", "--json", "--"}) +
                 Command{"env", "LD_LIBRARY_PATH=" + NvidiaFolder(module)} + Workload({"context"}));
  EXPECT_THAT(FindingsOf(newer), IsEmpty()) << "a forward-compatible libcuda";
}

TEST(Explain, FindsAForkedWorkerThatNeverReachesTheDriver) {
  const std::vector<Json> findings =
      FindingsOf(RunCommand(UnderLibcuda() + Explain(Job({"fork"}))));
  ASSERT_THAT(Column(findings, "result"), ElementsAre("CUDA_ERROR_NOT_INITIALIZED"));
  EXPECT_THAT(findings[0]["advice"], HasSubstr("forked"));
}

TEST(Explain, PrefersTheDriversReasonToAVagueResult) {
  const auto message_with = [](const std::string& failure) {
    const Command stand_in = UnderLibcuda(LibcudaVersions().front(), {"--fail", failure});
    return Column(FindingsOf(RunCommand(stand_in + Explain(Workload({"context"})))), "message");
  };
  EXPECT_THAT(message_with("UVM_REGISTER_GPU=NV_ERR_INVALID_STATE"),
              ElementsAre("cuInit failed: invalid state."));
  EXPECT_THAT(message_with("NV01_MEMORY_SYSTEM=NV_ERR_NO_MEMORY"),
              ElementsAre("cuCtxCreate failed to allocate 48 MiB: out of host memory."));
  EXPECT_THAT(message_with("NV20_SUBDEVICE_0=NV_ERR_INVALID_STATE"),
              ElementsAre("cuInit failed: invalid state."));
  EXPECT_THAT(message_with("UVM_REGISTER_GPU=NV_ERR_NOT_SUPPORTED"),
              ElementsAre("cuInit failed: not supported."));
  EXPECT_THAT(message_with("UVM_MM_INITIALIZE=EMFILE"),
              ElementsAre(HasSubstr("too many open files")));
  EXPECT_THAT(message_with("UVM_REGISTER_GPU=NV_ERR_NVLINK_FABRIC_NOT_READY"),
              ElementsAre("cuInit failed: the NVLink fabric is not ready."));
  EXPECT_THAT(message_with("NV01_MEMORY_SYSTEM_OS_DESCRIPTOR=NV_ERR_INVALID_ADDRESS"),
              ElementsAre(HasSubstr(": Linux refused to pin the memory.")));
}

// It takes both kinds from the heap.
TEST(Explain, TellsHostMemoryFromVideoMemoryWithAnOldLibcuda) {
  const Outcome traced = RunCommand(UnderLibcuda(DebianLibcudaVersion()) +
                                    Nvtap({"trace", "-v", "--"}) + Workload({"context"}));
  std::vector<std::string_view> allocations = Split(traced.out, '\n');
  std::erase_if(allocations, [](auto line) { return !Value(line, HasSubstr("VID_HEAP_CONTROL")); });
  const auto message_with = [&](const char* location) {
    const auto call = std::ranges::find_if(
        allocations,
        Matches(AllOf(HasSubstr(Cat("LOCATION:", location)), Not(HasSubstr("|VIRTUAL")))));
    const std::string failure =
        Cat("NV_ESC_RM_VID_HEAP_CONTROL@", call - allocations.begin() + 1, "+=NV_ERR_NO_MEMORY");
    const Command stand_in = UnderLibcuda(DebianLibcudaVersion(), {"--fail", failure});
    return Column(FindingsOf(RunCommand(stand_in + Explain(Workload({"context"})))), "message");
  };
  EXPECT_THAT(message_with("PCI"), ElementsAre(HasSubstr(": out of host memory.")));
  EXPECT_THAT(message_with("VIDMEM"), ElementsAre(HasSubstr(": out of memory")));
}

TEST(Explain, BlamesNoProbeIfEveryGpuIsHidden) {
  for (const std::string& version : LibcudaVersions()) {
    const Command job = Command{"env", "CUDA_VISIBLE_DEVICES=7"} + Workload({"context"});
    EXPECT_THAT(Column(FindingsOf(RunCommand(UnderLibcuda(version) + Explain(job))), "message"),
                ElementsAre("cuInit failed: no such GPU is visible to the process."));
  }
}

std::string TextAbout(const char* job, const Command& options = {}) {
  return RunCommand(UnderLibcuda() + Nvtap({"explain"}) + options + Command{"--"} + Job({job})).out;
}

TEST(Explain, SaysWhatItDidNotWatchOfAProcessThatFailed) {
  EXPECT_THAT(TextAbout("misshape"),
              HasSubstr("failed, though, and the trace has none of its calls to launch or copy"));
  EXPECT_THAT(TextAbout("misshape", {"--api-launches"}),
              HasSubstr("cuLaunchKernel failed: invalid value."));
  EXPECT_THAT(TextAbout("give_up", {"--api-launches"}),
              AllOf(HasSubstr("No findings"), Not(HasSubstr("--api-launches")),
                    HasSubstr("failed, though, and no recorded call says why.")));
}

TEST(Explain, AsksForNoCudaCallsOfAProgramThatMakesNone) {
  const std::string driver = DebianLibcudaVersion();
  EXPECT_THAT(RunCommand(UnderLibcuda(driver) +
                         Nvtap({"explain", "--", NvidiaFolder(driver) + "/nvidia-smi", "-i", "5"}))
                  .out,
              testing::EndsWith("failed, though, and no recorded call says why.\n"));
}

TEST(Explain, MentionsACrashThatNoCallExplains) {
  EXPECT_THAT(TextAbout("crash_elsewhere"),
              HasSubstr("died of SIGSEGV, though, and the trace has none"));
  EXPECT_THAT(TextAbout("crash_elsewhere", {"--api-launches"}),
              HasSubstr("died of SIGSEGV, though, and no recorded"));
}

TEST(Explain, MentionsEachSignalButARequestToStop) {
  const auto text_after = [](const char* signal) {
    return RunCommand(UnderLibcuda() + Nvtap({"explain", "--"}) + Job({"die", signal})).out;
  };
  EXPECT_THAT(text_after("SIGKILL"), HasSubstr("died of SIGKILL, though; `dmesg` says"));
  EXPECT_THAT(text_after("SIGSYS"), HasSubstr("died of SIGSYS, though."));
  EXPECT_THAT(text_after("SIGFPE"), HasSubstr("died of SIGFPE, though, and the trace has none"));
  EXPECT_THAT(text_after("SIGTERM"), AllOf(HasSubstr("No findings"), Not(HasSubstr("though"))));
}

TEST(Explain, NamesFailuresOfWhichTheDriverKnowsNothing) {
  const auto findings_of = [](const char* job) {
    return Column(FindingsOf(RunCommand(UnderLibcuda() + Explain(Job({job})))), "message");
  };
  EXPECT_THAT(findings_of("crash"),
              ElementsAre("cuMemAlloc failed: the process crashed during the call."));
  EXPECT_THAT(
      findings_of("cramp"),
      ElementsAre(HasSubstr("8 GiB failed: out of memory, although the driver refused nothing")));
  EXPECT_THAT(findings_of("need_jit"), ElementsAre(HasSubstr("libcuda is told not to compile")));
  EXPECT_THAT(findings_of("ask_new_ptx_for_managed_variable"),
              ElementsAre(StartsWith("cuLibraryGetManaged failed: the program was built with a "
                                     "newer CUDA")));
  EXPECT_THAT(findings_of("free_twice"),
              ElementsAre("cuMemFree failed: that is not a live allocation."));
}

// It answers as if the name were wrong.
TEST(Explain, SaysThatAnOldLibcudaMayNotHaveLoadedAModule) {
  const Command job = Job({"ask_new_ptx_for_managed_variable"});
  EXPECT_THAT(Column(FindingsOf(RunCommand(UnderLibcuda(DebianLibcudaVersion()) + Explain(job))),
                     "message"),
              ElementsAre(HasSubstr("of that name, or libcuda could not load the module")));
}

TEST(Explain, NamesMistakesInSettingUpALaunch) {
  const std::pair<const char*, const char*> kCases[] = {
      {"pick_absent_gpu", "cuDeviceGet failed: no such GPU is visible to the process."},
      {"ask_for_absent_variable", "cuModuleGetGlobal failed: there is no variable of that name."},
      {"ask_for_too_much_shared_memory", "cuFuncSetAttribute failed: invalid value."},
      {"record_foreign_event", "cuEventRecord failed: invalid handle."},
      {"leave_capture_unjoined", "cuStreamEndCapture failed: stream capture unjoined."}};
  for (const auto& [job, message] : kCases) {
    const Outcome run = RunCommand(
        UnderLibcuda() + Nvtap({"explain", "--json", "--api-launches", "--"}) + Job({job}));
    EXPECT_THAT(Column(FindingsOf(run), "message"), ElementsAre(message));
  }
}

TEST(Explain, HasTheStackOfAFailureAfterMoreAllocationsThanItCanUnwind) {
  const std::vector<Json> failed =
      Where(FindingsOf(RunCommand(UnderLibcuda() + Explain(Job({"gorge"})))), "kind", "failed");
  ASSERT_THAT(failed, SizeIs(1));
  EXPECT_THAT(JobFrames(failed[0]), Contains(JobFrame("gorge", "# gorges")));
}

TEST(Explain, FindsAModuleForAnotherGpu) {
  const std::vector<Json> findings = FindingsOf(RunCommand(
      UnderLibcuda() + Explain(Workload({"context", "load-path:" + FixturePath("sm100.cubin")}))));
  ASSERT_THAT(Column(findings, "kind"), ElementsAre("no-kernel-image"));
  EXPECT_THAT(
      findings[0]["message"],
      HasSubstr("sm100.cubin has no code for this GPU, which is sm_89: it was built for sm_100."));
}

TEST(Explain, FindsACubinForAnotherGpuWhateverLibcudaCallsIt) {
  const ScratchDir dir;
  std::string cubin = Fixture("cuda12.cubin");
  cubin[offsetof(Elf64_Ehdr, e_flags)] = 90;
  const std::string path = dir.Write("sm90.cubin", cubin);
  for (const std::string& version : LibcudaVersions()) {
    for (const Command& job :
         {Workload({"context", "load-path:" + path}), Job({"ask_for_code", path, "0"})}) {
      EXPECT_THAT(Column(FindingsOf(RunCommand(UnderLibcuda(version) + Explain(job))), "message"),
                  ElementsAre(HasSubstr("which is sm_89: it was built for sm_90.")))
          << version << " " << job[0];
    }
  }
}

TEST(Explain, BlamesOnlyTheMissingCodeThatAJobCouldNotDoWithout) {
  std::string images;
  const auto add = [&](const char* name) {
    const std::string offset = Cat(images.size());
    images += Fixture(name);
    return offset;
  };
  const std::string fit = add("cuda12.cubin");
  const std::string sm100 = add("sm100.cubin");
  const std::string sm90a = add("sm90a.cubin");
  const ScratchDir dir;
  const Command job = Job({"ask_for_code", dir.Write("library", images)});
  const auto lacking = [&](const Command& order) {
    return Column(FindingsOf(RunCommand(UnderLibcuda() + Explain(job + order))), "archs.0");
  };
  EXPECT_THAT(lacking({sm100, sm90a, fit}), IsEmpty());
  EXPECT_THAT(lacking({sm100, fit, sm90a}), ElementsAre("sm_90a"));
  EXPECT_THAT(lacking({sm90a, fit, sm100}), ElementsAre("sm_100"));
}

// The fixture's entries are a cubin and PTX for sm_89, and then a cubin for sm_90a.
TEST(Explain, BlamesADeviceLinkedModuleOnlyIfLibcudaCannotLinkItAnew) {
  const std::string whole = Fixture("plain.fatbin");
  const ScratchDir dir;
  const auto* entry = AsBytes(whole).data() + 16;
  const uint64_t size = Load<uint32_t>(entry + 4) + Load<uint64_t>(entry + 8);
  const std::string cubin_alone =
      dir.Write("linked", Cat(whole.substr(0, 8), AsText(BytesOf(size)), whole.substr(16, size)));
  const auto kinds_with = [&](const std::string& part) {
    return Column(
        FindingsOf(RunCommand(UnderLibcuda(LibcudaVersions().front(), {"--gpu-model", "gb202"}) +
                              Explain(Job({"relink", cubin_alone, part})))),
        "kind");
  };
  EXPECT_THAT(kinds_with(FixturePath("plain.fatbin")), IsEmpty());
  EXPECT_THAT(kinds_with(cubin_alone), ElementsAre("no-kernel-image", "failed"));
}

TEST(Explain, NamesAGpuThatCannotBeOpened) {
  const std::vector<Json> findings = FindingsOf(
      RunCommand(UnderLibcuda(DebianLibcudaVersion(), {"--fail", "open@2+=EIO"}) +
                 Explain({"sh", "-c", NvidiaFolder(DebianLibcudaVersion()) + "/nvidia-smi >&2"})));
  EXPECT_THAT(Column(findings, "message"), ElementsAre(StartsWith("Opening /dev/nvidia0 failed")));
}

TEST(Explain, NamesTheWorkerThatKeepsItsParentsMemory) {
  const TestNode node;
  const ScratchDir dir;
  Child shell(
      On(node) +
      Command{"sh", "-c", R"(until [ -e "$0" ]; do sleep 0.1; done; "$@")", dir.Path("go")} +
      Explain(Job({"orphan", "20"})));
  const Child top(node.Enter() +
                  Nvtap({"top", "--batch", "--interval", "200ms", "--pid", Cat(shell.pid())}));
  ASSERT_TRUE(WaitUntil([&] { return !top.out().empty(); })) << top.err();
  dir.Write("go", "");
  const Outcome run = shell.Wait();
  const std::vector<Json> findings = FindingsOf(run);
  ASSERT_THAT(Column(findings, "kind"), ElementsAre("orphaned-memory"));
  const Json& left = findings[0];
  EXPECT_THAT(run.err, HasSubstr(Cat("forked ", left["pid"], " ", left["holder_pids.0"], "\n")));
  EXPECT_THAT(left.Number("bytes"), AllOf(Ge(4 * kGiB), Le(5 * kGiB)));
  const testing::Matcher<std::string> row = ContainsRegex(
      Cat(left["holder_pids.0"], " python3 \\(from ", left["pid"], "\\) +0 +1 +4\\..G"));
  EXPECT_TRUE(WaitUntil([&] { return row.Matches(top.out()); })) << top.out() << top.err();
  kill(static_cast<pid_t>(left.Number("holder_pids.0")), SIGKILL);
}

TEST(Explain, FindsWhoMakesMemoryGrowAndExportsItByStack) {
  const ScratchDir dir;
  const std::string trace = dir.Path("run.pcapng");
  const std::vector<Json> findings = FindingsOf(
      RunCommand(UnderLibcuda() + Nvtap({"explain", "--json", "-w", trace, "--"}) + Job({"leak"})));
  ASSERT_THAT(Column(findings, "kind"), ElementsAre("growing-memory"));
  EXPECT_EQ(findings[0].Number("bytes"), 30 * 8 << 20);
  EXPECT_THAT(JobFrames(findings[0]), Contains(JobFrame("leak", "# leaks")));

  const std::string folded =
      RunCommand(Nvtap({"export", trace, "--format", "folded", "-o", "-"})).out;
  EXPECT_THAT(Split(folded, '\n'),
              Contains(ContainsRegex(
                  Cat(";video;.*;leak [^;]*;allocate .*;cuMemAlloc_v2;.* ", 30 * 8 << 20, "$"))));
}

TEST(Stacks, AreAddedToAllocationsAndFailedCalls) {
  const ScratchDir dir;
  const std::string trace = dir.Path("run.pcapng");
  RunCommand(UnderLibcuda() + Nvtap({"record", "--stacks", "-w", trace, "--"}) + Job({"exhaust"}));
  const std::vector<Json> made = Where(
      JsonLines(RunCommand(Nvtap({"read", "--ops", "--json", trace})).out), "op", "memory.alloc");
  ASSERT_THAT(Where(made, "size", Cat(kGiB)), SizeIs(1));
  EXPECT_EQ(JobFrames(Where(made, "size", Cat(kGiB))[0]), FramesOfExhaust());
  EXPECT_THAT(Column(made, "stack.0.library"), Each("libc.so.6"));
  const std::vector<Json> failed =
      Where(JsonLines(RunCommand(Nvtap({"read", "--filter", "failed", "--json", trace})).out),
            "status", "NV_ERR_NO_MEMORY");
  ASSERT_THAT(failed, Not(IsEmpty()));
  EXPECT_EQ(JobFrames(failed[0]), FramesOfExhaust());
  // Each thread's stack ends with its environment.
  EXPECT_THAT(Contents(trace), Not(HasSubstr("LD_LIBRARY_PATH=")));
}

TEST(Stacks, KeepTheLineOfCodeThatWasFreed) { ExpectTheLineOfFreedCode(Job({"forget"})); }

TEST(Top, TakesEarlierMemoryFromNvml) {
  const TestNode node(Cgroups::kV2, {}, DebianLibcudaVersion());
  const ScratchDir dir;
  const Child job(On(node) + Workload({"context", "alloc:6G", "wait:" + dir.Path("never")}));
  const std::string pid = Cat(job.pid());
  ASSERT_TRUE(WaitUntil([&] { return job.out().find("\"wait\"") != std::string::npos; }))
      << job.err();
  const Child top(On(node) + Nvtap({"top", "--batch", "--interval", "200ms", "--pid", pid}));
  const testing::Matcher<std::string> row =
      ContainsRegex(pid + " nvtap-workload +0 +0\\? +6\\..G ");
  EXPECT_TRUE(WaitUntil([&] { return row.Matches(top.out()); })) << top.out() << top.err();
}

TEST(Totals, CountCudaCallsCopiesAndLoadsAndDiffComparesThem) {
  const ScratchDir dir;
  const auto record = [&](const char* name, const char* fixture, const Command& options) {
    RunCommand(UnderLibcuda(LibcudaVersions().front(), options) +
               Nvtap({"record", "--api-launches", "-w", dir.Path(name), "--"}) +
               Workload({"context", "load-path:" + FixturePath(fixture), "copy:3M"}));
    return dir.Path(name);
  };
  const std::string a = record("a", "cuda12.cubin", {});
  const std::string b = record("b", "cuda12.ptx", {"--hang", "UVM_REGISTER_GPU=1"});
  const std::string text = RunCommand(Nvtap({"read", "--summary", a})).out;
  EXPECT_THAT(text, ContainsRegex(" 1 +0 [^\n]* cuCtxCreate\n"));
  EXPECT_THAT(text, ContainsRegex(" 3MiB  host-to-device\n"));
  EXPECT_THAT(text, ContainsRegex(" 3MiB  device-to-host\n"));
  EXPECT_THAT(text, ContainsRegex(" 1 +0 [^\n]*/cuda12.cubin\n"));

  const std::vector<Json> lines = JsonLines(RunCommand(Nvtap({"diff", "--json", a, b})).out);
  EXPECT_THAT(Column(Where(lines, "type", "module_difference"), "sha256"),
              ElementsAre(Sha256Sum(Fixture("cuda12.cubin")), Sha256Sum(Fixture("cuda12.ptx"))));
  EXPECT_THAT(lines.back()["times"], HasSubstr("\"UVM_REGISTER_GPU\""));
}

}  // namespace

}  // namespace nvtap
