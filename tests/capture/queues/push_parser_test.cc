// The numbers are those of NVIDIA's clc9c0.h and clc56f.h.

#include "decoder/queue/push_parser.h"

#include <gmock/gmock.h>

#include "base/text.h"

namespace nvtap::queue {
namespace {

using ::testing::ElementsAre;

constexpr uint32_t kIncrements = 1;
constexpr uint32_t kStays = 3;

std::vector<std::string> Parse(Words words) {
  std::vector<Command> commands;
  const ParsedPush push = ParsePush(words, 0, commands);
  std::vector<std::string> seen;
  seen.reserve(commands.size() + 1);
  for (const Command& write : commands)
    seen.push_back(Cat(write.address, " of ", write.source, ": ", AsText(write.bytes())));
  seen.push_back(Cat(push.words, " words"));
  return seen;
}

// libcuda's own subchannel, which is 1, has a short cut.
class InlineWriteTest : public testing::TestWithParam<uint32_t> {
 protected:
  static uint32_t Header(uint32_t kind, uint32_t method, uint32_t count) {
    return kind << 29 | count << 16 | GetParam() << 13 | method / 4;
  }
  static std::vector<uint32_t> Opening(uint32_t length, uint32_t lines) {
    return {Header(kIncrements, 0x188, 2), 1,   4, Header(kIncrements, 0x180, 2), length, lines,
            Header(kIncrements, 0x1b0, 1), 0x41};
  }
};

TEST_P(InlineWriteTest, GoesOnWithALaterRunOfDataUpToItsSize) {
  std::vector<uint32_t> words = Opening(5, 2);
  words.insert(words.end(), {Header(kStays, 0x1b4, 2), 0x64636261, 0x68676665,
                             Header(kStays, 0x1b4, 2), 0x6c6b6a69, 0x706f6e6d});
  EXPECT_THAT(Parse(words),
              ElementsAre("4294967300 of 10: abcdefgh", "4294967308 of 0: ij", "14 words"));
}

TEST_P(InlineWriteTest, WritesNothingOfDataThatIsCutShort) {
  std::vector<uint32_t> words = Opening(8, 1);
  words.insert(words.end(), {Header(kStays, 0x1b4, 2), 0x64636261});
  EXPECT_THAT(Parse(words), ElementsAre("8 words"));
  words.resize(5);
  EXPECT_THAT(Parse(words), ElementsAre("3 words"));
}

TEST_P(InlineWriteTest, TakesNoOtherMethodForItsData) {
  std::vector<uint32_t> words = Opening(4, 1);
  words.insert(words.end(), {Header(kStays, 0x100, 1), 0x64636261});
  EXPECT_THAT(Parse(words), ElementsAre("10 words"));
}

INSTANTIATE_TEST_SUITE_P(Subchannels, InlineWriteTest, testing::Values(1, 2));

}  // namespace
}  // namespace nvtap::queue
