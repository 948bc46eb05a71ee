#include "tools/nvtap/commands/read_command.h"

#include "decoder/analysis/analysis.h"
#include "tools/nvtap/cli/console.h"
#include "tools/nvtap/cli/shared_flags.h"
#include "tools/nvtap/cli/tables.h"
#include "tools/nvtap/cli/trace_files.h"
#include "tools/nvtap/cli/unrecorded.h"

namespace nvtap {
namespace {

constexpr char kReadExamples[] = R"(Examples:
  nvtap read run.pcapng.zst -v           every field of every call
  nvtap read run.pcapng --ops            contexts, channels, allocations and mappings
  nvtap read run.pcapng --filter 'name contains FIFO and status != NV_OK'
  nvtap read pieces/ --filter 'time >= 08:25 and time < 08:30'
  nvtap read calls.jsonl --driver 555.42.02 -w calls.pcapng
  strace -f ./app 2>&1 | nvtap read - --json)";

bool AsksToPrint(const OutputOptions& output) {
  return output.json || output.verbose || output.ops || output.summary || output.objects;
}

absl::Status CheckRewrite(const ReadCommand& command) {
  if (IsAmongInputs(command.inputs, command.rewrite)) {
    return Error("-w ", Printable(command.rewrite),
                 " would overwrite the file that is being read; choose another name");
  }
  if (command.rewrite == "-" && AsksToPrint(command.output)) {
    return Error("-w - takes standard output, so nothing else can be printed; write to a file");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunRead(const ReadCommand& command) {
  const bool rewrites = !command.rewrite.empty();
  if (rewrites) RETURN_IF_ERROR(CheckRewrite(command));
  Catalog catalog;
  RETURN_IF_ERROR(ApplyTableOptions(command.tables, catalog));

  OutputOptions output = command.output;
  output.quiet = rewrites && !AsksToPrint(output);
  LateWriter writer(command.rewrite, command.force);
  Pipeline pipeline(catalog, {.shards = command.shards, .warn = Warn, .print = Print});
  ASSIGN_OR_RETURN(const std::unique_ptr<Analysis> analysis,
                   Analysis::Create(catalog, output, pipeline, rewrites ? &writer : nullptr, Warn));
  WarnOfUnrecorded(analysis->filter(), pipeline);
  const ReadOptions options{.driver = command.tables.driver,
                            .on_damage = [&pipeline](const std::string& message) {
                              pipeline.Flush();
                              Say(message);
                            }};
  const bool only_copies = output.quiet && output.filter.empty();
  const absl::Status read = ReadShowingProgress(
      command.inputs, catalog, options, only_copies ? static_cast<RecordSink&>(writer) : pipeline);

  // A failed output stops the reading, so its error comes first.
  absl::Status status = analysis->Finish();
  status.Update(writer.Close(rewrites && read.ok()));
  status.Update(read);
  return status;
}

void AddReadCommand(Command program) {
  const auto options = std::make_shared<ReadCommand>();
  const Command read =
      program.Add("read", "Decode a pcapng file, call log, strace log, kernel log or gVisor log",
                  kReadExamples);
  read.Arguments("FILE", options->inputs, "Files, or folders of them; - is standard input")
      .Required();
  AddOutputFlags(read, options->output);
  const Flag write =
      read.Option("-w,--write", "FILE", options->rewrite, "Rewrite as pcapng; .zst compresses");
  AddForceFlag(read, write, options->force);
  AddShardsFlag(read, options->shards);
  AddTableFlags(read, options->tables);
  read.Runs([options] { return ExitStatusOf(RunRead(*options)); });
}

}  // namespace nvtap
