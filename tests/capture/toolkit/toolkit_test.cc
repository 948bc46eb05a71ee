// Programs made with NVIDIA's toolkit, on the real libcuda. An expected digest is sha256sum's, of
// bytes that the program or the zstd tool gave, or that lie in a file.

#include <filesystem>
#include <fstream>

#include "tests/capture/modules/traced.h"

namespace nvtap {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

constexpr char kDriver[] = "595.45.04";

Command WithToolkit(const Command& command) {
  const std::string path = Cat("LD_LIBRARY_PATH=", NvidiaFolder(kDriver), ":", TOOLKIT_LIBRARIES);
  return Traced(command, {}, {path}, kDriver);
}

std::vector<Json> Trace(const Command& command) {
  std::vector<Json> records = RecordsOf(RunCommand(WithToolkit(command)));
  EXPECT_THAT(ModuleHealth(records), IsEmpty());
  return records;
}

std::string BytesAt(const Json& load) {
  std::string bytes(load.Number("size"), '\0');
  std::ifstream(load["file"]).seekg(load.Number("offset")).read(bytes.data(), bytes.size());
  return bytes;
}

std::vector<Json> Scan(const Command& arguments) {
  return RecordsOf(RunCommand(Command{BuildPath("bin/nvtap"), "modules", "--json"} + arguments));
}

TEST(Toolkit, AStaticRuntimeLoadsTheFatbinInItsProgram) {
  const std::string program = std::filesystem::canonical(BuildPath("tests/toolkit-runtime"));
  ASSERT_THAT(RunCommand({"ldd", program}).out, Not(HasSubstr("libcudart")));
  const std::vector<Json> loads = Loads(Trace({program}));
  ASSERT_THAT(Column(loads, "file"), ElementsAre(program));
  EXPECT_EQ(loads[0]["sha256"], Sha256Sum(BytesAt(loads[0])));
  EXPECT_EQ(loads[0]["kernels.1"], "scale");
  EXPECT_EQ(loads[0]["class"], "shipped");

  const std::vector<Json> scanned = Where(Scan({program}), "sha256", loads[0]["sha256"]);
  ASSERT_THAT(Column(scanned, "section"), ElementsAre(".nv_fatbin"));
  EXPECT_EQ(scanned[0]["code_sha256"], loads[0]["code_sha256"]);
}

TEST(Toolkit, WhatNvrtcAndNvJitLinkMadeIsJitUntilItIsChanged) {
  const ScratchDir scratch;
  const std::vector<Json> records = Trace({BuildPath("tests/toolkit-compilers"), scratch.Path()});
  const std::vector<Json> loads = Loads(records);
  ASSERT_THAT(Column(loads, "class"), ElementsAre("jit", "jit", "jit", "jit", "other"));
  for (size_t i = 0; i < loads.size(); ++i) {
    EXPECT_EQ(loads[i]["sha256"], Sha256Sum(Contents(scratch.Path(Cat(i))))) << i;
  }
  EXPECT_THAT(Column(Where(records, "op", "module.compile"), "function"),
              ::testing::IsSupersetOf(
                  {"nvrtcGetCUBIN", "nvJitLinkGetLinkedCubin", "nvJitLinkGetLinkedPtx"}));
}

TEST(Toolkit, AllThatCublasLoadsIsShippedAndItsFilesAreHashedOnce) {
  const ScratchDir scratch;
  Child run(WithToolkit({"sh", "-ec", R"("$0"; until [ -e "$1" ]; do sleep 0.05; done; "$0")",
                         BuildPath("tests/toolkit-blas"), scratch.Path("go")}));
  // A process's records are in order, so all its loads have been hashed by then.
  ASSERT_TRUE(WaitUntil([&] { return Has(run.out(), "module.unload"); })) << run.err();
  scratch.Write("go", "");
  const std::vector<Json> loads = Loads(RecordsOf(run.Wait()));
  ASSERT_THAT(loads, Not(IsEmpty()));
  EXPECT_THAT(Column(loads, "class"), Each("shipped"));
  EXPECT_THAT(Column(loads, "file"), Each(HasSubstr("libcublas")));
  const std::vector<Json> first = Where(loads, "pid", loads.front()["pid"]);
  const std::vector<Json> second = Where(loads, "pid", loads.back()["pid"]);
  ASSERT_THAT(loads, SizeIs(2 * first.size()));
  EXPECT_EQ(Column(first, "sha256"), Column(second, "sha256"));

  const std::vector<Json> mapped = Where(first, "origin", "file");
  EXPECT_THAT(mapped, Not(IsEmpty()));
  for (const Json& load : mapped) EXPECT_EQ(load["sha256"], Sha256Sum(BytesAt(load))) << load;
  EXPECT_THAT(Column(Where(second, "origin", "file"), "read_from"), Each("cache"));

  const std::vector<Json> unpacked = Where(first, "origin", "anonymous");
  ASSERT_THAT(unpacked, Not(IsEmpty()));
  for (const Json& load : unpacked) {
    // The tool complains of what follows the frame, after it has unpacked that.
    const std::string cubin = RunCommand({"zstd", "-dc"}, BytesAt(load)).out;
    EXPECT_EQ(load["sha256"], Sha256Sum(cubin.substr(0, load.Number("size")))) << load["file"];
  }
  const std::string listing =
      RunCommand({BuildPath("bin/nvtap"), "modules", "--no-hash", unpacked[0]["file"]}).out;
  for (const Json& load : unpacked) {
    EXPECT_TRUE(Has(listing, Cat(load["file"], "+", Hex(load.Number("offset")), " ")));
  }
}

}  // namespace
}  // namespace nvtap
