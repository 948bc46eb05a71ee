#include "tools/nvtap/read_command.h"

#include <sys/stat.h>
#include <unistd.h>

#include <utility>

#include "tools/nvtap/analysis.h"
#include "tools/nvtap/console.h"
#include "tools/nvtap/shared_flags.h"
#include "tools/nvtap/tables.h"
#include "trace/pcapng_writer.h"
#include "trace/read_trace.h"

namespace nvtap {
namespace {

constexpr char kReadExamples[] = R"(Examples:
  nvtap read run.pcapng.zst -v           every field of every call
  nvtap read run.pcapng --ops            contexts, channels, allocations and mappings
  nvtap read run.pcapng --filter 'name contains FIFO and status != NV_OK'
  nvtap read calls.jsonl --driver 555.42.02 -w calls.pcapng
  strace -f ./app 2>&1 | nvtap read - --json)";

// Opens its file for the first record, so that a missing or foreign input overwrites nothing.
class LateWriter : public RecordSink {
 public:
  explicit LateWriter(std::string path) : path_(std::move(path)) {}

  void Write(const Record& record) override {
    if (Open()) writer_->Write(record);
  }
  void Flush() override {
    if (writer_ != nullptr) writer_->Flush();
  }
  bool failed() const override { return writer_ != nullptr ? writer_->failed() : !status_.ok(); }

  absl::Status Close(bool even_if_empty) {
    if (even_if_empty) Open();
    return writer_ != nullptr ? writer_->Close() : status_;
  }

 private:
  bool Open() {
    if (writer_ == nullptr && status_.ok()) {
      absl::StatusOr<std::unique_ptr<PcapngWriter>> opened = PcapngWriter::Open(path_);
      status_ = opened.status();
      if (opened.ok()) writer_ = *std::move(opened);
    }
    return writer_ != nullptr;
  }

  std::string path_;
  std::unique_ptr<PcapngWriter> writer_;
  absl::Status status_;
};

bool StatRegularFile(const std::string& path, int standard_fd, struct stat& facts) {
  return (path == "-" ? fstat(standard_fd, &facts) : stat(path.c_str(), &facts)) == 0 &&
         S_ISREG(facts.st_mode);
}

bool IsSameFile(const std::string& input, const std::string& output) {
  struct stat in {};
  struct stat out {};
  return StatRegularFile(input, STDIN_FILENO, in) && StatRegularFile(output, STDOUT_FILENO, out) &&
         in.st_dev == out.st_dev && in.st_ino == out.st_ino;
}

bool AsksToPrint(const OutputOptions& output) {
  return output.json || output.verbose || output.ops || output.summary || output.objects;
}

absl::Status CheckRewrite(const ReadCommand& command) {
  if (IsSameFile(command.input, command.rewrite)) {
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
  LateWriter writer(command.rewrite);
  ASSIGN_OR_RETURN(const std::unique_ptr<Analysis> analysis,
                   Analysis::Create(catalog, output, rewrites ? &writer : nullptr));
  const ReadOptions options{.driver = command.tables.driver,
                            .on_damage = [&analysis](const std::string& message) {
                              analysis->Flush();
                              Say(message);
                            }};
  const absl::Status read = ReadTrace(command.input, catalog, options, *analysis);

  // A failed output stops the reading, so its error comes first.
  absl::Status status = analysis->Finish();
  status.Update(writer.Close(rewrites && read.ok()));
  status.Update(read);
  return status;
}

void AddReadCommand(Command program) {
  const auto options = std::make_shared<ReadCommand>();
  const Command read = program.Add(
      "read", "Decode a pcapng file, call log, strace log or kernel log", kReadExamples);
  read.Argument("FILE", options->input, "May be compressed; - is standard input").Required();
  AddOutputFlags(read, options->output);
  read.Option("-w,--write", "FILE", options->rewrite, "Rewrite as pcapng; .zst compresses");
  AddTableFlags(read, options->tables);
  read.Runs([options] { return ExitStatusOf(RunRead(*options)); });
}

}  // namespace nvtap
