#ifndef NVTAP_TESTS_SERVICE_FLEET_SAVED_SCENE_H_
#define NVTAP_TESTS_SERVICE_FLEET_SAVED_SCENE_H_

#include "service/options.h"
#include "tests/detect/scene.h"
#include "tests/support/process.h"

namespace nvtap {

inline constexpr uint64_t kDayNs = 86'400 * detect::kSecondNs;
// 2026-01-31T08:00:00Z
inline constexpr uint64_t kMorningNs = 1'769'846'400 * detect::kSecondNs;

// Where and when a scene takes place.
struct Setting {
  std::string node = "gpu-1";
  uint64_t start_ns = kMorningNs;
  std::string driver = "595.45.04";  // Empty keeps each record's own.
  RotationOptions rotation;
};

// As `nvtap record -w` would. Returns `path`.
std::string Save(const detect::Scene& scene, const std::string& path, const Setting& setting = {});

Outcome RunNvtap(const Command& words);

}  // namespace nvtap

#endif  // NVTAP_TESTS_SERVICE_FLEET_SAVED_SCENE_H_
