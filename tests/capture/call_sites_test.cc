#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <filesystem>
#include <random>
#include <set>

#include "base/text.h"
#include "capture/call_sites/site_lookups.h"
#include "tests/capture/live.h"
#include "tests/support/standin.h"

namespace nvtap {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::SizeIs;

std::string Built(std::string_view name) { return BuildPath(Cat("tests/sites/", name)); }

std::vector<Json> FinalSites(const std::vector<Json>& lines) {
  return Where(Where(lines, "type", "call_site"), "final", "true");
}

Json SiteOf(const std::vector<Json>& lines, const Json& call) {
  const std::vector<Json> sites = Where(FinalSites(lines), "site", call["call_site.site"]);
  EXPECT_THAT(sites, SizeIs(1)) << call;
  return sites.at(0);
}

Json OnlySite(const Command& command) {
  const std::vector<Json> lines = Trace(command);
  EXPECT_THAT(Finished(lines), SizeIs(1));
  return SiteOf(lines, Finished(lines).at(0));
}

std::string Verdict(const Json& site) {
  return Cat(site["client"], " ", site["class"], " ", site["via"]);
}

std::string LastInstruction(const Json& site) {
  std::string last;
  for (int i = 0; site[Cat("instructions.", i)] != "absent"; ++i) {
    last = site[Cat("instructions.", i)];
  }
  return last;
}

TEST(CallSites, NamesEachCallerOnceThroughSharedAndStaticLibc) {
  for (const std::string program : {"site-client", "site-client-static"}) {
    const std::vector<Json> lines = Trace({Built(program), "functions"});
    EXPECT_THAT(FinalSites(lines), SizeIs(4));
    ASSERT_THAT(Finished(lines), SizeIs(12));
    for (const Json& call : Finished(lines)) {
      constexpr const char* kFunctions[] = {"", "First", "Second", "ThroughSyscall", "Raw"};
      const bool is_raw = call["request_code"] == "4";
      const Json site = SiteOf(lines, call);
      EXPECT_EQ(site["symbol"], kFunctions[call.Number("request_code")]) << site;
      EXPECT_EQ(Verdict(site), is_raw ? "direct file syscall" : "direct file libc");
      EXPECT_EQ(site["path"], std::filesystem::canonical(Built(program)));
      EXPECT_EQ(site["follows_call"], is_raw ? "null" : "true");
      EXPECT_THAT(LastInstruction(site), testing::StartsWith(is_raw ? "syscall" : "call "));
      EXPECT_EQ(call["call_site.library"], program);
      EXPECT_EQ(call["call_site.class"], "file");
    }
  }
}

TEST(CallSites, CodeInNoLastingFileIsADirectClient) {
  const ScratchDir dir;
  for (const auto& [mode, verdict] : {std::pair{"anonymous", "direct anonymous syscall"},
                                      {"shared", "direct anonymous syscall"},
                                      {"calling", "direct anonymous libc"},
                                      {"memfd", "direct memfd syscall"},
                                      {"deleted", "direct deleted syscall"}}) {
    const Json site = OnlySite({Built("site-client"), mode, dir.Path("code")});
    EXPECT_EQ(Verdict(site), verdict) << mode;
    EXPECT_EQ(site["modules"], "unobservable");
    const bool is_raw = site["via"] == "syscall";
    EXPECT_EQ(site["instructions.0"], is_raw ? "mov eax, 0x10" : "push rax") << site;
    EXPECT_EQ(site["instructions.1"], is_raw ? "syscall" : "call rcx");
  }
}

TEST(CallSites, RealLibcudaIsNoDirectClient) {
  for (const std::string& version : LibcudaVersions()) {
    const std::vector<Json> lines =
        LinesOf(RunCommand(UnderLibcuda(version) + Nvtap({"trace", "--json", "--", "sh", "-c"}) +
                           Command{R"("$@" >&2)", "sh"} + Workload({"context", "alloc:8M"})));
    std::vector<Json> calls = Finished(lines);
    ASSERT_GT(calls.size(), 100);
    // A new site is missed while another thread has locked the address space.
    const size_t missed =
        std::erase_if(calls, [](const Json& call) { return call["call_site"] == "null"; });
    EXPECT_LT(missed, calls.size() / 10);
    for (const Json& call : calls) {
      ASSERT_EQ(call["call_site.client"], "nvidia") << call;
      const Json site = SiteOf(lines, call);
      ASSERT_EQ(Verdict(site), "nvidia nvidia libc") << site;
      ASSERT_EQ(site["library"], Cat("libcuda.so.", version));
      ASSERT_EQ(site["checked"], "contents");
      ASSERT_EQ(site["follows_call"], "true");
      ASSERT_EQ(site["modules"], "null");
    }
  }
}

TEST(CallSites, ALibraryIsJudgedByItsContentsAndNotItsName) {
  const ScratchDir dir;
  const std::string named = dir.Write("libcuda.so.1", Contents(Built("libsite-plain.so")));
  ASSERT_EQ(chmod(named.c_str(), 0666), 0);
  const Json site = OnlySite({Built("site-client"), "library", named});
  EXPECT_EQ(Verdict(site), "direct file libc");
  EXPECT_EQ(site["symbol"], "cuInit");
  EXPECT_EQ(site["root_owned"], "false");
  // As the docs admit, the contents can be forged too.
  EXPECT_EQ(Verdict(OnlySite({Built("site-client"), "library", Built("libsite-forged.so")})),
            "nvidia nvidia libc");
}

TEST(CallSites, ALibraryReplacedByAFifoIsReadThroughItsMapping) {
  const ScratchDir dir;
  const std::string path = dir.Write("libcuda.so.1", Contents(Built("libsite-forged.so")));
  const Child nvtap(Nvtap({"trace", "--json"}) + kScenarioOptions +
                    Command{"--", Built("site-client"), "replaced", path});
  std::vector<Json> sites;
  ASSERT_TRUE(WaitUntil([&] {
    sites = FinalSites(WholeJsonLines(nvtap.out()));
    return !sites.empty();
  }));
  EXPECT_EQ(Verdict(sites[0]), "nvidia deleted libc");
  EXPECT_EQ(sites[0]["symbol"], "cuInit") << sites[0];
}

TEST(CallSites, NoticesAReturnAddressThatFollowsNoCall) {
  const Json site = OnlySite({Built("site-client"), "jumping"});
  EXPECT_EQ(site["follows_call"], "false");
  EXPECT_EQ(LastInstruction(site), "nop");
}

TEST(CallSites, GvisorIsProxiedAndAProgramMerelyNamedRunscIsNot) {
  const Json site = OnlySite({Built("site-sentry"), "raw"});
  EXPECT_EQ(Verdict(site), "proxied file syscall");
  EXPECT_EQ(site["modules"], "unobservable");
  const ScratchDir dir;
  std::filesystem::copy_file(Built("site-client"), dir.Path("runsc"));
  EXPECT_EQ(OnlySite({dir.Path("runsc"), "raw"})["client"], "direct");
}

// The static program is at the same addresses every time.
TEST(CallSites, ForkAndExecStartAfresh) {
  const std::vector<Json> lines = Trace({Built("site-client-static"), "family"});
  const std::vector<Json> calls = Where(Finished(lines), "request_code", "1");
  EXPECT_THAT(Where(FinalSites(lines), "symbol", "First"), SizeIs(3));
  ASSERT_THAT(calls, SizeIs(5));
  for (const Json& call : calls) EXPECT_EQ(SiteOf(lines, call)["pid"], call["pid"]);
}

TEST(CallSites, AProcessHasABoundedNumber) {
  const std::vector<Json> lines = Trace({Built("site-client"), "many"});
  ASSERT_THAT(Finished(lines), SizeIs(1500));
  EXPECT_THAT(FinalSites(lines), SizeIs(1025));
  EXPECT_THAT(Where(FinalSites(lines), "client", "direct"), SizeIs(1024));
  EXPECT_TRUE(Says(SiteOf(lines, Finished(lines).back())["reason"], "too many"));
}

TEST(CallSites, CanBeTurnedOff) {
  const std::vector<Json> lines = Trace({Built("site-client"), "raw"}, {"--no-call-sites"});
  EXPECT_THAT(Column(Finished(lines), "call_site"), ElementsAre("null"));
  EXPECT_THAT(Where(lines, "type", "call_site"), SizeIs(0));
}

TEST(CallSites, SurviveAFilteredRecording) {
  const ScratchDir dir;
  const Outcome recorded =
      RunCommand(Nvtap({"record", "-w", dir.Path("t.pcapng"), "--filter", "dev == nvidiactl"}) +
                 kScenarioOptions + Command{"--", Built("site-client"), "anonymous"});
  ASSERT_EQ(recorded.status, 0) << recorded;
  EXPECT_THAT(RunCommand(Nvtap({"read", "-v", dir.Path("t.pcapng")})).out,
              testing::ContainsRegex(R"(ioctl.* site=1 from=0x[0-9a-f]+\(anonymous,direct\))"));
}

// The command stops the process that sandboxes are forked from, which is nvtap's first child. Its
// calls are twice as many as the ring holds, and come slowly enough for a reader that is at work.
TEST(CallSites, ASandboxThatDoesNotAnswerCostsNoCall) {
  const std::string script =
      Cat("read nursery rest < /proc/$PPID/task/$PPID/children; kill -STOP $nursery; "
          "for i in $(seq 20); do ",
          BuildPath("tests/nvtap-flooder"), " 300; sleep 0.03; done; sleep 1; kill -CONT $nursery");
  const std::vector<Json> lines = Trace(Shell(script), {"--ring-size", "4MiB", "--rings", "1"});
  EXPECT_EQ(Finished(lines).size(), 20 * 300 * 3);
  const std::vector<Json> early = Where(Where(lines, "type", "call_site"), "final", "false");
  ASSERT_FALSE(early.empty());
  EXPECT_EQ(early[0]["reason"], "the code was not read in time");
  EXPECT_THAT(Column(FinalSites(lines), "client"), testing::AllOf(SizeIs(20 * 3), Each("direct")));
}

SiteFile ReadBytes(std::string_view bytes, uint64_t offset, uint64_t stretched_to = 0) {
  const ScratchDir dir;
  const std::string path = dir.Write("file", bytes);
  if (stretched_to != 0) std::filesystem::resize_file(path, stretched_to);
  return ReadSiteFile(UniqueFd(open(path.c_str(), O_RDONLY | O_CLOEXEC)).get(), offset);
}

TEST(SiteFile, DamagedFilesAreHarmless) {
  const std::string sound = Contents(Built("libsite-forged.so"));
  ASSERT_EQ(ReadBytes(sound, 1).maker, Maker::kNvidia);
  const auto header = Load<Elf64_Ehdr>(AsBytes(sound).data());
  for (size_t size = 0; size < header.e_shoff; size += 397) {
    EXPECT_EQ(ReadBytes(sound.substr(0, size), 1).maker, Maker::kOther) << size;
  }
  std::mt19937 random(testing::UnitTest::GetInstance()->random_seed());
  std::set<Maker> makers;
  for (int round = 0; round < 1000; ++round) {
    std::string damaged = sound;
    for (int i = 0; i < 30; ++i) {
      const size_t in_sections = header.e_shoff + random() % (sound.size() - header.e_shoff);
      damaged[i % 2 == 0 ? random() % 2048 : in_sections] = static_cast<char>(random());
    }
    makers.insert(ReadBytes(damaged, random() % sound.size()).maker);
  }
  EXPECT_THAT(makers, ElementsAre(Maker::kOther, Maker::kNvidia));
}

TEST(SiteFile, AHugeSectionIsNotRead) {
  std::string file = Contents(Built("libsite-forged.so"));
  const auto header = Load<Elf64_Ehdr>(AsBytes(file).data());
  for (size_t i = 0; i < header.e_shnum; ++i) {
    char* at = &file[header.e_shoff + i * sizeof(Elf64_Shdr)];
    auto section = Load<Elf64_Shdr>(reinterpret_cast<uint8_t*>(at));
    if (section.sh_type == SHT_DYNAMIC) section.sh_size = 1 << 30;
    std::memcpy(at, &section, sizeof section);
  }
  EXPECT_EQ(ReadBytes(file, 1, uint64_t{2} << 30).maker, Maker::kOther);
}

CodePlace PlaceOn(uint32_t device, uint64_t offset) {
  CodePlace place{.offset = offset};
  place.file.state.identity.device = device;
  return place;
}

class SiteLookupsTest : public testing::Test {
 protected:
  static constexpr uint32_t kHungDevice = 9;

  void Ask(uint32_t device, uint64_t offset) {
    asked_.push_back(lookups_.Ask({.pid = 1}, PlaceOn(device, offset)));
  }
  std::vector<std::string> Answers(SiteLookups::Clock::time_point now = {}) const {
    std::vector<std::string> answers;
    for (const SiteLookups::Lookup& lookup : asked_) {
      if (const auto file = lookup.Answer(now)) {
        answers.push_back(file->ok() ? (*file)->symbol : "failed");
      }
    }
    return answers;
  }

  std::promise<void> release_;  // Ends the hung reads when the test ends.
  std::shared_ptr<std::atomic<int>> reads_ = std::make_shared<std::atomic<int>>();
  std::vector<SiteLookups::Lookup> asked_;
  SiteLookups lookups_{
      [reads = reads_, released = release_.get_future().share()](uint32_t, const CodePlace& place) {
        ++*reads;
        if (place.file.state.identity.device == kHungDevice) released.wait();
        return SiteFile{.symbol = Cat("at", place.offset)};
      }};
};

TEST_F(SiteLookupsTest, ReadsEachPlaceOnce) {
  for (int process = 0; process < 100; ++process) Ask(1, 5);
  ASSERT_TRUE(WaitUntil([&] { return Answers().size() == 100; }));
  EXPECT_THAT(Answers(), Each("at5"));
  EXPECT_EQ(*reads_, 1);
}

TEST_F(SiteLookupsTest, AHungFileSystemHoldsUpNoOtherAndIsGivenUp) {
  for (int offset = 0; offset < 100; ++offset) Ask(kHungDevice, offset);
  Ask(1, 5);
  ASSERT_TRUE(WaitUntil([&] { return !Answers().empty(); }));
  EXPECT_THAT(Answers(), ElementsAre("at5"));
  asked_.pop_back();
  EXPECT_THAT(Answers(SiteLookups::Clock::now() + SiteLookups::kTurnTimeout),
              testing::AllOf(SizeIs(100), Each("failed")));
}

}  // namespace
}  // namespace nvtap
