// What the kernel programs pick and copy.

#include <set>

#include "tests/capture/live.h"

namespace nvtap {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(Calls, CarryWhoWhenAndWhat) {
  const auto now_ns = [] {
    return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
  };
  const uint64_t before_ns = now_ns();
  const std::vector<Json> lines = Trace(Scenario("one"));
  if (const char* method = std::getenv("NVTAP_BPF_ATTACH")) {
    EXPECT_EQ(lines.at(0)["info.attach"], method);
  }
  const Json call = Finished(lines).at(0);
  EXPECT_EQ(call["comm"], "nvtap-scenario");
  EXPECT_EQ(call["pid"], call["tid"]);
  EXPECT_NE(call["cgroup_id"], "null");
  EXPECT_GT(call.Number("ts_ns"), before_ns);
  EXPECT_LT(call.Number("ts_ns") + call.Number("duration_ns"), now_ns());
  EXPECT_EQ(call["name"], "NV0080_CTRL_CMD_GPU_GET_NUM_SUBDEVICES");
  EXPECT_EQ(call["errno"], "ENOTTY");
  EXPECT_EQ(call["params.in.numSubDevices"], "7");
  EXPECT_EQ(call["params.out.numSubDevices"], "7");
  EXPECT_TRUE(call.HasMark("stand_in"));
  EXPECT_THAT(Column(Finished(lines, "exit"), "pid"), ElementsAre(call["pid"]));
}

TEST(Calls, OddRequestAndDescriptorBitsHideNothing) {
  const std::vector<Json> calls = Finished(Trace(Scenario("odd-requests")));
  EXPECT_THAT(Column(calls, "args.in.hClient"), ElementsAre("1", "2", "3", "4", "5"));
  EXPECT_THAT(Column(calls, "request"), Each("NV_ESC_RM_CONTROL"));
}

void ExpectOnlyTrueInodes(const Command& prefix) {
  const ScratchDir dir;
  const std::vector<Json> lines =
      LinesOf(RunCommand(prefix + Nvtap({"trace", "--json", "--driver", "595.45.04", "--"}) +
                         Scenario("true-inodes", dir.Path())));
  const std::vector<Json> calls = Finished(lines);
  EXPECT_THAT(Column(calls, "dev"), ElementsAre("/dev/nvidiactl", "/dev/nvidia3"));
  EXPECT_THAT(Column(calls, "args.in.hClient"), ElementsAre("1", "2"));
  EXPECT_FALSE(calls.at(0).HasMark("stand_in"));
  const std::vector<Json> opens = Finished(lines, "open");
  EXPECT_THAT(Column(opens, "path"), ElementsAre("innocent255", "innocent3", "dev/nvidia5"));
  EXPECT_EQ(opens.at(2)["errno"], "ENOENT");
  EXPECT_TRUE(opens.at(2).HasMark("path_only"));
}

TEST(Calls, AreChosenByTheDeviceAndNotTheName) { ExpectOnlyTrueInodes({}); }

TEST(Calls, AreChosenAlikeOnKernelsWithoutCasts) {
  ExpectOnlyTrueInodes({"env", "NVTAP_BPF_NO_CAST=1"});
}

TEST(Calls, AreChosenAlikeByTheProgramsForLinux515) {
  ExpectOnlyTrueInodes({"env", "NVTAP_BPF_NO_LOOP=1"});
}

TEST(Calls, Of32BitCallersAreCaptured) {
  const std::vector<Json> calls = Finished(Trace(Scenario("compat")));
  EXPECT_THAT(Column(calls, "args.out.hClient"), ElementsAre("32"));
}

TEST(Payloads, AreUnwrappedSizedByTheTablesAndCutAtTheSnapLength) {
  const std::vector<Json> calls = Finished(Trace(Scenario("payloads")));
  ASSERT_EQ(calls.size(), 4);
  EXPECT_TRUE(calls[0].HasMark("xfer"));
  EXPECT_EQ(calls[0]["request"], "NV_ESC_RM_CONTROL");
  EXPECT_EQ(calls[0]["params.out.numSubDevices"], "9");
  EXPECT_EQ(calls[1]["params.in.subDeviceId"], "5");
  EXPECT_EQ(calls[2]["request"], "UVM_MAP_EXTERNAL_ALLOCATION");
  EXPECT_EQ(calls[2].Number("args.in.hMemory"), 0xabcd);
  EXPECT_EQ(calls[2].Number("args.out.hMemory"), 0xabcd);
  EXPECT_FALSE(calls[2].HasMark("truncated"));
  EXPECT_TRUE(calls[3].HasMark("truncated"));
  EXPECT_EQ(calls[3]["params.size"], "100000");
  EXPECT_EQ(calls[3]["params.out_bytes"].size(), 2 * 65536);

  const std::vector<Json> whole = Finished(Trace(Scenario("payloads"), {"--snaplen", "120KiB"}));
  EXPECT_EQ(whole.at(3)["params.in_bytes"].size(), 2 * 100'000);
  EXPECT_FALSE(whole.at(3).HasMark("truncated"));
  EXPECT_TRUE(Finished(Trace(Scenario("payloads"), {"-s", "100"})).at(2).HasMark("truncated"));
}

TEST(Payloads, AnUnreadablePageIsMarkedAndTheCallKept) {
  const std::vector<Json> calls = Finished(Trace(Scenario("unreadable")));
  ASSERT_EQ(calls.size(), 4);
  EXPECT_EQ(calls[0]["params.in_bytes"], "61616161");
  EXPECT_EQ(calls[1]["params.in_bytes"], "61616161");
  EXPECT_FALSE(calls[1].HasMark("unreadable"));
  for (const int i : {0, 2, 3}) EXPECT_TRUE(calls[i].HasMark("unreadable")) << calls[i];
}

TEST(Payloads, NestedPointersAreFollowedForTheirCount) {
  const std::vector<Json> calls = Finished(Trace(Scenario("nested-pointers")));
  ASSERT_EQ(calls.size(), 3);
  EXPECT_EQ(calls[0]["params.in.*pChannelHandleList.1"], "12");
  EXPECT_EQ(calls[0]["params.in.*pChannelHandleList.2"], "absent");
  EXPECT_EQ(calls[0]["params.out.*pChannelList.0"], "21");
  EXPECT_EQ(calls[1]["params.in.transData.i2cBlockData.*pMessage"], "010203") << calls[1];
  EXPECT_THAT(testing::PrintToString(calls[2]), Not(HasSubstr("010203")));
}

TEST(Payloads, AWorkloadsDataAndKeysNeverReachTheFile) {
  const ScratchDir dir;
  const std::vector<Json> calls = Finished(Trace(Scenario("workload-data"), {"-w", dir.Path("t")}));
  ASSERT_EQ(calls.size(), 6);
  EXPECT_EQ(calls[0]["params.in.length"], "144");
  EXPECT_TRUE(calls[2].HasMark("withheld"));
  EXPECT_TRUE(calls[3].HasMark("withheld"));
  EXPECT_EQ(calls[4]["request"], "UVM_TOOLS_READ_PROCESS_MEMORY");
  EXPECT_FALSE(Says(Contents(dir.Path("t")), "WEIGHTS!WEIGHTS!"));
  // The same search does find bytes that are captured.
  Trace(Scenario("payloads"), {"-w", dir.Path("t")});
  EXPECT_TRUE(Says(Contents(dir.Path("t")), "xxxxxxxxxxxxxxxx"));
}

TEST(Files, KeepTheirIdentityThroughDupForkAndPassing) {
  const std::vector<Json> lines = Trace(Scenario("identity"));
  const std::string file = Finished(lines, "open").at(0)["file"];
  const std::vector<Json> calls = Finished(lines);
  EXPECT_THAT(Column(calls, "file"), ElementsAre(file, file, file, file, Not(file)));
  EXPECT_NE(calls.at(2)["pid"], calls.at(1)["pid"]);
  EXPECT_EQ(calls.at(4)["linked_file"], file);

  const std::vector<Json> closes = Finished(lines, "close");
  ASSERT_THAT(Column(closes, "file"), ElementsAre(file, calls.at(4)["file"]));
  EXPECT_GT(closes[0].Number("seq"), calls[4].Number("seq"));
  EXPECT_FALSE(closes[0].HasMark("inferred"));
  EXPECT_TRUE(closes[1].HasMark("inferred"));
}

TEST(Files, AreNeverTakenForLaterOnesAtTheSameAddress) {
  const std::vector<Json> lines = Trace(Scenario("reused-addresses"));
  const std::vector<std::string> files = Column(Finished(lines), "file");
  EXPECT_EQ(files.size(), 200);
  EXPECT_EQ(std::set(files.begin(), files.end()).size(), 200);
  EXPECT_EQ(Column(Finished(lines, "open"), "file"), files);
  EXPECT_THAT(Column(Finished(lines, "close"), "file"), testing::UnorderedElementsAreArray(files));
}

TEST(Files, MappingsAreFollowedPieceByPiece) {
  const std::vector<Json> lines = Trace(Scenario("maps"));
  const Json map = Finished(lines, "mmap").at(0);
  EXPECT_EQ(map["length"], "32768");
  const std::vector<Json> unmaps = Where(Finished(lines, "munmap"), "ret", "0");
  std::vector<std::pair<uint64_t, uint64_t>> pages;
  for (const Json& unmap : unmaps) {
    pages.emplace_back((unmap.Number("address") - map.Number("address")) / 4096,
                       unmap.Number("length") / 4096);
    EXPECT_EQ(unmap["file"], map["file"]);
    EXPECT_EQ(unmap.HasMark("replaced"), pages.size() == 2);
  }
  using Pages = std::pair<uint64_t, uint64_t>;
  EXPECT_THAT(pages, ElementsAre(Pages(1, 1), Pages(3, 1), Pages(0, 1), Pages(2, 1), Pages(4, 4)));
  // The mapping outlived the descriptor.
  const std::vector<Json> closes = Finished(lines, "close");
  ASSERT_EQ(closes.size(), 1);
  EXPECT_TRUE(closes[0].HasMark("inferred"));
  EXPECT_GT(closes[0].Number("seq"), unmaps.at(1).Number("seq"));
}

TEST(Filters, AreAppliedInTheKernelUnlessOperationsNeedTheCalls) {
  const auto run = [](const std::string& filter, const Command& more = {}) {
    const Outcome outcome = RunCommand(Nvtap({"trace", "--json", "--filter", filter}) + more +
                                       kScenarioOptions + Command{"--"} + Scenario("mixed"));
    return std::pair(Finished(LinesOf(outcome)).size(), outcome.err);
  };
  const auto expect = [&](const std::string& filter, size_t shown, size_t captured) {
    const auto [count, report] = run(filter);
    EXPECT_EQ(count, shown) << filter;
    EXPECT_THAT(report, HasSubstr(Cat("nvtap: ", captured, " ioctl"))) << filter;
  };
  expect("name contains FIFO", 1, 1);
  expect("request == NV_ESC_RM_FREE", 100, 100);
  expect("dev == nvidia-uvm", 100, 100);
  expect("comm == nvtap-scenario", 301, 301);
  expect("comm == other", 0, 0);
  expect("pid == 1", 0, 0);
  expect("name contains FIFO or request == UVM_FREE", 101, 301);
  expect("params.in.numSubDevices == 7", 100, 301);
  EXPECT_THAT(run("name contains FIFO", {"--summary"}).second, HasSubstr("301 ioctls"));
}

}  // namespace
}  // namespace nvtap
