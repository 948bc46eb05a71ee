#ifndef NVTAP_CAPTURE_CLOCK_FACTS_H_
#define NVTAP_CAPTURE_CLOCK_FACTS_H_

#include <memory>

#include "capture/extension.h"

namespace nvtap {

// Writes a `clock` fact when nothing else has been written for a while. Analysis knows no time but
// the trace's, which would otherwise stand still on a quiet node.
std::unique_ptr<Extension> MakeClockFacts();

}  // namespace nvtap

#endif  // NVTAP_CAPTURE_CLOCK_FACTS_H_
