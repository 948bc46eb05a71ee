#ifndef NVTAP_TESTS_SUPPORT_EXPECTED_CALLS_H_
#define NVTAP_TESTS_SUPPORT_EXPECTED_CALLS_H_

#include <string>
#include <vector>

#include "tests/support/json.h"

namespace nvtap {

// Fails the test unless the ioctls among `lines`, from `nvtap read --json`, agree one for one with
// an .expected.tsv file of the corpus. In-flight lines are passed over. Returns how many agreed.
size_t ExpectCallsMatchTable(const std::vector<Json>& lines, const std::string& table_path);

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_EXPECTED_CALLS_H_
