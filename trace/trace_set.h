#ifndef NVTAP_TRACE_TRACE_SET_H_
#define NVTAP_TRACE_TRACE_SET_H_

// Several traces, pieces or logs as one input.

#include <span>
#include <string>
#include <vector>

#include "trace/read_trace.h"

namespace nvtap {

struct TraceFile {
  std::string path;
  uint64_t bytes = 0;     // As stored. 0 for a pipe.
  bool is_stray = false;  // It lay in a folder, and its name does not say that it is a trace.

  // From its first records, which are read only if it is one of several regular files.
  uint64_t trace_id = 0;
  uint64_t first_sequence = 0;
  std::string node;
};

// A folder stands for its files, by name. The order is kept, except that the pieces of one trace
// change places so as to follow one another as they were written.
absl::StatusOr<std::vector<TraceFile>> FindTraces(std::span<const std::string> paths,
                                                  const Catalog& catalog);

// ReadTrace of each. What is wrong with one of several goes to `on_damage`, and the others are read
// all the same. Progress is counted over all of them. The thread is scheduled as a batch from then
// on.
absl::Status ReadTraces(std::span<const TraceFile> files, const Catalog& catalog,
                        const ReadOptions& options, RecordSink& sink);

}  // namespace nvtap

#endif  // NVTAP_TRACE_TRACE_SET_H_
