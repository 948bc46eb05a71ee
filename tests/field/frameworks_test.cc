// PyTorch, NCCL and CuPy, on the real libcuda and the stand-in.

#include <set>

#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "tests/capture/live.h"
#include "tests/field/environment.h"
#include "tests/support/fixtures.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

class Framework : public ::testing::Test {
 protected:
  // `program` is a file in programs/, with its arguments.
  void Choose(const std::string& environment, Command program, const Command& variables = {},
              const std::string& driver = LibcudaVersions().front()) {
    node_ = UnderLibcuda(driver, {"--gpus", "2", "--gpu-model", gpu_model_});
    program[0] = SourcePath("tests/field/programs/" + program[0]);
    job_ = InEnvironment(environment, home_.Path()) + variables +
           Command{"FIELD_REPORT=" + home_.Path("report"), "python"} + program;
  }

  // The default policy is silent, nothing goes unseen, and the trace agrees with the program.
  void RunFirst(const Command& options = {}) {
    const Outcome first = RunCommand(node_ + Detect(Command{"-w", trace_} + options) + job_);
    ASSERT_EQ(first.status, 0) << first << first.out;
    EXPECT_EQ(JsonLines(first.out).back()["complete"], "true") << first;
    operations_ = LinesOf(RunCommand(Nvtap({"read", trace_, "--ops", "--json"})));
    loads_ = Where(operations_, "op", "module.load");
    ASSERT_THAT(loads_, Not(IsEmpty()));
    EXPECT_THAT(Column(loads_, "digest"), Each("verified"));
    const std::vector<Json> reports = JsonLines(Contents(home_.Path("report")));
    ASSERT_THAT(reports, Not(IsEmpty()));
    for (const Json& report : reports) ExpectAgreement(report);
  }

  // A policy that was learned from the first run objects to one foreign module, and nothing else.
  void RunSecond() {
    const std::string policy = home_.Path("policy.yaml");
    ASSERT_EQ(RunCommand(Nvtap({"learn", trace_, "-o", policy})).status, 0);
    const std::string foreign = home_.Write("foreign", Fixture("cuda12.cubin"));
    const Outcome second = RunCommand(node_ + Detect({"--policy", policy}) +
                                      Command{"env", "FIELD_FOREIGN_MODULE=" + foreign} + job_);
    std::vector<Json> alerts = Where(JsonLines(second.out), "type", "alert");
    std::erase_if(alerts, [](const Json& alert) { return alert["severity"] == "informational"; });
    ASSERT_THAT(Column(alerts, "rule"), ElementsAre("unknown-module")) << second << second.out;
    EXPECT_EQ(alerts[0]["evidence.sha256"], Sha256Sum(Contents(foreign)));
  }

  void RunTwice() {
    ASSERT_NO_FATAL_FAILURE(RunFirst({"--save-modules", saved_}));
    ExpectKernelsOfCuobjdump(*std::ranges::min_element(loads_, {}, [](const Json& load) {
      const bool is_fit = load["kernels.0"] != "absent" && Says(load["archs.0"], "sm_") &&
                          load["archs.0"] != load["ptx_archs.0"];
      return is_fit ? load.Number("size") : UINT64_MAX;
    }));
    RunSecond();
  }

  std::string RecordOnATerminal() const {
    std::string line;
    for (const std::string& word : node_ + Nvtap({"record", "-w", "/dev/null", "--"}) + job_) {
      line += Cat(" '", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
    }
    return RunCommand({"script", "-qc", line, "/dev/null"}).out;
  }

  std::vector<Json> AlertsUnder(const std::string& policy) const {
    const std::string path = home_.Write("tuned.yaml", policy);
    return JsonLines(RunCommand(Nvtap({"detect", trace_, "--json", "--policy", path})).out);
  }

  static std::string Cuobjdump(const Command& arguments) {
    return RunCommand(Command{EnvironmentFolder("cuobjdump") + "/bin/cuobjdump"} + arguments).out;
  }

  std::string ReadBy(const Command& command) const {
    return RunCommand(Nvtap(command + Command{trace_})).out;
  }
  std::string FileOfJob(const std::string& name) const { return Contents(home_.Path(name)); }

  std::string gpu_model_ = "ada";
  std::vector<Json> operations_;
  std::vector<Json> loads_;

 private:
  Command Detect(const Command& options) const {
    return Nvtap({"detect", "--json", "--xids", "off", "--coverage"}) + options + Command{"--"};
  }

  void ExpectAgreement(const Json& report) const {
    const std::vector<Json> own = Where(operations_, "pid", report["pid"]);
    EXPECT_EQ(Where(own, "op", "context.create").size(), report.Number("contexts")) << report;
    const std::vector<Json> mappings =
        Where(Where(Where(own, "op", "memory.map"), "space", "gpu"), "kind", "video");
    for (size_t i = 0; report[Cat("allocations.", i, ".size")] != "absent"; ++i) {
      const uint64_t address = report.Number(Cat("allocations.", i, ".address"));
      const uint64_t size = report.Number(Cat("allocations.", i, ".size"));
      EXPECT_TRUE(std::ranges::any_of(mappings,
                                      [&](const Json& mapping) {
                                        return mapping.Number("address") == address &&
                                               mapping.Number("size") == size;
                                      }))
          << "allocation " << i << " of " << report;
    }
  }

  void ExpectKernelsOfCuobjdump(const Json& load) const {
    const std::string symbols =
        Cuobjdump({"--dump-elf-symbols", Cat(saved_, "/", load["sha256"], ".", load["format"])});
    std::set<std::string> expected;
    for (const std::string_view line : Split(symbols, '\n')) {
      if (line.find("STO_ENTRY") != line.npos) expected.emplace(Split(line).back());
    }
    std::set<std::string> kernels;
    for (size_t i = 0; i < load.Number("kernel_count"); ++i)
      kernels.insert(load[Cat("kernels.", i)]);
    EXPECT_EQ(kernels, expected) << load;
  }

  const ScratchDir home_;
  const std::string trace_ = home_.Path("first.pcapng");
  const std::string saved_ = home_.Path("modules");
  Command node_;
  Command job_;
};

TEST_F(Framework, PyTorchTrainsOnTwoGpusAndSharesATensor) {
  Choose("pytorch", {"torch_jobs.py", "train", "share"});
  RunTwice();
  EXPECT_THAT(Column(loads_, "file"), Contains(HasSubstr("libtorch_cuda.so")));
  EXPECT_THAT(Column(operations_, "op"), Contains("object.duplicate"));
}

TEST_F(Framework, PyTorchOnCuda11) {
  Choose("pytorch-cuda11", {"torch_jobs.py", "train", "share"});
  RunTwice();
  EXPECT_THAT(Column(Where(operations_, "op", "module.unload"), "load"), Each(Not("null")));
}

TEST_F(Framework, TwoRanksOfNccl) {
  // NCCL needs NVML, which only this driver comes with.
  Choose("pytorch", {"torch_jobs.py", "nccl"}, {"NCCL_SOCKET_IFNAME=lo"}, DebianLibcudaVersion());
  RunTwice();
  EXPECT_THAT(Column(loads_, "file"), Contains(HasSubstr("libnccl.so")));
}

// NCCL's kernels have relocations, and it asks for some that are only for other GPUs.
TEST_F(Framework, NcclHasNamedKernelsAndNothingToExplain) {
  const std::string libraries = NvidiaFolder(LibcudaVersions().front()) + ":" NVML_FOLDER;
  Choose("pytorch", {"torch_jobs.py", "nccl"},
         {"NCCL_SOCKET_IFNAME=lo", "LD_LIBRARY_PATH=" + libraries});
  RunFirst({"--queues", "--api"});
  EXPECT_THAT(Column(Where(operations_, "op", "kernel.launch"), "kernel"),
              Contains(HasSubstr("ncclDevKernel_AllReduce")).Times(2));
  EXPECT_THAT(ReadBy({"explain"}), HasSubstr("No findings"));
}

TEST_F(Framework, TorchCompileAndGraphs) {
  Choose("pytorch", {"torch_jobs.py", "compiled", "graph"}, {"TORCHINDUCTOR_COMPILE_THREADS=1"});
  RunTwice();
  EXPECT_THAT(Column(Where(loads_, "class", "jit"), "kernels.0"), Contains(HasSubstr("triton")));
}

TEST_F(Framework, EveryEagerLoadOfPyTorchIsHashed) {
  Choose("pytorch", {"torch_jobs.py", "tiny"}, {"CUDA_MODULE_LOADING=EAGER"});
  RunFirst();
  const std::string library = EnvironmentFolder("pytorch") + "/lib/libtorch_cuda.so";
  const std::string listed = Cuobjdump({"--list-elf", library});
  // Each fatbin has one cubin for this architecture.
  const size_t fatbins = std::ranges::count_if(
      Split(listed, '\n'), [](std::string_view line) { return line.ends_with(".sm_80.cubin"); });
  EXPECT_EQ(Where(loads_, "file", library).size(), fatbins);
  EXPECT_THAT(RecordOnATerminal(), ContainsRegex(R"(hashing GPU code.*\[#* +\] [0-9]+ of)"));
  RunSecond();
}

TEST_F(Framework, SteadyTrainingIsNoMiningPattern) {
  Choose("pytorch", {"torch_jobs.py", "steady"});
  RunFirst({"--queues"});
  EXPECT_THAT(AlertsUnder("defaults: {rules: {mining-pattern: {window: 4s}}}"), IsEmpty());
  // It is only the number of its kernels that spares it.
  EXPECT_THAT(
      Column(AlertsUnder("defaults: {rules: {mining-pattern: {window: 4s, count: 100}}}"), "rule"),
      Contains("mining-pattern"));
}

class FrameworkOnModel : public Framework, public testing::WithParamInterface<const char*> {};

TEST_P(FrameworkOnModel, QueuesShowTheLaunchesThatCuptiLists) {
  gpu_model_ = GetParam();
  Choose("pytorch", {"torch_jobs.py", "layers"},
         {"TORCHINDUCTOR_COMPILE_THREADS=1",
          "TRITON_PTXAS_BLACKWELL_PATH=" + EnvironmentFolder("pytorch") + "/bin/ptxas"});
  RunFirst({"--queues"});
  std::multiset<std::string> seen;  // A kernel without a certain name has only its shape.
  for (const Json& launch : Where(operations_, "op", "kernel.launch")) {
    std::string line;
    for (const char* key : {"grid.0", "grid.1", "grid.2", "block.0", "block.1", "block.2"})
      line += launch[key] + " ";
    seen.insert(line + (launch["kernel"] == "null" ? "" : launch["kernel"]));
  }
  const std::string listed = FileOfJob("launches");
  size_t named = 0;
  size_t unnamed = 0;
  for (const std::string_view line : Split(listed, '\n')) {
    if (line.empty()) continue;
    const bool has_name = !seen.extract(std::string(line)).empty();
    ++(has_name ? named : unnamed);
    EXPECT_TRUE(has_name || seen.extract(std::string(line.substr(0, line.rfind(' ') + 1)))) << line;
  }
  EXPECT_GT(named, unnamed);
  EXPECT_THAT(Where(Where(operations_, "kernel", "null"), "candidates.0", "absent"), IsEmpty());
  EXPECT_THAT(Where(Where(loads_, "class", "other"), "format", "cubin"), IsEmpty())
      << "cuBLAS generates some of its kernels";
  EXPECT_THAT(ReadBy({"read", "--summary"}), HasSubstr(" at::native::"));
  EXPECT_THAT(
      seen, testing::AllOf(Contains(HasSubstr(" libcuda::memcpy")), Each(HasSubstr(" libcuda::"))));
}

INSTANTIATE_TEST_SUITE_P(All, FrameworkOnModel, testing::Values("a100", "h100", "b200"),
                         [](const auto& each) { return std::string(each.param); });

TEST_F(Framework, JaxCompilesWithPtxas) {
  // XLA needs NVML, which only this driver comes with.
  Choose("jax", {"jax_job.py"}, {}, DebianLibcudaVersion());
  RunTwice();
  EXPECT_THAT(Column(loads_, "class"), testing::AllOf(Contains("jit"), Not(Contains("other"))));
}

TEST_F(Framework, CuPyCompilesAndThenUsesItsCache) {
  Choose("cupy", {"cupy_job.py"});
  RunTwice();
  EXPECT_THAT(Column(Where(loads_, "kernels.0", "square"), "class"), ElementsAre("jit"));
}

}  // namespace
}  // namespace nvtap
