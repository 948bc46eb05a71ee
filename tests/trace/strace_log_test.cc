#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "tests/support/files.h"
#include "tests/support/process.h"
#include "tests/support/recorded.h"

namespace nvtap {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Lines = std::vector<std::string>;

// As in "ioctl nvidiactl#1 0xc020462a = -25", where 1 is the file.
std::string Describe(const Record& record) {
  if (record.type() == RecordType::kExec) return "exec";
  if (record.type() == RecordType::kExit)
    return Cat("exit ", Hex(record.body<ExitBody>().wait_status));
  constexpr std::string_view kNames[] = {"ioctl ", "open ", "close ", "mmap ", "munmap "};
  const auto call = record.body<CallBody>();
  std::string text(kNames[static_cast<int>(record.type()) - static_cast<int>(RecordType::kIoctl)]);
  AppendDeviceName(text, call.device);
  text += Cat("#", call.file_id);
  if (record.type() == RecordType::kIoctl) text += " " + Hex(record.body<IoctlBody>().request);
  if (record.type() >= RecordType::kMmap) text += " " + Hex(record.body<MapBody>().length);
  if (call.ret < 0) text += Cat(" = ", call.ret);
  if (record.Has(kInFlight)) text += " in flight";
  if (record.Has(kInferred)) text += " inferred";
  if (record.Has(kReplaced)) text += " replaced";
  return text;
}

Lines Events(const Recorded& read, bool with_tasks = false) {
  Lines events;
  for (const Record& record : read.records()) {
    if (record.type() < RecordType::kIoctl) continue;
    const RecordHeader& header = record.header();
    events.push_back((with_tasks ? Cat(header.pid, "/", header.tid, " ") : "") + Describe(record));
  }
  return events;
}

Lines EventsOf(std::string_view log, bool with_tasks = false) {
  const Recorded read = ReadContents(log);
  EXPECT_THAT(read.damage, IsEmpty());
  EXPECT_EQ(read.error, "");
  return Events(read, with_tasks);
}

class RealStraceTest : public ::testing::Test {
 protected:
  static constexpr std::string_view kThreadCall = "ioctl nvidiactl#1 0xc0104629 = -25";
  static constexpr std::string_view kMainCall = "ioctl nvidiactl#1 0xc030462b = -25";

  // Without -o among the options, the log is mixed with the program's own output.
  Recorded Trace(std::string_view options) {
    for (const char* name : {"nvidiactl", "nvidia-uvm", "nvidia0", "fb0"}) {
      dir_.Write(Cat("a, \"b\" (c)/dev/", name), "");
    }
    Command command = {"strace"};
    for (const std::string_view option : Split(options)) {
      command.emplace_back(option);
      if (option == "-o") command.push_back(dir_.Path("log"));
    }
    const Outcome outcome =
        RunCommand(command + Command{BuildPath("tests/strace_subject"), dir_.Path("a, \"b\" (c)")});
    EXPECT_EQ(outcome.status, 0) << outcome;
    log_ = options.find("-o") == std::string::npos ? outcome.err : Contents(dir_.Path("log"));
    Recorded read = ReadContents(log_);
    EXPECT_THAT(read.damage, IsEmpty());
    EXPECT_EQ(read.error, "");
    return read;
  }

  // What the subject does, without its two threads' overlapping calls.
  static Lines Series(bool follows) {
    Lines series = {"open nvidiactl#1",
                    "open nvidia-uvm#2",
                    "open nvidia0#3",
                    "open nvidia3#0 = -2",
                    "ioctl nvidiactl#1 0xc020462a = -25",
                    "ioctl nvidia-uvm#2 0x30000001 = -25"};
    if (follows) series.emplace_back("ioctl nvidia-uvm#2 0x21 = -25");
    if (follows) series.emplace_back("exit 0x300");
    series.insert(series.end(), {"ioctl nvidia0#3 0xc00446c9 = -25", "mmap nvidia0#3 0x20000",
                                 "munmap nvidia0#3 0x10000", "munmap nvidia0#3 0x10000",
                                 "close nvidia0#3 inferred", "close nvidia-uvm#2"});
    series.insert(series.end(), {"close nvidiactl#1 inferred", "exit 0x0"});
    return series;
  }

  ScratchDir dir_;
  std::string log_;
};

TEST_F(RealStraceTest, EveryCombinationOfOptionsGivesTheSameCalls) {
  const std::string_view clocks[] = {
      "", "-t", "-tt", "-ttt", "-r", "-r -tt", "--timestamps=unix,ns"};
  const std::string_view extras[] = {"-yy -Y",   "-X raw", "-X verbose",   "-xx -y", "-i -n",
                                     "-v -s999", "-q",     "-e raw=ioctl", ""};
  int round = 0;
  for (const std::string_view clock : clocks) {
    for (int bits = 0; bits < 16; ++bits) {
      const bool follows = (bits & 1) != 0;
      const bool timed = (bits & 2) != 0;
      const std::string options =
          Cat(clock, follows ? " -f" : "", timed ? " -T" : "", (bits & 4) != 0 ? " -y" : "",
              (bits & 8) != 0 ? " -o " : " ", extras[round++ % std::size(extras)]);
      const uint64_t before_ns = time(nullptr) * 1'000'000'000;
      const Recorded read = Trace(options);
      SCOPED_TRACE(Cat("strace ", options, "\n", log_));
      Lines events = Events(read);
      ASSERT_EQ(std::erase(events, kMainCall), 50);
      ASSERT_EQ(std::erase(events, kThreadCall), follows ? 50 : 0);
      ASSERT_EQ(events, Series(follows));

      std::set<uint32_t> pids;
      std::set<uint32_t> tids;
      for (const Record& record : read.records(RecordType::kIoctl)) {
        ASSERT_EQ(record.header().flags,
                  kNoPayload | (clock.empty() ? kNoTime : 0U) | (timed ? 0U : kNoDuration));
        ASSERT_EQ(record.body<IoctlBody>().argument, 0xabc000);
        ASSERT_EQ(record.comm(), "strace_subject");
        ASSERT_EQ(record.header().time_ns >= before_ns, clock == "-ttt" || clock == clocks[6]);
        pids.insert(record.header().pid);
        tids.insert(record.header().tid);
      }
      ASSERT_EQ(pids.size(), follows ? 2 : 1);
      ASSERT_EQ(tids.size(), follows ? 3 : 1);
      ASSERT_EQ(read.records(RecordType::kOpen)[0].body<OpenBody>().open_flags, O_RDWR | O_CLOEXEC);
      const auto map = read.records(RecordType::kMmap)[0].body<MapBody>();
      ASSERT_EQ(Cat(map.protection, " ", map.map_flags), Cat(PROT_READ, " ", MAP_SHARED));
      ASSERT_EQ(read.records(RecordType::kMunmap)[1].body<MapBody>().address, map.address);
    }
  }
}

TEST_F(RealStraceTest, ALogOfIoctlsAloneGivesEveryGpuCall) {
  for (const std::string_view options : {"-f -e ioctl", "-f -qq -e ioctl -X raw -o"}) {
    Lines events = Events(Trace(options));
    SCOPED_TRACE(log_);
    std::erase_if(events, [](const std::string& event) { return event.starts_with("exit"); });
    EXPECT_EQ(std::erase(events, "ioctl unknown#0 0xc0104629 = -25 inferred"), 50);
    EXPECT_EQ(std::erase(events, "ioctl unknown#0 0xc030462b = -25 inferred"), 50);
    EXPECT_THAT(events, ElementsAre("ioctl unknown#0 0xc020462a = -25 inferred",
                                    "ioctl nvidia-uvm#0 0x30000001 = -25 inferred",
                                    "ioctl nvidia-uvm#0 0x21 = -25 inferred",
                                    "ioctl unknown#0 0xc00446c9 = -25 inferred"));
  }
  EXPECT_THAT(Events(Trace("-y -e ioctl")), testing::Contains("ioctl nvidia0#3 0xc00446c9 = -25"));
}

TEST_F(RealStraceTest, WithoutCloneLinesAThreadStillFindsItsFile) {
  for (const std::string_view options :
       {"-f -e ioctl,openat,close", "-f -e ioctl,openat,close -o"}) {
    Lines events = Events(Trace(options));
    SCOPED_TRACE(log_);
    EXPECT_EQ(std::erase(events, kMainCall), 50);
    EXPECT_EQ(std::erase(events, Cat(kThreadCall, " inferred")), 50);
  }
}

TEST_F(RealStraceTest, InjectedResultsAndHiddenExitsAreRead) {
  const Lines events = Events(Trace("-qq -e inject=ioctl:error=524:when=1"));
  EXPECT_EQ(events.at(4), "ioctl nvidiactl#1 0xc020462a = -524");
  EXPECT_EQ(events.back(), "close nvidia-uvm#2");
}

#define CONTROL "_IOC(_IOC_READ|_IOC_WRITE, 0x46, 0x2a, 0x20)"
#define OPEN_CONTROL "openat(AT_FDCWD, \"/dev/nvidiactl\", O_RDWR)"

TEST(StraceLogTest, TimesAndDurationsAreExact) {
  const auto times = [](std::string_view log) {
    Lines shown;
    const Recorded read = ReadContents(log);
    for (const Record& record : read.records(RecordType::kIoctl)) {
      shown.push_back(Cat(record.header().time_ns, "+", record.body<CallBody>().duration_ns));
    }
    return shown;
  };
  EXPECT_THAT(times("7 1745436865.500792 ioctl(3, " CONTROL " <unfinished ...>\n"
                    "7 1745436867.000000 <... ioctl resumed>, 0x10) = 0 <1.499001>\n"
                    "1745436868 ioctl(3, " CONTROL ", 0x10) = 0 <0.000000042>\n"),
              ElementsAre("1745436865500792000+1499001000", "1745436868000000000+42"));
  EXPECT_THAT(times("23:59:59.9 ioctl(3, " CONTROL ", 0x10) = 0\n"
                    "00:00:01 ioctl(3, " CONTROL ", 0x10) = 0\n"),
              ElementsAre("86399900000000+0", "86401000000000+0"));
  EXPECT_THAT(times("     0.000100 brk(NULL) = 0x1000\n"
                    "     2.000020 ioctl(3, " CONTROL ", 0x10) = 0\n"),
              ElementsAre("2000120000+0"));
}

TEST(StraceLogTest, CallsThatNeverReturnAreInFlight) {
  const std::string hung = "ioctl unknown#0 0xc020462a in flight inferred";
  EXPECT_THAT(EventsOf("strace: Process 9 attached\nioctl(3, " CONTROL, true),
              ElementsAre("9/9 " + hung));
  EXPECT_THAT(EventsOf("strace: Process 9 attached with 2 threads\n"
                       "[pid 10] ioctl(3, " CONTROL " <unfinished ...>\n"
                       "[pid  9] ioctl(3, " CONTROL "^Cstrace: Process 9 detached\n"
                       " <detached ...>\n",
                       true),
              ElementsAre("9/9 " + hung, "9/10 " + hung));
  EXPECT_THAT(EventsOf("ioctl(3, " CONTROL " <unfinished ...>) = ?\n+++ killed by SIGKILL +++\n"),
              ElementsAre(hung, "exit 0x9"));
  const Recorded waiting = ReadContents("1 10:00:00 ioctl(3, " CONTROL
                                        " <unfinished ...>\n"
                                        "2 10:00:05 getpid() = 1\n");
  EXPECT_EQ(waiting.records(RecordType::kIoctl).at(0).body<CallBody>().duration_ns, 5'000'000'000);
}

TEST(StraceLogTest, OlderAndOddSpellingsAreRead) {
  EXPECT_THAT(EventsOf("open(\"/dev/nvidia-uvm\", O_RDWR) = 3\n"
                       "openat2(4, \"/dev/nvidia1\", {flags=O_RDWR, resolve=0}, 24) = 5\n"
                       "close(9) = 0\n"
                       "ioctl(3, _IOC(0, 0x00, 0x17, 0x00), 0x10) = 0\n"
                       "ioctl(5, 0XFFFFFFFFC020462A, 0X7FFC) = -1 (errno 300)\n"
                       "ioctl(5, FIOCLEX) = ? ERESTARTSYS (To be restarted)\n"
                       "ioctl(6</host/gpu<char 195:7>>, 0x1, 0) = 0\n"
                       "ioctl(7</dev/nvidia-modeset<char 195:254>>, " CONTROL ", 0) = 0\n"
                       "openat(AT_FDCWD, \"/proc/irq/9/nvidia0\", O_RDONLY) = 8\n"
                       "ioctl(8, " CONTROL ", 0) = 0\n"),
              ElementsAre("open nvidia-uvm#1", "open nvidia1#2", "ioctl nvidia-uvm#1 0x17",
                          "ioctl nvidia1#2 0xc020462a = -300", "ioctl nvidia1#2 0x5451 = -512",
                          "ioctl nvidia7#3 0x1"));
}

TEST(StraceLogTest, OutputInTheMiddleOfALineIsPassedOver) {
  const std::string call = "ioctl nvidiactl#1 0xc020462a";
  EXPECT_THAT(EventsOf("Starting\n" OPEN_CONTROL " = 3\n"
                       "ioctl(3, " CONTROL "epoch 1\nloss(a) is 0.5\n, 0x10) = 0\n"
                       "ioctl(3, " CONTROL "50%, done, 0x10) = 0\n"
                       "write(1, \"ioctl(3, 0xc020462a, 0) = 0\", 27) = 27\n"
                       " 10%\r 20%ioctl(3, " CONTROL ", 0x10) = 0\n"
                       "{\"loss\": 1}\n"),
              ElementsAre("open nvidiactl#1", call, call, call));
}

TEST(StraceLogTest, TheFirstTaskIsRecognisedWhenTidsBegin) {
  EXPECT_THAT(
      EventsOf(OPEN_CONTROL " = 3\n"
                            "clone(child_stack=0x10, flags=CLONE_VM|CLONE_THREAD, tls=0) = 8\n"
                            "[pid 7] ioctl(3, 0x1, 0) = 0\n"
                            "[pid 8] ioctl(3, 0x2, 0) = 0\n"
                            "[pid 8] +++ exited with 0 +++\n"
                            "vfork( <unfinished ...>\n"
                            "[pid 9] ioctl(3, 0x3, 0) = 0\n"
                            "[pid 9] +++ killed by SIGSEGV (core dumped) +++\n"
                            "<... vfork resumed>) = 9\n"
                            "close(3) = 0\n",
               true),
      ElementsAre("0/0 open nvidiactl#1", "7/7 ioctl nvidiactl#1 0x1", "7/8 ioctl nvidiactl#1 0x2",
                  "9/9 ioctl nvidiactl#1 0x3", "9/9 exit 0x8b", "7/7 close nvidiactl#1"));
}

TEST(StraceLogTest, FilesCloseWithTheirLastHolder) {
  EXPECT_THAT(
      EventsOf(
          OPEN_CONTROL
          " = 3\n" OPEN_CONTROL " = 4\n" OPEN_CONTROL " = 5\n" OPEN_CONTROL " = 6\n"
          "fcntl(3, F_SETFD, FD_CLOEXEC) = 0\n"
          "dup2(0, 4) = 4\n"
          "mmap(NULL, 12288, PROT_READ, MAP_SHARED, 5, 0) = 0x10000\n"
          "close_range(5, 5, 0) = 0\n"
          "mmap(0x11000, 4096, PROT_NONE, MAP_PRIVATE|MAP_FIXED|MAP_ANONYMOUS, -1, 0) = 0x11000\n"
          "munmap(0x10000, 12288) = 0\n"
          "execve(\"/bin/true\", [\"true\"], 0x10 /* 0 vars */) = 0\n"
          "ioctl(6, 0x1, 0) = 0\n"),
      ElementsAre("open nvidiactl#1", "open nvidiactl#2", "open nvidiactl#3", "open nvidiactl#4",
                  "close nvidiactl#2 inferred", "mmap nvidiactl#3 0x3000",
                  "munmap nvidiactl#3 0x1000 replaced", "munmap nvidiactl#3 0x1000",
                  "munmap nvidiactl#3 0x1000", "close nvidiactl#3 inferred",
                  "close nvidiactl#1 inferred", "exec", "ioctl nvidiactl#4 0x1"));
}

TEST(StraceLogTest, TheVersionIsTakenOnlyFromSoundEvidence) {
  const auto version = [](std::string_view lines, const std::string& option = "") {
    const Recorded read = ReadContents(Cat(lines, "\n" OPEN_CONTROL " = 3\n"), option);
    return std::string(read.records(RecordType::kOpen).at(0).driver());
  };
  const std::string library =
      R"(openat(AT_FDCWD, "/lib/libcuda.so.1", O_RDONLY) = 3</lib/libcuda.so.550.120>)";
  EXPECT_EQ(version(library), "550.120");
  EXPECT_EQ(version(library, "595.45.04"), "595.45.04");
  EXPECT_EQ(
      version(
          library +
          "\nread(3, \"NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.54.03  Tue\", 99) = 99"),
      "535.54.03");
  EXPECT_EQ(version("read(3, \"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  "
                    "Rel\", 9) = 9"),
            "580.65.06");
  EXPECT_EQ(version("| NVIDIA-SMI 535.54.03    Driver Version: 535.54.03    CUDA Version: 12.2 |"),
            "535.54.03");
  for (const std::string_view doubtful : {
           R"(read(3, "/lib/libcuda.so.550.12", 1024) = 1024)",
           R"(readlink("/lib/libcuda.so.1", "libcuda.so.550.1"..., 99) = 18)",
           R"(openat(AT_FDCWD, "/lib/libcuda.so.550.120", O_RDONLY) = -1 ENOENT (No such file))",
           R"(openat(AT_FDCWD, "/usr/local/cuda/compat/libcuda.so.560.35.03", O_RDONLY) = 3)",
           R"(openat(AT_FDCWD, "/lib/libcuda.so.1.1", O_RDONLY) = 3)",
       }) {
    EXPECT_EQ(version(doubtful), "") << doubtful;
  }
}

TEST(StraceLogTest, BadLinesAreReportedByNumberAndTheRestIsRead) {
  const Recorded read = ReadContents("7 " OPEN_CONTROL
                                     " = 3\n"
                                     "7 close(9) = 0\n"
                                     "7 ioctl(3, _IOC(_IOC_READ|_IOC_WR\n"
                                     "7 read(0, \"\", 1) = 0\n"
                                     "7 ioctl(3, _IOC(_IOC_READ, 0x46, zz, 0x20), 0x10) = 0\n"
                                     "7 ioctl(3, " CONTROL
                                     ", 0x10) = what\n"
                                     "7 ioctl(3, FBIOBLANK, 0x10) = 0\n"
                                     "7 ioctl(3, " CONTROL
                                     " <unfinished ...>\n"
                                     "7 ioctl(3, " CONTROL
                                     ", 0x10) = 0\n"
                                     "7 ioctl(3, 0xc02");
  EXPECT_THAT(read.damage, ElementsAre(HasSubstr("input: line 3: the ioctl is cut short"),
                                       HasSubstr("line 5: the ioctl's arguments cannot be read"),
                                       HasSubstr("line 6: the result of the ioctl cannot be read"),
                                       HasSubstr("line 7: strace calls the request FBIOBLANK"),
                                       HasSubstr("line 8: the ioctl is unfinished"),
                                       HasSubstr("line 10: the ioctl is cut short")));
  EXPECT_THAT(Events(read), ElementsAre("open nvidiactl#1", "ioctl nvidiactl#1 0xc020462a"));
  EXPECT_THAT(read.error, HasSubstr("damaged in 6 places"));
}

TEST(StraceLogTest, TheCorpusImportsWithItsVersions) {
  SKIP_WITHOUT_CORPUS();
  for (const auto& [name, calls, version] : {std::tuple("titanrtx-555-context", 776, "555.42.02"),
                                             std::tuple("nvml-550-init", 17, "550.120")}) {
    const Recorded read = ReadPath(CorpusPath(Cat("strace/", name, ".log")));
    EXPECT_EQ(read.error, "");
    const std::vector<Record> records = read.records(RecordType::kIoctl);
    EXPECT_EQ(records.size(), calls);
    for (const Record& record : records) {
      EXPECT_EQ(record.driver(), version);
      EXPECT_FALSE(record.Has(kInferred | kInFlight)) << Describe(record);
    }
  }
}

}  // namespace
}  // namespace nvtap
