#include "tests/service/node.h"

#include <filesystem>

namespace nvtap {

Job::Job(const TestNode& node, const std::string& name, const Command& steps)
    : container_(node, {.command = Workload(steps),
                        .gpus = {0, 1},
                        .annotations = {{"io.kubernetes.cri.container-type", "container"},
                                        {"io.kubernetes.cri.container-name", "main"},
                                        {"io.kubernetes.cri.sandbox-name", name},
                                        {"io.kubernetes.cri.sandbox-namespace", "ml"}}}) {
  // The names count only where containerd keeps its bundles.
  node.Write(
      Cat("/run/containerd/io.containerd.runtime.v2.task/k8s.io/", container_.id(), "/config.json"),
      Contents(container_.bundle() + "config.json"));
}

bool Job::Reaches(std::string_view type, size_t count) const {
  return WaitUntil(
      [&] { return Where(WholeJsonLines(child_->out()), "type", type).size() >= count; });
}

Command ContainersOf(const TestNode& node) {
  std::filesystem::create_directory(node.Path("/sys/fs/cgroup" + node.cgroup()));
  return {"--cgroup", "/sys/fs/cgroup" + node.cgroup()};
}

Watcher::Watcher(const TestNode& node, const Command& words, const Command& prefix)
    : Child(node.Enter() + prefix + Nvtap(words) + ContainersOf(node)) {
  EXPECT_TRUE(WaitUntil([this] {
    return Says(err(), "capturing") || !std::filesystem::exists(Cat("/proc/", pid(), "/root"));
  }));
  EXPECT_THAT(err(), testing::HasSubstr("capturing"));
}

Outcome Watcher::Stop(int signal) {
  kill(pid(), signal);
  return Wait();
}

std::string Watcher::address() const {
  const std::string text = err();
  const size_t start = text.find("http://") + 7;
  return text.substr(start, text.find('/', start) - start);
}

std::string Watcher::Scrape() const { return Fetch(Cat("http://", address(), "/metrics")).out; }

Outcome Fetch(const std::string& url, const Command& options) {
  return RunCommand(Command{"curl", "-q", "--silent", "--globoff", "--noproxy", "*", url} +
                    options);
}

std::optional<double> Sample(const std::string& scrape, std::string_view name,
                             const Command& labels) {
  std::optional<double> sum;
  for (const std::string_view line : Split(scrape, '\n')) {
    const auto has = [&](const std::string& label) { return line.find(label) != line.npos; };
    if (line.substr(0, line.find_first_of("{ ")) == name && std::ranges::all_of(labels, has)) {
      sum = sum.value_or(0) + std::stod(std::string(line.substr(line.rfind(' '))));
    }
  }
  return sum;
}

}  // namespace nvtap
