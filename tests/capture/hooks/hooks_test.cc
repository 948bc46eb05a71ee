// The stand-in hook is a copy of the shell under a toolkit program's name. It touches only scratch
// files, and the library that it takes from the image is a copy of the machine's libm.

#include <filesystem>

#include "tests/capture/live.h"
#include "tests/support/container.h"

namespace nvtap {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;
using Lines = std::vector<Json>;

class HookFixture : public testing::Test {
 protected:
  std::string Install(const std::string& name, const std::string& program = "/bin/sh") {
    fs::copy_file(program, host_.Path(name));
    return host_.Path(name);
  }

  Lines TraceOnNode(const Command& command) {
    return LinesOf(RunCommand(node_.Enter() + Nvtap({"trace", "--ops", "--json", "--"}) + command));
  }

  static Lines Ops(const Lines& lines, std::string_view op) { return Where(lines, "op", op); }

  TestNode node_;
  ScratchDir host_;
};

// The parameter is the hook's stage.
class HookTest : public HookFixture, public testing::WithParamInterface<std::string> {
 protected:
  // `script` finds the rootfs in $ROOT.
  void Prepare(const std::string& script) {
    const std::string root = GetParam() == "prestart" ? "ROOT=$PWD/rootfs; " : "ROOT=$PWD; ";
    container_.emplace(node_,
                       ContainerSpec{.command = {"cat", "/etc/workload"},
                                     .hooks = {{GetParam(),
                                                {Install("nvidia-cdi-hook"), "-ec", root + script},
                                                {{"PATH=/usr/bin:/bin", "TOKEN=private"}}}}});
    container_->WriteInRoot("etc/workload", "");
  }
  Lines TraceStart() { return TraceOnNode(container_->Run()); }
  std::string InRoot(const std::string& path) const { return container_->rootfs() + path; }

  static Lines Writes(const Lines& lines) {
    return Where(Ops(lines, "hook.open"), "write", "true");
  }

  std::optional<TestContainer> container_;
};

TEST_P(HookTest, ANormalStartShowsNoSign) {
  const std::string library = host_.Write("libdriver.so", "");
  Prepare(Cat("cat $ROOT/etc/workload; : > $ROOT/etc/ld.so.cache; : > $ROOT/etc/libdriver.so; ",
              "unshare -m mount -n --bind ", library, " $ROOT/etc/libdriver.so; ",
              "cat $ROOT/etc/absent || true"));
  const Lines lines = TraceStart();
  const Lines execs = Ops(lines, "hook.exec");
  ASSERT_EQ(execs.size(), 5U);  // The hook, cat, unshare, mount, cat; not the workload.
  EXPECT_EQ(execs[0]["path"], host_.Path("nvidia-cdi-hook"));
  EXPECT_EQ(execs[1]["parent_pid"], execs[0]["pid"]);
  EXPECT_EQ(execs[1]["arguments.1"], InRoot("/etc/workload"));
  EXPECT_THAT(Column(execs, "hook_pid"), Each(execs[0]["pid"]));
  EXPECT_THAT(Column(execs, "hook"), Each("nvidia-cdi-hook"));
  EXPECT_THAT(Column(execs, "rootfs"), Each(container_->rootfs()));
  EXPECT_THAT(Column(execs, "place"), Each("host"));
  EXPECT_THAT(Column(execs, "ld_preload"), Each("null"));
  EXPECT_FALSE(Says(testing::PrintToString(execs), "private"));

  const Lines maps = Ops(lines, "hook.map");
  EXPECT_THAT(Column(maps, "path"), Contains(testing::EndsWith("/libc.so.6")));
  EXPECT_THAT(Column(maps, "place"), Each("host"));
  const Lines writes = Where(Writes(lines), "errno", "0");
  EXPECT_THAT(Column(writes, "path"),
              ElementsAre(InRoot("/etc/ld.so.cache"), InRoot("/etc/libdriver.so")));
  EXPECT_THAT(Column(writes, "place"), Each("image"));

  const Lines binds = Where(Ops(lines, "hook.mount"), "bind", "true");
  ASSERT_EQ(binds.size(), 1U);
  EXPECT_EQ(binds[0]["source"], library);
  EXPECT_EQ(binds[0]["file_type"], "file");
  const Lines refused = Where(Ops(lines, "hook.open"), "path", InRoot("/etc/absent"));
  ASSERT_EQ(refused.size(), 1U);
  EXPECT_EQ(refused[0].Number("errno"), uint64_t{ENOENT});
  EXPECT_TRUE(refused[0].HasMark("path_only"));
}

TEST_P(HookTest, ALibraryFromTheImageIsNamed) {
  Prepare("cd $ROOT; LD_PRELOAD=/proc/self/cwd/etc/libimage.so /bin/true");
  fs::copy_file("/usr/lib/x86_64-linux-gnu/libm.so.6", InRoot("/etc/libimage.so"));
  const Lines lines = TraceStart();
  EXPECT_THAT(Column(Ops(lines, "hook.exec"), "ld_preload"),
              ElementsAre("null", "/proc/self/cwd/etc/libimage.so"));
  EXPECT_THAT(Column(Where(Ops(lines, "hook.map"), "place", "image"), "path"),
              ElementsAre(InRoot("/etc/libimage.so")));
}

TEST_P(HookTest, AWriteOutsideTheRootfsNamesTheFileReached) {
  const std::string outside = host_.Write("outside", "");
  Prepare("echo written > $ROOT/etc/link");
  fs::create_symlink(outside, InRoot("/etc/link"));
  const Lines writes = Writes(TraceStart());
  EXPECT_EQ(Contents(outside), "written\n");
  ASSERT_EQ(writes.size(), 1U);
  EXPECT_EQ(writes[0]["path"], outside);
  EXPECT_EQ(writes[0]["place"], "host");
  EXPECT_EQ(writes[0]["file_type"], "file");
  EXPECT_FALSE(writes[0].HasMark("path_only"));
}

// The namespace is gone long before anyone could read its mountinfo.
TEST_P(HookTest, ABindOfAHostFolderNamesWhatWasMounted) {
  fs::create_directories(host_.Path("folder/inner"));
  Prepare(Cat("mkdir $ROOT/lib2; unshare -m sh -ec \"mount -nt tmpfs none ",
              host_.Path("folder/inner"), "; mount -nc --rbind $ROOT/etc/link $ROOT/lib2\""));
  fs::create_symlink(host_.Path("folder"), InRoot("/etc/link"));
  const Lines binds = Where(Ops(TraceStart(), "hook.mount"), "source_place", "host");
  ASSERT_EQ(binds.size(), 1U);
  EXPECT_EQ(binds[0]["source"], host_.Path("folder"));
  EXPECT_EQ(binds[0]["file_type"], "folder");
  EXPECT_EQ(binds[0]["path"], InRoot("/lib2"));
  EXPECT_EQ(binds[0]["place"], "image");
  EXPECT_EQ(binds[0]["checked"], "true");
  EXPECT_TRUE(binds[0].HasMark("path_only"));
}

TEST_P(HookTest, FilesKeepTheirPlaceAfterAPivot) {
  Prepare(
      "mkdir -p $ROOT/old $ROOT/usr; unshare -m bash -ec \"mount -n --rbind $ROOT $ROOT; "
      "mount -n --bind /usr $ROOT/usr; mount -nt tmpfs none $ROOT/tmp; cd $ROOT; "
      "/usr/sbin/pivot_root . old; : > /etc/ld.so.cache; : > /tmp/scratch\"");
  const Lines writes = Writes(TraceStart());
  EXPECT_THAT(Column(Where(writes, "path", "/etc/ld.so.cache"), "place"), ElementsAre("image"));
  EXPECT_THAT(Column(Where(writes, "path", "/tmp/scratch"), "place"), ElementsAre("mount"));
}

INSTANTIATE_TEST_SUITE_P(, HookTest, testing::Values("createContainer", "prestart"),
                         [](const auto& test) { return test.param; });

TEST_F(HookFixture, TheRuntimeWrapperIsFollowedUntilItBecomesRunc) {
  const std::string real = Install("nvidia-container-runtime.real");
  const std::string wrapper =
      host_.Write("nvidia-container-runtime",
                  Cat("#!/bin/sh\ncat /dev/null\nexec ", real, " -c 'exec \"$@\"' sh \"$@\"\n"));
  fs::permissions(wrapper, fs::perms(0755));
  const TestContainer container(node_, {.command = {"true"}});
  const Lines lines = TraceOnNode(Command{wrapper} + container.Run());
  EXPECT_THAT(Column(Ops(lines, "hook.exec"), "path"),
              ElementsAre(fs::canonical("/bin/sh").string(), fs::canonical("/bin/cat").string(),
                          real, fs::canonical(container.Run()[0]).string()));
  EXPECT_THAT(Ops(lines, "hook.mount"), IsEmpty());
}

TEST_F(HookFixture, AProgramIsKnownByItsFileAndItsWholeName) {
  fs::create_symlink(Install("nvidia-ctk", "/bin/true"), host_.Path("link"));
  const Lines execs = Ops(
      TraceOnNode({"sh", "-c",
                   Cat(Install("nvidia-ctk-installer", "/bin/true"), "; ", host_.Path("link"))}),
      "hook.exec");
  ASSERT_EQ(execs.size(), 1U);
  EXPECT_EQ(execs[0]["path"], host_.Path("nvidia-ctk"));
  EXPECT_EQ(execs[0]["place"], "null");  // There is no container.
}

TEST_F(HookFixture, AMknodSaysWhoMadeIt) {
  const std::string script =
      Cat("mknod ", host_.Path("ctl"), " c 195 255; mknod ", host_.Path("null"), " c 1 3");
  const TestContainer container(
      node_, {.command = {"sh", "-c", "mknod /tmp/gpu c 195 7; mknod /tmp/null c 1 3; true"},
              .nodes = {{"/dev/nvidia3", 195, 3}},
              .hooks = {{"prestart", {Install("nvidia-container-cli"), "-c", script}}}});
  const Lines lines = TraceOnNode(container.Run());
  const Lines nodes = Ops(lines, "device.mknod");
  EXPECT_THAT(Column(nodes, "by"), ElementsAre("runtime", "toolkit", "other"));
  EXPECT_THAT(Column(nodes, "major"), Each("195"));
  EXPECT_THAT(Column(nodes, "minor"), ElementsAre("3", "255", "7"));
  EXPECT_THAT(Column(nodes, "errno"), ElementsAre("0", "0", Cat(EPERM)));
  EXPECT_THAT(Column(Ops(lines, "hook.mknod"), "path"), ElementsAre(host_.Path("null")));
}

}  // namespace
}  // namespace nvtap
