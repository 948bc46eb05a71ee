#ifndef NVTAP_TESTS_SUPPORT_CONTAINERD_H_
#define NVTAP_TESTS_SUPPORT_CONTAINERD_H_

#include <filesystem>
#include <memory>

#include "tests/support/container.h"

namespace nvtap {

// Returns once `ctr` on the node can reach it.
inline std::unique_ptr<Child> StartContainerd(const TestNode& node) {
  node.Write("/run/containerd.toml", R"(version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"])");
  auto daemon = std::make_unique<Child>(node.Enter() +
                                        Command{"containerd", "--config", "/run/containerd.toml"});
  const std::string socket = node.Path("/run/containerd/containerd.sock");
  EXPECT_TRUE(WaitUntil([&] { return std::filesystem::exists(socket); })) << daemon->err();
  return daemon;
}

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_CONTAINERD_H_
