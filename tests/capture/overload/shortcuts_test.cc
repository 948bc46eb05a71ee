// The ways in which the kernel side saves work must not show in what it records.

#include "tests/capture/live.h"
#include "trace/read_trace.h"

namespace nvtap {
namespace {

using ::testing::ElementsAre;

// Passes each finished ioctl of one run of the flooder to `check`, and returns how many there were.
size_t CheckIoctls(const std::string& what, const std::function<void(const Record&)>& check) {
  const ScratchDir dir;
  const std::string trace = dir.Path("trace.pcapng");
  const Outcome outcome = RunCommand(Nvtap({"record", "-w", trace}) + kScenarioOptions +
                                     Command{"--", BuildPath("tests/nvtap-flooder"), what});
  EXPECT_EQ(outcome.status, 0) << outcome;
  struct Sink : RecordSink {
    void Write(const Record& record) override {
      if (record.type() != RecordType::kIoctl || record.Has(kInFlight)) return;
      check(record);
      ++count;
    }
    std::function<void(const Record&)> check;
    size_t count = 0;
  } sink;
  sink.check = check;
  EXPECT_TRUE(ReadTrace(trace, Catalog(), {}, sink).ok());
  return sink.count;
}

TEST(StackWindow, GivesTheSameBytesInsideAcrossAndBeyondItsEnd) {
  const size_t count = CheckIoctls("stack", [](const Record& record) {
    for (const bool at_exit : {false, true}) {
      const Bytes args = record.FindBuffer(Role::kArgs, at_exit).value().data;
      std::string expected(Load<uint32_t>(&args[24]), 0);
      for (size_t i = 0; i < expected.size(); ++i) {
        expected[i] = static_cast<char>((Load<uint32_t>(args.data()) + i) % 251);
      }
      const Bytes params = record.FindBuffer(Role::kParams, at_exit).value().data;
      expected.resize(RoundUp(expected.size(), 8));  // Its neighbours must not be in the padding.
      ASSERT_EQ(AsText({params.data(), RoundUp(params.size(), 8)}), expected);
    }
  });
  EXPECT_EQ(count, 200 * 5);
}

TEST(SparseStructs, LoseOnlyTheElementsBeyondTheirCount) {
  std::vector<size_t> kept;
  CheckIoctls("uvm", [&](const Record& record) {
    const Buffer in = record.FindBuffer(Role::kArgs, false).value();
    ASSERT_EQ(in.data.size(), 9264);
    EXPECT_EQ(AsText(in.data), AsText(record.FindBuffer(Role::kArgs, true).value().data));
    const std::string_view front = AsText(in.data).substr(0, 9240);
    kept.push_back(std::min(front.find_first_not_of('\x5a'), front.size()));
    EXPECT_EQ(front.substr(kept.back()), std::string(front.size() - kept.back(), 0));
    EXPECT_EQ((in.header.flags & kZeroFilled) != 0, kept.back() < front.size());
    EXPECT_EQ(AsText(in.data).substr(9252), std::string(12, '\x5a'));
    EXPECT_NE(record.body<IoctlBody>().linked_file_id, 0);
  });
  // Three fields of eight bytes, then 36 for each GPU. A count in the hundreds saves too little.
  EXPECT_THAT(kept, ElementsAre(24, 24 + 2 * 36, 9240, 9240, 9240));
}

}  // namespace
}  // namespace nvtap
