#include "tools/nvtap/cli/shared_flags.h"

#include "decoder/pipeline/pipeline.h"
#include "tools/nvtap/cli/console.h"
#include "tools/nvtap/commands/live_command.h"

namespace nvtap {
namespace {

void AddCaptureFlags(Command command, LiveCommand& live) {
  CaptureOptions& capture = live.capture;
  AddSelectionFlags(command, live);
  command.Option("--user", "NAME|UID[:GID]", capture.command_user, "Run the command as this user")
      .NotEmpty();
  command.Option("-s,--snaplen", "SIZE", capture.snaplen, "Cut each payload here (default 64KiB)")
      .InBytes();
  command.Option("--xids", "SOURCE", capture.xids,
                 "auto, off, tracepoint, or a kernel log to follow");
  const Flag no_modules =
      command.Switch("!--no-modules", capture.modules, "Put no probes on libcuda");
  command
      .Option("--save-modules", "DIR", capture.save_modules,
              "Keep each loaded image here, named by its digest")
      .Excludes(no_modules);
  command.Switch("--api", capture.api, "Record the CUDA calls that make ioctls")
      .Excludes(no_modules);
  command
      .Switch("--api-launches", capture.api_launches,
              "Also launches, copies and waits, which slows each of them")
      .Excludes(no_modules);
  command.Switch("--stacks", capture.stacks,
                 "Record the native and Python stacks of allocations, failed calls and waits");
  const Flag uvm = command.Switch("--uvm-events", capture.uvm_events,
                                  "Also record UVM's faults and migrations, which slows them");
  command.Option("--uvm-queue", "N", capture.uvm_queue, "Events that may wait (default 131072)")
      .Needs(uvm);
  command.Switch("!--no-call-sites", capture.call_sites,
                 "Do not find out which code made each ioctl");
  command.Option("--attach", "METHOD", capture.attach, "How to hook syscalls (default: cheapest)")
      .OneOf({"auto", "fentry", "kprobe", "tracepoint"});
  command.Option("--rings", "N", capture.ring_count, "Kernel rings (default: one for 8 CPUs)");
  command.Option("--ring-size", "SIZE", capture.ring_size, "Of each ring (default 16MiB to 64MiB)")
      .InBytes();
  command.Switch("!--no-shedding", capture.sheds,
                 "Drop nothing until a ring is full, and then whatever comes");
}

}  // namespace

void AddDefsFlag(Command command, TableOptions& options) {
  command.Option("--defs", "DIR", options.defs,
                 "Also use the tables that nvtap-defs-gen wrote here");
}

void AddTableFlags(Command command, TableOptions& options) {
  command.Option("--driver", "VERSION", options.driver, "Decode as this driver version");
  AddDefsFlag(command, options);
}

Flag AddJsonFlag(Command command, bool& json) {
  return command.Switch("--json", json, "Print one JSON object per line");
}

void AddFilterFlag(Command command, std::string& filter) {
  command.Option("--filter", "EXPRESSION", filter, "Keep only what matches");
}

void AddForceFlag(Command command, Flag output, bool& force) {
  command.Switch("--force", force, "Replace the file even if it is a policy, or of another kind")
      .Needs(output);
}

Flag AddShardsFlag(Command command, size_t& shards) {
  shards = DefaultShards();
  return command
      .Option("--shards", "N", shards,
              "Threads that analyse (default: about one for each CPU, up to 16); the output is the "
              "same")
      .Between(1, Pipeline::kMaxShards);
}

void AddColorFlag(Command command, bool& color) {
  color = WantsColor();
  const auto choose = [&color](const std::string& when) {
    if (when != "auto") color = when == "always";
  };
  command
      .OptionCalls("--color", "WHEN", choose,
                   "Colour the text; auto does on a terminal, unless NO_COLOR is set")
      .OneOf({"auto", "always", "never"});
}

void AddOutputFlags(Command command, OutputOptions& options) {
  AddJsonFlag(command, options.json);
  command.Switch("-v,--verbose", options.verbose, "Print every field");
  command.Switch("--ops", options.ops, "Print operations instead of calls");
  command.Switch("--summary", options.summary, "Print totals at the end");
  const Flag objects = command.Switch("--objects", options.objects, "Print the object tree");
  command
      .Option("--at", "TIME", options.at,
              "Print the tree as it was at 08:25:22.5, +1.5s or seq=120")
      .Needs(objects);
  AddFilterFlag(command, options.filter);
  AddColorFlag(command, options.color);
}

void AddSelectionFlags(Command command, LiveCommand& live) {
  CaptureOptions& capture = live.capture;
  command
      .Option("-p,--pid", "PID", capture.pids,
              "Follow this process and its future children; explain takes its present ones too")
      .CommaSeparated();
  command.Option("--cgroup", "PATH", capture.cgroup, "Only processes in or below this cgroup");
  command.Option("--container", "ID|NAME|POD/NAME", capture.container,
                 "Only this running container");
  command.Option("--host-root", "PATH", capture.host_root,
                 "Where the host's / is, inside a container");
  command.Option("--duration", "TIME", live.duration,
                 "Stop, and end any command, after this long: 30, 500ms, 2h");
  const Flag queues = command.Switch("--queues", capture.queues,
                                     "Read launches, copies and waits from the command queues");
  command
      .Option("--queue-budget", "SIZE", capture.queue_budget,
              "The most to read from them in a second (default 256MiB)")
      .InBytes()
      .Needs(queues);
  command.Switch("--wait-for-driver", capture.waits_for_driver,
                 "Start though no driver is loaded yet");
  command.Option("--device", "PATH=NODE", capture.devices,
                 "Treat another device as an NVIDIA node");
}

void AddLiveFlags(Command command, LiveCommand& live) {
  command.Arguments("CMD", live.capture.command,
                    "Run this, after --, and follow all that it starts");
  AddCaptureFlags(command, live);
  AddTableFlags(command, live.tables);
}

void AddFilesOrLiveFlags(Command command, const char* help, std::vector<std::string>& files,
                         LiveCommand& live) {
  command.FilesOrCommand(files, live.capture.command, kLiveHeading, help);
  AddTableFlags(command, live.tables);
  AddCaptureFlags(command.Under(kLiveHeading), live);
}

}  // namespace nvtap
