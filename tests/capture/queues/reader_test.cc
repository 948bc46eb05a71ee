// The reader on pushes that are made by hand, with the numbers of NVIDIA's headers typed in here.

#include "decoder/queue/reader.h"

#include <gmock/gmock.h>

#include <functional>
#include <vector>

#include "base/text.h"

namespace nvtap::queue {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr Span kPool{0x2'0040'0000, 4 << 20};
constexpr Span kSemaphores{0x2'0340'0000, 4096};
constexpr uint32_t kSlowSemaphore = 16;  // Of a second channel, which finishes only one push.
constexpr uint32_t kNode = 0x203'a001;
constexpr uint32_t kLaunchWords = 72;

class ReaderTest : public testing::Test, public ProcessMemory {
 protected:
  ReaderTest() { reader_.SetRegions({kPool, kSemaphores}); }

  Words ReadWindow(Window window) override {
    const auto [span, guard] = window;
    if (kSemaphores.Holds(span)) return Words(&SemaphoreAt(span.address), 1);
    if (!kPool.Holds(span)) return {};
    bytes_read_ += span.size;
    ++reads_;
    copy_.assign((span.size + guard.size) / 4, 0);
    for (uint64_t end = span.size; end != 0;) {
      const uint64_t start = (end - 1) / kChunk * kChunk;
      std::copy_n(&pool_[(span.address - kPool.address + start) / 4], (end - start) / 4,
                  &copy_[start / 4]);
      end = start;
    }
    if (const auto write = std::exchange(during_read_, nullptr)) write();
    if (guard.size != 0)
      std::copy_n(&pool_[(guard.address - kPool.address) / 4], guard.size / 4,
                  &copy_[span.size / 4]);
    return copy_;
  }

  const uint32_t& SemaphoreAt(uint64_t address) const {
    static constexpr uint32_t kOne = 1;
    return address == kSemaphores.address + kSlowSemaphore ? kOne : completed_;
  }

  uint64_t read_ns() const override { return read_ns_; }

  void Method(uint32_t method, const std::vector<uint32_t>& data) {
    pool_[at_++] = 1U << 29 | data.size() << 16 | 1 << 13 | method / 4;
    for (const uint32_t word : data) pool_[at_++] = word;
  }
  void EndPush() { Method(0x1b00, {2, 0x340'0000 + semaphore_, ++number_, 0}); }

  // Inline QMDs of version 3.0, whose grid is as wide as their number.
  void Launch(int count = 1, uint32_t dependent = 0, bool is_node = false) {
    for (int i = 0; i < count; ++i) {
      std::vector<uint32_t> data(2 + 64);
      data[1] = is_node ? kNode : 0x203'c080;
      data[2 + 4] = is_node ? 1 << 30 | 1 << 12 : 0;
      data[2 + 12] = number_ + 1;
      data[2 + 15] = dependent;
      data[2 + 16] = dependent != 0 ? 0x3 : 0;
      data[2 + 18] = 0x30;
      data[2 + 48] = 0x1000;
      Method(0x318, data);
      EndPush();
    }
  }

  const Reader::News& Take(const Reader::Poll& poll) {
    std::vector<uint32_t> words;
    for (const Span& span : watched_) {
      const uint32_t* start =
          kPool.Holds(span) ? &pool_[(span.address - kPool.address) / 4] : nullptr;
      for (size_t i = 0; i < span.size / 4; ++i)
        words.push_back(start != nullptr ? start[i] : SemaphoreAt(span.address + 4 * i));
    }
    const Words read = ReadWindow(first_window_);
    const std::vector<uint32_t> first_words(read.begin(), read.end());
    reads_ = 0;
    if (const auto write = std::exchange(before_take_, nullptr)) write();
    const Reader::News& news = reader_.Take(poll, words, first_words);
    watched_ = news.watched;
    first_window_ = news.first_window;
    return news;
  }

  // Runs of launches are joined, as in "1-5".
  std::vector<std::string> Poll(Reader::Poll poll = {}) {
    poll.now_ns = now_ns_ += 2'000'000'000;
    poll.searches = poll.is_last = true;
    std::vector<std::string> seen;
    uint32_t first = 0;
    uint32_t last = 0;
    for (const Sighting& sighting : Take(poll).sightings) {
      const QueueEvent& event = sighting.event;
      if (event.kind == QueueEventKind::kLaunch) {
        if (last == 0 || event.grid[0] != last + 1) {
          first = event.grid[0];
          seen.emplace_back();
        }
        seen.back() = Cat(first, "-", last = event.grid[0]);
        continue;
      }
      last = 0;
      const char* names[] = {"", "", "copy", "wait", "stall", "resume", "lost", "counted"};
      seen.push_back(
          Cat(names[static_cast<int>(event.kind)], " ", event.amount, "/", event.detail));
    }
    return seen;
  }
  std::vector<std::string> Complete(Reader::Poll poll = {}) {
    completed_ = number_;
    return Poll(poll);
  }

  // Returns the safe time.
  uint32_t LaunchAndPoll(int count, uint64_t microseconds) {
    Launch(count);
    completed_ = number_;
    return Take({now_ns_ += microseconds * 1000}).safe_us;
  }

  std::vector<uint32_t> pool_ = std::vector<uint32_t>(kPool.size / 4);
  std::vector<uint32_t> copy_;
  std::function<void()> during_read_;
  std::function<void()> before_take_;
  std::vector<Span> watched_;
  Window first_window_;
  int reads_ = 0;  // That the last poll asked for.
  uint64_t bytes_read_ = 0;
  size_t at_ = 0;
  uint32_t semaphore_ = 0;
  uint32_t number_ = 0;
  uint32_t completed_ = 0;
  uint64_t now_ns_ = 0;
  uint64_t read_ns_ = 0;
  Reader reader_{*this};
};

TEST_F(ReaderTest, FollowsAnEarlyReturnToTheBeginning) {
  Launch(1000);
  EXPECT_THAT(Complete(), ElementsAre("1-1000"));
  Launch(10);
  at_ = 0;
  Launch(20);
  EXPECT_THAT(Complete(), ElementsAre("1001-1030"));
  EXPECT_THAT(Complete({.probes = true}), IsEmpty());
}

TEST_F(ReaderTest, FinishesALapWhoseLastPushesAreNotCompleteBeforeItBeginsTheNext) {
  Launch(1000);
  EXPECT_THAT(Complete(), ElementsAre("1-1000"));
  Launch(10);
  at_ = 0;
  Launch(1);
  EXPECT_THAT(Poll({.probes = true}), ElementsAre("1001-1011"));
}

TEST_F(ReaderTest, CountsOverwrittenPushesExactlyAndInTheirPlace) {
  Launch(50);
  EXPECT_THAT(Complete(), ElementsAre("1-50"));
  for (int lap = 0; lap < 3; ++lap) {
    at_ = 0;
    Launch(100);
  }
  EXPECT_THAT(Complete(), ElementsAre("lost 200/0", "251-350"));
}

TEST_F(ReaderTest, CountsWhatWasOverwrittenBeforeTheFirstLook) {
  number_ = 700;
  Launch(5);
  EXPECT_THAT(Complete(), ElementsAre("lost 700/0", "701-705"));
}

TEST_F(ReaderTest, TellsItsOwnUnfinishedKernelFromAValueThatTheProgramUndid) {
  constexpr uint32_t kEndOfKernel = 0x340'0020;
  constexpr uint32_t kProgramsValue = 0x420'0000;
  const auto stall_after = [&](const std::vector<uint32_t>& semaphores) {
    for (const uint32_t semaphore : semaphores) Method(0x1b00, {2, semaphore, 100, 0});
    Launch(5);
    Complete();
    for (const uint32_t semaphore : semaphores) Method(0x5c, {semaphore, 2, 100, 0, 3});
    EndPush();
    // The first look finds the push, and the second trusts it.
    for (int look = 0; look < 2; ++look) EXPECT_THAT(Poll({.probes = true}), IsEmpty());
    return Poll({.probes = true});
  };
  Launch(5);
  EXPECT_THAT(stall_after({kEndOfKernel}), ElementsAre("stall 1/0"));
  EXPECT_THAT(stall_after({kProgramsValue}), ElementsAre("stall 1/2"));
  EXPECT_THAT(stall_after({kProgramsValue, kEndOfKernel}), ElementsAre("stall 1/0"));
}

TEST_F(ReaderTest, LeavesOutWhatWasFinishedBeforeItJoined) {
  number_ = 700;
  Launch(5);
  EXPECT_THAT(Complete({.joined = true}), IsEmpty());
  Launch(2);
  EXPECT_THAT(Complete({.joined = true}), ElementsAre("706-707"));
}

TEST_F(ReaderTest, DoesNotTrustAPushWhoseEndIsNewerThanItsBeginning) {
  Launch(3);
  at_ = 0;
  Launch(2);
  EXPECT_THAT(Complete(), ElementsAre("lost 3/0", "4-5"));
  // What a read sees when the writer overtakes it.
  const size_t start = std::exchange(at_, at_ + kLaunchWords - 5);
  EndPush();
  during_read_ = [&] {
    at_ = start;
    --number_;
    Launch();
  };
  Reader::Poll probe{.now_ns = now_ns_, .probes = true, .is_last = true};
  std::vector<uint32_t> widths;
  for (int i = 0; i < 2; ++i) {
    for (const Sighting& seen : Take(probe).sightings) widths.push_back(seen.event.grid[0]);
  }
  EXPECT_THAT(widths, ElementsAre(6));
}

TEST_F(ReaderTest, IsNotBlindedByAFirstPushWhoseNumberIsNotWrittenYet) {
  Launch(3);
  EXPECT_THAT(Complete(), ElementsAre("1-3"));
  at_ = 0;
  Launch();
  const uint32_t number = std::exchange(pool_[at_ - 2], 0x6a22'0000);
  EXPECT_THAT(Poll({.probes = true}), IsEmpty());
  pool_[at_ - 2] = number;
  Launch();
  EXPECT_THAT(Complete(), ElementsAre("4-5"));
}

TEST_F(ReaderTest, SeesANewLapBeforeTheSemaphoreDoesAndReadsLittleOfTheOldOne) {
  Launch(500);
  Complete();
  for (int poll = 0; poll < 9; ++poll) LaunchAndPoll(1000, 3'000);
  Launch(10);
  at_ = 0;
  Launch(990);
  bytes_read_ = 0;
  const std::vector<Sighting>& seen =
      Take({.now_ns = now_ns_ + 3'000'000, .is_last = true}).sightings;
  EXPECT_EQ(std::ranges::count(seen, QueueEventKind::kLoss,
                               [](const Sighting& each) { return each.event.kind; }),
            0);
  // The newest chunk is not trusted yet.
  EXPECT_GT(seen.back().event.grid[0], number_ - kChunk / 4 / kLaunchWords - 2);
  EXPECT_LT(bytes_read_, 1400 * kLaunchWords * 4);
}

TEST_F(ReaderTest, AsksForNothingIfTheExpectedWindowHasAllThatIsNew) {
  Launch();
  Complete();
  for (int poll = 0; poll < 3; ++poll) LaunchAndPoll(200, 1'000);
  Launch(10);
  completed_ = number_;
  const std::vector<Sighting>& seen =
      Take({.now_ns = now_ns_ + 1'000'000, .is_last = true}).sightings;
  EXPECT_EQ(seen.back().event.grid[0], 611);
  EXPECT_EQ(reads_, 0);
}

TEST_F(ReaderTest, KeepsTheEndOfALapThatIsOverwrittenWhileItWaitsForACpu) {
  Launch();
  Complete();
  for (int poll = 0; poll < 3; ++poll) LaunchAndPoll(200, 1'000);
  Launch(10);
  at_ = 0;
  Launch();
  before_take_ = [this] { Launch(700); };
  const std::vector<Sighting>& seen =
      Take({.now_ns = now_ns_ + 1'000'000, .is_last = true}).sightings;
  ASSERT_GT(seen.size(), 1200);
  for (size_t i = 0; i < seen.size(); ++i) ASSERT_EQ(seen[i].event.grid[0], 2 + i);
}

TEST_F(ReaderTest, KeepsTheEndOfALapThatIsOverwrittenRightAfterItWasSeen) {
  Launch();
  Complete();
  LaunchAndPoll(1023, 3'000);
  for (int lap = 0; lap < 5; ++lap) {
    completed_ = number_;
    at_ = 0;
    Launch(1024);
    const std::vector<Sighting>& seen =
        Take({.now_ns = now_ns_ += 1'000'000, .is_last = true}).sightings;
    EXPECT_EQ(seen.back().event.grid[0], number_);
  }
}

// Each byte is dear on a real GPU.
TEST_F(ReaderTest, ReadsLittleMoreThanWasWrittenWhenBurstsAndRestsTakeTurns) {
  Launch();
  Complete();
  bytes_read_ = 0;
  for (int step = 0; step < 20; ++step) {
    LaunchAndPoll(500, 1'500);
    LaunchAndPoll(2, 1'500);
    LaunchAndPoll(2, 1'500);
  }
  EXPECT_LT(bytes_read_, 1.4 * 20 * 504 * kLaunchWords * 4);
}

TEST_F(ReaderTest, ReadsLittlePastTheEndOfLapsThatItFollowsAheadOfTheGpu) {
  constexpr int kLap = 1021;
  Launch(kLap);
  Complete();
  size_t launches = 0;
  bytes_read_ = 0;
  for (int lap = 0; lap < 20; ++lap) {
    at_ = 0;
    Launch(kLap);
    for (const uint32_t unfinished : {kLap - 100, kLap - 500, 0}) {
      completed_ = number_ - unfinished;
      launches += Take({now_ns_ += 1'000'000}).sightings.size();
    }
  }
  EXPECT_EQ(launches + Take({.now_ns = now_ns_, .is_last = true}).sightings.size(), 20 * kLap);
  EXPECT_LT(bytes_read_, 1.4 * 20 * kLap * kLaunchWords * 4);
}

// As the upload of a graph with thousands of nodes leaves it.
TEST_F(ReaderTest, ReadsTheRemainsOfALongPushOnceAndStillFindsTheNextLongOne) {
  const auto begin_long_push = [this] {
    for (int i = 0; i < 200'000; ++i) Method(0x100, {0});
  };
  Launch();
  Complete();
  at_ = 0;
  begin_long_push();
  Launch();
  EXPECT_THAT(Complete(), ElementsAre("2-2"));
  bytes_read_ = 0;
  for (int i = 0; i < 50; ++i) Take({.now_ns = now_ns_ += 1'000'000, .probes = true});
  EXPECT_LT(bytes_read_, 50 * 400'000) << "it has 1,600,000";

  at_ = bytes_read_ = 0;
  for (int i = 0; i < 50; ++i) LaunchAndPoll(1, 1'000);
  EXPECT_LT(bytes_read_, 50 * 400'000);

  begin_long_push();
  Launch();
  completed_ = number_;
  const std::vector<Sighting>& seen = Take({.now_ns = now_ns_ + 1, .is_last = true}).sightings;
  ASSERT_THAT(seen, testing::SizeIs(51));
  EXPECT_EQ(seen.back().event.grid[0], 53);
}

TEST_F(ReaderTest, SaysHowSoonPushesCanBeOverwrittenAtTheFastestRecentPace) {
  Launch();
  Complete();
  EXPECT_EQ(LaunchAndPoll(100, 2'000), 1024 * 20);
  EXPECT_EQ(LaunchAndPoll(30, 100), 1024 * 20) << "too short a time to tell";
  EXPECT_EQ(LaunchAndPoll(170, 900), 1024 * 5);
  EXPECT_EQ(LaunchAndPoll(100, 2'000), 1024 * 5);
  EXPECT_EQ(LaunchAndPoll(100, 1'000'000), 1024 * 10'000);
  EXPECT_EQ(LaunchAndPoll(0, 1'000'000), UINT32_MAX);
}

TEST_F(ReaderTest, LeavesARestOutOfThePaceOfTheBurstAfterIt) {
  Launch();
  Complete();
  Launch(400);
  completed_ = number_;
  const uint64_t looked_ns = now_ns_ + 500'000'000;
  EXPECT_EQ(Take({.now_ns = looked_ns + 2'000'000, .looked_ns = looked_ns}).safe_us, 1024 * 5);
}

TEST_F(ReaderTest, ExpectsAShortLapAfterAFullOne) {
  Launch();
  Complete();
  constexpr int kRoom = kPool.size / 4 / kLaunchWords - 1;
  EXPECT_EQ(LaunchAndPoll(kRoom - 10, 5 * (kRoom - 10)), (10 + 128) * 5);
  Launch(10);
  at_ = 0;
  EXPECT_EQ(LaunchAndPoll(10, 100), 128 * 5);
  EXPECT_EQ(LaunchAndPoll(290, 5 * 290), 300 * 5);
  at_ = 0;
  EXPECT_EQ(LaunchAndPoll(10, 50), 1024 * 5);
}

TEST_F(ReaderTest, CountsPushesOverTheBudgetAndThenFindsItsPlaceAgain) {
  Launch(5);
  EXPECT_THAT(Complete(), ElementsAre("1-5"));
  Launch(40);
  EXPECT_THAT(Complete({.only_counts = true}), ElementsAre("counted 40/0"));
  Launch(2);
  EXPECT_THAT(Complete(), ElementsAre("46-47"));
}

TEST_F(ReaderTest, CountsPushesThatMakeNoSenseAndRecoversInTheNextLap) {
  Launch(5);
  EXPECT_THAT(Complete(), ElementsAre("1-5"));
  pool_[at_++] = 0xdead'beef;
  Launch(3);
  EXPECT_THAT(Complete(), ElementsAre("lost 3/1"));
  at_ = 0;
  Launch(2);
  EXPECT_THAT(Complete(), ElementsAre("9-10"));
}

TEST_F(ReaderTest, MarksAGraphWhoseNodesItNeverSaw) {
  Launch(1, kNode);
  EXPECT_THAT(Complete(), ElementsAre("1-1", "lost 1/2"));
}

TEST_F(ReaderTest, MarksAGraphThatLeadsInACircleAndCountsItsNodeOnce) {
  Launch(1, kNode, true);
  Launch(1, kNode);
  EXPECT_THAT(Complete(), ElementsAre("2-2", "1-1", "lost 1/2"));
}

TEST_F(ReaderTest, LooksAtChannelsThatStandStillBeforeItGivesUpOnAWait) {
  Launch();
  const size_t end_of_fast = std::exchange(at_, Slice::kAlignment / 4);
  semaphore_ = kSlowSemaphore;
  number_ = 0;
  Launch();
  EXPECT_THAT(Complete(), ElementsAre("1-1", "1-1"));
  Method(0x1b00, {2, 0x400'0000, 9, 0});
  Launch();
  at_ = end_of_fast;
  semaphore_ = 0;
  number_ = 1;
  Method(0x5c, {0x400'0000, 2, 9, 0, 3});
  EndPush();
  completed_ = number_;
  std::vector<QueueEventKind> kinds;
  for (int poll = 0; poll < 4; ++poll) {
    for (const Sighting& seen : Take({now_ns_ += 200'000'000}).sightings)
      kinds.push_back(seen.event.kind);
  }
  EXPECT_THAT(kinds, ElementsAre(QueueEventKind::kLaunch, QueueEventKind::kWait));
}

TEST_F(ReaderTest, TellsAChannelThatItHasNotFoundFromAHostFunction) {
  Launch();
  for (const uint32_t semaphore : {0x340'0020, 0x7f'0000}) {
    Method(0x5c, {semaphore, 2, 9, 0, 3});
    EndPush();
  }
  completed_ = number_;
  std::vector<WaitTarget> targets;
  for (const Sighting& seen : Take({.now_ns = 1, .searches = true, .is_last = true}).sightings) {
    if (seen.event.kind == QueueEventKind::kWait) targets.push_back(WaitTarget{seen.event.detail});
  }
  EXPECT_THAT(targets, ElementsAre(WaitTarget::kChannel, WaitTarget::kHost));
}

TEST_F(ReaderTest, GivesTheRegionsTimeToShowTheSemaphoreOfAHostFunction) {
  Method(0x5c, {0x360'0020, 2, 9, 0, 3});
  EndPush();
  completed_ = number_;
  EXPECT_THAT(Take({.now_ns = 1, .searches = true, .probes = true}).sightings, IsEmpty());
  EXPECT_THAT(Take({.now_ns = 2, .probes = true}).sightings, IsEmpty());
  EXPECT_THAT(Take({.now_ns = 3, .probes = true}).sightings, IsEmpty());
  reader_.SetRegions({kPool, kSemaphores, {0x2'0360'0000, 4096}});
  EXPECT_THAT(Poll(), ElementsAre("wait 0/3"));
}

TEST_F(ReaderTest, EndsAStallWithItsContextAndReadsTheNextOneAtTheSameAddresses) {
  Launch(50);
  Complete();
  Launch();
  Poll({.probes = true});
  Poll();
  EXPECT_THAT(Poll(), ElementsAre("stall 1/0"));
  std::ranges::fill(pool_, 0);
  at_ = number_ = 0;
  Launch(3);
  completed_ = number_;
  const Reader::News& news = Take({.now_ns = now_ns_});
  ASSERT_THAT(news.sightings, testing::SizeIs(1));
  EXPECT_EQ(news.sightings[0].event.kind, QueueEventKind::kResume);
  EXPECT_THAT(Poll(), ElementsAre("1-3"));
  EXPECT_EQ(news.channels_found, 2);
}

TEST_F(ReaderTest, DatesWhatALatePollFindsByItsRead) {
  Launch();
  completed_ = number_;
  read_ns_ = 7000;
  const Reader::News& news = Take({.now_ns = 1000, .searches = true, .is_last = true});
  EXPECT_EQ(news.sightings.at(0).event.time_offset_ns, 7000);
}

TEST_F(ReaderTest, ReportsAStallOnceAndThenItsEnd) {
  Launch(1);
  EXPECT_THAT(Complete(), ElementsAre("1-1"));
  Method(0x5c, {0x400'0000, 2, 9, 0, 3});
  EndPush();
  Launch(1);
  EXPECT_THAT(Poll({.probes = true}), IsEmpty());
  EXPECT_THAT(Poll(), ElementsAre("wait 0/2", "3-3"));
  EXPECT_THAT(Poll(), ElementsAre("stall 2/2"));
  EXPECT_THAT(Poll({.probes = true}), IsEmpty());
  EXPECT_THAT(Complete(), ElementsAre("resume 0/0"));
}

}  // namespace
}  // namespace nvtap::queue
