#include "host/sandbox/sandbox.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "capture/parser_answers.h"
#include "host/sandbox/dialog.h"
#include "tests/support/files.h"
#include "tests/support/fixtures.h"

namespace nvtap {
namespace {

using Input = Sandbox::Input;
using ::testing::HasSubstr;

class Sandboxes : public testing::Test {
 protected:
  Sandboxes() { EXPECT_EQ(ConfinedParser::Start(), absl::OkStatus()); }

  std::string Run(Sandbox::Job job, std::string_view request = "", int file = -1) {
    const absl::StatusOr<std::string> answer = sandbox.Run(job, request, file);
    return answer.ok() ? *answer : Message(answer.status());
  }

  Sandbox sandbox{{.cpu_seconds = 1}};
  ScratchDir dir;
};

std::string Echo(const Input& input) { return std::string(input.request); }

// The names of the calls that work. The request is the path of a file.
std::string TryCalls(const Input& input) {
  const std::string path(input.request);
  std::string worked;
  const auto note = [&](const char* name, bool works) { worked += works ? Cat(name, " ") : ""; };
  char byte = 0;
  note("pread", pread(input.file, &byte, 1, 0) == 1);
  note("write", write(input.file, &byte, 1) == 1);
  note("open", UniqueFd(open(path.c_str(), O_RDONLY)).valid());
  note("socket", UniqueFd(socket(AF_UNIX, SOCK_STREAM, 0)).valid());
  note("kill", kill(0, 0) == 0);
  note("code", mmap(nullptr, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  const pid_t child = fork();
  if (child == 0) _exit(0);
  note("fork", child > 0);
  if (child > 0) waitpid(child, nullptr, 0);
  note("exec", execl(path.c_str(), "", nullptr) == 0 || errno != EPERM);
  note("unlink", unlink(path.c_str()) == 0);
  return worked;
}

TEST_F(Sandboxes, LetAJobReadItsFileAndNothingElse) {
  const std::string path = dir.Write("file", "text");
  const UniqueFd file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  EXPECT_EQ(Run(TryCalls, path, file.get()), "pread ");
  EXPECT_EQ(TryCalls({path, file.get()}), "pread write open socket kill code fork exec unlink ");
}

TEST_F(Sandboxes, HoldNoCapabilityAndNoOtherDescriptor) {
  ASSERT_EQ(Run(Echo, "ready"), "ready");
  const auto only_child = [](std::string_view pid) {
    const std::string children = Contents(Cat("/proc/", pid, "/task/", pid, "/children"));
    return children.empty() ? "" : std::string(Split(children).back());
  };
  const std::string folder = Cat("/proc/", only_child(only_child(Cat(getpid()))));
  const std::string status = Contents(folder + "/status");
  for (const char* line : {"CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000",
                           "NoNewPrivs:\t1", "Seccomp:\t2"}) {
    EXPECT_THAT(status, HasSubstr(line));
  }
  int descriptors = 0;
  for (int fd = 0; fd < 64; ++fd) descriptors += access(Cat(folder, "/fd/", fd).c_str(), F_OK) == 0;
  EXPECT_EQ(descriptors, 1);
}

TEST_F(Sandboxes, LimitMemory) {
  const auto map = [](const Input& input) -> std::string {
    const size_t size = ParseNumber(input.request).value_or(0) << 30;
    void* area = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return area != MAP_FAILED && munmap(area, size) == 0 ? "mapped" : "refused";
  };
  EXPECT_EQ(Run(map, "1"), "mapped");
  EXPECT_EQ(Run(map, "3"), "refused");
  EXPECT_THAT(Run([](const Input&) -> std::string { throw std::bad_alloc(); }),
              HasSubstr("out of memory"));
  EXPECT_THAT(Run([](const Input&) { return std::string(Sandbox::kMaxAnswerBytes + 1, 'x'); }),
              HasSubstr("too large"));
  EXPECT_EQ(Run(Echo, "again"), "again");
}

TEST_F(Sandboxes, OutliveAJobThatCrashesOrNeverEnds) {
  EXPECT_THAT(Run([](const Input&) -> std::string { __builtin_trap(); }), HasSubstr("crashed"));
  const auto spin = [](const Input& input) {
    for (volatile bool spins = true; spins;) {
    }
    return Echo(input);
  };
  EXPECT_THAT(Run(spin), HasSubstr("out of time"));
  const std::string large(5 << 20, 'y');
  EXPECT_TRUE(Run(Echo, large) == large);
}

TEST_F(Sandboxes, GiveUpOnAJobThatSleepsOrChattersIfToldTo) {
  Sandbox hasty({.timeout_seconds = 1});
  const auto sleep = [](const Input& input) {
    int word = 0;
    const timespec few_seconds{.tv_sec = 5};
    syscall(SYS_futex, &word, FUTEX_WAIT, 0, &few_seconds);
    return Echo(input);
  };
  EXPECT_THAT(Message(hasty.Run(sleep, "").status()), HasSubstr("out of time"));
  const auto chatter = [](const Input& input) -> std::string {
    for (;;) input.advance(1);
  };
  EXPECT_THAT(Message(hasty.Run(chatter, "").status()), HasSubstr("out of time"));
  EXPECT_EQ(hasty.Run(Echo, "again").value_or(""), "again");
}

TEST_F(Sandboxes, TakeTurnsWithAJobUntilItSleepsCrashesEndsOrRunsOutOfMemory) {
  const auto job = [](const Dialog::Partner& partner) {
    uint8_t* memory = partner.memory();
    for (; memory[0] == 0; partner.Yield()) memory[1] *= 2;
    if (memory[0] == 'c') __builtin_trap();
    if (memory[0] == 'm') throw std::bad_alloc();
    int word = 0;
    const timespec few_seconds{.tv_sec = 5};
    if (memory[0] == 's') syscall(SYS_futex, &word, FUTEX_WAIT, 0, &few_seconds);
  };
  const std::pair<char, const char*> ends[] = {
      {'s', "parser ran out of time"}, {'c', "crashed"}, {'e', "crashed"}, {'m', "out of memory"}};
  for (const auto& [end, message] : ends) {
    Dialog dialog({.timeout_seconds = end == 's' ? 1U : 600U}, 2);
    ASSERT_EQ(dialog.Start(job), absl::OkStatus());
    for (const uint8_t number : {3, 50}) {
      dialog.memory()[1] = number;
      ASSERT_EQ(dialog.Resume(), absl::OkStatus()) << end;
      EXPECT_EQ(dialog.memory()[1], 2 * number);
    }
    dialog.memory()[0] = end;
    EXPECT_THAT(Message(dialog.Resume()), HasSubstr(message));
  }
}

TEST(SiteReports, AnUnreadSiteInAnonymousMemoryIsStillADirectClient) {
  const SiteEvent event{.slot = kSlotNone, .syscall = {.memory = kMemoryAnonymous}};
  RecordBuilder builder;
  builder.Start({.type = RecordType::kFact}, {});
  SiteReport(event, Error("the parser crashed")).ToFact(nullptr, true).AddTo(builder);
  const std::optional<Fact> fact = Fact::Of(builder.Finish());
  EXPECT_EQ(fact.value().Text("client"), "direct");
  EXPECT_EQ(fact.value().Text("reason"), "the parser crashed");
}

TEST_F(Sandboxes, HashAnImageLikeSha256sum) {
  const std::string bytes = Fixture("zstd.fatbin");
  const absl::StatusOr<GpuImage> image = ConfinedParser().Describe(bytes);
  ASSERT_EQ(image.status(), absl::OkStatus());
  EXPECT_EQ(image->sha256, Sha256Sum(bytes));
  EXPECT_THAT(image->kernels, testing::Contains("scale"));
  EXPECT_EQ(image->entries.at(0).compression, ImageCompression::kZstd);
}

TEST(ParserAnswers, AreRefusedUnlessSound) {
  const GpuImage sound = DescribeImage(AsBytes(Fixture("zstd.fatbin")));
  const std::string bytes = EncodeAnswer(sound);
  ASSERT_TRUE(DecodeAnswer<GpuImage>(bytes).ok());
  EXPECT_FALSE(DecodeAnswer<GpuImage>(bytes + "x").ok());
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(DecodeAnswer<GpuImage>(bytes.substr(0, size)).ok()) << size;
  }
  EXPECT_FALSE(DecodeAnswer<std::vector<Export>>(std::string(16, '\xff')).ok());

  std::vector<GpuImage> lies(5, sound);
  lies[0].sha256.replace(0, 3, "../");
  lies[1].format = static_cast<ImageFormat>(static_cast<int>(ImageFormat::kTileIr) + 1);
  lies[2].error = "\x1b[2J";
  lies[3].size = kMaxImageSize + 1;
  lies[4].entries[0].code_sha256 = "\"";
  for (const GpuImage& lie : lies) EXPECT_FALSE(DecodeAnswer<GpuImage>(EncodeAnswer(lie)).ok());
}

}  // namespace
}  // namespace nvtap
