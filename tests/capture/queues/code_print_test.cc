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

// As driver 550 uploads it. The tests' drivers branch instead.
TEST(CodePrint, TakesTheLoadersJumpForTheSystemBarrierThatItReplaces) {
  const uint64_t uploaded = PrintOf("4a790000007725bfaa7f800300ea0f00");
  EXPECT_EQ(uploaded, PrintOf("92790000000000000030000000ec0f00"));
  EXPECT_NE(uploaded, PrintOf("92790000000000000020000000ec0f00"));
}

// Driver 575 sets the exit handler with another instruction than the tests' drivers.
TEST(CodePrint, FindsTheEndOfAPrologueOfDriver575) {
  const std::string move = absl::HexStringToBytes("02780600000000000000000000000000");
  const std::string set_handler = absl::HexStringToBytes("57730000060000000000000000000000");
  const std::string padding = absl::HexStringToBytes("18790000000000000000000000000000");
  EXPECT_EQ(SizeOfPrologue(AsBytes(move + set_handler + padding + padding + move)), 64);
  EXPECT_EQ(SizeOfPrologue(AsBytes(move + padding + padding + move)), 0);
}

}  // namespace
}  // namespace nvtap::queue
