// Operations that no library makes on the stand-in, with the numbers of NVIDIA's source.

#include <gmock/gmock.h>

#include "tests/decoder/graph_script.h"

namespace nvtap::script {
namespace {

using testing::ElementsAre;

// deprecated/rmapi_deprecated_vidheapctrl.c has this function up to 525.
TEST(HeapControl, AllocatesASurfaceInOldDrivers) {
  Script script("525.147.05");
  script.SetUpGpus();
  script.Ioctl("NV_ESC_RM_VID_HEAP_CONTROL", {{"hRoot", kClient},
                                              {"hObjectParent", kDevice},
                                              {"function", 1},
                                              {"data.AllocDepthWidthHeight.hMemory", 50},
                                              {"data.AllocDepthWidthHeight.size", 8192}});
  script.Free(50);
  EXPECT_THAT(script.Take({"kind", "size"}),
              ElementsAre("memory.alloc video 8192", "memory.free video 8192"));
}

TEST(Profilers, BelowAGroupOrAChannelHaveItAsTheirTargetAndEndWithIt) {
  Script script;
  script.SetUpGpus();
  script.MakeContext(50);
  script.Take();
  script.Alloc(50, 70, "MAXWELL_PROFILER_CONTEXT");
  script.Alloc(51, 71, "GF100_PROFILER");
  EXPECT_THAT(script.Take({"other_pid", "other_handle"}),
              ElementsAre("profiler.attach 100 50", "profiler.attach 100 51"));
  script.Free(51);
  EXPECT_THAT(script.Take({"handle", "cause"}),
              ElementsAre("profiler.detach 71 cascade", "channel.destroy 51 call"));
}

}  // namespace
}  // namespace nvtap::script
