#include "tests/support/container.h"

#include <gmock/gmock.h>

#include "tests/support/json.h"

namespace nvtap {
namespace {

using testing::HasSubstr;

class StandInContainerTest : public testing::TestWithParam<Cgroups> {};

TEST_P(StandInContainerTest, LibcudaMakesAContextInside) {
  const TestNode node(GetParam());
  const TestContainer container(node, {.command = Workload({"context"}), .gpus = {0}});
  const Outcome outcome = RunCommand(node.Enter() + container.Run());
  ASSERT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(Column(Where(JsonLines(outcome.out), "type", "context"), "pid"),
              testing::ElementsAre("1"));
}

TEST_P(StandInContainerTest, DeviceRulesDecideWhichNodesOpen) {
  const TestNode node(GetParam());
  // Major 60 is set aside for local use, and has no driver.
  TestContainer container(node, {.command = {"sleep", "600"},
                                 .nodes = {{"/dev/first", 60, 0}, {"/dev/second", 60, 1}},
                                 .device_rules = {{60, 0}}});
  container.Start();
  const auto read = [&](const char* path) {
    return RunCommand(node.Enter() + container.Exec({"cat", path})).err;
  };
  EXPECT_THAT(read("/dev/first"), HasSubstr("No such device or address"));
  EXPECT_THAT(read("/dev/second"), HasSubstr("Operation not permitted"));
}

INSTANTIATE_TEST_SUITE_P(, StandInContainerTest,
                         testing::Values(Cgroups::kV1, Cgroups::kV2, Cgroups::kHybrid),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace nvtap
