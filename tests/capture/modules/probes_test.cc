#include <fcntl.h>
#include <sys/fanotify.h>
#include <sys/syscall.h>

#include <filesystem>

#include "base/thread.h"
#include "bpf/loader/uprobes.h"
#include "host/driver/cuda_libraries.h"
#include "tests/capture/modules/traced.h"

namespace nvtap {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

constexpr std::string_view kWaits = R"("type":"wait")";

// A copy with an inode of its own, which no capture has probed. It has no PTX compiler beside it,
// so the folder also gets a cubin.
std::string CopyLibcuda(const ScratchDir& scratch, std::string_view name) {
  scratch.Write("cubin", Fixture("cuda12.cubin"));
  return scratch.Write(name, Contents(NvidiaFolder(LibcudaVersions().front()) + "/libcuda.so.1"));
}

std::vector<std::string> LoadsSeen(const std::string& trace) {
  const Outcome read = RunCommand({BuildPath("bin/nvtap"), "read", "--json", "--ops", trace});
  return Column(Where(RecordsOf(read), "op", "context.destroy"), "loads");
}

// Each process has a mount namespace and an overlay of its own, over one layer.
TEST(LibraryProbes, ProbesAPrivateCopyOnce) {
  const ScratchDir scratch;
  CopyLibcuda(scratch, "layer/libcuda.so.1");
  scratch.Write("layer/image", Fixture("cuda12.cubin"));
  scratch.Write("empty/file", "");
  scratch.Write("root/file", "");
  scratch.Write("tenant.sh", R"(cd "$1"
      mount -t overlay overlay -o lowerdir=layer:empty root
      LD_LIBRARY_PATH=$1/root exec "$2" context wait:go "load-mapped:root/image" exit)");
  const std::string script = R"(for n in 1 2; do unshare -m sh -e "$0/tenant.sh" "$0" "$1"; done)";
  Child run(Traced(Command{"sh", "-ec", script, scratch.Path()} + Workload()));
  ASSERT_TRUE(WaitUntil([&] { return Has(run.out(), R"("type":"libcuda")"); })) << run.err();
  scratch.Write("go", "");
  const std::vector<Json> records = RecordsOf(run.Wait());
  const std::string digest = Sha256Sum(Fixture("cuda12.cubin"));
  EXPECT_THAT(Column(Loads(records), "sha256"), ElementsAre(digest, digest));
  const std::string image = std::filesystem::canonical(scratch.Path("root")) / "image";
  EXPECT_THAT(Column(Loads(records), "file"), ElementsAre(image, image));
  EXPECT_THAT(Column(Where(records, "type", "libcuda"), "probed"),
              ElementsAre(::testing::AnyOf("in-time", "late"), "in-time"));
}

// The shell never maps libcuda, so only its exec under a new root can lead nvtap to the copy.
TEST(LibraryProbes, ProbesACompatCopyWhenItsContainerStarts) {
  const ScratchDir scratch;
  CopyLibcuda(scratch, "local/cuda-99/compat/libcuda.so.1");
  scratch.Write("tenant.sh", R"(
      until [ $(grep -Els 'link_type:.*(probe|perf)' /proc/$1/fdinfo/* | wc -l) -ge $2 ]
      do sleep 0.05; done
      LD_LIBRARY_PATH=/usr/local/cuda-99/compat exec "$3" context load:"${0%/*}/cubin")");
  const std::string script = R"(
      links=$(grep -Els 'link_type:.*(probe|perf)' /proc/$PPID/fdinfo/* | wc -l)
      unshare -m sh -ec 'mount --bind "$0/local" /usr/local; exec unshare -m sh "$0/tenant.sh" "$@"' \
          "$0" $PPID $((links + 1)) "$1")";
  const std::vector<Json> records =
      RecordsOf(RunCommand(Traced(Command{"sh", "-c", script, scratch.Path()} + Workload())));
  EXPECT_THAT(Loads(records), SizeIs(1));
  EXPECT_THAT(Column(Where(records, "type", "libcuda"), "file"),
              ElementsAre("/usr/local/cuda-99/compat/libcuda.so.1"));
}

TEST(LibraryProbes, RecordsTheGapOfACopyThatWonTheRace) {
  const ScratchDir scratch;
  CopyLibcuda(scratch, "lib/renamed");
  std::filesystem::create_symlink("renamed", scratch.Path("lib/libcuda.so.1"));
  // nvtap is held until the workload has loaded its module.
  const std::string script = StopScript("$PPID") + R"(cd "$0"; nvtap=$PPID
      (until [ -e loaded ]; do sleep 0.05; done; kill -CONT $nvtap) &
      LD_LIBRARY_PATH=$0/lib "$1" context load:cubin wait:go destroy context load:cubin)";
  Child run(Traced(Command{"sh", "-c", script, scratch.Path()} + Workload(),
                   {"-w", scratch.Path("trace")}));
  ASSERT_TRUE(WaitUntil([&] { return Has(run.err(), kWaits); }));
  scratch.Write("loaded", "");
  ASSERT_TRUE(WaitUntil([&] { return Has(run.out(), R"("type":"libcuda")"); }));
  scratch.Write("go", "");
  const std::vector<Json> records = RecordsOf(run.Wait());
  EXPECT_THAT(Loads(records), SizeIs(1));
  const std::vector<Json> libraries = Where(records, "type", "libcuda");
  ASSERT_THAT(Column(libraries, "probed"), ElementsAre("late"));
  EXPECT_GT(libraries[0].Number("gap_ns"), 0U);
  EXPECT_THAT(Column(ModuleHealth(records), "problem"), ElementsAre("late-probe"));
  EXPECT_THAT(LoadsSeen(scratch.Path("trace")), ElementsAre("none", "seen"));
}

// Only the workload's opens of the copy are answered, as if its file system then hung.
TEST(LibraryProbes, SaysSoIfACopyIsStillNotProbedAtTheEnd) {
  const ScratchDir scratch;
  const std::string copy = CopyLibcuda(scratch, "lib/libcuda.so.1");
  const UniqueFd gate(fanotify_init(FAN_CLASS_CONTENT | FAN_NONBLOCK | FAN_CLOEXEC, O_CLOEXEC));
  ASSERT_EQ(fanotify_mark(gate.get(), FAN_MARK_ADD, FAN_OPEN_PERM, AT_FDCWD, copy.c_str()), 0);
  const std::string script = R"(LD_LIBRARY_PATH=$0/lib exec "$1" context load:"$0/cubin")";
  Child run(Traced(Command{"sh", "-c", script, scratch.Path()} + Workload()));
  std::vector<UniqueFd> opens;  // An answer names its open by this number, so none may be reused.
  ASSERT_TRUE(WaitUntil([&] {
    for (fanotify_event_metadata open{}; read(gate.get(), &open, sizeof open) > 0;) {
      opens.emplace_back(open.fd);
      const fanotify_response answer{open.fd, FAN_ALLOW};
      if (Contents(Cat("/proc/", open.pid, "/comm")) == "nvtap-workload\n") {
        EXPECT_TRUE(WriteAll(gate.get(), BytesOf(answer)));
      }
    }
    return Has(run.out(), R"("type":"exit")");
  })) << run.err();
  const std::vector<Json> records = RecordsOf(run.Wait());
  EXPECT_THAT(Loads(records), IsEmpty());
  EXPECT_THAT(Column(ModuleHealth(records), "problem"), ElementsAre("no-probe"));
}

TEST(LibraryProbes, JoinsOneRunningProcessAndLeavesAnotherAlone) {
  const ScratchDir scratch;
  CopyLibcuda(scratch, "lib/libcuda.so.1");
  const std::string script = R"(cd "$0"
      LD_LIBRARY_PATH=lib "$2" context wait:go load:cubin wait:end >other & other=$!
      LD_LIBRARY_PATH=lib "$2" context wait:go load:cubin wait:end >chosen & chosen=$!
      until grep -qs wait chosen; do sleep 0.05; done
      (until grep -qs '"load"' other; do sleep 0.05; done; touch end) &
      "$1" trace --json --pid $chosen && wait $other)";
  Child run(UnderStandIn({"--driver", LibcudaVersions().front()}) +
            Command{"sh", "-c", script, scratch.Path(), BuildPath("bin/nvtap")} + Workload());
  ASSERT_TRUE(WaitUntil([&] { return Has(run.err(), "capturing"); })) << run.err();
  scratch.Write("go", "");
  const std::vector<Json> records = RecordsOf(run.Wait());
  const std::string pid = JsonLines(Contents(scratch.Path("chosen")))[0]["pid"];
  EXPECT_THAT(Column(Loads(records), "pid"), ElementsAre(pid));
  EXPECT_THAT(Column(Where(records, "type", "libcuda"), "probed"), ElementsAre("joined"));
}

TEST(LibraryProbes, CanBeTurnedOff) {
  const ScratchDir scratch;
  const std::vector<Json> records = RecordsOf(RunCommand(
      Traced(Workload({"context", "module"}), {"--no-modules", "-w", scratch.Path("trace")})));
  EXPECT_THAT(Loads(records), IsEmpty());
  EXPECT_THAT(LoadsSeen(scratch.Path("trace")), ElementsAre("null"));
}

TEST(LibraryProbes, LooksWhereTheLoaderAndTheToolkitPutCopies) {
  const ScratchDir scratch;
  scratch.Write(
      "etc/ld.so.cache",
      std::string("glibc-ld.so.cache1.1\0libz.so.1\0/lib/libz.so.1\0/opt/nv/libcuda.so.1\0", 66));
  scratch.Write("usr/local/cuda-12.9/compat/libcuda.so.1", "");
  scratch.Write("app/lib/libnvrtc.so.12", "");
  scratch.Write("app/lib/libcudart.so.12", "");
  const absl::StatusOr<RootFolder> root = RootFolder::Open(scratch.Path());
  ASSERT_TRUE(root.ok());
  const std::vector<std::string> paths =
      LikelyCudaLibraries(*root, {"/missing:lib"}, "/app",
                          CudaLibrariesInCache(root->OpenFile(kLoaderCachePath).value().get()));
  EXPECT_THAT(paths, ::testing::IsSupersetOf({"/opt/nv/libcuda.so.1", "/app/lib/libnvrtc.so.12",
                                              "/usr/local/cuda-12.9/compat/libcuda.so.1"}));
  EXPECT_THAT(paths, Not(Contains("/lib/libz.so.1")));
  EXPECT_THAT(paths, Not(Contains("/app/lib/libcudart.so.12")));
}

// The kernels that the tests run on have the syscall and its fix, or neither.
TEST(LibraryProbes, FindsReturnProbesSafe) { EXPECT_TRUE(ReturnProbesAreSafe()); }

TEST(LibraryProbes, FindsReturnProbesSafeOnAThreadWithoutSignals) {
  StartWithoutSignals("test", [] { EXPECT_TRUE(ReturnProbesAreSafe()); }).join();
}

// The fault is that seccomp filters the syscall like any other, so another one can play its part.
TEST(LibraryProbes, RefusesReturnProbesWhereSeccompFiltersTheirSyscall) {
  const bool has_syscall = Has(Contents("/sys/kernel/btf/vmlinux"), "sys_uretprobe");
  EXPECT_EQ(ReturnProbesAreSafe(SYS_getppid), !has_syscall);
}

std::vector<Json> ReturnedCalls(const std::vector<Json>& records) {
  return Where(Where(records, "op", "cuda.call"), "returned", "true");
}

TEST(CudaCalls, CountTheIoctlsMadeInsideThem) {
  const std::vector<Json> records = RecordsOf(
      RunCommand(Traced(Workload({"context", "alloc:64M", "module", "launch"}), {"--api"})));
  const std::vector<Json> calls = ReturnedCalls(records);
  EXPECT_THAT(Column(calls, "function"),
              ElementsAre("cuInit", "cuCtxCreate", "cuMemAlloc", "cuModuleLoadData",
                          "cuModuleGetFunction", "cuMemFree", "cuModuleUnload", "cuCtxDestroy"));
  for (const Json& call : calls) {
    uint64_t inside = 0;
    for (const Json& ioctl : Where(Where(records, "type", "ioctl"), "tid", call["tid"])) {
      inside += !ioctl.HasMark("in_flight") &&
                ioctl.Number("ts_ns") - call.Number("ts_ns") < call.Number("duration_ns");
    }
    EXPECT_EQ(call.Number("ioctls"), inside) << call;
  }
  EXPECT_GT(Where(calls, "function", "cuCtxCreate").at(0).Number("ioctls"), 100U);
  EXPECT_EQ(Where(calls, "function", "cuMemAlloc").at(0).Number("bytes"), 64U << 20);
}

TEST(CudaCalls, ShowLaunchesCopiesAndAWaitThatDoesNotReturn) {
  const ScratchDir scratch;
  Child run(
      Traced(Workload({"context", "module", "launch:3", "copy:4K", "stall:" + scratch.Path("go")}),
             {"--api-launches"}));
  const auto waits = [](const std::vector<Json>& records) {
    return Where(Where(records, "op", "cuda.call"), "function", "cuCtxSynchronize");
  };
  ASSERT_TRUE(WaitUntil([&] {
    const std::vector<Json> seen = waits(WholeJsonLines(run.out()));
    return !ReturnedCalls(seen).empty() && seen.back()["returned"] == "false";
  })) << run.err();
  scratch.Write("go", "");
  const std::vector<Json> calls = ReturnedCalls(RecordsOf(run.Wait()));
  EXPECT_THAT(waits(calls), SizeIs(2));
  EXPECT_THAT(Where(calls, "function", "cuLaunchKernel"), SizeIs(3));
  EXPECT_THAT(Column(Where(calls, "direction", "host-to-device"), "bytes"), ElementsAre("4096"));
  EXPECT_THAT(Column(Where(calls, "direction", "device-to-host"), "bytes"), ElementsAre("4096"));
}

}  // namespace
}  // namespace nvtap
