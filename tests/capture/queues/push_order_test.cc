#include "decoder/queue/push_order.h"

#include <gmock/gmock.h>

namespace nvtap::queue {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Kind = Command::Kind;

constexpr uint64_t kSemaphore = 0x2'0340'0000;

class PushOrderTest : public testing::Test {
 protected:
  static Command Release(uint32_t value) {
    return {.kind = Kind::kRelease, .address = kSemaphore, .amount = value};
  }
  static Command Acquire(uint32_t value) {
    return {.kind = Kind::kAcquire, .address = kSemaphore, .amount = value};
  }
  static Command Arm(const uint32_t& value, uint64_t address = kSemaphore) {
    return {.kind = Kind::kWrite, .address = address, .amount = 4, .source = 4, .data = &value};
  }

  // Each push also writes something, as all but the replays of a graph do.
  void Hold(uint8_t channel, uint32_t number, const Command& command) {
    const Command commands[] = {command, {Kind::kWrite}};
    order_.Hold(channel, {.number = number}, commands, ++now_ns_);
  }
  std::vector<uint32_t> HandOn(bool are_overdue = false) {
    std::vector<uint32_t> numbers;
    order_.HandOn(are_overdue ? UINT64_MAX : 0, [&](const PushOrder::Held& held) {
      numbers.push_back(held.push.number);
      order_.Note(held.channel, held.push.number, held.commands[0]);
    });
    return numbers;
  }

  void UploadGraphThatReleases(uint64_t semaphore) {
    QmdLayout layout;
    layout.releases[0] = {.enable = {1, 0}, .address_lower = {~0U, 1}, .address_upper = {~0U, 2}};
    const uint32_t words[] = {1, static_cast<uint32_t>(semaphore),
                              static_cast<uint32_t>(semaphore >> 32)};
    graphs_.NoteNode(1, {layout, words});
    graphs_.EndPush(false);
  }

  Branches graphs_;
  PushOrder order_{graphs_};
  uint64_t now_ns_ = 0;
};

TEST_F(PushOrderTest, HoldsAWaitAndAllBehindItUntilTheOtherChannelHasReleased) {
  Hold(1, 11, Acquire(8));
  Hold(1, 12, {Kind::kInvalidateCode});
  Hold(2, 21, Release(7));
  EXPECT_THAT(HandOn(), ElementsAre(21));
  Hold(2, 22, Release(8));
  EXPECT_THAT(HandOn(), ElementsAre(22, 11, 12));
  EXPECT_TRUE(order_.empty());
}

TEST_F(PushOrderTest, TakesLaunchesInTheOrderInWhichTheyArmASemaphore) {
  Hold(1, 11, Arm(9));
  Hold(2, 21, Arm(5));
  Hold(2, 22, Arm(13));
  EXPECT_THAT(HandOn(), ElementsAre(21, 11, 22));
}

TEST_F(PushOrderTest, GivesUpOnAMissingPushOldestFirst) {
  Hold(2, 21, Arm(9));
  Hold(1, 11, Arm(17));
  EXPECT_THAT(HandOn(), IsEmpty());
  EXPECT_THAT(HandOn(true), ElementsAre(21, 11));
}

TEST_F(PushOrderTest, HoldsTheFirstReplayOfAGraphThatWasNotUploaded) {
  const uint32_t first = 5;
  const Command replay[] = {Arm(first), {Kind::kSubmit}};
  EXPECT_FALSE(order_.MayTake(1, replay));
}

// libcuda gives a new graph the semaphore of one that is gone, and counts on from its last value.
TEST_F(PushOrderTest, HoldsAReplayWhoseSemaphoreMayBeANewGraphs) {
  const uint32_t last = 13;
  const uint32_t next = 17;
  const Command replay[] = {Arm(next), {Kind::kSubmit}};
  order_.Note(1, 1, Arm(last));
  EXPECT_TRUE(order_.MayTake(1, replay));
  UploadGraphThatReleases(kSemaphore + 96);
  EXPECT_FALSE(order_.MayTake(1, replay));
  UploadGraphThatReleases(kSemaphore);
  EXPECT_TRUE(order_.MayTake(1, replay));
}

TEST_F(PushOrderTest, GivesUpFirstOnAWaitThatIsOnlySuspected) {
  const uint32_t first = 5;
  const Command replay[] = {Arm(first), {.kind = Kind::kSubmit, .address = 0x100}};
  Hold(1, 11, Arm(9));
  order_.Hold(2, {.number = 21}, replay, ++now_ns_);
  EXPECT_THAT(HandOn(true), ElementsAre(21, 11));
}

TEST_F(PushOrderTest, GivesUpLastOnAReplayWhoseUploadIsHeldToo) {
  constexpr uint64_t kHead = 0x2'0400'0000;
  const uint32_t first = 5;
  const Command replay[] = {Arm(first), {.kind = Kind::kSubmit, .address = kHead}};
  order_.Hold(1, {.number = 11}, replay, ++now_ns_);
  const Command other[] = {Arm(first, kSemaphore + 96), {.kind = Kind::kSubmit, .address = 0x100}};
  order_.Hold(2, {.number = 21}, other, ++now_ns_);
  Hold(2, 22, {.kind = Kind::kWrite, .address = kHead});
  EXPECT_THAT(HandOn(true), ElementsAre(21, 22, 11));
}

TEST_F(PushOrderTest, ForgetsWhatAnEndedChannelReleased) {
  order_.Note(2, 1, Release(100));
  order_.Forget(2);
  Hold(1, 11, Acquire(1));
  EXPECT_THAT(HandOn(), IsEmpty());
}

}  // namespace
}  // namespace nvtap::queue
