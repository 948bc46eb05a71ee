#include "decoder/queue/code_print.h"

#include <gtest/gtest.h>

#include "absl/strings/escaping.h"

namespace nvtap::queue {
namespace {

uint64_t PrintOf(const char* hex) {
  CodePrint print(false);
  print.Add(AsBytes(absl::HexStringToBytes(hex)));
  return print.Digest();
}

// Only cubins of older compilers are changed so, and the tests have none for the H100.
TEST(CodePrint, IgnoresHowTheLoaderReschedulesBarriersButNotTheirKind) {
  const uint64_t in_cubin = PrintOf("92790000000000000080000000ec0f00");
  EXPECT_EQ(in_cubin, PrintOf("92790000000000000080000000ec0700"));
  EXPECT_EQ(in_cubin, PrintOf("92790000000000000080000000ec8f00"));
  EXPECT_NE(in_cubin, PrintOf("927900000000000000a0000000ec0f00"));
}

}  // namespace
}  // namespace nvtap::queue
