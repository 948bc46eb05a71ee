#ifndef NVTAP_TOOLS_NVTAP_CLI_UNRECORDED_H_
#define NVTAP_TOOLS_NVTAP_CLI_UNRECORDED_H_

#include "decoder/filter/filter.h"
#include "decoder/pipeline/pipeline.h"

namespace nvtap {

// An empty answer must not pass for "it never happened". So this warns if the filter asks for
// operations that the input's capture was not told to record. Before the pipeline's first record.
void WarnOfUnrecorded(const Filter& filter, Pipeline& pipeline);

}  // namespace nvtap

#endif  // NVTAP_TOOLS_NVTAP_CLI_UNRECORDED_H_
