#include "trace/io/read_ahead.h"

#include <gmock/gmock.h>
#include <sched.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "tests/support/files.h"
#include "tests/support/process.h"
#include "tests/support/recorded.h"
#include "trace/io/borrowing_sink.h"
#include "trace/pcapng/reader.h"
#include "trace/pcapng/writer.h"

namespace nvtap {
namespace {

using ::testing::HasSubstr;
using Records = std::vector<std::string>;

// Records of many sizes, every `large_every`th of the largest size.
Records MakeRecords(size_t count, size_t large_every = SIZE_MAX) {
  RecordBuilder builder;
  Records records;
  for (uint64_t i = 1; i <= count; ++i) {
    builder.Start({.type = RecordType::kFact, .sequence = i}, {});
    std::string text;
    while (text.size() < (i % large_every == 0 ? kMaxRecordSize : i % 3000)) {
      text += Cat(i * text.size(), " ");
    }
    builder.AddText(text);
    records.emplace_back(AsText(builder.Finish().bytes()));
  }
  return records;
}

// Cuts a string into pieces of one size, and leaves what is over to the reader of the rest.
class StringPieces : public PieceSource {
 public:
  StringPieces(std::string_view text, size_t size) : text_(text), size_(size) {}
  size_t max_piece_size() const override { return size_; }
  std::unique_ptr<Lane> MakeLane() override { return std::make_unique<StringLane>(*this); }

 private:
  struct StringLane : Lane {
    explicit StringLane(StringPieces& pieces) : source(pieces) {}
    void Claim() override { offset = std::exchange(source.next_, source.next_ + source.size_); }
    Piece Read(MutableBytes space) override {
      const std::string_view text = source.text_;
      if (offset + space.size() > text.size()) {
        return {0, [text](uint64_t start) { return ReaderOf(AsBytes(text.substr(start))); }};
      }
      if (text.substr(offset, space.size()) == "throw") throw std::bad_alloc();
      std::memcpy(space.data(), &text[offset], space.size());
      return {space.size()};
    }
    StringPieces& source;
    size_t offset = 0;
  };

  static ByteReader ReaderOf(Bytes bytes) {
    return [bytes](MutableBytes space) mutable {
      const Bytes part = Slice(bytes, 0, space.size());
      std::ranges::copy(part, space.begin());
      bytes = bytes.subspan(part.size());
      return part.size();
    };
  }

  std::string_view text_;
  size_t size_;
  size_t next_ = 0;
};

// Copies nothing until it lets a record go, which is `lag` records later.
struct Borrower : BorrowingSink {
  explicit Borrower(size_t records) : lag(records) {}
  void Borrow(Bytes bytes, std::shared_ptr<const void> new_owner) override {
    loan = bytes;
    owner = std::move(new_owner);
    if (owner != nullptr) buffers.insert(owner);
  }
  void Write(const Record& record) override {
    const Bytes bytes = record.bytes();
    EXPECT_TRUE(bytes.data() >= loan.data() && &bytes.back() < loan.data() + loan.size());
    kept.emplace_back(bytes, owner);
    Release(lag);
  }
  const Records& Release(size_t left = 0) {
    for (; kept.size() > left; kept.pop_front()) released.emplace_back(AsText(kept.front().first));
    return released;
  }

  size_t lag;
  Bytes loan;
  std::shared_ptr<const void> owner;
  std::deque<std::pair<Bytes, std::shared_ptr<const void>>> kept;
  std::set<std::weak_ptr<const void>, std::owner_less<>> buffers;
  Records released;
};

// Confines the calling thread to one CPU.
class OneCpu {
 public:
  OneCpu() {
    sched_getaffinity(0, sizeof before_, &before_);
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
  }
  ~OneCpu() { sched_setaffinity(0, sizeof before_, &before_); }

 private:
  cpu_set_t before_;
};

size_t CountReadingThreads() {
  return std::ranges::count_if(
      std::filesystem::directory_iterator("/proc/self/task"),
      [](const auto& task) { return Contents(task.path() / "comm") == "nvtap-reader\n"; });
}

class ReadAheadTest : public ::testing::Test {
 protected:
  std::string Save(std::string_view name, const Records& records) {
    const std::unique_ptr<PcapngWriter> writer = PcapngWriter::Open(dir_.Path(name)).value();
    for (const std::string& bytes : records) writer->Write(Record::Parse(AsBytes(bytes)).value());
    EXPECT_EQ(Message(writer->Close()), "");
    return dir_.Path(name);
  }

  // Plain, compressed by nvtap, and compressed by other programs.
  std::vector<std::string> SaveEveryWay(const Records& records) {
    const std::string plain = Save("t", records);
    return {plain, Save("t.zst", records),
            dir_.Write("other.zst", RunCommand({"zstd", "-1c", plain}).out),
            dir_.Write("t.gz", RunCommand({"gzip", "-1c", plain}).out)};
  }

  static void ExpectWholeInPieces(const std::string& file, const Records& records, size_t size,
                                  size_t threads) {
    Input input("input", std::make_unique<StringPieces>(file, size), threads);
    Borrower sink(7);
    EXPECT_EQ(Message(ReadPcapng(input, {}, sink)), "") << size;
    EXPECT_TRUE(sink.Release() == records) << size << " bytes, " << threads << " threads";
    EXPECT_EQ(input.offset(), file.size());
  }

  ScratchDir dir_;
};

TEST_F(ReadAheadTest, APieceMayEndAtAnyByteOfAPacket) {
  const Records records = MakeRecords(12);
  const std::string file = Contents(Save("t", records));
  for (size_t size = 1; size < 500; ++size) ExpectWholeInPieces(file, records, size, 0);
  for (const size_t size : {7, 64, 333}) {
    for (const size_t threads : {1, 3}) ExpectWholeInPieces(file, records, size, threads);
  }
}

TEST_F(ReadAheadTest, ARecordMayBeLargerThanTheHeadroomAndThanAPiece) {
  const Records records = MakeRecords(40, 4);
  const std::string file = Contents(Save("t", records));
  constexpr size_t kRoom = ReadAhead::kHeadroom;
  for (const size_t size : {kRoom / 9, kRoom - 1, kRoom, kRoom + 1, 3 * kRoom, 9 * kRoom}) {
    for (const size_t threads : {0, 2}) ExpectWholeInPieces(file, records, size, threads);
  }
}

TEST_F(ReadAheadTest, PacketsInsideAPayloadAreNotBelievedWhereAPieceStarts) {
  RecordBuilder builder;
  builder.Start({.type = RecordType::kFact}, {});
  builder.AddText(Contents(Save("forged", MakeRecords(30))));
  const Records records(20, std::string(AsText(builder.Finish().bytes())));
  const std::string file = Contents(Save("t", records));
  for (const size_t size : {1000, 4001, 13'000}) ExpectWholeInPieces(file, records, size, 2);
}

TEST_F(ReadAheadTest, ThreadsChangeNothingInTheReadingOfADamagedFile) {
  const std::string file = Contents(Save("t", MakeRecords(40)));
  const auto read = [](const std::string& contents, size_t threads) {
    Input input("input", std::make_unique<StringPieces>(contents, 600), threads);
    Recorded sink;
    const ReadOptions options{.on_damage = [&](const auto& text) { sink.damage.push_back(text); }};
    sink.error = Message(ReadPcapng(input, options, sink));
    return std::tuple(sink.bytes, sink.damage, sink.error);
  };
  // The link type, and then every byte of three packets.
  for (size_t at = 52; at < 5600; at = at == 52 ? 5000 : at + 1) {
    std::string damaged = file;
    damaged[at] ^= 1 << at % 8;
    ASSERT_TRUE(read(damaged, 1) == read(damaged, 0)) << at;
  }
}

TEST_F(ReadAheadTest, AKeptBufferNeverChanges) {
  const Records records = MakeRecords(4000, 900);
  for (const std::string& path : SaveEveryWay(records)) {
    for (const size_t lag : {0, 500, 4000}) {
      for (const bool confined : {false, true}) {
        const auto cpu = confined ? std::make_unique<OneCpu>() : nullptr;
        Borrower sink(lag);
        EXPECT_EQ(Message(ReadTrace(path, Catalog(), {}, sink)), "");
        EXPECT_TRUE(sink.Release() == records) << path << " " << lag << " " << confined;
      }
    }
  }
}

TEST_F(ReadAheadTest, BuffersAreRecycled) {
  const std::string path = Save("t", MakeRecords(20'000));  // 30 MB.
  const auto buffers_used = [&](size_t lag) {
    Borrower sink(lag);
    EXPECT_EQ(Message(ReadTrace(path, Catalog(), {}, sink)), "");
    return sink.buffers.size();
  };
  EXPECT_LE(buffers_used(100), 12);
  const OneCpu cpu;
  EXPECT_EQ(buffers_used(0), 1);  // It stays in the cache.
  EXPECT_LE(buffers_used(100), 4);
}

TEST_F(ReadAheadTest, ThreadsStartOnlyWithCpusToSpareAndStopWithTheSink) {
  struct Sink : Recorded {
    void Write(const Record& record) override {
      Recorded::Write(record);
      if (bytes.size() == 10) threads = CountReadingThreads();
    }
    bool failed() const override { return bytes.size() >= 10; }
    size_t threads = 0;
  };
  const int cpus = std::stoi(RunCommand({"nproc"}).out);
  for (const std::string& path : SaveEveryWay(MakeRecords(9000))) {
    Sink free;
    EXPECT_EQ(Message(ReadTrace(path, Catalog(), {}, free)), "");
    EXPECT_LT(free.bytes.size(), 4500);
    EXPECT_EQ(free.threads != 0, cpus > (path.ends_with("/t") ? 2 : 1)) << path;
    EXPECT_TRUE(WaitUntil([] { return CountReadingThreads() == 0; }));
    const OneCpu cpu;
    Sink confined;
    EXPECT_EQ(Message(ReadTrace(path, Catalog(), {}, confined)), "");
    EXPECT_EQ(confined.threads, 0) << path;
  }
}

TEST_F(ReadAheadTest, ProgressRisesToTheSizeOfTheFile) {
  for (const std::string& path : SaveEveryWay(MakeRecords(3000))) {
    std::vector<uint64_t> reports;
    Recorded sink;
    const ReadOptions options{.on_progress = [&](uint64_t bytes) { reports.push_back(bytes); }};
    EXPECT_EQ(Message(ReadTrace(path, Catalog(), options, sink)), "");
    ASSERT_GT(reports.size(), 2) << path;
    EXPECT_TRUE(std::ranges::is_sorted(reports)) << path;
    EXPECT_EQ(reports.back(), std::filesystem::file_size(path));
  }
}

TEST_F(ReadAheadTest, AFileMayGrowOrShrinkWhileItIsRead) {
  struct Sink : Recorded {
    void Write(const Record& record) override {
      if (bytes.empty()) change();
      Recorded::Write(record);
    }
    std::function<void()> change;
  };
  const Records records = MakeRecords(9000);
  const std::string file = Contents(Save("t", records));
  const size_t cut = file.size() - 999'999;
  const std::string path = dir_.Write("changing", file.substr(0, cut));

  Sink grown;
  grown.change = [&] { std::ofstream(path, std::ios::app) << file.substr(cut); };
  EXPECT_EQ(Message(ReadTrace(path, Catalog(), {}, grown)), "");
  EXPECT_TRUE(grown.bytes == records);

  Sink shrunk;
  shrunk.change = [&] { std::filesystem::resize_file(path, cut); };
  EXPECT_THAT(Message(ReadTrace(path, Catalog(), {}, shrunk)), HasSubstr("is cut short after"));
  EXPECT_GT(shrunk.bytes.size(), 8000);
  EXPECT_TRUE(std::equal(shrunk.bytes.begin(), shrunk.bytes.end(), records.begin()));
}

TEST_F(ReadAheadTest, AnExceptionOnAReadingThreadReachesTheCallerInOrder) {
  Input input("input", std::make_unique<StringPieces>("firstthrowthird", 5), 2);
  EXPECT_EQ(AsText(input.Peek(5)), "first");
  EXPECT_THROW(input.Peek(6), std::bad_alloc);
}

}  // namespace
}  // namespace nvtap
