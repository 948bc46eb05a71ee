// Runs detection on a file with several shards, and prints the CPU time of the one thread that
// reads, dispatches and merges, in nanoseconds. No number of cores makes the pipeline faster than
// that.

#include <cstdio>
#include <ctime>

#include "bench/node/sinks.h"
#include "trace/io/input_file.h"
#include "trace/pcapng/reader.h"

namespace nvtap::bench {
namespace {

absl::Status Measure(const std::string& path) {
  constexpr size_t kShards = 3;  // With two on two CPUs, this thread would help them.
  const Catalog catalog;
  ASSIGN_OR_RETURN(const std::unique_ptr<StageSink> sink, MakeShardedDetectSink(catalog, kShards));
  // As on a large machine, where other threads copy the file.
  ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path, nullptr, nullptr));
  Input input(path, file.PiecesFrom(0), 2);
  RETURN_IF_ERROR(ReadPcapng(input, {}, *sink));
  RETURN_IF_ERROR(sink->Finish());
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  std::puts(Cat(used.tv_sec * 1'000'000'000 + used.tv_nsec).c_str());
  return absl::OkStatus();
}

}  // namespace
}  // namespace nvtap::bench

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? nvtap::bench::Measure(argv[1]) : nvtap::Error("usage: nvtap-bench-serial FILE");
  if (!status.ok()) std::fprintf(stderr, "%s\n", nvtap::Message(status).c_str());
  return status.ok() ? 0 : 2;
}
