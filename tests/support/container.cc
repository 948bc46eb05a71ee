#include "tests/support/container.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>
#include <random>

#include "absl/strings/str_join.h"

namespace nvtap {
namespace {

namespace fs = std::filesystem;

constexpr char kStandInMount[] = "/dev/.nvtap-standin";
constexpr char kLibraries[] = "/opt/nvidia";

// The machine's v2 tree is bound, since mounting it anew would change its options for everyone.
// Only two v1 controllers are mounted, so the containers stay within the machine's limits.
constexpr char kSetUp[] = R"sh(set -e
layout=$1; shift
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs -o mode=755 tmpfs /var/lib
mkdir /run/.v2
v2=$(findmnt -nf -t cgroup2 -o TARGET || true)
if [ -n "$v2" ]; then mount --bind "$v2" /run/.v2; else mount -t cgroup2 cgroup2 /run/.v2; fi
umount -l /sys/fs/cgroup || true
if [ "$layout" = v2 ]; then
  mount --bind /run/.v2 /sys/fs/cgroup
else
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controller in devices freezer; do
    mkdir /sys/fs/cgroup/$controller
    mount -t cgroup -o $controller cgroup /sys/fs/cgroup/$controller
  done
fi
if [ "$layout" = hybrid ]; then
  mkdir /sys/fs/cgroup/unified
  mount --bind /run/.v2 /sys/fs/cgroup/unified
fi
umount /run/.v2
exec "$@" sh -c 'echo ready; exec sleep 600')sh";

std::string UniqueName(std::string_view prefix) {
  std::random_device source;
  return Cat(prefix, absl::Hex(source()), absl::Hex(source()));
}

std::string Quoted(std::string_view text) {
  std::string json;
  AppendJsonString(json, text);
  return json;
}

template <typename Items, typename Format>
std::string Joined(const Items& items, Format format) {
  return absl::StrJoin(items, ",",
                       [&](std::string* out, const auto& item) { *out += format(item); });
}

std::string QuotedList(const std::vector<std::string>& items) {
  return Cat("[", Joined(items, Quoted), "]");
}

const char* Boolean(bool value) { return value ? "true" : "false"; }

std::string MountJson(const ContainerSpec::Mount& mount) {
  return Cat(R"({"type":"bind","source":)", Quoted(mount.source), R"(,"destination":)",
             Quoted(mount.destination), R"(,"options":["rbind",")", mount.read_only ? "ro" : "rw",
             R"("]})");
}

std::string NodeJson(const ContainerSpec::Node& node) {
  return Cat(R"({"type":"c","fileMode":438,"path":)", Quoted(node.path), R"(,"major":)", node.major,
             R"(,"minor":)", node.minor, "}");
}

std::string RuleJson(const ContainerSpec::DeviceRule& rule) {
  return Cat(R"({"type":"c","allow":)", Boolean(rule.allow), R"(,"major":)", rule.major,
             rule.minor ? Cat(R"(,"minor":)", *rule.minor) : "", R"(,"access":)",
             Quoted(rule.access), "}");
}

std::string HooksJson(const std::vector<ContainerSpec::Hook>& hooks) {
  std::map<std::string, std::vector<std::string>> stages;
  for (const ContainerSpec::Hook& hook : hooks) {
    stages[hook.stage].push_back(
        Cat(R"({"path":)", Quoted(hook.command.at(0)), R"(,"args":)", QuotedList(hook.command),
            hook.environment ? R"(,"env":)" + QuotedList(*hook.environment) : "", "}"));
  }
  return Joined(stages, [](const auto& stage) {
    return Cat(Quoted(stage.first), ":[", absl::StrJoin(stage.second, ","), "]");
  });
}

void MakeNode(const std::string& path, uint32_t major, uint32_t minor) {
  fs::create_directories(fs::path(path).parent_path());
  EXPECT_EQ(mknod(path.c_str(), S_IFCHR, makedev(major, minor)), 0) << path;
  EXPECT_EQ(chmod(path.c_str(), 0666), 0) << path;
}

// Returns whether it is gone.
bool RemoveCgroup(const fs::path& folder) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.is_directory(error)) RemoveCgroup(entry.path());
  }
  return rmdir(folder.c_str()) == 0 || errno != EBUSY;
}

}  // namespace

void PrintTo(Cgroups cgroups, std::ostream* stream) {
  *stream << (cgroups == Cgroups::kV1 ? "v1" : cgroups == Cgroups::kV2 ? "v2" : "hybrid");
}

TestNode::TestNode(Cgroups cgroups, const Command& stand_in_options, std::string driver)
    : driver_(std::move(driver)),
      cgroup_(UniqueName("/nvtap-test-")),
      holder_(
          Command{"unshare", "--mount", "sh", "-c", kSetUp, "sh", testing::PrintToString(cgroups)} +
          UnderStandIn(Command{"--driver", driver_} + stand_in_options)) {
  EXPECT_TRUE(WaitUntil([&] { return !holder_.out().empty() || !fs::exists(Path("")); }));
  EXPECT_EQ(holder_.out(), "ready\n") << holder_.err();
}

TestNode::~TestNode() {
  for (const char* tree : {"", "/unified", "/devices", "/freezer"}) {
    EXPECT_TRUE(
        WaitUntil([&] { return RemoveCgroup(Path(Cat("/sys/fs/cgroup", tree, cgroup_))); }));
  }
}

Command TestNode::Enter() const {
  return {"nsenter",
          "--mount",
          "--target",
          Cat(holder_.pid()),
          "env",
          "CUDA_CACHE_DISABLE=1",
          "CUDA_MPS_PIPE_DIRECTORY=/dev/.no-mps"};
}

std::string TestNode::Path(std::string_view path) const {
  return Cat("/proc/", holder_.pid(), "/root", path);
}

void TestNode::Write(std::string_view path, std::string_view contents) const {
  ASSERT_TRUE(path.starts_with("/run/") || path.starts_with("/var/lib/")) << path;
  fs::create_directories(fs::path(Path(path)).parent_path());
  EXPECT_TRUE(ReplaceFile(Path(path), contents).ok()) << path;
}

TestContainer::TestContainer(const TestNode& node, ContainerSpec spec)
    : node_(node), spec_(std::move(spec)) {
  if (spec_.id.empty()) spec_.id = UniqueName("test-");
  if (spec_.cgroup.empty()) spec_.cgroup = spec_.id;
  fs::create_directories(rootfs() + "/tmp");
  fs::permissions(rootfs(), fs::perms(0755));
  std::vector<ContainerSpec::Mount> programs = {{"/usr", "/usr"},
                                                {BuildPath("bin"), BuildPath("bin")}};
  for (const std::string folder : {"/bin", "/sbin", "/lib", "/lib64"}) {
    if (fs::is_symlink(folder)) {
      fs::copy_symlink(folder, rootfs() + folder);
    } else if (fs::exists(folder)) {
      programs.push_back({folder, folder});
    }
  }
  spec_.mounts.insert(spec_.mounts.begin(), programs.begin(), programs.end());
  spec_.environment.insert(spec_.environment.begin(), "PATH=/usr/sbin:/usr/bin:/sbin:/bin");
  if (!spec_.gpus.empty()) AddStandInDevices();
  bundle_.Write("config.json", Config());
}

// A stand-in device works only when it is looked up in its own folder, so the nodes are links.
void TestContainer::AddStandInDevices() {
  const std::string folder = Cat("/run/.dev/", spec_.id);
  const std::string dev = node_.Path(folder) + "/";
  fs::create_directories(dev + ".nvtap-standin");
  fs::create_directories(dev + "shm");
  MakeNode(dev + "null", 1, 3);
  MakeNode(dev + "zero", 1, 5);
  MakeNode(dev + "urandom", 1, 9);
  for (const ContainerSpec::Node& node : spec_.nodes) {
    MakeNode(dev + node.path.substr(sizeof "/dev"), node.major, node.minor);
  }
  std::vector<std::string> names = {"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"};
  for (const uint32_t minor : spec_.gpus) names.push_back(Cat("nvidia", minor));
  for (const std::string& name : names)
    fs::create_symlink(Cat(kStandInMount, "/", name), dev + name);
  spec_.mounts.insert(spec_.mounts.begin(), {{folder, "/dev"},
                                             {kStandInMount, kStandInMount, false},
                                             {NvidiaFolder(node_.driver()), kLibraries}});
  spec_.environment.insert(spec_.environment.begin(),
                           {Cat("LD_LIBRARY_PATH=", kLibraries), "CUDA_CACHE_DISABLE=1"});
}

std::string TestContainer::Config() const {
  const std::string capabilities = QuotedList(spec_.capabilities);
  const std::string process =
      Cat(R"({"cwd":"/","user":{"uid":)", spec_.uid, R"(,"gid":)", spec_.uid, R"(},"args":)",
          QuotedList(spec_.command), R"(,"env":)", QuotedList(spec_.environment),
          R"(,"capabilities":{"bounding":)", capabilities, R"(,"effective":)", capabilities,
          R"(,"permitted":)", capabilities, "}}");
  const std::string mounts =
      Cat(R"({"type":"proc","source":"proc","destination":"/proc"},)",
          R"({"type":"sysfs","source":"sysfs","destination":"/sys","options":["ro"]},)",
          spec_.gpus.empty() ? R"({"type":"tmpfs","source":"tmpfs","destination":"/dev"},)" : "",
          Joined(spec_.mounts, MountJson));
  const std::string system =
      Cat(R"({"cgroupsPath":)", Quoted(cgroup()), R"(,"namespaces":[)",
          spec_.own_pid_namespace ? R"({"type":"pid"},)" : "",
          R"({"type":"mount"},{"type":"ipc"},{"type":"network"}],"devices":[)",
          Joined(spec_.nodes, NodeJson), R"(],"resources":{"devices":[)",
          R"({"allow":false,"access":"rwm"})", spec_.device_rules.empty() ? "" : ",",
          Joined(spec_.device_rules, RuleJson), "]}}");
  const std::string annotations = Joined(spec_.annotations, [](const auto& annotation) {
    return Cat(Quoted(annotation.first), ":", Quoted(annotation.second));
  });
  return Cat(R"({"ociVersion":"1.0.2","root":{"path":"rootfs","readonly":)",
             Boolean(spec_.read_only_root), R"(},"process":)", process, R"(,"mounts":[)", mounts,
             R"(],"hooks":{)", HooksJson(spec_.hooks), R"(},"annotations":{)", annotations,
             R"(},"linux":)", system, "}");
}

TestContainer::~TestContainer() {
  if (fs::exists(
          node_.Path(Cat("/run/", fs::path(spec_.runtime).filename().string(), "/", spec_.id)))) {
    RunCommand(node_.Enter() + Command{spec_.runtime, "delete", "--force", spec_.id});
  }
}

Command TestContainer::Run() const {
  return {spec_.runtime, "run",        "--no-new-keyring",       "--bundle",
          bundle(),      "--pid-file", bundle_.Path("init.pid"), spec_.id};
}

Child& TestContainer::Start() {
  const std::string pid_file = bundle_.Path("init.pid");
  fs::remove(pid_file);
  Child& child = child_.emplace(node_.Enter() + Run());
  const std::string runc = Cat("/proc/", child.pid(), "/root");
  EXPECT_TRUE(WaitUntil([&] { return fs::exists(pid_file) || !fs::exists(runc); }));
  init_pid_ = ParseNumber(ReadFile(pid_file).value_or("")).value_or(0);
  EXPECT_NE(init_pid_, 0U) << child.err();
  EXPECT_TRUE(WaitUntil([&] {
    return !ReadFile(Cat("/proc/", init_pid_, "/comm")).value_or("").starts_with("runc:");
  }));
  return child;
}

Command TestContainer::Exec(const Command& command) const {
  return Command{spec_.runtime, "exec", spec_.id} + command;
}

std::string TestContainer::WriteInRoot(std::string_view path, std::string_view contents) const {
  return bundle_.Write(Cat("rootfs/", path), contents);
}

void TestContainer::LayerRoot() const {
  const char* script =
      "mkdir -p $1/upper $1/work; "
      "mount -t overlay -o lowerdir=$0,upperdir=$1/upper,workdir=$1/work overlay $0";
  const Outcome mounted =
      RunCommand(node_.Enter() + Command{"sh", "-ec", script, rootfs(), "/run/.layers/" + id()});
  EXPECT_EQ(mounted.status, 0) << mounted;
}

}  // namespace nvtap
