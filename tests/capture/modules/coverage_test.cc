// Whether every way of loading code or of copying memory is seen.

#include <fcntl.h>

#include <set>

#include "capture/modules/cuda_functions.h"
#include "host/driver/library_exports.h"
#include "tests/capture/modules/traced.h"
#include "tests/decoder/tile_ir_sample.h"

namespace nvtap {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::StartsWith;

class AllOfLibcuda : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Coverage, AllOfLibcuda, ::testing::ValuesIn(LibcudaVersions()));

TEST_P(AllOfLibcuda, ExportsNothingInAFamilyThatIsLeftOutUnknowingly) {
  const auto in_family = ContainsRegex(
      "^cu(Mem|Module|Library|Link|Launch|Array|MipmappedArray|Ipc|Multicast|GraphLaunch)");
  const std::vector<std::string_view> left_out = Split(
      // These only ask.
      "cuArray3DGetDescriptor cuArrayGetDescriptor cuArrayGetMemoryRequirements cuArrayGetPlane "
      "cuArrayGetSparseProperties cuLibraryEnumerateKernels "
      "cuLibraryGetKernelCount cuLibraryGetManaged cuLibraryGetUnifiedFunction cuMemGetAccess "
      "cuMemGetAddressRange cuMemGetAllocationGranularity cuMemGetAllocationPropertiesFromHandle "
      "cuMemGetAttribute cuMemGetDefaultMemPool cuMemGetMemPool cuMemHostGetDevicePointer "
      "cuMemHostGetFlags cuMemPoolGetAccess cuMemPoolGetAttribute cuMemRangeGetAttribute "
      "cuMemRangeGetAttributes cuMipmappedArrayGetLevel cuMipmappedArrayGetMemoryRequirements "
      "cuMipmappedArrayGetSparseProperties cuModuleEnumerateFunctions cuModuleGetFunctionCount "
      "cuModuleGetLoadingMode cuModuleGetSurfRef cuModuleGetTexRef "
      "cuMulticastGetGranularity "
      // These change only libcuda's own state.
      "cuLinkCreate cuLinkDestroy cuMemPoolSetAttribute cuMemSetMemPool");
  const Outcome listed = RunCommand({"nm", "--dynamic", "--defined-only", "--just-symbols",
                                     NvidiaFolder(GetParam()) + "/libcuda.so.1"});
  std::set<std::string> probed;
  std::set<std::string> missed;
  for (const std::string_view symbol : Split(listed.out, '\n')) {
    const std::string name(symbol.substr(0, symbol.find('_')));
    if (::testing::Value(name, in_family) && std::ranges::count(left_out, name) == 0) {
      (FindCudaFunction(symbol) ? probed : missed).insert(name);
    }
  }
  EXPECT_THAT(missed, IsEmpty());
  EXPECT_GT(probed.size(), 90U) << listed;
}

// The fixtures' own fatbins are too new for the older drivers.
std::string FatbinOf(const std::string& cubin) {
  constexpr size_t kEntryHeaderSize = 64;
  const uint64_t size = cubin.size();
  const uint64_t header[] = {0x0010'0001'ba55ed50, kEntryHeaderSize + size};
  // The kind and the header's size; the payload's; its version; sm_89; the flags.
  const uint64_t entry[] = {0x40'0101'0002, size, 0, 0x59'0001'0007, 0, 0x11, 0, 0};
  return Cat(AsText(BytesOf(header)), AsText(BytesOf(entry)), cubin);
}

TEST_P(AllOfLibcuda, ShowsWhatTheCuda11RuntimeLoads) {
  const ScratchDir scratch;
  const std::string fatbin = FatbinOf(Fixture("cuda12.cubin"));
  const std::string path = Cat("LD_LIBRARY_PATH=", NvidiaFolder(GetParam()), ":", NvidiaFolder(""));
  const std::vector<Json> records = RecordsOf(
      RunCommand(Traced(Workload({"primary", "load-cudart:" + scratch.Write("fatbin", fatbin)}), {},
                        {path}, GetParam())));
  const std::vector<Json> loads = Loads(records);
  ASSERT_THAT(loads, SizeIs(1));
  EXPECT_THAT(loads[0]["function"], StartsWith("runtimeTable"));
  EXPECT_EQ(loads[0]["sha256"], Sha256Sum(fatbin));
  EXPECT_EQ(loads[0]["kernels.1"], "scale");
  EXPECT_EQ(loads[0]["result"], "0");
  EXPECT_THAT(Column(Where(records, "op", "module.unload"), "load"), ElementsAre(loads[0]["load"]));
}

// It loads libcuda, but makes its contexts and loads its code without it.
TEST(OpenCl, IsNotTakenForLibcudaAndItsCodeCountsAsUnseen) {
  const ScratchDir scratch;
  const std::string policy = scratch.Write("policy.yaml", "deny: {kernels: ethash*}");
  const std::string trace = scratch.Path("trace.pcapng");
  const Outcome run = RunCommand(
      UnderLibcuda(DebianLibcudaVersion()) +
      Command{"env", "OCL_ICD_VENDORS=libnvidia-opencl.so.1", BuildPath("bin/nvtap"), "detect",
              "--json", "--policy", policy, "-w", trace, "--", "sh", "-c", "clinfo >/dev/null"});
  const std::vector<Json> alerts = Where(JsonLines(run.out), "severity", "warning");
  ASSERT_THAT(Column(alerts, "rule"), ElementsAre("blind-spot")) << run;
  EXPECT_EQ(alerts[0]["evidence.problem"], "no-libcuda");

  const std::vector<Json> records =
      JsonLines(RunCommand({BuildPath("bin/nvtap"), "read", "--json", trace}).out);
  EXPECT_THAT(Column(Where(records, "type", "libcuda"), "file"),
              ElementsAre(::testing::HasSubstr("/libcuda.so")));
  const UniqueFd library(
      open((NvidiaFolder(DebianLibcudaVersion()) + "/libnvidia-opencl.so.1").c_str(), O_RDONLY));
  std::vector<std::string> functions;
  ForEachExport(library.get(),
                [&](std::string_view name, uint64_t /*offset*/) { functions.emplace_back(name); });
  EXPECT_THAT(functions, ::testing::Contains("cuGetExportTable"));
  EXPECT_THAT(functions, ::testing::Each(::testing::Not(StartsWith("runtimeTable"))));
}

TEST_P(AllOfLibcuda, GivesEveryCopyItsSizeAndDirection) {
  const std::vector<Json> calls =
      Where(RecordsOf(RunCommand(
                Traced(Workload({"context", "read-back:4K"}), {"--api-launches"}, {}, GetParam()))),
            "returned", "true");
  std::vector<std::string> copies;
  for (const Json& call : calls) {
    if (!call["function"].starts_with("cuMemcpy")) continue;
    copies.push_back(Cat(call["function"], " ", call["direction"], " ", call["bytes"]));
  }
  std::vector<std::string> expected = {"cuMemcpy device-to-host 4096",
                                       "cuMemcpy2DUnaligned device-to-host 4096",
                                       "cuMemcpy3D device-to-host 4096"};
  if (GetParam() >= "590") {
    expected.insert(expected.end(), {"cuMemcpyBatchAsync host-to-device 16",
                                     "cuMemcpyBatchAsync device-to-host 4096",
                                     "cuMemcpy3DBatchAsync device-to-host 4096"});
  }
  if (GetParam() >= "595") {
    expected.insert(expected.end(), {"cuMemcpyWithAttributesAsync device-to-host 4096",
                                     "cuMemcpy3DWithAttributesAsync device-to-host 4096"});
  }
  EXPECT_EQ(copies, expected);
}

// libcuda refuses it, having no compiler for it here, but is asked all the same.
TEST(Coverage, TileIrIsHashed) {
  const ScratchDir scratch;
  const std::string image = TileIrSample();
  const std::string path = scratch.Write("tiles", image + "and more");
  const std::vector<Json> loads =
      Loads(RecordsOf(RunCommand(Traced(Workload({"context", "load:" + path}))), 1));
  ASSERT_THAT(Column(loads, "format"), ElementsAre("tile-ir"));
  EXPECT_EQ(loads[0]["sha256"], Sha256Sum(image));
  EXPECT_EQ(loads[0]["kernels.0"], "add");
}

TEST(Coverage, RulesSeeTheLastOfManyKernelNames) {
  const ScratchDir scratch;
  std::string ptx = PtxOfSize(100);
  // More than a record holds. libcuda is spared the work by the error at the top.
  ptx += "\n.error;\n";
  for (int i = 0; i < 300; ++i) ptx += Cat(".entry k", std::string(1000, 'a'), i, "() { ret; }\n");
  ptx += ".entry z_last() { ret; }\n";
  const std::string policy = scratch.Write("policy.yaml", R"(
deny: {kernels: z_*}
custom_rules: [{name: last, filter: kernels == z_last}])");
  const Outcome outcome =
      RunCommand(UnderLibcuda() +
                 Command{BuildPath("bin/nvtap"), "detect", "--json", "--xids", "off", "--policy",
                         policy, "--"} +
                 Workload({"context", "load:" + scratch.Write("many.ptx", ptx)}));
  const std::vector<Json> alerts = JsonLines(outcome.out);
  ASSERT_THAT(Column(alerts, "rule"), ElementsAre("denied-module", "last")) << outcome;
  EXPECT_EQ(alerts[0]["evidence.kernel"], "z_last");
  EXPECT_EQ(alerts[0]["evidence.sha256"], Sha256Sum(ptx));
}

TEST(Coverage, WhatComesFromPyTorchsOwnCacheIsJit) {
  const ScratchDir scratch;
  const std::string cached =
      scratch.Write(".cache/torch/kernels/zeta_arch8.9_sass_682165b1", Fixture("cuda12.cubin"));
  const std::string elsewhere = scratch.Write(".cache/torch/zeta", PtxOfSize(200));
  const Command job = Workload({"context", "load:" + cached, "load:" + elsewhere});
  EXPECT_THAT(Column(Loads(RecordsOf(RunCommand(Traced(job)))), "class"),
              ElementsAre("jit", "other"));
}

TEST(Coverage, WhatComesFromCupysCacheIsJit) {
  const ScratchDir scratch;
  const std::string entry = std::string(40, 'a') + Fixture("cuda12.cubin");
  const std::string cached = scratch.Write(".cupy/kernel_cache/0123.cubin", entry);
  const std::string elsewhere = scratch.Write("downloads/0123.cubin", entry);
  const std::vector<Json> loads = Loads(RecordsOf(
      RunCommand(Traced(Workload({"context", "load-cupy:" + elsewhere, "load-cupy:" + cached,
                                  "load:" + scratch.Write("text", PtxOfSize(200))})))));
  EXPECT_THAT(Column(loads, "class"), ElementsAre("other", "jit", "other"));
}

}  // namespace
}  // namespace nvtap
