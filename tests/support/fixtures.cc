#include "tests/support/fixtures.h"

#include "tests/support/files.h"
#include "tests/support/process.h"

namespace nvtap {

std::string FixturePath(std::string_view name) { return SourcePath(Cat("tests/fixtures/", name)); }

std::string Fixture(std::string_view name) { return Contents(FixturePath(name)); }

std::string Sha256Sum(std::string_view bytes) {
  const Outcome outcome = RunCommand({"sha256sum"}, bytes);
  EXPECT_EQ(outcome.status, 0) << outcome;
  return outcome.out.substr(0, 64);
}

}  // namespace nvtap
