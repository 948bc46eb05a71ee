#include "host/cdi_hooks.h"

#include <yaml-cpp/yaml.h>

namespace nvtap {
namespace {

int CountIn(YAML::Node owner) {  // Not const: a missing key then reads as null.
  int count = 0;
  for (YAML::Node hook : owner["containerEdits"]["hooks"]) {
    const auto path = hook["path"].as<std::string>("");
    count += hook["hookName"].as<std::string>("") == "createContainer" &&
             path.substr(path.rfind('/') + 1).starts_with("nvidia-") && hook["env"].size() == 0;
  }
  return count;
}

absl::StatusOr<int> CountInSpec(const RootFolder& host, const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, host.Read(path));
  try {
    YAML::Node spec = YAML::Load(text);
    if (!spec.IsMap()) return Error(path, " is not a CDI spec");
    int count = CountIn(spec);
    for (const YAML::Node& device : spec["devices"]) count += CountIn(device);
    return count;
  } catch (const YAML::Exception& error) {
    return Error(path, ": ", error.what());
  }
}

}  // namespace

std::vector<CdiHooks> ReadCdiHooks(const RootFolder& host,
                                   const std::vector<std::string>& folders) {
  std::vector<CdiHooks> specs;
  for (const std::string& folder : folders) {
    if (!host.Stat(folder)) continue;
    const auto names = host.List(folder);
    if (!names.ok()) specs.push_back({folder, names.status()});
    for (const std::string& name : names.value_or(std::vector<std::string>())) {
      if (!name.ends_with(".json") && !name.ends_with(".yaml")) continue;
      const std::string path = Cat(folder, "/", name);
      specs.push_back({path, CountInSpec(host, path)});
    }
  }
  return specs;
}

}  // namespace nvtap
