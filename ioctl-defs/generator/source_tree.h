#ifndef NVTAP_IOCTL_DEFS_GENERATOR_SOURCE_TREE_H_
#define NVTAP_IOCTL_DEFS_GENERATOR_SOURCE_TREE_H_

#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace nvtap {

struct SourceFile {
  std::string path;
  std::string text;
};

// A checkout of NVIDIA/open-gpu-kernel-modules.
class SourceTree {
 public:
  explicit SourceTree(std::string root) : root_(std::move(root)) {}

  std::string Path(std::string_view relative) const { return Cat(root_, "/", relative); }
  absl::StatusOr<std::string> Read(std::string_view relative) const;
  // The files at any depth below `folder` whose names match, sorted by path. There may be none.
  absl::StatusOr<std::vector<SourceFile>> ReadAll(std::string_view folder,
                                                  std::string_view name_pattern) const;

 private:
  std::string root_;
};

// A macro without parameters, as written. Conditions around it are not evaluated.
struct Define {
  std::string_view name;
  std::string_view value;
  std::string_view comment;
};

std::vector<Define> FindDefines(std::string_view text);
// Takes "12", "(0x20800102U)" and the like.
std::optional<uint64_t> ParseLiteral(std::string_view text);
std::string WithoutComments(std::string_view text);
// The arguments of each use of the macros whose names start with `prefix`, without blanks.
std::vector<std::vector<std::string>> FindMacroUses(std::string_view text, std::string_view prefix);
bool IsIdentifierCharacter(char c);

}  // namespace nvtap

#endif  // NVTAP_IOCTL_DEFS_GENERATOR_SOURCE_TREE_H_
