#ifndef NVTAP_TESTS_HOSTILE_TENANT_H_
#define NVTAP_TESTS_HOSTILE_TENANT_H_

#include "tests/capture/live.h"

namespace nvtap {

inline Command Tenant(const std::string& scenario, const std::string& argument = "") {
  return {BuildPath("tests/nvtap-tenant"), scenario, argument};
}

}  // namespace nvtap

#endif  // NVTAP_TESTS_HOSTILE_TENANT_H_
