#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "capture/modules/digest_store.h"
#include "tests/capture/live.h"
#include "tests/capture/modules/traced.h"
#include "tests/support/kernel.h"

namespace nvtap {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

// nvtap copies the image from a file that was changed within the last two seconds.
void LetSettle(const std::string& path) {
  struct stat file {};
  ASSERT_EQ(stat(path.c_str(), &file), 0);
  ASSERT_TRUE(WaitUntil([&] { return time(nullptr) > file.st_ctime + 2; }));
}

class EachLibcuda : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Modules, EachLibcuda, ::testing::ValuesIn(LibcudaVersions()));

// The workload wipes each buffer as the call returns, and ends with _exit.
TEST_P(EachLibcuda, HashesWhatWasPassed) {
  std::vector<std::pair<std::string, std::string>> images = {{"cuda12.cubin", "cubin"},
                                                             {"cuda12.ptx", "ptx"}};
  if (GetParam().starts_with("595")) {
    for (const char* name : {"plain.fatbin", "lz4.fatbin", "zstd.fatbin"}) {
      images.emplace_back(name, "fatbin");
    }
  }
  Command steps = {"context"};
  for (const auto& [name, format] : images) steps.push_back("load:" + FixturePath(name));
  const std::vector<Json> records =
      RecordsOf(RunCommand(Traced(Workload(steps + Command{"exit"}), {}, {}, GetParam())));
  const std::vector<Json> loads = Loads(records);
  ASSERT_THAT(loads, SizeIs(images.size()));
  for (size_t i = 0; i < images.size(); ++i) {
    const std::string bytes = Fixture(images[i].first);
    EXPECT_EQ(loads[i]["sha256"], Sha256Sum(bytes)) << loads[i];
    EXPECT_EQ(loads[i].Number("size"), bytes.size());
    EXPECT_EQ(loads[i]["format"], images[i].second);
    EXPECT_EQ(loads[i]["result"], "0");
    EXPECT_EQ(loads[i]["origin"], "anonymous");
    EXPECT_EQ(loads[i]["archs.0"], "sm_89");
    EXPECT_EQ(loads[i]["kernels.1"], "scale");
  }
  EXPECT_THAT(Column(Where(records, "type", "libcuda"), "probed"), ElementsAre("in-time"));
  EXPECT_THAT(ModuleHealth(records), IsEmpty());
}

TEST(ModuleLoads, FollowsPathsWrappersAndTheLinker) {
  const std::string ptx = FixturePath("cuda12.ptx");
  const ScratchDir scratch;
  const std::string wrapped = LibcudaVersions().size() > 1 ? "zstd.fatbin" : "cuda12.cubin";
  const std::vector<Json> records =
      RecordsOf(RunCommand(Traced(Workload({"context", "load-path:" + ptx, "unload", "link:" + ptx,
                                            "load-wrapped:" + FixturePath(wrapped)}),
                                  {"-w", scratch.Path("trace")})));
  const std::vector<Json> loads = Loads(records);
  ASSERT_THAT(Column(loads, "function"),
              ElementsAre("cuModuleLoad", "cuModuleLoadData", "cuLibraryLoadData"));
  EXPECT_EQ(loads[0]["sha256"], Sha256Sum(Contents(ptx)));
  EXPECT_EQ(loads[0]["file"], std::filesystem::canonical(ptx));
  EXPECT_EQ(loads[2]["sha256"], Sha256Sum(Fixture(wrapped)));
  EXPECT_THAT(Column(loads, "class"), ElementsAre("shipped", "jit", "shipped"));
  EXPECT_THAT(Column(Where(records, "op", "module.link"), "sha256"),
              ElementsAre(loads[0]["sha256"]));
  EXPECT_THAT(Column(Where(records, "op", "module.compile"), "sha256"),
              ElementsAre(loads[1]["sha256"]));
  const std::vector<Json> unloads = Where(records, "op", "module.unload");
  ASSERT_THAT(Column(unloads, "load"), ElementsAre("1", "3"));
  EXPECT_EQ(unloads[0]["sha256"], loads[0]["sha256"]);

  const std::vector<Json> saved =
      RecordsOf(RunCommand({BuildPath("bin/nvtap"), "read", "--json", scratch.Path("trace")}));
  EXPECT_EQ(Column(Loads(saved), "sha256"), Column(loads, "sha256"));
}

TEST(ModuleLoads, HashesAFileOnceUntilItOrItsMappingChanges) {
  // In the build folder, since the temporary one may be a tmpfs, which is never cached.
  const std::string path = BuildPath(Cat("tests/mapped-", getpid(), ".ptx"));
  const std::string first = PtxOfSize(300'000);
  std::string patched = first;
  patched[3] = 'X';
  std::string second = first;
  second[3] = 'b';
  ASSERT_TRUE(ReplaceFile(path, first).ok());
  LetSettle(path);
  const std::string script =
      R"("$1" context load-mapped:"$0" && "$1" context load-mapped:"$0" load-patched:"$0" &&
         printf '// b' 1<>"$0" && "$1" context load-mapped:"$0")";
  const std::vector<Json> loads =
      Loads(RecordsOf(RunCommand(Traced(Command{"sh", "-c", script, path} + Workload()))));
  std::filesystem::remove(path);
  EXPECT_THAT(Column(loads, "sha256"), ElementsAre(Sha256Sum(first), Sha256Sum(first),
                                                   Sha256Sum(patched), Sha256Sum(second)));
  ASSERT_THAT(Column(loads, "origin"), ElementsAre("file", "file", "modified-file", "file"));
  EXPECT_THAT(Column(loads, "read_from"), ElementsAre("file", "cache", "memory", ::testing::_));
  EXPECT_EQ(loads[2]["class"], "other");
}

TEST(ModuleLoads, AnImageIsItsFilesAlthoughItsPageWasWrittenTo) {
  const ScratchDir scratch;
  std::string image = PtxOfSize(200);
  image[3] = 'X';  // As load-patched makes it.
  const Command job = Workload({"context", "load-patched:" + scratch.Write("library", image)});
  const std::vector<Json> loads = Loads(RecordsOf(RunCommand(Traced(job))));
  EXPECT_THAT(Column(loads, "origin"), ElementsAre("file"));
  EXPECT_THAT(Column(loads, "class"), ElementsAre("shipped"));
}

// Runs Python code that has `image`, a mapped file, and `lock()`, which locks the address space for
// some milliseconds. The process lasts until the trace has shown `awaited` 20 times.
std::vector<Json> TraceBesideLocks(std::string_view code, std::string_view awaited,
                                   const Command& options = {}) {
  const std::string path = BuildPath(Cat("tests/locked-", getpid(), ".cubin"));
  EXPECT_TRUE(ReplaceFile(path, Fixture("cuda12.cubin")).ok());
  LetSettle(path);
  const std::string job = Cat(R"(
import ctypes, mmap, os, sys, threading, time
cuda, libc, handle = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None), ctypes.c_void_p()
cuda.cuInit(0)
cuda.cuCtxCreate_v2(ctypes.byref(handle), 0, 0)
def address_of(mapping): return ctypes.byref(ctypes.c_char.from_buffer(mapping))
with open(sys.argv[1]) as file: image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
large = mmap.mmap(-1, 256 << 20, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
def lock():
    for protection in (1, 3): libc.mprotect(address_of(large), ctypes.c_size_t(len(large)), protection)
def while_locked(function, *arguments):
    thread = threading.Thread(target=lock)
    thread.start()
    time.sleep(0.0002)
    assert function(*arguments) == 0
    thread.join()
)",
                              code, "\nwhile os.path.exists(sys.argv[1]): time.sleep(0.05)");
  Child run(Traced({"/usr/bin/python3", "-c", job, path}, options));
  EXPECT_TRUE(WaitUntil([&] { return CountOf(awaited, run.out()) >= 20; })) << run.err();
  std::filesystem::remove(path);
  return RecordsOf(run.Wait());
}

TEST(LockedAddressSpace, HidesNoCopysDirection) {
  const std::vector<Json> records =
      TraceBesideLocks(R"(
cuda.cuMemAlloc_v2(ctypes.byref(handle), 16)
for copy in range(20): while_locked(cuda.cuMemcpy, ctypes.create_string_buffer(16), handle, 16))",
                       R"("function":"cuMemcpy")", {"--api-launches"});
  EXPECT_EQ(Column(Where(Where(records, "function", "cuMemcpy"), "returned", "true"), "direction"),
            std::vector<std::string>(20, "device-to-host"));
}

TEST(LockedAddressSpace, HidesNoImagesFile) {
  const std::vector<Json> loads = Loads(TraceBesideLocks(R"(
def lock_for_good():
    while True: lock()
threading.Thread(target=lock_for_good, daemon=True).start()
for load in range(20):
    time.sleep(0.01)
    cuda.cuModuleLoadData(ctypes.byref(handle), address_of(image)))",
                                                         "module.load"));
  EXPECT_THAT(Column(loads, "file"),
              testing::AllOf(testing::SizeIs(20), testing::Each(testing::EndsWith(".cubin"))));
}

TEST(ModuleLoads, KeepsAFilesDigestAcrossARestartUntilEitherChanges) {
  namespace fs = std::filesystem;
  const ScratchDir scratch;
  const std::string path = BuildPath(Cat("tests/kept-", getpid(), ".ptx"));
  std::string code = PtxOfSize(300'000);
  const auto source_of_digest = [&](const Command& options = {}) {
    const std::string trace = scratch.Path("trace.pcapng");
    const Outcome run = RunCommand(
        UnderLibcuda() +
        Command{BuildPath("bin/nvtap"), "record", "-w", trace, "--state", scratch.Path("state")} +
        options + Command{"--"} + Workload({"context", "load-mapped:" + path}));
    EXPECT_EQ(run.status, 0) << run;
    const std::vector<Json> loads =
        Loads(RecordsOf(RunCommand({BuildPath("bin/nvtap"), "read", "--json", trace})));
    EXPECT_THAT(Column(loads, "sha256"), ElementsAre(Sha256Sum(code)));
    EXPECT_THAT(Column(loads, "kernels.0"), ElementsAre("nothing"));
    return loads.empty() ? "" : loads[0]["read_from"];
  };
  ASSERT_TRUE(ReplaceFile(path, code).ok());
  LetSettle(path);
  EXPECT_EQ(source_of_digest(), "file");
  EXPECT_EQ(source_of_digest(), "cache");

  EXPECT_EQ(source_of_digest({"--save-modules", scratch.Path("saved")}), "file");
  EXPECT_EQ(Contents(scratch.Path(Cat("saved/", Sha256Sum(code), ".ptx"))), code);

  const fs::path kept = fs::directory_iterator(scratch.Path("state/digests"))->path();
  std::string damaged = Contents(kept);
  damaged[damaged.find(Sha256Sum(code))] ^= 1;
  ASSERT_TRUE(ReplaceFile(kept, damaged).ok());
  EXPECT_EQ(source_of_digest(), "file");

  code[3] = 'b';
  std::ofstream(path, std::ios::in) << code;
  LetSettle(path);
  EXPECT_EQ(source_of_digest(), "file");
  fs::remove(path);
}

TEST(DigestStore, StaysWithinItsBoundAndForgetsOtherBoots) {
  const ScratchDir scratch;
  const std::string folder = scratch.Path("digests");
  const std::string of_other_boot = scratch.Write("digests/0000-1-00.digests", "old");
  const std::string of_user = scratch.Write("digests/notes.txt", "mine");
  constexpr size_t kRoom = 10 << 12;
  {
    DigestStore store(folder, kRoom);
    store.Keep("quiet", std::string("kept"), 1);
    for (int i = 0; i < 100; ++i) store.Keep(Cat(i), std::string("flood"), 2);
  }
  EXPECT_FALSE(std::filesystem::exists(of_other_boot));
  EXPECT_EQ(Contents(of_user), "mine");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder)), 11);
  DigestStore next(folder, kRoom);
  EXPECT_EQ(next.Find<std::string>("quiet"), "kept");
  EXPECT_EQ(next.Find<std::string>("99"), "flood");
  EXPECT_EQ(next.Find<std::string>("0"), std::nullopt);
}

TEST(ModuleLoads, ClassesByWhereTheBytesCameFrom) {
  const ScratchDir scratch;
  const std::string cubin = Fixture("cuda12.cubin");
  const std::string cached = scratch.Write(".triton/cache/AB/scale.cubin", cubin);
  const std::string fresh = scratch.Path("fresh.ptx");
  Child run(Traced(Workload({"context", "module", "load:" + cached,
                             "load:" + scratch.Write("download", PtxOfSize(200)),
                             "wait:" + scratch.Path("go"), "load-path:" + fresh})));
  ASSERT_TRUE(WaitUntil([&] { return Has(run.err(), R"("type":"wait")"); }));
  scratch.Write("fresh.ptx", PtxOfSize(100));
  scratch.Write("go", "");
  const std::vector<Json> loads = Loads(RecordsOf(run.Wait()));
  ASSERT_THAT(Column(loads, "class"), ElementsAre("shipped", "jit", "other", "other"));
  EXPECT_EQ(loads[1]["file"], std::filesystem::canonical(cached));
  EXPECT_EQ(loads[3]["sha256"], Sha256Sum(PtxOfSize(100)));
  // The workload's own module, where the record says that it is.
  EXPECT_EQ(
      loads[0]["sha256"],
      Sha256Sum(
          Contents(loads[0]["file"]).substr(loads[0].Number("offset"), loads[0].Number("size"))));
}

TEST(ModuleLoads, ClassesOnlyTheOutputOfAChildThatIsACompilerAsJit) {
  const ScratchDir scratch;
  const std::string older = scratch.Write("older", Fixture("cuda12.cubin"));
  const auto classes_with = [&](const std::string& name, std::string_view command = "cp") {
    const std::string program =
        scratch.Write(name, Cat("#!/bin/sh\n", command, " '", older, "' \"$1\"\n"));
    chmod(program.c_str(), 0700);
    const Command job = {"/usr/bin/python3", SourcePath("tests/capture/modules/runs_ptxas.py"),
                         program, scratch.Path()};
    return Column(Loads(RecordsOf(RunCommand(Traced(job)))), "class");
  };
  EXPECT_THAT(classes_with("ptxas"), ElementsAre("jit", "other", "jit"));
  EXPECT_THAT(classes_with("nvlink"), ElementsAre("jit", "other", "jit"));
  EXPECT_THAT(classes_with("ptxas2"), ElementsAre("other", "other", "other"));
  LetSettle(older);
  EXPECT_THAT(classes_with("ptxas", "ln -s"), ElementsAre("other", "other", "other"));
}

TEST(ModuleLoads, CopiesALargeImageAndSavesIt) {
  const ScratchDir scratch;
  const std::string large = CubinOver(64 << 20);
  const std::vector<Json> loads = Loads(RecordsOf(
      RunCommand(Traced(Workload({"context", "load:" + scratch.Write("large", large), "exit"}),
                        {"--save-modules", scratch.Path("saved")}))));
  const std::string digest = Sha256Sum(large);
  EXPECT_THAT(Column(loads, "sha256"), ElementsAre(digest));
  const std::string saved = scratch.Path(Cat("saved/", digest, ".cubin"));
  EXPECT_TRUE(Contents(saved) == large);
  EXPECT_EQ(std::filesystem::status(saved).permissions(), std::filesystem::perms{0600});
}

TEST(ModuleLoads, FindsTheEndOfTextAtAnyPlaceInAPage) {
  const ScratchDir scratch;
  Command steps = {"context"};
  std::vector<std::string> digests;
  for (const size_t size : {8192 + 4094, 8192 + 4095, 8192 + 4096, 8192 + 4097, 65536, 65537}) {
    // This step's buffer starts a page.
    steps.push_back("load-slowly:" + scratch.Write(Cat(size), PtxOfSize(size)));
    scratch.Write(Cat(size, ".go"), "");
    digests.push_back(Sha256Sum(PtxOfSize(size)));
  }
  EXPECT_EQ(Column(Loads(RecordsOf(RunCommand(Traced(Workload(steps))))), "sha256"), digests);
}

TEST(ModuleLoads, GivesNoDigestWithoutTheBytes) {
  const ScratchDir scratch;
  // A fatbin's header, with a length of 1 GiB; libcuda would never get past zeros after it.
  scratch.Write("lying", std::string("\x50\xed\x55\xba\1\0\x10\0\0\0\0\x40\0\0\0\0", 16) +
                             std::string(4096, 0x7f));
  scratch.Write("noise", std::string(4096, '\xfe'));
  const std::string script = R"(for name in lying noise missing; do
      "$1" context "load$([ $name = missing ] && echo -path):$0/$name"; done; true)";
  const std::vector<Json> loads = Loads(
      RecordsOf(RunCommand(Traced(Command{"sh", "-c", script, scratch.Path()} + Workload()))));
  EXPECT_THAT(Column(loads, "reason"), ElementsAre("too-large", "unknown-format", "no-file"));
  EXPECT_THAT(Column(loads, "digest"), Each("unverified"));
  EXPECT_THAT(Column(loads, "sha256"), Each("null"));
  EXPECT_THAT(Column(loads, "result"), Each(::testing::Ne("0")));
}

TEST(ModuleLoads, WorksOnOlderKernelsAsFarAsTheyAllow) {
  const std::string cubin = FixturePath("cuda12.cubin");
  const ScratchDir scratch;
  const std::string large =
      scratch.Write("large", Fixture("cuda12.ptx") + std::string(size_t{4} << 20, ' '));
  Child run(Traced(Workload({"context", "wait:" + scratch.Path("go"), "load:" + cubin,
                             "load:" + large, "load-path:" + cubin}),
                   {}, {"NVTAP_BPF_NO_SLEEP=1", "NVTAP_BPF_NO_MULTI=1"}));
  // Such a kernel's return probes are attached to each process when it maps libcuda.
  ASSERT_TRUE(WaitUntil([&] { return Has(run.out(), "\"probed\""); })) << run.err();
  scratch.Write("go", "");
  const Outcome outcome = run.Wait();
  const std::vector<Json> records = RecordsOf(outcome);
  EXPECT_THAT(Column(Loads(records), "digest"), ElementsAre("verified", "unsupported", "verified"));
  EXPECT_EQ(Loads(records).at(0)["sha256"], Sha256Sum(Contents(cubin)));
  EXPECT_THAT(Column(Loads(records), "result"), Each("0"));
  EXPECT_THAT(Column(ModuleHealth(records), "problem"), ElementsAre("unsupported"));
  EXPECT_THAT(outcome.err, HasSubstr("no sleepable uprobes"));
}

// One process's image stalls until another's load has been printed.
void LoadBesideASlowImage(const Command& environment, bool may_wait) {
  const ScratchDir scratch;
  const std::string slow = scratch.Write("slow", Fixture("cuda12.ptx") + std::string(9000, ' '));
  const std::string cubin = FixturePath("cuda12.cubin");
  const std::string script = R"((until [ -e "$0.start" ]; do sleep 0.05; done
                                 "$3" context load-slowly:"$0" &
                                 "$3" context wait:"$0.stalled" load:"$1" && wait $!) >&2 &
                                exec "$2" trace --json --pid $!)";
  Child run(UnderLibcuda(LibcudaVersions().front()) + environment +
            Command{"sh", "-c", script, slow, cubin, BuildPath("bin/nvtap")} + Workload());
  ASSERT_TRUE(WaitUntil([&] { return Has(run.err(), "capturing"); })) << run.err();
  scratch.Write("slow.start", "");
  ASSERT_TRUE(WaitUntil([&] { return Has(run.err(), "slow.go"); }));
  scratch.Write("slow.stalled", "");
  const std::string quick = Sha256Sum(Contents(cubin));
  ASSERT_TRUE(WaitUntil([&] { return Has(run.out(), quick); }));
  scratch.Write("slow.go", "");
  EXPECT_THAT(Column(Loads(RecordsOf(run.Wait())), "sha256"),
              ElementsAre(quick, may_wait ? Sha256Sum(Contents(slow)) : "null"));
}

TEST(ModuleLoads, ASlowImageHoldsUpNoOtherProcess) {
  LoadBesideASlowImage({}, !KernelIsBefore("6.6"));
}

TEST(ModuleLoads, ATenantsImageIsNotWaitedForInAPerfEvent) {
  LoadBesideASlowImage({"NVTAP_BPF_NO_MULTI=1"}, false);
}

TEST(ModuleLoads, RefusesOptionsThatCannotBeMet) {
  const Outcome folder =
      RunCommand(Traced({"true"}, {"--save-modules", FixturePath("cuda12.ptx")}));
  EXPECT_EQ(folder.status, 2);
  EXPECT_THAT(folder.err, HasSubstr("--save-modules cannot write to"));
  const Outcome both = RunCommand(Traced({"true"}, {"--no-modules", "--api"}));
  EXPECT_EQ(both.status, 2);
  EXPECT_THAT(both.err, HasSubstr("excludes"));
}

}  // namespace
}  // namespace nvtap
