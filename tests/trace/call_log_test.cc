#include <gmock/gmock.h>

#include <set>

#include "tests/support/files.h"
#include "tests/support/recorded.h"

namespace nvtap {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr std::string_view kHeader = R"({"type":"header","driver":"555.42.02"})"
                                     "\n";

// Little-endian 32-bit words. The structs are typed from NVIDIA's headers, not from the tables.
std::string Words(std::initializer_list<uint32_t> words) {
  std::string hex;
  for (const uint32_t word : words) AppendHexBytes(hex, BytesOf(word));
  return hex;
}

std::string Zeros(size_t bytes) { return std::string(2 * bytes, '0'); }

std::string Ioctl(std::string_view device, std::string_view request, const std::string& args,
                  const std::string& params = "") {
  return Cat(
      R"({"type":"ioctl","fd":3,"ret":0,"dev":"/dev/)", device, R"(","req":")", request,
      R"(","before":")", args, R"(","after":")", args,
      params.empty() ? "" : Cat(R"(","params_before":")", params, R"(","params_after":")", params),
      "\"}\n");
}

// The buffers at entry, as in "args 32/32 params 4/8 cut". Those at exit must be alike.
std::string Buffers(const std::string& line, std::string_view header = kHeader) {
  const Recorded read = ReadContents(Cat(header, line));
  EXPECT_EQ(read.error, "");
  std::string shown[2];
  Bytes rest = read.records(RecordType::kIoctl).at(0).buffers();
  while (const std::optional<Buffer> buffer = TakeBuffer(rest)) {
    const BufferHeader& head = buffer->header;
    std::string& out = shown[buffer->at_exit() ? 1 : 0];
    out += Cat(out.empty() ? "" : " ",
               head.role == Role::kArgs     ? "args "
               : head.role == Role::kParams ? "params "
                                            : "wrapper ",
               head.captured, "/", head.size, (head.flags & kTruncated) != 0 ? " cut" : "");
  }
  EXPECT_EQ(shown[0], shown[1]);
  return shown[0];
}

std::vector<uint64_t> FileIds(const Recorded& read) {
  std::vector<uint64_t> ids;
  for (const Record& record : read.records()) {
    if (record.is_call()) ids.push_back(record.body<CallBody>().file_id);
  }
  return ids;
}

TEST(CallLogTest, ALineBecomesARecordLikeACapturedOne) {
  const Recorded read = ReadContents(
      Cat(kHeader,
          R"({"type":"ioctl","fd":11,"dev":"/dev/nvidia2","req":"0xC00446C9","before":"01020304",)",
          R"("after":"0A0b0C0d","ret":-1,"errno":22,"pid":7,"tid":8,"ts_ns":1700000000000000001,)",
          R"("comm":"a.out","duration_ns":5,"unknown":{"req":[]},"params_after":null})"));
  EXPECT_EQ(read.error, "");
  const std::vector<Record> records = read.records();
  ASSERT_EQ(records.size(), 3);
  EXPECT_EQ(records[0].body<StartBody>().source, Source::kCallLog);
  EXPECT_EQ(records[2].body<EndBody>().delivered, 1);
  for (size_t i = 0; i < records.size(); ++i) {
    EXPECT_EQ(records[i].header().sequence, i + 1);
    EXPECT_EQ(records[i].header().trace_id, records[0].header().trace_id);
    EXPECT_EQ(records[i].driver(), "555.42.02");
  }
  const Record& call = records[1];
  EXPECT_EQ(call.header().flags, 0);
  EXPECT_EQ(call.header().time_ns, 1700000000000000001);
  EXPECT_EQ(Cat(call.comm(), " ", call.header().pid, " ", call.header().tid), "a.out 7 8");
  const auto body = call.body<IoctlBody>();
  EXPECT_EQ(body.request, 0xc00446c9);
  EXPECT_EQ(body.call.device, (Device{Node::kGpu, 2}));
  EXPECT_EQ(Cat(body.call.fd, " ", body.call.ret, " ", body.call.duration_ns), "11 -22 5");
  EXPECT_THAT(call.FindBuffer(Role::kArgs, false).value_or(Buffer()).data, ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(call.FindBuffer(Role::kArgs, true).value_or(Buffer()).data,
              ElementsAre(10, 11, 12, 13));
}

TEST(CallLogTest, BuffersGetTheSizesThatTheDriverReads) {
  EXPECT_EQ(Buffers(Ioctl("nvidiactl", "0xC0104629", Zeros(99))), "args 16/16");
  EXPECT_EQ(Buffers(Ioctl("nvidiactl", "0xC0104629", Zeros(9))), "args 9/16 cut");
  EXPECT_EQ(Buffers(Ioctl("nvidia-uvm", "0x30000001", Zeros(4096))), "args 16/16");
  EXPECT_EQ(Buffers(Ioctl("nvidia-uvm", "33", Zeros(4096))), "args 4096/9264 cut");
  EXPECT_EQ(Buffers(Ioctl("nvidia-uvm", "0x30000002", Zeros(8))), "");
  EXPECT_EQ(Buffers(Ioctl("nvidia-uvm", "150", Zeros(24))), "args 24/24");

  const std::string control = Words({1, 2, 0x800280, 0, 0x1000, 0, 4, 0});
  EXPECT_EQ(Buffers(Ioctl("nvidiactl", "0xC020462A", control)), "args 32/32");
  EXPECT_EQ(Buffers(Ioctl("nvidiactl", "0xC020462A", control, Zeros(64))), "args 32/32 params 4/4");
  // The class decides, although paramsSize is 0.
  const std::string alloc = Words({1, 2, 3, 0x40, 0x1000, 0, 0, 0});
  EXPECT_EQ(Buffers(Ioctl("nvidiactl", "0xC020462B", alloc, Zeros(256))),
            "args 32/32 params 128/128");
  EXPECT_EQ(Buffers(Ioctl("nvidiactl", "0xC020462B", alloc, Zeros(100))),
            "args 32/32 params 100/128 cut");
  const std::string serialized = Words({1, 2, 3, 0x40, 0x1000, 0, 0, 0, 200, 1, 0, 0});
  EXPECT_EQ(Buffers(Ioctl("nvidiactl", "0xC030462B", serialized, Zeros(256))),
            "args 48/48 params 200/200");
}

TEST(CallLogTest, TheLargestParametersLeaveRoomForTheExit) {
  const std::string control = Words({1, 2, 0x20801234, 0, 0x1000, 0, 1 << 20, 0});
  EXPECT_EQ(Buffers(Ioctl("nvidiactl", "0xC020462A", control, Zeros(1 << 20))),
            Cat("args 32/32 params ", 127 * 1024 - 64, "/1048576 cut"));
}

TEST(CallLogTest, XferIsUnwrapped) {
  const std::string wrapper = Words({0x29, 16, 0x1000, 0});
  EXPECT_EQ(Buffers(Ioctl("nvidiactl", "0xC01046D3", wrapper, Zeros(64))),
            "wrapper 16/16 args 16/16");
  EXPECT_EQ(Buffers(Ioctl("nvidiactl", "0xC01046D3", wrapper)), "wrapper 16/16 args 0/16 cut");
}

TEST(CallLogTest, WithoutAnExactTableNoByteIsDropped) {
  const std::string line = Ioctl("nvidia-uvm", "0x30000001", Zeros(64));
  EXPECT_EQ(Buffers(line, ""), "args 64/64");
  EXPECT_EQ(Buffers(line, R"({"type":"header","driver":"555.99"})"
                          "\n"),
            "args 64/64");
}

TEST(CallLogTest, TheOptionWinsOverTheHeader) {
  const std::string line = Ioctl("nvidia-uvm", "34", Zeros(64));
  for (const std::string& log : {line, Cat(kHeader, line)}) {
    const Recorded read = ReadContents(log, "595.45.04");
    const Record record = read.records(RecordType::kIoctl).at(0);
    EXPECT_EQ(record.driver(), "595.45.04");
    EXPECT_EQ(record.FindBuffer(Role::kArgs, true).value_or(Buffer()).data.size(), 16);
  }
  EXPECT_THAT(ReadContents(line, "latest").error, HasSubstr("\"latest\" is no driver version"));
}

TEST(CallLogTest, EachOpenIsAFileOfItsOwn) {
  const Recorded read = ReadContents(R"(
    {"type":"open","path":"/dev/nvidiactl","ret":3}
    {"type":"open","path":"/dev/nvidia3","ret":-5}
    {"type":"ioctl","fd":3,"req":1,"ret":0,"pid":10}
    {"type":"ioctl","fd":3,"dev":"/dev/nvidiactl","req":1,"ret":0,"pid":20}
    {"type":"ioctl","fd":3,"dev":"/dev/nvidiactl","req":1,"ret":0,"pid":10}
    {"type":"close","fd":3}
    {"type":"close","fd":3}
    {"type":"ioctl","fd":3,"dev":"/dev/nvidiactl","req":1,"ret":0}
    {"type":"open","path":"/dev/nvidiactl","ret":3}
    {"type":"ioctl","fd":3,"dev":"/dev/nvidia0","req":1,"ret":0}
    {"type":"open","path":"/dev/nvidia-modeset","ret":3}
    {"type":"ioctl","fd":3,"req":1,"ret":0}
    {"type":"mmap","fd":"other types are ignored"}
    {"type":"close","fd":3})");
  EXPECT_EQ(read.error, "");
  EXPECT_THAT(FileIds(read), ElementsAre(1, 0, 1, 2, 1, 1, 3, 4, 5));
  const Record failed = read.records(RecordType::kOpen).at(1);
  EXPECT_EQ(failed.header().flags, kPathOnly | kNoTime | kNoDuration);
  EXPECT_EQ(failed.body<CallBody>().ret, -5);
  EXPECT_EQ(failed.text(), "/dev/nvidia3");
}

TEST(CallLogTest, ADescriptorInThePayloadIsLinkedToItsFile) {
  const Recorded read =
      ReadContents(Cat(kHeader, R"({"type":"open","path":"/dev/nvidia0","ret":9})", "\n",
                       Ioctl("nvidiactl", "0xC038464E", Zeros(48) + Words({9, 0})),
                       Ioctl("nvidiactl", "0xC038464E", Zeros(48) + Words({~0U, 0}))));
  const std::vector<Record> calls = read.records(RecordType::kIoctl);
  EXPECT_EQ(calls.at(0).body<IoctlBody>().linked_file_id, FileIds(read).at(0));
  EXPECT_EQ(calls.at(1).body<IoctlBody>().linked_file_id, 0);
}

TEST(CallLogTest, BadLinesAreReportedByNumberAndTheRestIsRead) {
  const Recorded read = ReadContents(R"(a title
    {"type":"header","driver":"new"}

    {"type":"ioctl","dev":"/dev/nvidiactl","req":"0xC0104629","before":"0g","ret":0}
    {"type":"ioctl","dev":"/dev/nvidiactl","req":"0xC0104629","after":"000","ret":0}
    {"type":"ioctl","dev":"/dev/nvidiactl","req":"00000017","ret":0}
    {"type":"ioctl","dev":"/dev/nvidiactl","ret":0}
    {"type":"ioctl","fd":5,"req":1,"ret":0}
    {"type":"ioctl","dev":"/dev/nvidiactl","req":1,"ret":0,"pid":-1}
    {"dev":"/dev/nvidiactl"}
    {"type":"ioctl","dev":"/dev/nvidiactl","req":-1072675287,"ret":0.0}
    {"type":"ioctl","dev":"/dev/nvi)");
  EXPECT_THAT(
      read.damage,
      ElementsAre(HasSubstr("input: line 1: it is no JSON object"),
                  HasSubstr("line 2: \"new\" is no driver version"),
                  HasSubstr("line 4: \"before\" should be pairs of hexadecimal digits"),
                  HasSubstr("line 5: \"after\" should be pairs"),
                  HasSubstr("line 6: \"req\" should be a whole number"),
                  HasSubstr("line 7: the ioctl has no \"req\""),
                  HasSubstr("line 8: the ioctl has no \"dev\""),
                  HasSubstr("line 9: \"pid\" should be from 0 to"),
                  HasSubstr("line 10: it has no \"type\""), HasSubstr("line 12: it is cut short")));
  EXPECT_THAT(read.error, HasSubstr("damaged in 10 places, from line 1 on; the rest was read"));
  EXPECT_EQ(read.records(RecordType::kLoss).size(), 10);
  EXPECT_EQ(read.records(RecordType::kIoctl).at(0).body<IoctlBody>().request, 0xc0104629);
}

TEST(CallLogTest, AnOddlySpeltIoctlIsReadOrReportedButNeverDropped) {
  const Recorded read = ReadContents(R"({"type":" IOCTL","dev":"/dev/nvidiactl ","req":1,"ret":0}
                                        {"type":"ioctl.","dev":"/dev/nvidiactl","req":1,"ret":0})");
  EXPECT_EQ(read.records(RecordType::kIoctl).size(), 1);
  EXPECT_THAT(read.damage, ElementsAre(HasSubstr("line 2: it has a \"req\"")));
  EXPECT_THAT(ReadContents(R"({"type":"ioctl","req":1})").damage,
              ElementsAre(HasSubstr("line 1: the ioctl has no \"ret\"")));
}

TEST(CallLogTest, TheWholeCorpusImportsAsTracesOfTheirOwn) {
  SKIP_WITHOUT_CORPUS();
  std::set<uint64_t> trace_ids;
  for (const auto& [name, calls] : {std::pair("init", 230), std::pair("context-left-open", 575),
                                    std::pair("vector-add", 781)}) {
    const Recorded read = ReadPath(CorpusPath(Cat("titanrtx-555/", name, ".jsonl")));
    EXPECT_EQ(read.error, "");
    EXPECT_THAT(read.damage, IsEmpty());
    const std::vector<Record> records = read.records(RecordType::kIoctl);
    ASSERT_EQ(records.size(), calls);
    trace_ids.insert(records[0].header().trace_id);
    for (const Record& record : records) {
      const auto body = record.body<IoctlBody>();
      EXPECT_NE(body.call.file_id, 0);
      const bool is_large = body.call.device.is_uvm() && (body.request == 33 || body.request == 68);
      EXPECT_EQ(record.FindBuffer(Role::kArgs, true).value_or(Buffer()).header.flags,
                is_large ? kAtExit | kTruncated : kAtExit);
    }
  }
  EXPECT_EQ(trace_ids.size(), 3);
}

}  // namespace
}  // namespace nvtap
