// What the probes leave in processes, and keep in use. Each test has a libcuda of its own, which no
// other capture probes.

#include <csignal>
#include <filesystem>

#include "capture/modules/probes/quiet_sites.h"
#include "tests/capture/live.h"
#include "tests/capture/modules/traced.h"

namespace nvtap {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

class Bystanders : public ::testing::Test {
 protected:
  ~Bystanders() override {
    run_.reset();
    EXPECT_TRUE(WaitUntil([&] { return rmdir(cgroup_.c_str()) == 0 || errno == ENOENT; }));
  }

  // In the script, `job NAME STEP...` starts a workload in the cgroup $cgroup, whose output goes to
  // the file NAME. `trace OPTION...` becomes nvtap.
  void Start(const std::string& script, const std::string& version = LibcudaVersions().front(),
             const Command& environment = {}) {
    scratch_.Write("lib/libcuda.so.1", Contents(NvidiaFolder(version) + "/libcuda.so.1"));
    scratch_.Write("cubin", Fixture("cuda12.cubin"));
    std::filesystem::create_directory(cgroup_);
    const std::string start = R"(cd "$0"; cgroup=$1 nvtap=$2 workload=$3 compiler=$4 lib=$0/lib
        job() {
          name=$1; shift
          LD_LIBRARY_PATH=$lib:$compiler sh -c 'echo $$ >"$0/cgroup.procs"; exec "$@"' \
              "$cgroup" "$workload" "$@" >"$name" &
        }
        await() { until "$@"; do sleep 0.05; done; }
        trace() { echo $$ >nvtap.pid; exec "$nvtap" trace --json "$@"; }
        )";
    run_.emplace(UnderStandIn({"--driver", version}) + Command{"env"} + environment +
                 Command{"sh", "-c", start + script, scratch_.Path(), cgroup_} + Nvtap({}) +
                 Workload() + Command{NvidiaFolder(version)});
    ASSERT_TRUE(WaitUntil([&] { return Has(run_->err(), "capturing"); })) << run_->err();
    scratch_.Write("capturing", "");
  }

  std::string Read(const std::string& name) const {
    return ReadFile(scratch_.Path(name)).value_or("");
  }
  bool Awaits(const std::string& job, const std::string& file) const {
    return WaitUntil([&] { return Has(Read(job), Cat(R"("file":")", file, "\"}\n")); });
  }
  std::string PidOf(const std::string& job) const { return JsonLines(Read(job)).at(0)["pid"]; }
  std::string MapsOf(const std::string& job) const {
    return Contents(Cat("/proc/", PidOf(job), "/maps"));
  }
  std::vector<Json> Stop() {
    kill(std::stoi(Read("nvtap.pid")), SIGTERM);
    return RecordsOf(run_->Wait());
  }

  const ScratchDir scratch_;
  const std::string cgroup_ = Cat(CgroupRoot(), "/nvtap-test-", getpid());
  std::optional<Child> run_;
};

class BystandersOfEach : public Bystanders, public ::testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(Libcuda, BystandersOfEach, ::testing::ValuesIn(LibcudaVersions()));

TEST_P(BystandersOfEach, GetNoMappingAndTheirLoadsNoResult) {
  const std::string ptx = scratch_.Write("linked.ptx", Fixture("cuda12.ptx"));
  scratch_.Write("text", PtxOfSize(200));
  Start(R"((await test -e capturing
            job tenant context load:text link:linked.ptx load-path:cubin unload load:cubin wait:end) &
           export LD_LIBRARY_PATH=$lib; trace --cgroup "$cgroup")",
        GetParam());
  ASSERT_TRUE(Awaits("tenant", "end")) << run_->err();
  EXPECT_THAT(MapsOf("tenant"), Not(HasSubstr("[uprobes")));
  const std::vector<Json> records = Stop();
  const std::vector<Json> loads = Loads(records);
  // The linker's output is not seen, but vouches for one cubin.
  ASSERT_THAT(Column(loads, "class"), ElementsAre("other", "jit", "shipped", "other"));
  EXPECT_EQ(loads[0]["sha256"], Sha256Sum(PtxOfSize(200)));
  EXPECT_EQ(loads[2]["sha256"], Sha256Sum(Fixture("cuda12.cubin")));
  EXPECT_EQ(loads[3]["sha256"], loads[2]["sha256"]);
  EXPECT_THAT(Column(loads, "result"), Each("null"));
  EXPECT_THAT(Column(Where(records, "op", "module.link"), "sha256"),
              ElementsAre(Sha256Sum(Contents(ptx))));
  EXPECT_THAT(Column(Where(records, "op", "module.unload"), "result"), ElementsAre("null"));
  EXPECT_THAT(ModuleHealth(records), IsEmpty());
}

TEST_F(Bystanders, LoadNothingByTryingAPathThatNamesNoFile) {
  scratch_.Write("notes", "no GPU code");
  scratch_.Write("job.py", R"(if True:
      import ctypes, os
      cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.byref(ctypes.c_void_p())
      cuda.cuInit(0)
      cuda.cuCtxCreate_v2(handle, 0, 0)
      cuda.cuModuleLoad(handle, b"missing")
      open("notes").close()
      for path in (b"missing", b"cubin", b"notes", b"missing"):
          cuda.cuModuleLoad(handle, path)
      os.write(1, b"done"))");
  Start(R"((await test -e capturing; workload=/usr/bin/python3; job tenant job.py) &
           export LD_LIBRARY_PATH=$lib; trace --cgroup "$cgroup")");
  ASSERT_TRUE(WaitUntil([&] { return Read("tenant") == "done"; })) << run_->err();
  EXPECT_THAT(Column(Loads(Stop()), "sha256"),
              ElementsAre(Sha256Sum(Fixture("cuda12.cubin")), "null"));
}

class BystandersWithout
    : public Bystanders,
      public ::testing::WithParamInterface<std::tuple<std::string, std::string>> {};
INSTANTIATE_TEST_SUITE_P(KernelFeature, BystandersWithout,
                         ::testing::Combine(::testing::Values("NOTHING", "SESSIONS", "MULTI"),
                                            ::testing::ValuesIn(LibcudaVersions())));

TEST_P(BystandersWithout, GetNoMappingBesideANamedProcess) {
  const auto& [feature, version] = GetParam();
  Start(R"(job other context wait:capturing load:cubin wait:end
           job named context wait:capturing load:cubin wait:end
           await grep -qs wait named; trace --pid $!)",
        version, {Cat("NVTAP_BPF_NO_", feature, "=1")});
  ASSERT_TRUE(Awaits("other", "end") && Awaits("named", "end")) << run_->err();
  EXPECT_THAT(MapsOf("other"), Not(HasSubstr("[uprobes")));
  EXPECT_THAT(MapsOf("named"), HasSubstr("[uprobes"));
  const std::vector<Json> loads = Loads(Stop());
  EXPECT_THAT(Column(loads, "pid"), ElementsAre(PidOf("named")));
  EXPECT_THAT(Column(loads, "result"), ElementsAre("0"));
}

// The probes reach the layer's file through the first job's mount, and the second job needs them.
TEST_F(Bystanders, CanUnmountAFinishedJobsFilesWhileAnotherUsesTheLayer) {
  Start(R"(mkdir empty first second
      for root in first second; do mount -t overlay overlay -o lowerdir=lib:empty $root; done
      (await test -e capturing
       lib=$PWD/first; job one context wait:end-one; one=$!
       await test -e probed
       lib=$PWD/second; job two context load:cubin wait:unmounted load:cubin; two=$!
       await grep -qs wait two; touch end-one; wait $one
       await umount first 2>/dev/null; touch unmounted; wait $two
       await umount second 2>/dev/null; echo free >done) &
      trace --cgroup "$cgroup")");
  ASSERT_TRUE(WaitUntil([&] { return Has(run_->out(), R"("type":"libcuda")"); })) << run_->err();
  scratch_.Write("probed", "");
  ASSERT_TRUE(WaitUntil([&] { return !Read("done").empty(); })) << Read("two");
  EXPECT_THAT(Column(Loads(Stop()), "pid"), ElementsAre(PidOf("two"), PidOf("two")));
}

// The image is larger than the ring that a capture starts with, and nvtap sleeps while it is
// copied.
TEST_F(Bystanders, ANodeGetsTheLargeRingOnlyWithItsFirstCudaProcess) {
  const std::string image = CubinOver(8 << 20);
  scratch_.Write("image", image);
  Start(R"((await test -e begin; job tenant context wait:stopped load:image wait:end) &
           export LD_LIBRARY_PATH=$lib; trace --cgroup "$cgroup" --ring-size 1MiB)");
  const pid_t nvtap = std::stoi(Read("nvtap.pid"));
  const auto resident_mib = [&] {
    return ParseNumber(Split(Contents(Cat("/proc/", nvtap, "/statm"))).at(1)).value_or(0) *
               getpagesize() >>
           20;
  };
  const uint64_t quiet_mib = resident_mib();
  scratch_.Write("begin", "");
  ASSERT_TRUE(WaitUntil([&] { return resident_mib() >= quiet_mib + 120; })) << quiet_mib;
  ASSERT_TRUE(Awaits("tenant", "stopped")) << run_->err();
  ASSERT_TRUE(WaitUntil([&] { return Has(run_->out(), R"("type":"libcuda")"); }));
  StopProcess(nvtap);
  scratch_.Write("stopped", "");
  EXPECT_TRUE(Awaits("tenant", "end"));
  kill(nvtap, SIGCONT);
  EXPECT_THAT(Column(Loads(Stop()), "sha256"), ElementsAre(Sha256Sum(image)));
}

// While nvtap sleeps, a neighbour loads more than the ring of images holds.
TEST_F(Bystanders, ANeighboursLargeLoadsLeaveRoomForAQuietContainersImage) {
  scratch_.Write("large", CubinOver(9 << 20));
  scratch_.Write("image", CubinOver(1 << 20));
  Start(R"((await test -e stopped
            "$workload" context $(yes load:large | head -n 15) >noisy
            job tenant context load:image wait:end; wait) &
           trace --pid $!)",
        LibcudaVersions().front(), {"LD_LIBRARY_PATH=" + scratch_.Path("lib")});
  const pid_t nvtap = std::stoi(Read("nvtap.pid"));
  StopProcess(nvtap);
  scratch_.Write("stopped", "");
  EXPECT_TRUE(Awaits("tenant", "end")) << Read("noisy");
  kill(nvtap, SIGCONT);
  const std::vector<Json> loads = Loads(Stop());
  EXPECT_THAT(Column(loads, "reason"), ::testing::Contains("overload"));
  EXPECT_THAT(Column(Where(loads, "pid", PidOf("tenant")), "sha256"),
              ElementsAre(Sha256Sum(CubinOver(1 << 20))));
}

std::vector<QuietSite> SitesIn(HostArch arch, const std::vector<uint8_t>& code) {
  return FindQuietSites(arch, code);
}

TEST(QuietSites, AreEmulatedInstructionsBeforeAnArgumentChanges) {
  // cmpl $1, 0(%rip); je; push %rbp
  EXPECT_THAT(SitesIn(HostArch::kX86, {0x83, 0x3d, 0, 0, 0, 0, 1, 0x74, 0x10, 0x55}),
              ElementsAre(QuietSite{7, true}));
  // push %rbp; mov %rsp, %rbp; push %r12; mov %r13d, %esi; push %rbx
  EXPECT_THAT(SitesIn(HostArch::kX86, {0x55, 0x48, 0x89, 0xe5, 0x41, 0x54, 0x44, 0x89, 0xee, 0x53}),
              ElementsAre(QuietSite{0, true}, QuietSite{4, false}));
  // endbr64; sub $8, %rsp; jne, far
  EXPECT_THAT(SitesIn(HostArch::kX86,
                      {0xf3, 0x0f, 0x1e, 0xfa, 0x48, 0x83, 0xec, 8, 0x0f, 0x85, 0, 1, 0, 0}),
              ElementsAre(QuietSite{8, false}));
  // A push after jmp *%rax, call *%rax or ret is not reached with the arguments.
  EXPECT_THAT(SitesIn(HostArch::kX86, {0xff, 0xe0, 0x55}), IsEmpty());
  EXPECT_THAT(SitesIn(HostArch::kX86, {0xff, 0xd0, 0x55}), IsEmpty());
  EXPECT_THAT(SitesIn(HostArch::kX86, {0xc3, 0x55}), IsEmpty());
  EXPECT_THAT(SitesIn(HostArch::kX86, {0x41}), IsEmpty());
  // stp x29, x30, [sp, #-16]!; adrp x9, 0; mov w1, #0; b
  EXPECT_THAT(SitesIn(HostArch::kArm64, {0xfd, 0x7b, 0xbf, 0xa9, 0x09, 0, 0, 0x90, 0x01, 0, 0x80,
                                         0x52, 0x04, 0, 0, 0x14}),
              ElementsAre(QuietSite{4, true}));
}

}  // namespace
}  // namespace nvtap
