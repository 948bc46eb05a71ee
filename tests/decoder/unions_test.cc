// Each way in which a union's member is chosen. Offsets and numbers are from NVIDIA's headers.

#include <gmock/gmock.h>

#include "tests/decoder/typed_calls.h"

namespace nvtap::typed {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

using Unions = DecodingTest;

TEST_F(Unions, AGpusNameIsText) {
  const std::string asked = Struct(132);
  const Ioctl name = Control(0x20800110, asked, With(asked, 4, "NVIDIA H200")).On("580.65.06");
  EXPECT_EQ(JsonOf(name)["params.out.gpuNameString.ascii"], "NVIDIA H200");
  EXPECT_THAT(TextOf(name), HasSubstr(R"(ascii="NVIDIA H200")"));
}

TEST_F(Unions, AControlsNumberMayBeTheSelector) {
  // NV5080_CTRL_CMD_DEFERRED_API, around NV2080_CTRL_CMD_GPU_EVICT_CTX, whose hClient follows its
  // engineType.
  const std::string params = Struct(584, {{4, 0x2080012c}, {28, kClient}});
  EXPECT_EQ(
      JsonOf(Control(0x50800101, params, params)).Number("params.in.api_bundle.EvictCtx.hClient"),
      kClient);
}

TEST_F(Unions, ASelectorMayMeanAnotherMemberInAnotherVersion) {
  // NV2080_CTRL_CMD_NVD_SET_NOCAT_JOURNAL_DATA. Type 2 was INSERT_RECORD, and became SET_TAG.
  const auto member = [this](const char* version) {
    const Abi& abi = **BuiltInCatalog().Load(version);
    const std::string params = Struct(abi.FindControl(0x2080240b)->params->size, {{0, 2}});
    return JsonOf(Control(0x2080240b, params, params).On(version))["params.in.nocatJournalData"];
  };
  EXPECT_THAT(member("515.43.04"), StartsWith(R"({"insertData":)"));
  EXPECT_THAT(member("595.45.04"), StartsWith(R"({"tagData":)"));
}

}  // namespace
}  // namespace nvtap::typed
