#include <filesystem>

#include "tests/hostile/tenant.h"

namespace nvtap {
namespace {

TEST(Crowd, OfProcessesPastEveryLimitCostsAnotherCgroupNothing) {
  const ScratchDir dir;
  const std::string cgroup = Cat(CgroupRoot(), "/nvtap-test-", getpid());
  ASSERT_TRUE(std::filesystem::create_directory(cgroup));
  const std::string script = R"(
    (echo 0 >"$1/cgroup.procs"; exec "$2" crowd 33000) | { read -r _; "$3" maps; })";
  Child nvtap(Nvtap({"record", "-w", dir.Path("t"), "--no-call-sites", "--no-modules"}) +
              kScenarioOptions + Command{"--"} +
              Shell(script, {cgroup, Tenant("")[0], Scenario("")[0]}));
  ASSERT_EQ(nvtap.Wait().status, 0) << nvtap.err();
  EXPECT_THAT(nvtap.err(), testing::HasSubstr("33000 ioctls captured, 0 events lost"));

  const auto read = [&](const Command& options) {
    return LinesOf(RunCommand(
        Nvtap({"read", "--json", dir.Path("t"), "--filter", "comm == nvtap-scenario"}) + options));
  };
  const std::vector<Json> lines = read({});
  EXPECT_EQ(Where(Finished(lines, "munmap"), "ret", "0").size(), 5);
  EXPECT_EQ(Where(lines, "type", "exit").size(), 1);
  EXPECT_THAT(Column(Finished(lines, "mmap"), "process.exe"), testing::Each(Scenario("")[0]));
  const Json summary = read({"--summary"}).at(0);
  EXPECT_EQ(summary["processes.0.comm"], "nvtap-scenario");
  EXPECT_EQ(summary["processes.0.partial"], "false");
  rmdir(cgroup.c_str());
}

}  // namespace
}  // namespace nvtap
