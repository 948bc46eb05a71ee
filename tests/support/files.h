#ifndef NVTAP_TESTS_SUPPORT_FILES_H_
#define NVTAP_TESTS_SUPPORT_FILES_H_

#include <gtest/gtest.h>

#include <string>
#include <string_view>

namespace nvtap {

std::string SourcePath(std::string_view relative);
// In the build folder of this test program, as in BuildPath("bin/nvtap").
std::string BuildPath(std::string_view relative);
// In $NVTAP_CORPUS, or ../shared/corpus beside the checkout.
std::string CorpusPath(std::string_view relative);
bool HaveCorpus();

#define SKIP_WITHOUT_CORPUS() \
  if (!HaveCorpus()) GTEST_SKIP() << "no corpus at " << CorpusPath("")

// Fails the test if the file cannot be read.
std::string Contents(const std::string& path);

// A new folder, removed with all that it holds.
class ScratchDir {
 public:
  ScratchDir();
  ScratchDir(const ScratchDir&) = delete;
  ~ScratchDir();

  std::string Path(std::string_view name = "") const;
  // Makes missing folders, and returns the path.
  std::string Write(std::string_view name, std::string_view contents) const;

 private:
  std::string path_;
};

}  // namespace nvtap

#endif  // NVTAP_TESTS_SUPPORT_FILES_H_
