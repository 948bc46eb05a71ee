#ifndef NVTAP_TESTS_SUPPORT_CONTAINER_H_
#define NVTAP_TESTS_SUPPORT_CONTAINER_H_

// Real runc containers on a pretended GPU node:
//
//   TestNode node(Cgroups::kV2);
//   TestContainer container(node, {.command = Workload({"context"}), .gpus = {0}});
//   RunCommand(node.Enter() + Command{nvtap, "trace", "--"} + container.Run());

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/files.h"
#include "tests/support/standin.h"

namespace nvtap {

enum class Cgroups { kV1, kV2, kHybrid };
void PrintTo(Cgroups cgroups, std::ostream* stream);

// A mount namespace with a running stand-in, the chosen cgroup layout, and an empty /run and
// /var/lib. No engine of the machine's shows in it, and runc's default state folder is its own.
class TestNode {
 public:
  // `stand_in_options` are those of `nvtap-standin run`, which poses as `driver`.
  explicit TestNode(Cgroups cgroups = Cgroups::kV2, const Command& stand_in_options = {},
                    std::string driver = LibcudaVersions().front());
  TestNode(const TestNode&) = delete;
  ~TestNode();

  // The start of a command line that runs on the node, in "/", as the same process.
  Command Enter() const;
  // Reaches the node's `path` from outside. Path("") will do for --host-root.
  std::string Path(std::string_view path) const;
  // For files below /run and /var/lib. Makes missing folders.
  void Write(std::string_view path, std::string_view contents) const;

  // All its containers' cgroups are below this one, which is removed at the end: "/nvtap-test-…".
  const std::string& cgroup() const { return cgroup_; }
  const std::string& driver() const { return driver_; }
  pid_t stand_in_pid() const { return holder_.pid(); }

 private:
  const std::string driver_;
  const std::string cgroup_;
  Child holder_;
};

struct ContainerSpec {
  struct Mount {
    std::string source;  // A recursive bind mount.
    std::string destination;
    bool read_only = true;
  };
  struct Node {
    std::string path;
    uint32_t major = 0;
    uint32_t minor = 0;
  };
  struct DeviceRule {
    uint32_t major = 0;
    std::optional<uint32_t> minor;  // Nothing: any.
    std::string access = "rw";
    bool allow = true;
  };
  struct Hook {
    std::string stage;  // "prestart", "createContainer" and so on.
    Command command;    // The first word is an absolute path.
    std::optional<std::vector<std::string>> environment;
  };

  Command command;
  std::vector<std::string> environment;
  // The stand-in's GPUs to show, by minor, with its other devices. /dev is then read-only, and
  // libcuda is on the library path.
  std::vector<uint32_t> gpus;
  // Real character devices, behind which there is no driver. They may be opened only as
  // `device_rules` say.
  std::vector<Node> nodes;
  std::vector<DeviceRule> device_rules;
  std::vector<Mount> mounts;
  std::vector<Hook> hooks;
  std::map<std::string, std::string> annotations;
  std::vector<std::string> capabilities;  // "CAP_MKNOD"; it has none otherwise.
  uint32_t uid = 0;
  bool read_only_root = false;
  bool own_pid_namespace = true;
  std::string runtime = "/usr/sbin/runc";  // Or crun.
  std::string id;                          // Empty: a new one.
  std::string cgroup;                      // Below the node's. Empty: the id.
};

// A scratch bundle. The root is an empty folder, to which the machine's /usr and the build's
// programs are bound read-only at their usual paths. It is killed and deleted at the end.
class TestContainer {
 public:
  TestContainer(const TestNode& node, ContainerSpec spec);
  TestContainer(const TestContainer&) = delete;
  ~TestContainer();

  // To follow node.Enter(). It runs the container to its end, with its output and exit status.
  Command Run() const;
  // Runs it in the background, and returns once runc has started its command.
  Child& Start();
  // To follow node.Enter(), after Start.
  Command Exec(const Command& command) const;
  // After Start.
  uint32_t init_pid() const { return init_pid_; }

  const std::string& id() const { return spec_.id; }
  std::string cgroup() const { return node_.cgroup() + "/" + spec_.cgroup; }
  // Ordinary scratch folders, with the same path on the node. Fill the root before it runs.
  std::string bundle() const { return bundle_.Path(); }
  std::string rootfs() const { return bundle_.Path("rootfs"); }
  // Makes missing folders, and returns the path outside the container.
  std::string WriteInRoot(std::string_view path, std::string_view contents) const;
  // On the node, makes what the root holds so far the lower layer of an overlay.
  void LayerRoot() const;

 private:
  void AddStandInDevices();
  std::string Config() const;

  const TestNode& node_;
  ContainerSpec spec_;
  ScratchDir bundle_;
  std::optional<Child> child_;
  uint32_t init_pid_ = 0;
};

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_CONTAINER_H_
