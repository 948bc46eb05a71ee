#include "tests/support/files.h"

#include <cstdlib>
#include <filesystem>

#include "base/file.h"

namespace nvtap {

std::string SourcePath(std::string_view relative) { return Cat(NVTAP_SOURCE_DIR "/", relative); }
std::string BuildPath(std::string_view relative) { return Cat(NVTAP_BINARY_DIR "/", relative); }

std::string CorpusPath(std::string_view relative) {
  const char* chosen = std::getenv("NVTAP_CORPUS");
  return Cat(chosen != nullptr ? chosen : SourcePath("../shared/corpus"), "/", relative);
}

bool HaveCorpus() { return std::filesystem::is_directory(CorpusPath("")); }

std::string Contents(const std::string& path) {
  const absl::StatusOr<std::string> contents = ReadFile(path);
  EXPECT_TRUE(contents.ok()) << contents.status();
  return contents.value_or("");
}

ScratchDir::ScratchDir() : path_(std::filesystem::temp_directory_path() / "nvtap-test-XXXXXX") {
  EXPECT_NE(mkdtemp(path_.data()), nullptr) << path_;
}

ScratchDir::~ScratchDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string ScratchDir::Path(std::string_view name) const { return Cat(path_, "/", name); }

std::string ScratchDir::Write(std::string_view name, std::string_view contents) const {
  std::string path = Path(name);
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  EXPECT_EQ(ReplaceFile(path, contents), absl::OkStatus());
  return path;
}

}  // namespace nvtap
