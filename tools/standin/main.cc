#include <CLI/CLI.hpp>

#include "tools/standin/commands.h"
#include "tools/standin/model/gpu.h"
#include "tools/standin/model/gpu_model.h"

namespace nvtap::standin {
namespace {

constexpr char kExamples[] = R"(Examples:
  nvtap-standin run --driver 595.45.04 --gpus 2 -- nvtap trace -- nvtap-workload
  nvtap-standin run --fail NV01_MEMORY_LOCAL_USER@20+=NV_ERR_NO_MEMORY -- CMD
  nvtap-standin run --hang UVM_REGISTER_GPU=5 -- CMD
  nvtap-standin run --answers calls.jsonl -- nvtap trace -- nvtap-standin play calls.jsonl)";

constexpr char kFaultHelp[] =
    R"(NAME is a request, a control, a class or `open`. @N picks its Nth call, and @N+ all from there.
--hang also takes `information`, for reads of /proc/driver/nvidia/gpus/*/information.
SIGUSR1 to nvtap-standin ends the hangs in progress.)";

int Main(int argc, char** argv) {
  Options options;
  CLI::App app("Stands in for NVIDIA's kernel driver. It runs no GPU code.", "nvtap-standin");
  app.require_subcommand(1)->footer(kExamples);

  CLI::App* run = app.add_subcommand("run", "Run a command with stand-in devices");
  run->footer(kFaultHelp);
  run->add_option("--driver", options.driver, "The version to pose as (default: the newest known)")
      ->type_name("VERSION");
  CLI::Option* gpus =
      run->add_option("--gpus", options.gpus, "How many GPUs")->check(CLI::Range(1U, kMaxGpus));
  std::vector<std::string> models;
  for (const GpuModel& each : GpuModels()) models.emplace_back(each.name);
  CLI::Option* model =
      run->add_option("--gpu-model", options.gpu_model, "Their generation (default: ada)")
          ->check(CLI::IsMember(models));
  run->add_option("--pushes-per-ms", options.pushes_per_ms,
                  "How much work a channel finishes (default: 50; 1024 never holds libcuda up)")
      ->check(CLI::Range(1, 1024));
  run->add_option("--answers", options.log, "Give the replies recorded in a call log")
      ->type_name("LOG")
      ->excludes(gpus, model);
  run->add_option("--fail", options.failures, "Fail calls with a status or an errno")
      ->type_name("NAME[@N[+]]=RESULT")
      ->allow_extra_args(false);
  run->add_option("--hang", options.hangs, "Hold calls, by default for 60 seconds")
      ->type_name("NAME[@N[+]][=SECONDS]")
      ->allow_extra_args(false);
  run->add_option("--uvm-storm", options.uvm_storm, "Follow each UVM_MIGRATE with made-up events")
      ->type_name("COUNT[@PER_SECOND]");

  CLI::App* play = app.add_subcommand("play", "Make a call log's calls as real syscalls");
  play->add_option("--driver", options.driver, "The log's version")->type_name("VERSION");
  play->add_option("LOG", options.log, "A call log or pcapng file")->required();

  // CLI11 never sees the command, in which it would take a word such as "[a,b]" for a list.
  char** const end = argv + argc;
  char** const separator = std::find(argv, end, std::string_view("--"));
  if (separator != end) options.command.assign(separator + 1, end);
  try {
    app.parse(separator - argv, argv);
    if (run->parsed() && options.command.empty()) throw CLI::RequiredError("A command after --");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kExitError;
  }
  return run->parsed() ? RunCommand(options) : PlayCommand(options);
}

}  // namespace
}  // namespace nvtap::standin

// TSan does not know that the two threads have separate descriptor tables.
extern "C" const char* __tsan_default_suppressions() { return "race:nvtap::ReadFile"; }

// NOLINTNEXTLINE(bugprone-exception-escape): only a mistake in the options above would throw.
int main(int argc, char** argv) { return nvtap::standin::Main(argc, argv); }
