// The command line. No other file includes CLI11, which is slow to compile.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <memory>
#include <span>

#include "tools/nvtap/abi_command.h"
#include "tools/nvtap/console.h"
#include "tools/nvtap/detect_command.h"
#include "tools/nvtap/inspect_command.h"
#include "tools/nvtap/learn_command.h"
#include "tools/nvtap/live_command.h"
#include "tools/nvtap/modules_command.h"
#include "tools/nvtap/read_command.h"

namespace nvtap {
namespace {

// Set by the sub-command that was chosen. It returns the exit status.
using Action = std::function<int()>;

constexpr char kExamples[] = R"(Examples:
  nvtap trace -- ./app                   decode a program's calls as it makes them
  nvtap record -w run.pcapng             capture the whole node until Ctrl-C
  nvtap read run.pcapng                  one line for each call
  nvtap read run.pcapng --summary        counts, errors, latencies and memory
  nvtap detect                           raise alerts for the whole node
  nvtap abi show 580.126.09 NVOS54_PARAMETERS

`nvtap COMMAND --help` has more. Exit status: 0 fine, 1 alerts, 2 error.)";

constexpr char kTraceExamples[] = R"(Examples:
  nvtap trace -- ./app                   a program and all that it starts
  nvtap trace --filter 'status != NV_OK' -- ./app
  nvtap trace --pid 4242 --duration 1 --summary     where is it stuck?
  nvtap trace --ops                      contexts and allocations on the whole node)";

constexpr char kRecordExamples[] = R"(Examples:
  nvtap record -w run.pcapng -- ./app
  nvtap record -w node.pcapng.zst --duration 10m
  nvtap record -w - --cgroup /system.slice/job.service | nvtap read - --json)";

constexpr char kReadExamples[] = R"(Examples:
  nvtap read run.pcapng.zst -v           every field of every call
  nvtap read run.pcapng --ops            contexts, channels, allocations and mappings
  nvtap read run.pcapng --filter 'name contains FIFO and status != NV_OK'
  nvtap read calls.jsonl --driver 555.42.02 -w calls.pcapng
  strace -f ./app 2>&1 | nvtap read - --json)";

constexpr char kModulesExamples[] = R"(Examples:
  nvtap modules -v kernels.fatbin        digests and kernel names of each entry
  nvtap modules --no-hash libcublasLt.so.13
  nvtap modules --json rootfs/ >baseline.jsonl)";

constexpr char kDetectExamples[] = R"(Examples:
  nvtap detect                           the whole node, with the default policy
  nvtap detect --policy policy.yaml --json          SIGHUP reads the policy again
  nvtap detect --post https://falcosidekick:2801/ --evidence /var/lib/nvtap
  nvtap detect -- ./app
  nvtap detect run.pcapng --policy policy.yaml

Exit status: 0 nothing above informational, 1 alerts, 2 error.)";

constexpr char kLearnExamples[] = R"(Examples:
  nvtap learn -o policy.yaml -- ./train
  nvtap learn monday.pcapng tuesday.pcapng -o policy.yaml
  nvtap modules --json rootfs/ | nvtap learn - --image 'ml/train:*' -o policy.yaml)";

constexpr char kInspectExamples[] = R"(Examples:
  nvtap inspect                          the node, and every container that has to do with GPUs
  nvtap inspect 4242 --json              the container of a process
  nvtap inspect trainer --cuda           also ask the container's own libcuda

Exit status: 0 no check failed, 1 some check failed, 2 error.)";

constexpr char kAbiExamples[] = R"(Examples:
  nvtap abi list
  nvtap abi show 580.126.09 NV2080_CTRL_CMD_FB_GET_INFO_V2
  nvtap abi show 580.126.09 0x56         whatever has this number
  nvtap abi diff 575.64.05 580.65.06
  nvtap abi diff 575.64.05 580.65.06 NVOS46)";

void AddDefsOption(CLI::App& command, TableOptions& options) {
  command.add_option("--defs", options.defs, "Also use the tables that nvtap-defs-gen wrote here")
      ->type_name("DIR")
      ->allow_extra_args(false);
}

void AddTableOptions(CLI::App& command, TableOptions& options) {
  command.add_option("--driver", options.driver, "Decode as this driver version")
      ->type_name("VERSION");
  AddDefsOption(command, options);
}

void AddOutputOptions(CLI::App& command, OutputOptions& options) {
  options.color = WantsColor();
  command.add_flag("--json", options.json, "Print one JSON object per line");
  command.add_flag("-v,--verbose", options.verbose, "Print every field");
  command.add_flag("--ops", options.ops, "Print operations instead of calls");
  command.add_flag("--summary", options.summary, "Print totals at the end");
  CLI::Option* objects = command.add_flag("--objects", options.objects, "Print the object tree");
  command
      .add_option("--at", options.at, "Print the tree as it was at 08:25:22.5, +1.5s or seq=120")
      ->type_name("TIME")
      ->needs(objects);
  command.add_option("--filter", options.filter, "Keep only what matches")->type_name("EXPRESSION");
  command
      .add_option_function<std::string>(
          "--color",
          [&options](const std::string& when) {
            if (when != "auto") options.color = when == "always";
          },
          "Colour the text; auto does on a terminal, unless NO_COLOR is set")
      ->type_name("WHEN")
      ->check(CLI::IsMember({"auto", "always", "never"}));
}

void AddCaptureOptions(CLI::App& command, LiveCommand* options) {
  CaptureOptions& capture = options->capture;
  const CLI::AsSizeValue size(false);
  command.add_option("-p,--pid", capture.pids, "Follow this process and its future children")
      ->type_name("PID")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--cgroup", capture.cgroup, "Only processes in or below this cgroup")
      ->type_name("PATH");
  command.add_option("--container", capture.container, "Only this running container")
      ->type_name("ID|NAME|POD/NAME");
  command.add_option("--host-root", capture.host_root, "Where the host's / is, inside a container")
      ->type_name("PATH");
  command.add_option("--duration", options->duration, "Stop after this long: 30, 500ms, 2h")
      ->type_name("TIME");
  command.add_option("--device", capture.devices, "Treat another device as an NVIDIA node")
      ->type_name("PATH=NODE")
      ->allow_extra_args(false);
  command.add_option("-s,--snaplen", capture.snaplen, "Cut each payload here (default 64KiB)")
      ->transform(CLI::Validator(size).description(""))
      ->type_name("SIZE");
  command.add_option("--xids", capture.xids, "auto, off, tracepoint, or a kernel log to follow")
      ->type_name("SOURCE");
  command.add_flag("!--no-modules", capture.modules, "Put no probes on libcuda")
      ->excludes(command
                     .add_option("--save-modules", capture.save_modules,
                                 "Keep each loaded image here, named by its digest")
                     ->type_name("DIR"),
                 command.add_flag("--api", capture.api, "Record the CUDA calls that make ioctls"),
                 command.add_flag("--api-launches", capture.api_launches,
                                  "Also launches, copies and waits, which slows each of them"));
  CLI::Option* uvm = command.add_flag("--uvm-events", capture.uvm_events,
                                      "Also record UVM's faults and migrations, which slows them");
  command.add_option("--uvm-queue", capture.uvm_queue, "Events that may wait (default 131072)")
      ->type_name("N")
      ->needs(uvm);
  command.add_flag("!--no-call-sites", capture.call_sites,
                   "Do not find out which code made each ioctl");
  command.add_option("--rings", capture.ring_count, "Kernel rings (default: one for 8 CPUs)")
      ->type_name("N");
  command.add_option("--ring-size", capture.ring_size, "Of each ring (default 16MiB to 64MiB)")
      ->transform(CLI::Validator(size).description(""))
      ->type_name("SIZE");
}

void AddLiveOptions(CLI::App& command, const std::shared_ptr<LiveCommand>& options,
                    Action& action) {
  command
      .add_option("CMD", options->capture.command,
                  "Run this, after --, and follow all that it starts")
      ->type_name("");
  AddCaptureOptions(command, options.get());
  AddTableOptions(command, options->tables);
  command.callback([options, &action] { action = [options] { return RunLive(*options); }; });
}

// For a command that takes files or captures. The parser puts the files and CMD, which has
// `command_words` words, into one list.
void AddFilesOrCapture(CLI::App& command, const char* description, size_t command_words,
                       std::vector<std::string>& files, LiveCommand& live) {
  command.add_option("FILE", files, description)->type_name("");
  AddTableOptions(command, live.tables);
  const std::string group = "Live options";
  command.option_defaults()->group(group);
  AddCaptureOptions(command, &live);
  command.parse_complete_callback([&, command_words, group] {
    const auto first_word = files.end() - std::min(command_words, files.size());
    live.capture.command.assign(first_word, files.end());
    files.erase(first_word, files.end());
    if (files.empty()) return;
    if (command_words != 0) throw CLI::ValidationError("give either a file or a command");
    for (const CLI::Option* option : command.get_options()) {
      if (option->get_group() == group && option->count() != 0) {
        throw CLI::ValidationError(Cat(option->get_name(), " is for a live run, and not a file"));
      }
    }
  });
}

void AddTrace(CLI::App& app, Action& action) {
  const auto options = std::make_shared<LiveCommand>();
  CLI::App& trace = *app.add_subcommand("trace", "Decode calls as they are made");
  trace.footer(kTraceExamples);
  AddOutputOptions(trace, options->output);
  trace.add_option("-w,--write", options->file, "Also write pcapng; .zst compresses")
      ->type_name("FILE");
  AddLiveOptions(trace, options, action);
}

void AddRecord(CLI::App& app, Action& action) {
  const auto options = std::make_shared<LiveCommand>();
  options->output.quiet = true;
  CLI::App& record = *app.add_subcommand("record", "Capture calls to a pcapng file");
  record.footer(kRecordExamples);
  record.add_option("-w,--write", options->file, "- is standard output; .zst compresses")
      ->type_name("FILE")
      ->check([](const std::string& name) { return name.empty() ? "the name is empty" : ""; })
      ->required();
  record.add_option("--filter", options->output.filter, "Keep only what matches")
      ->type_name("EXPRESSION");
  AddLiveOptions(record, options, action);
}

void AddRead(CLI::App& app, Action& action) {
  const auto options = std::make_shared<ReadCommand>();
  CLI::App& read =
      *app.add_subcommand("read", "Decode a pcapng file, call log, strace log or kernel log");
  read.footer(kReadExamples);
  read.add_option("FILE", options->input, "May be compressed; - is standard input")
      ->type_name("")
      ->required();
  AddOutputOptions(read, options->output);
  read.add_option("-w,--write", options->rewrite, "Rewrite as pcapng; .zst compresses")
      ->type_name("FILE");
  AddTableOptions(read, options->tables);
  read.callback(
      [options, &action] { action = [options] { return ExitStatusOf(RunRead(*options)); }; });
}

void AddModules(CLI::App& app, Action& action) {
  const auto options = std::make_shared<ModulesCommand>();
  CLI::App& modules = *app.add_subcommand("modules", "List and hash the GPU code in files");
  modules.footer(kModulesExamples);
  modules.add_option("PATH", options->scan.paths, "Programs, libraries, loose images or folders")
      ->type_name("")
      ->required();
  modules.add_flag("--json", options->json, "Print one JSON object per line");
  modules.add_flag("-v,--verbose", options->verbose, "Also print code digests and kernel names");
  modules.add_flag_callback(
      "--no-hash", [options] { options->scan.hash = false; }, "Only list, which is much faster");
  modules.add_option("-j,--jobs", options->scan.jobs, "Threads (default: one for a CPU, up to 16)")
      ->type_name("N")
      ->check(CLI::Range(1, 256).description(""));
  modules.callback([options, &action] { action = [options] { return RunModules(*options); }; });
}

void AddAlertOutputs(CLI::App& command, DetectCommand& options) {
  const std::string group = "Alert outputs";
  const auto add_text = [&](const char* name, std::string& value, const char* type,
                            const char* description) {
    return command.add_option(name, value, description)
        ->type_name(type)
        ->group(group)
        ->check([](const std::string& text) { return text.empty() ? "the value is empty" : ""; });
  };
  const auto add_size = [&](const char* name, uint64_t& value, const char* description) {
    return command.add_option(name, value, description)
        ->type_name("SIZE")
        ->group(group)
        ->transform(CLI::Validator(CLI::AsSizeValue(false)).description(""));
  };
  auto& [syslog, post, evidence] = options.outputs;
  command.add_flag("--ocsf", options.ocsf, "Print OCSF Detection Findings")
      ->group(group)
      ->excludes("--json");
  add_text("--syslog", syslog, "ADDRESS", "A socket such as /dev/log, or udp://HOST:PORT");
  CLI::Option* url = add_text("--post", post.url, "URL", "POST each alert, as for falcosidekick");
  add_text("--post-ca", post.ca_file, "FILE", "Trust only these PEM certificates")->needs(url);
  add_text("--post-headers", post.headers_file, "FILE", "Lines of NAME: VALUE")->needs(url);
  CLI::Option* folder =
      add_text("--evidence", evidence.folder, "DIR", "Save the records around each alert");
  add_size("--evidence-memory", evidence.memory_bytes, "Default 64MiB")->needs(folder);
  add_size("--evidence-disk", evidence.disk_bytes, "Default 1GiB; the oldest files are deleted")
      ->needs(folder);
}

void AddDetect(CLI::App& app, Action& action, size_t command_words) {
  const auto options = std::make_shared<DetectCommand>();
  CLI::App& detect = *app.add_subcommand("detect", "Raise alerts, live or from a file");
  detect.footer(kDetectExamples);
  detect.add_option("--policy", options->policy, "Profiles, thresholds and rules, in YAML")
      ->type_name("FILE")
      ->check([](const std::string& name) { return name.empty() ? "the name is empty" : ""; });
  detect.add_flag("--check", options->check, "Only check the policy");
  detect.add_flag("--json", options->live.output.json, "Print one JSON object per line");
  detect.add_option("--node", options->node, "Name the node so (default: the trace's host name)")
      ->type_name("NAME");
  detect.add_option("--shards", options->shards, "Threads for the rules (default: 1 to 4)")
      ->type_name("N")
      ->check(CLI::Range(1, 64).description(""));
  AddAlertOutputs(detect, *options);
  AddFilesOrCapture(detect, "A trace; or, after --, a command to run and follow", command_words,
                    options->inputs, options->live);
  detect.add_option("-w,--write", options->live.file, "Also write pcapng; .zst compresses")
      ->type_name("FILE");
  detect.callback([options, &action] { action = [options] { return RunDetect(*options); }; });
}

void AddLearn(CLI::App& app, Action& action, size_t command_words) {
  const auto options = std::make_shared<LearnCommand>();
  CLI::App& learn = *app.add_subcommand("learn", "Write a policy from known-good runs");
  learn.footer(kLearnExamples);
  learn.add_option("-o,--output", options->output, "- is standard output")
      ->type_name("POLICY")
      ->check([](const std::string& name) { return name.empty() ? "the name is empty" : ""; })
      ->required();
  learn.add_option("--image", options->image, "Write one profile, for the images that match this")
      ->type_name("PATTERN");
  AddFilesOrCapture(learn, "Traces and lists from `nvtap modules`; or, after --, a command",
                    command_words, options->inputs, options->live);
  learn.callback([options, &action] { action = [options] { return RunLearn(*options); }; });
}

void AddInspect(CLI::App& app, Action& action) {
  const auto options = std::make_shared<InspectCommand>();
  CLI::App& inspect = *app.add_subcommand("inspect", "Audit GPU isolation");
  inspect.footer(kInspectExamples);
  inspect.add_option("TARGET", options->target, "A process id, or a container's id or name")
      ->type_name("");
  inspect.add_flag("--json", options->json, "Print one JSON object per line");
  inspect.add_flag("--cuda", options->cuda, "Run libcuda there, with the container's privileges");
  inspect.add_option("--host-root", options->host_root, "Where the host's root folder is mounted")
      ->type_name("DIR");
  inspect.add_option("--advisories", options->advisories, "Use this list, not the built-in one")
      ->type_name("FILE");
  inspect.add_option("--timeout", options->timeout_seconds, "For each container (default 30)")
      ->check(CLI::Range(1, 3600).description(""))
      ->type_name("SECONDS");
  inspect.callback([options, &action] { action = [options] { return RunInspect(*options); }; });
}

void AddAbi(CLI::App& app, Action& action) {
  const auto options = std::make_shared<AbiCommand>();
  CLI::App& abi = *app.add_subcommand("abi", "Look into the tables of the driver versions");
  abi.footer(kAbiExamples)->require_subcommand(0, 1);
  AddDefsOption(abi, options->tables);
  const auto add = [&](const char* name, const char* description, AbiCommand::Action chosen) {
    CLI::App* command = abi.add_subcommand(name, description);
    AddDefsOption(*command, options->tables);
    command->callback([options, chosen, &action] {
      options->action = chosen;
      action = [options] { return ExitStatusOf(RunAbi(*options)); };
    });
    return command;
  };
  add("list", "List the versions that have a table", AbiCommand::Action::kList);
  CLI::App* show =
      add("show", "Show a request, class, control, struct or status", AbiCommand::Action::kShow);
  show->add_option("VERSION", options->version, "A driver version")->type_name("")->required();
  show->add_option("NAME", options->name, "A name or a number")->type_name("")->required();
  CLI::App* diff = add("diff", "Show what changed between two versions", AbiCommand::Action::kDiff);
  diff->add_option("A", options->version, "The old version")->type_name("")->required();
  diff->add_option("B", options->other_version, "The new version")->type_name("")->required();
  diff->add_option("TEXT", options->name, "Only names that contain this")->type_name("");
  add("coverage", "Count what the tables decode, as Markdown", AbiCommand::Action::kCoverage);
}

// The sub-command that the arguments had reached, as in "nvtap abi show".
std::string CommandSoFar(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return chosen.empty() ? app.get_name() : Cat(app.get_name(), " ", CommandSoFar(*chosen[0]));
}

int Main(int argc, char** argv) {
  CLI::App app("nvtap traces and decodes the calls that programs make to the NVIDIA driver.",
               "nvtap");
  app.set_version_flag("--version", "nvtap " NVTAP_VERSION);
  app.require_subcommand(0, 1);
  Action action;
  AddTrace(app, action);
  AddRecord(app, action);
  AddRead(app, action);
  const std::span arguments(argv, argc);
  const auto dashes = std::ranges::find(arguments, std::string_view("--"));
  const size_t command_words = dashes == arguments.end() ? 0 : arguments.end() - dashes - 1;
  AddDetect(app, action, command_words);
  AddLearn(app, action, command_words);
  AddModules(app, action);
  AddInspect(app, action);
  AddAbi(app, action);
  app.footer(kExamples);  // Last, or the sub-commands would inherit it.

  std::string problem = "a command is missing";
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    return app.exit(help_or_version);
  } catch (const CLI::ParseError& error) {
    problem = Printable(error.what());
    action = nullptr;
  }
  if (action) return action();
  return ExitStatusOf(Error(problem, "; see `", CommandSoFar(app), " --help`"));
}

}  // namespace
}  // namespace nvtap

int main(int argc, char** argv) {
  try {
    return nvtap::Main(argc, argv);
  } catch (const std::exception& error) {  // Out of memory, or of threads.
    return nvtap::ExitStatusOf(nvtap::Error("cannot go on: ", error.what()));
  }
}
