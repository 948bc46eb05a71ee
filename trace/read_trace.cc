#include "trace/read_trace.h"

#include "trace/pcapng_reader.h"

namespace nvtap {

absl::Status ReadTrace(const std::string& path, const Catalog& /*catalog*/,
                       const ReadOptions& options, RecordSink& sink) {
  ASSIGN_OR_RETURN(Input input, Input::Open(path, [&sink] { sink.Flush(); }));
  if (IsPcapng(input)) return ReadPcapng(input, options, sink);
  RETURN_IF_ERROR(input.status());
  return Error(input.name(), " is no pcapng file; make a trace with nvtap record -w FILE");
}

}  // namespace nvtap
