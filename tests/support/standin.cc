#include "tests/support/standin.h"

#include <cstdlib>
#include <filesystem>

#include "tests/support/files.h"

namespace nvtap {
namespace {

bool IsUnpacked(const std::string& version) {
  return std::filesystem::exists(NvidiaFolder(version) + "/libcuda.so.1");
}

}  // namespace

std::vector<std::string> LibcudaVersions() {
  if (const char* only = std::getenv("NVTAP_LIBCUDA")) return {only};
  std::vector<std::string> versions = {"595.45.04", "590.48.01"};
  std::erase_if(versions, [](const std::string& version) { return !IsUnpacked(version); });
  versions.push_back(DebianLibcudaVersion());
  return versions;
}

std::string DebianLibcudaVersion() {
  std::error_code missing;
  const std::string version = std::filesystem::read_symlink(NvidiaFolder("debian"), missing);
  return missing ? "535" : version;
}

// Not BuildPath: the sanitizer builds share these.
std::string NvidiaFolder(const std::string& version) {
  return SourcePath("build/nvidia/" + version);
}

Command UnderStandIn(const Command& options) {
  return Command{BuildPath("bin/nvtap-standin"), "run"} + options + Command{"--"};
}

Command UnderLibcuda(const std::string& version, const Command& options) {
  EXPECT_TRUE(IsUnpacked(version))
      << "libcuda " << version << " is missing; run scripts/nvidia-libs.sh test";
  return UnderStandIn(Command{"--driver", version} + options) +
         Command{"env", "LD_LIBRARY_PATH=" + NvidiaFolder(version)};
}

Command Workload(const Command& steps) { return Command{BuildPath("bin/nvtap-workload")} + steps; }

Command Play(const std::string& log) { return {BuildPath("bin/nvtap-standin"), "play", log}; }

}  // namespace nvtap
